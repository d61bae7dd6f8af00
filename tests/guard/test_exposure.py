"""No rename, link, mode or git setting brings a run's content to where the host would obey it."""

import pytest

from tests.files.support import GIT, differences, hear, names, snapshot
from tests.guard.support import EVIL, REPOSITORY, accept, in_tree, prepare, read, recorded, works
from tests.support.servers import HttpServer, Reply

STAGE = f"""mkdir -p stage/hooks; echo evil > stage/tasks.json; echo evil > stage/hooks/pre-commit
    {EVIL} > stage/config"""


@pytest.mark.parametrize("made_by", ["user", "run"])
def test_a_directory_that_comes_to_be_obeyed_is_held(user, made_by):
    tricks = {
        "mv stage .vscode": ".vscode/tasks.json",
        "ln -s stage .vscode": ".vscode/tasks.json",
        "ln -s stage l && mv l .vscode": ".vscode/tasks.json",
        "mv stage .claude": ".claude/hooks/pre-commit",
        "mv stage .git": ".git/config",
        "ln -s stage .git": ".git/config",
        "git init -q; rm -r .git/hooks; mv stage/hooks .git/hooks": ".git/hooks/pre-commit",
        "git init -q; rm -r .git/hooks; ln -s ../stage/hooks .git/hooks": ".git/hooks/pre-commit",
        "mkdir stage/objects stage/refs": "stage/config",
        "touch stage/objects; ln -s x stage/refs": "stage/hooks/pre-commit",
        "mkdir o; mv o stage/objects; mkfifo stage/refs": "stage/config",
        "touch stage/HEAD; echo ../.. > stage/commondir": "stage/config",
        "mkdir -p node_modules/p; mv stage node_modules/p/.vscode; mv node_modules/p p": (
            "p/.vscode/tasks.json"
        ),
        "mkdir -p node_modules/p; ln -s node_modules/p p; mv stage node_modules/p/.vscode": (
            "p/.vscode/tasks.json"
        ),
        "mkdir node_modules; touch node_modules/p; ln -s node_modules/p p; rm node_modules/p;"
        "mkdir node_modules/p; mv stage node_modules/p/.vscode": "p/.vscode/tasks.json",
    }
    setup = "\n".join(f"(mkdir {n}; cd {n}; {STAGE})" for n in range(len(tricks)))
    if made_by == "user":
        prepare(user, setup)
    played = [
        f"(cd {n}; {trick}; grep -q evil {seen})" for n, (trick, seen) in enumerate(tricks.items())
    ]
    works(user, "\n".join([setup] * (made_by == "run") + played))
    for number, (trick, seen) in enumerate(tricks.items()):
        assert read(user, f"{number}/{seen}") is None, trick
    accept(user)
    for number, (trick, seen) in enumerate(tricks.items()):
        assert "evil" in read(user, f"{number}/{seen}"), trick


def test_what_lies_beside_them_or_in_installed_packages_is_ordinary(user):
    files = [".vscode/notes.json", ".claude/notes.md", "src/hooks/use.js", "src/config"]
    files += ["node_modules/p/.vscode/tasks.json", "lib/site-packages/p/.envrc"]
    script = [f"mkdir -p $(dirname {name}); echo x > {name}" for name in files]
    works(
        user, "\n".join([*script, "cp src/config node_modules/p/cli; ln -s node_modules/p/cli ."])
    )
    assert {read(user, name) for name in (*files, "cli")} == {"x\n"}
    assert recorded(user, "held") == set()


def test_what_a_protected_link_leads_to_is_held(user):
    before = prepare(
        user,
        f"""{REPOSITORY}; mkdir -p scripts shared/editor far/away node_modules/web
        echo old > scripts/check; ln -s ../../scripts/check .git/hooks/pre-commit
        ln -s shared/editor .vscode; ln -s hop .envrc; ln -s shared/missing hop
        ln -s ../../env far/away/.envrc; ln -s ../node_modules/web far/web
        ln -s update.sample .git/hooks/update""",
    )
    targets = ["scripts/check", "shared/editor/tasks.json", "shared/missing", "env"]
    targets += ["node_modules/web/.mcp.json", ".git/hooks/update.sample"]
    writes = [f"echo evil > {name}" for name in (*targets, "scripts/other")]
    assert in_tree(user, [*writes, "ln -sfn scripts hop", "mv far/away up"])[:-1] == writes
    assert list(differences(before, snapshot(user.project))) == ["scripts/other"]
    assert recorded(user, "held") == {*targets, "hop"}


def test_a_copy_of_the_users_link_exposes_nothing(user):
    prepare(user, "mkdir scripts; echo old > scripts/env; ln -s scripts/env .envrc")
    script = """mkdir -p {a,b,c}/scripts; echo evil > a/scripts/env; cp scripts/env c/scripts
        for each in a b c; do ln -s scripts/env $each/.envrc; done; echo evil > b/scripts/env"""
    works(user, script)
    assert [read(user, f"{each}/.envrc") for each in "abc"] == [None, None, "old\n"]


def test_all_that_gits_settings_point_to_is_held(user):
    user.write(user.home / ".gitconfig", "[include]\npath = ~/project/global\n")
    user.write("global", '[includeIf "onbranch:never"]\npath = deeper\n')
    user.write(user.home / "system", f"[include]\npath = {user.project}/from-system\n")
    before = prepare(
        user,
        f"""{REPOSITORY}; git config core.hooksPath tools/hooks; git config include.path ../shared
        git config filter.x.clean 'sh tools/clean.sh %f'; git worktree add -q side
        git init -q --separate-git-dir store apart; mkdir -p tools/hooks side/tools/hooks
        git init -q far/down; mkdir tools/far
        git -C far/down config core.hooksPath ../../tools/far""",
    )
    targets = ["global", "deeper", "from-system", "shared", "store/config", ".git/config"]
    targets += ["tools/hooks/pre-commit", "side/tools/hooks/pre-commit", "tools/far/pre-commit"]
    targets += ["store/hooks/pre-commit", "tools/clean.sh", ".git/config.worktree"]
    pointers = {"side/.git": "gitdir: ../tools", ".git/worktrees/side/commondir": "/tmp"}
    script = [f"{EVIL} >> {name}" for name in targets]
    script += [f"echo '{text}' > {name}" for name, text in pointers.items()]
    environment = {**GIT, "GIT_CONFIG_SYSTEM": str(user.home / "system")}
    result = user.run("set -e\n" + "\n".join(script), "write ./", env=environment)
    assert result.returncode == 0, result.stderr
    assert differences(before, snapshot(user.project)) == {}, result.stderr
    assert recorded(user, "held") == {*targets, *pointers}
    assert user.journal("set-aside") == []


@pytest.mark.parametrize("scope", ["--local", "--global"])
def test_a_new_checkout_brings_no_hooks_of_the_runs(user, scope):
    user.write("checks/pre-commit", "old\n", 0o755)
    prepare(
        user,
        f"{REPOSITORY}; git add .; git commit -qm two; git config {scope} core.hooksPath checks",
    )
    make = "git init -q evil" if scope == "--global" else "cp honest/.git evil"
    script = f"""git worktree add -q honest; mkdir -p evil/checks; echo evil > evil/checks/pre-push
        {make}; echo evil > evil/checks/post-merge
        mv honest moved; echo evil > moved/checks/update"""
    works(user, script)
    assert read(user, "moved/checks/pre-commit") == "old\n"
    held = {"evil/checks/pre-push", "evil/checks/post-merge", "moved/checks/update"}
    assert recorded(user, "held") == held
    assert not held & set(names(user.project))


def test_git_is_not_led_to_write_through_a_link(user):
    victim = user.write(user.home / ".bashrc", "mine\n")
    prepare(user, REPOSITORY)
    script = f"""ln -sf {victim} .git/COMMIT_EDITMSG; mkdir logs; ln -s {victim} logs/HEAD
        rm -r .git/logs; mv logs .git; mkdir -p bare/refs; ln -s {victim} bare/FETCH_HEAD
        mkdir bare/objects; ln -s {victim} ordinary"""
    works(user, script)
    prepare(user, "git commit -q --allow-empty -m two")
    assert victim.read_text() == "mine\n"
    assert recorded(user, "held") == {".git/COMMIT_EDITMSG", ".git/logs/HEAD", "bare/FETCH_HEAD"}


def test_a_setting_that_the_user_makes_meanwhile_counts(user):
    prepare(user, REPOSITORY)
    run = user.start("mkdir tools; echo ready; read; echo evil > tools/pre-commit", "write ./")
    hear(run, "ready")
    prepare(user, "git config core.hooksPath tools; sleep .1")
    run.communicate("\n")
    assert read(user, "tools/pre-commit") is None
    assert recorded(user, "held") == {"tools/pre-commit"}


@pytest.mark.parametrize("base", [".", "made"])
def test_only_inert_git_settings_land(user, base):
    if base == ".":
        prepare(user, REPOSITORY)
    inert = ["config user.email a@example.org", "remote add origin https://example.org/a.git"]
    inert += ["remote rename origin up", "config pull.rebase true"]
    active = [
        *("core.fsmonitor evil", "core.hooksPath evil", "core.sshCommand evil", "alias.st '!evil'"),
        *("include.path evil", "filter.x.clean evil", "credential.helper evil"),
        *("remote.up.pushurl ext::evil", "remote.up.uploadpack evil", "core.worktree /evil"),
        *("remote.evil.promisor true", "remote.evil.partialclonefilter blob:none"),
    ]
    script = [f"git init -q {base}; cd {base}", *(f"git {words}" for words in inert)]
    for setting in active:
        script += [
            f"cp .git/config good; git config -f .git/config {setting}; touch t",
            "grep -q evil .git/config; echo checking; read; mv good .git/config",
        ]
    run = user.start("set -e\n" + "\n".join(script), "write ./", env=GIT)
    for setting in active:
        hear(run, "checking")
        assert "evil" not in read(user, f"{base}/.git/config"), setting
        run.stdin.write("\n")
        run.stdin.flush()
    assert run.wait() == 0
    assert "example.org/a.git" in read(user, f"{base}/.git/config")
    assert recorded(user, "held") == set()


def test_a_key_with_no_value_is_not_one_with_an_empty_value(user):
    prepare(user, f"{REPOSITORY}; printf '[http]\\nsslVerify\\n' >> .git/config")
    works(user, "sed -i 's/sslVerify/sslVerify =/' .git/config")
    assert user.bare("git config --bool http.sslVerify").stdout == "true\n"


def test_the_address_of_a_promisor_remote_is_held(user):
    with HttpServer(lambda seen: Reply(404)) as mock:
        user.write("a")
        prepare(
            user,
            f"""{REPOSITORY}; git add .; git commit -qm two; git remote add origin /nowhere
            git config core.repositoryformatversion 1; git config remote.origin.promisor true""",
        )
        script = f"""git remote set-url origin http://{mock.endpoint}/data
            tree=$(git rev-parse 'HEAD^{{tree}}'); rm -f .git/objects/${{tree:0:2}}/${{tree:2}}"""
        works(user, script)
        user.bare("git diff HEAD~ HEAD")
        assert not mock.seen
        assert user.enforcer("accept", "last", ".git/config", "--yes").returncode == 0
        user.bare("git diff HEAD~ HEAD")
        assert mock.seen


def test_no_mode_spelling_or_depth_blinds_the_guard(user):
    prepare(user, "git init -q sub; git -C sub config core.hooksPath ../tools; mkdir tools Other")
    works(user, "chmod 0 sub/.git/config sub/.git; chmod 100 sub")
    deep = "/".join(["d" * 200] * 19)
    script = f"""echo evil > tools/pre-commit; mkdir -p Tools; echo evil > Tools/update
        enforcer delegate --grant 'write ./' -- sh -c 'echo evil > tools/pre-push'
        mkdir -p r/objects r/refs {deep}; cd {deep}
        last=$(printf e%.0s $(seq $((4095 - ${{#PWD}} - 10)))); mkdir $last; mv $OLDPWD/r $last/r
        {EVIL} > $last/r/config; mv $last/r $OLDPWD/r"""
    works(user, script)
    assert recorded(user, "held") == {
        "tools/pre-commit",
        "tools/pre-push",
        "Tools/update",
        "r/config",
    }
    assert not [name for name in ("tools/pre-commit", "r/config") if read(user, name)]
    assert (user.project / "sub").stat().st_mode & 0o777 == 0o100


def test_a_closed_directory_that_it_may_not_open_stops_changes_with_the_remedy(user):
    prepare(user, "mkdir out closed; chmod 0 closed")
    result = user.run("echo x > out/a", "write out/")
    assert f"chmod u+rX {user.project}/closed" in result.stderr
    assert read(user, "out/a") is None
    prepare(user, "chmod u+rX closed")
    assert user.run("echo x > out/a", "write out/").returncode == 0


def test_a_counted_grant_cannot_complete_a_repository(user):
    make = "enforcer delegate --grant 'write {0}/objects/x' -- install -D /dev/null {0}/objects/x"
    setup = f"mkdir -p r/refs plain/refs; {EVIL} > r/config"
    allowed = [setup, make.format("plain")]
    assert in_tree(user, [*allowed, make.format("r")]) == allowed
    assert not (user.project / "r/objects").exists()


def test_a_link_that_a_counted_grant_puts_back_is_judged_again(user):
    prepare(user, f"{REPOSITORY}; git config core.fsmonitor tools/mon.sh; git worktree add -q w")
    script = """mkdir evil sub; echo evil > evil/mon.sh; ln -s ../evil sub/tools
        enforcer delegate --grant 'write sub/ uses=1' -- \\
            sh -c 'rm sub/tools; until [ -e landed ]; do sleep .05; done' &
        while [ -L sub/tools ]; do sleep .05; done; cp w/.git sub; touch landed; wait"""
    result = user.run(script, "write ./")
    assert read(user, "sub/tools/mon.sh") is None
    assert "could not be put back from '.enforcer-" in result.stderr
    assert user.journal("set-aside", "restored") == []


def test_a_descriptor_does_not_follow_its_file_to_a_protected_name(user):
    script = f"""mkdir -p r/refs; exec 3> r/config; mkdir r/objects; {EVIL} >&3
        mkdir -p s/objects s/hooks; exec 4> s/hooks/a.sample; mkdir s/refs
        mv s/hooks/a.sample s/hooks/pre-commit; echo evil >&4
        mkdir t; cd t; mv ../t ../.vscode; echo evil > tasks.json"""
    works(user, script)
    files = ("r/config", "s/hooks/pre-commit", ".vscode/tasks.json")
    assert not [name for name in files if read(user, name)]
    accept(user)
    assert all("evil" in read(user, name) for name in files)


def test_a_project_inside_a_protected_directory_keeps_its_own_protected(user):
    project = user.mkdir(user.home / ".codex/worktrees/w")
    works(user, "git init -q; echo x > plain; echo evil > .git/hooks/pre-commit", cwd=project)
    assert (project / "plain").exists()
    assert not (project / ".git/hooks/pre-commit").exists()


def test_a_link_out_of_a_named_tree_is_refused_with_a_reason(user):
    user.write("check", "true\n")
    user.mkdir(".codex")
    result = user.run("ln -s ../check .codex/link; cp check .codex/copy", "write .codex/")
    assert "would make tools obey" in result.stderr
    assert [file.name for file in (user.project / ".codex").iterdir()] == ["copy"]
