"""The summary leaves out what tools shrug off, and its one grant lets the whole job finish."""

import re
import shlex
import sys

import pytest

from enforcer.authority.denials import allowed_by
from enforcer.authority.kinds.base import Origin
from enforcer.authority.operations import Effect
from enforcer.service.monitor import suggestions
from enforcer.service.monitor.summary import Summary
from tests.agents.test_hooks import after, hook, said
from tests.authority.support import Desk

STATE = Desk().state._replace(origin=Origin("/home/u/p", "/home/u"), project="/home/u/p")
REPOSITORY = """
git init -qb main; git config user.name a; git config user.email a@example.org
echo old > f; git add f; git commit -qm old
git checkout -qb other; echo new > f; git commit -qam new; git checkout -q main
touch -d 2001-01-01 f
"""


def flags_in(text):
    return [shlex.split(flag)[0] for flag in re.findall(r"to allow \w+: --grant ('.*')", text)]


def summary_of(*selections, code="not-granted"):
    summary = Summary("r")
    for text in selections:
        summary.refused(allowed_by(text, code, "why"), Effect(text.partition(" ")[0], {}), None)
    return "\n".join(summary.lines(STATE))


@pytest.mark.parametrize(
    ("refused", "suggested"),
    [
        ("a b", "a b"),
        ("a b c", "./"),
        ("out/a out/x/b out/x/c log", "out/ log"),
        ("out/x/a out/x/b out/x/c", "out/x/"),
        ("a/1 b/1 c/1 ~/notes", "./ ~/notes"),
        ("out/a out out-old out/", "out/ out-old"),
        ("web/node_modules/a/node_modules/b/", "web/"),
        ("node_modules/.vite/deps/", "node_modules/"),
        (".venv/lib/a/ .ruff_cache/1/", ".venv/ .ruff_cache/"),
        ("Cargo.lock", "./"),
        ("build/tmp.0123456789/", "build/"),
        ("~/notes/a ~/notes/b ~/notes/c", "~/notes/"),
        # Never the home, its settings, or a system directory.
        ("~/a ~/b ~/c ~/package-lock.json", "~/a ~/b ~/c ~/package-lock.json"),
        ("~/.local/bin/a ~/.local/bin/b ~/.local/bin/c", None),
        (".git/hooks/a.sample .git/hooks/b.sample .git/hooks/c.sample", None),
        ("/etc/a /etc/b /etc/c", None),
        ("~/x/a ~/y/a ~/z/a", None),
        ("sub/.mypy_cache/3.11/a.db .pytest_cache/v/a .venv/.lock", ""),
    ],
)
def test_writes_come_to_the_fewest_grants_that_are_safe_to_suggest(refused, suggested):
    found = flags_in(summary_of(*(f"write {path}" for path in refused.split())))
    assert found == [
        f"write {path}" for path in (refused if suggested is None else suggested).split()
    ]


def test_harmless_names_do_not_earn_a_grant_of_a_protected_directory(user):
    user.bare("git init -q; git config core.hooksPath githooks; mkdir githooks .codex out")
    files = ["githooks/a", "githooks/b", "githooks/c", ".codex/uv.lock"]
    ran = user.run(["touch", *files, "out/a", "out/b", "out/c"])
    assert flags_in(ran.stderr) == [f"write {path}" for path in (*files, "out/")]


def test_a_tree_that_names_the_hooks_comes_with_a_warning(user):
    user.bare("mkdir -p .git/hooks d; touch .git/hooks/{a,b}.sample d/{a,b}")
    script = "cd {}; rm -f a{end}; mv b{end} c{end}"
    assert user.run(script.format(".git/hooks", end=".sample")).stderr.count("unreviewed") == 2
    assert "unreviewed" not in user.run(script.format("d", end="")).stderr


def test_names_stay_as_they_are_in_a_tree():
    refused = {rf'write "my \\* é/{name}"': False for name in "abc"}
    assert set(suggestions.trees_for(STATE, refused).values()) == {r'write "my \\* é/"'}


def test_a_flood_of_writes_hides_no_other_refusal():
    text = summary_of(*(f"write out/{n}" for n in range(1200)), "connect a.example:443")
    assert flags_in(text) == ["write out/", "connect a.example:443"]
    assert "out/0, out/1, out/2 and 997 more" in text and "200 more were refused" in text


@pytest.mark.parametrize(
    ("script", "grants", "suggested", "check"),
    [
        ("tar xf s.tar", [], "write src/", "grep -q packed src/4"),
        ("for n in 1 2 3; do echo $n >> log; done", [], "write log uses=any", "grep -q 3 log"),
        (
            "set -e; for n in 1 2 3; do echo $n >> log; done",
            ["write log"],
            "write log uses=any",
            "grep -q 3 log",
        ),
        ("mktemp -d -p src", [], "write src/", "ls -d src/tmp.*"),
        ("git -c a.b=c checkout -q other", [], "write ./", "grep -q new f"),
        ("git status; git commit -qm x --allow-empty", [], "write .git/", "git rev-parse HEAD~"),
    ],
    ids=["tar", "repeat", "budget", "mktemp", "checkout", "commit"],
)
@pytest.mark.sampled
def test_the_suggested_grant_does_the_job(user, script, grants, suggested, check):
    packing = "mkdir src; echo packed | tee src/{1..4}; tar cf s.tar src; : | tee src/*"
    user.bare(REPOSITORY + packing)

    assert flags_in(user.run(script, *grants).stderr) == [suggested]
    assert user.bare(check).returncode != 0
    again = user.run(script, suggested)
    assert (again.returncode, "refused" in again.stderr) == (0, False), again.stderr
    assert user.bare(check).returncode == 0


def test_a_protected_file_keeps_its_own_grant_beside_a_tree(user):
    user.write(user.home / ".config/enforcer/profiles/default.toml", 'view.protected = ["deploy"]')
    script = "touch a b c deploy"

    result = user.run(f"{script}\n{hook(after('Bash'))}")

    assert flags_in(result.stderr) == ["write ./", "write deploy"]
    assert set(re.findall("--grant '(.*?)'", said(result)[0])) == {"write ./", "write deploy"}
    assert user.run("tee a b c deploy", *flags_in(result.stderr)).returncode == 0


def test_what_tools_shrug_off_is_only_in_the_journal(user):
    user.bare(REPOSITORY)
    user.write("test_a.py", "def test_a(): pass\n")
    tools = f"git status; git diff; PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest"

    result = user.run(f"set -e; {{ {tools}; }} >/dev/null\n{hook(after('Bash'))}")

    assert (result.returncode, said(result)) == (0, [None])
    assert "refused" not in result.stderr
    paths = " ".join(each["fields"]["path"]["value"] for each in user.journal("denied"))
    assert "/.git/" in paths and "/pytest-cache-files-" in paths
    assert user.run("git status", flags=["--ask"]).returncode == 0
    assert not user.journal("asked")


def test_a_save_in_a_directory_outside_the_view_is_named_by_its_target(user):
    notes = user.mkdir(user.home / "notes")
    save = "cd; t=notes/a.json.$RANDOM$$c0ffee.tmp; echo 1 > $t && mv $t notes/a.json"

    assert "--grant 'write ~/notes/a.json'" in user.run(save).stderr
    assert not any(notes.iterdir())
    user.run(save, "write ~/notes/a.json")
    assert (notes / "a.json").read_text() == "1\n"
