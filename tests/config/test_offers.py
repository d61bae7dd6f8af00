import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.authority import grants
from enforcer.authority.kinds.base import Origin
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.state import State
from enforcer.config.files import resolve_links
from enforcer.errors import EnforcerError
from enforcer.protocol.plan import Plan
from tests.config.helpers import destinations, link, repository, sees, shell


def test_the_users_own_links_are_resolved_and_recreated(me, plan):
    me.write(me.outside / "a.txt")
    alias = link(me, me.home / "data", me.outside)
    made = plan("read ~/data", "write ~/data/*.csv", "write ~/data/new/x", "connect ~/data/s.sock")
    assert destinations(made) == [f"{me.outside}/{end}" for end in ("", "*.csv", "new/x", "s.sock")]
    assert made.view.links[str(alias)] == str(me.outside)


def test_odd_names_stay_canonical_on_the_way_to_the_monitor(me, plan):
    odd = me.mkdir(me.outside / os.fsdecode(b"a*b\\c [1] \xff"))
    link(me, me.home / "odd", odd)
    sent = json.dumps(plan("write ~/odd/", "read ~/odd", "write ~/odd/*.txt", cwd=odd).model_dump())
    made = Plan.model_validate(json.loads(sent))
    assert str(odd) in made.view.visible
    state = State(BUILT_IN, Origin(made.cwd, made.home))
    for offer in made.offers:
        grants.require_canonical(state, offer.selection)
    assert destinations(made)[2] == os.fsdecode(bytes(me.outside) + b"/a\\*b\\\\c [1] \xff/*.txt")


@pytest.mark.parametrize(
    ("target", "grant"),
    [
        ("../.bashrc", "write out"),
        ("../.ssh", "write out/"),
        ("../.ssh", "write out/report.csv"),
        ("../.ssh", "write out/*.csv"),
        ("../.ssh", "read out"),
        ("../.ssh/agent.sock", "connect ./out"),
        (".git/hooks", "write out/pre-commit"),
        (".mcp.json", "write out"),
        (".env", "read out"),
        (".", "write out/"),
    ],
)
def test_a_repository_cannot_choose_a_destination(me, plan, target, grant):
    me.mkdir(me.home / ".ssh")
    me.write(".env")
    real = link(me, "out", target).resolve()
    with pytest.raises(EnforcerError, match=f"a link in the project leads it to '{real}"):
        plan(grant)


def test_nor_by_way_of_the_users_link_to_the_project(me, plan):
    link(me, me.home / "work", me.project)
    link(me, "out", me.outside)
    with pytest.raises(EnforcerError, match="a link in the project"):
        plan("write ~/work/out/")
    assert destinations(plan(f"write {me.outside}/")) == [f"{me.outside}/"]


def test_a_plain_link_within_the_project_is_followed(me, plan):
    link(me, "latest", me.mkdir("builds/7"))
    link(me, ".cache/current", me.mkdir(".cache/7"))
    made = plan("write latest/log", "write .cache/current/")
    assert destinations(made) == [f"{me.project}/builds/7/log", f"{me.project}/.cache/7/"]


def test_a_selection_that_cannot_work_says_why(me, plan):
    me.mkdir("src")
    me.write("a.txt")
    os.mkfifo(me.project / "fifo")
    link(me, "loop", "loop")
    link(me, me.home / "top", "/")
    link(me, me.home / "kernel", "/proc/sys")
    for grant, complaint in {
        "write src": "is a directory; its tree is 'src/'",
        "write a.txt/": "is a file; leave out the final slash",
        "read a.txt/": "is a file; leave out the final slash",
        "read gone.txt": "gone.txt': No such file",
        "read fifo": "not a file or a directory",
        "read a.txt uses=1": "read takes no uses= or ttl=",
        "read a.txt ttl=1m": "read takes no uses= or ttl=",
        "write loop": "Too many levels",
        "write ~/top/": "the root directory cannot be selected",
        "write /dev/sda": "its own /dev",
        "read /proc/self/cwd/": "its own /proc",
        "read ~/kernel/": "its own /proc",
        "write /sys/": "its own /sys",
        "read /run": "its own /run",
        "": "it is empty",
    }.items():
        with pytest.raises(EnforcerError, match=f"selection '{grant}': .*{complaint}"):
            plan(grant)


def test_no_grant_reaches_our_own_directories(me, plan):
    state = me.daemon.state
    state.mkdir()
    link(me, me.home / "state", state)
    for grant in (
        f"read {state}",
        f"write {state}/",
        f"write {state}/journal/x",
        f"write {state.parent}/st*/key",
        "read ~/state/",
        f"connect {me.daemon.socket}",
        "write /run/enforcer/",
    ):
        with pytest.raises(EnforcerError, match="is enforcer's own"):
            plan(grant)
    around = plan(f"write {state.parent}/", f"write {state}2")
    assert sees(around, state.parent)
    assert around.view.hidden == [str(state)]
    with pytest.raises(EnforcerError, match="is enforcer's own"):
        plan(cwd=state)


def test_a_linked_worktree_brings_its_repository(me, plan):
    main = repository(me, me.outside / "main")
    shell(me, f"git -C {main} worktree add -q {me.project}")
    made = plan("write ./ ttl=1h")
    assert destinations(made) == [f"{me.project}/", f"{main}/.git/"]
    assert made.offers[1].witness == made.offers[0].witness
    assert made.offers[1].selection.ttl == 3600

    narrow = plan("write src/")
    assert destinations(narrow) == [f"{me.project}/src/"]
    assert sees(narrow, main / ".git/objects")
    assert not sees(narrow, main)
    assert narrow.notices == []


def test_a_submodule_brings_only_its_own_repository(me, plan):
    library = repository(me, me.outside / "library")
    repository(me, me.project)
    shell(me, f"git -c protocol.file.allow=always submodule -q add {library} lib")
    made = plan("write ./", cwd=me.project / "lib")
    assert destinations(made) == [f"{me.project}/lib/", f"{me.project}/.git/modules/lib/"]
    assert not sees(made, me.project / ".git/config")


@pytest.mark.parametrize("claim", ["main/.git", "main/.git/worktrees/other", "forged", "."])
def test_a_git_file_alone_brings_nothing(me, plan, claim):
    main = repository(me, me.outside / "main")
    shell(me, f"git -C {main} worktree add -q ../other")
    for forged in (me.outside / "forged", me.project):
        me.write(forged / "HEAD", "ref: refs/heads/main\n")
        me.write(forged / "gitdir", f"{me.project}/.git\n")
        me.write(forged / "commondir", f"{main}/.git\n")
    me.write(".git", f"gitdir: {claim if claim == '.' else me.outside / claim}\n")
    made = plan("write ./")
    assert destinations(made) == [f"{me.project}/"]
    assert not sees(made, main / ".git/objects")
    assert claim == "." or "does not point back" in made.notices[0]


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    top = tmp_path_factory.mktemp("maze")
    (top / "a/b").mkdir(parents=True)
    for name, target in {"up": "..", "a/up": "../a/b", "a/b/top": top, "gone": "a/x/y"}.items():
        (top / name).symlink_to(target)
    return top


@given(st.lists(st.sampled_from(["a", "b", "up", "top", "gone", "..", ".", ""]), max_size=8))
def test_links_are_followed_as_realpath_does(maze, names):
    path = "/".join([str(maze), *names])
    assert resolve_links(path).real == os.path.realpath(path)
