"""A protected write succeeds in the run, and the host has it only once the user has accepted it."""

import pytest

from tests.files.support import PYTHON, differences, hear, names, snapshot, tell
from tests.guard.support import (
    PROTECTED,
    REPOSITORY,
    accept,
    in_tree,
    prepare,
    profile,
    read,
    recorded,
    works,
)

SAVES = [
    *("echo new > {}", ": > {0}; echo new >> {0}", "sed -i s/old/new/ {}", "install -m644 new {}"),
    *("cp new c && mv c {}", "cp new /tmp/c && mv /tmp/c {}", "rm {0}; cp new {0}"),
    *("cp new c && ln -f c {} && rm c", "exec 3< {}; echo new > /dev/fd/3"),
    "(echo new > /dev/stdout) > {}",
    "vim -es -u NONE -i NONE -c 'set nocp writebackup backupskip=' -c s/old/new/ -c wq {}",
    "mv {0} away; echo new > away; mv away {0}",
]


def test_however_it_is_saved_the_run_sees_it_and_the_host_waits(user):
    prepare(user, REPOSITORY)
    user.write("new", "new\n")
    for name in PROTECTED:
        user.write(name, "old\n")
    before = snapshot(user.project)
    script = [f"({way.format(name)})" for way, name in zip(SAVES, PROTECTED, strict=True)]
    result = works(user, "\n".join([*script, f"cat {' '.join(PROTECTED)}"]), flags=["--quiet"])
    assert result.stdout == "new\n" * len(PROTECTED)
    assert differences(before, snapshot(user.project)) == {}
    assert recorded(user, "held") == set(PROTECTED)
    assert "enforcer accept" in result.stderr
    accept(user)
    assert {read(user, name) for name in PROTECTED} == {"new\n"}


@pytest.mark.both_modes
def test_a_new_file_has_an_empty_placeholder_and_then_nothing(user):
    prepare(user, REPOSITORY)
    script = f"""for name in {" ".join(PROTECTED)}; do mkdir -p $(dirname $name); echo new > $name
        done; chmod +x .git/hooks/pre-commit; : > .profile; ln -s .envrc .zshrc; chmod 555 .codex
        test -x .git/hooks/pre-commit && cat .zshrc; read"""
    run = user.start(script, "write ./")
    hear(run, "new")
    assert {read(user, name) for name in (*PROTECTED, ".zshrc")} == {""}
    assert (user.project / ".git/hooks/pre-commit").stat().st_mode & 0o777 == 0o600
    run.communicate("\n")
    assert not {*PROTECTED, ".profile", ".zshrc"} & set(names(user.project))
    (user.project / ".codex").chmod(0o755)
    accept(user)
    assert {read(user, name) for name in (*PROTECTED, ".zshrc")} == {"new\n"}
    assert (user.project / ".zshrc").is_symlink()
    assert (user.project / ".git/hooks/pre-commit").stat().st_mode & 0o777 == 0o755


def test_a_mode_is_held_where_it_decides_what_runs_or_who_writes(user):
    prepare(user, REPOSITORY)
    for name in (".git/hooks/pre-commit", ".envrc", ".mcp.json"):
        user.write(name, "old")
    works(user, "chmod +x .git/hooks/pre-commit; chmod 666 .envrc; chmod 600 .mcp.json")
    assert recorded(user, "held") == {".git/hooks/pre-commit", ".envrc"}
    modes = [(user.project / n).stat().st_mode & 0o777 for n in (".envrc", ".mcp.json")]
    assert modes == [0o644, 0o600]


def test_only_what_the_user_had_at_that_name_lands_at_once(user):
    prepare(user, REPOSITORY)
    user.write(".vscode/tasks.json", "first\n")
    assert user.run("true").returncode == 0
    user.write(".vscode/tasks.json", "second\n")
    works(user, "echo third > .vscode/tasks.json; git add -A; git commit -qm third")
    assert read(user, ".vscode/tasks.json") == "second\n"
    script = """mkdir -p {a,b,c,d}/.vscode; echo first > a/.vscode/tasks.json
        echo second > b/.vscode/tasks.json; echo second > c/.vscode/launch.json
        git show HEAD:.vscode/tasks.json > d/.vscode/tasks.json"""
    works(user, script)
    assert recorded(user, "held") == {"c/.vscode/launch.json", "d/.vscode/tasks.json"}
    assert [read(user, f"{each}/.vscode/tasks.json") for each in "ab"] == ["first\n", "second\n"]
    accept(user)
    works(user, "echo third > d/.vscode/tasks.json; echo first > .vscode/tasks.json")
    assert recorded(user, "held") == set()
    assert read(user, ".vscode/tasks.json") == "first\n"


def test_a_descriptor_or_a_link_reaches_nothing_that_has_landed(user):
    user.write(".envrc", "old\n")
    script = """mkdir a b c; echo old > t; ln t twin; mv t a/.envrc; echo evil >> twin
        exec 3> u; echo old >&3; mv u b/.envrc; echo late >&3; exec 3>&-
        exec 4> c/.envrc; echo old >&4; exec 5< /dev/fd/4 4>&-; touch c; chmod 777 /dev/fd/5
        cat b/.envrc"""
    assert works(user, script).stdout == "old\nlate\n"
    assert {read(user, f"{each}/.envrc") for each in "ac"} == {"old\n"}
    assert read(user, "b/.envrc") in (None, "old\n")
    assert (user.project / "c/.envrc").stat().st_mode & 0o777 == 0o644
    assert recorded(user, "held") == {"b/.envrc", "c/.envrc"}


def test_a_removal_lands_is_named_and_can_be_undone(user):
    for name in (".envrc", ".mcp.json", ".vscode/tasks.json", ".claude/hooks/a"):
        user.write(name, "old")
    before = snapshot(user.project)
    script = """rm .envrc; mv .mcp.json plain; mv .vscode editor; echo new > .claude/hooks/a
        rm -r .claude; echo x > .bashrc; rm .bashrc"""
    result = works(user, script)
    assert names(user.project) == ["editor", "editor/tasks.json", "plain"]
    assert recorded(user, "removed") == set(before) - {".vscode", ".claude", ".claude/hooks"}
    assert "removed protected files: '.envrc'" in result.stderr
    assert user.enforcer("undo", "last", "--yes").returncode == 0
    assert differences(before, snapshot(user.project)) == {}


def test_a_removal_is_named_wherever_its_directory_went_meanwhile(user):
    for name in ("split", "buried", "moved", "remade"):
        user.write(f"{name}/.vscode/tasks.json", "old")
    user.write(user.outside / "far/.mcp.json", "old")
    script = f"""mv split t; mv t/.vscode t/editor; mv t split; mv buried node_modules
        mv moved elsewhere; mv remade t; cp -r t remade; rm -r t
        cd {user.outside}; mv far t; rm t/.mcp.json; mv t far"""
    works(user, script, f"write {user.outside}/")
    assert read(user, "remade/.vscode/tasks.json") == "old"
    assert recorded(user, "removed") == {
        *("split/.vscode/tasks.json", "buried/.vscode/tasks.json", "../../outside/far/.mcp.json")
    }


@pytest.mark.parametrize(
    "script", ["rm {0}; mkdir {0}", "mv .git/hooks h; mkdir .git/hooks; echo new > {0}"]
)
def test_a_removal_is_named_whatever_takes_the_files_place(user, script):
    prepare(user, f"{REPOSITORY}; echo old > .git/hooks/pre-commit")
    works(user, script.format(".git/hooks/pre-commit"))
    assert recorded(user, "removed") == {".git/hooks/pre-commit"}


@pytest.mark.parametrize(
    "script",
    ["mv r t; rm t/hooks/update; mv t r", "mv r/refs r/away; rm r/hooks/update; mv r/away r/refs"],
)
def test_a_removal_is_named_though_the_file_was_elsewhere_or_unprotected(user, script):
    prepare(user, "git init -q --bare r; echo old > r/hooks/update")
    works(user, script)
    assert recorded(user, "removed") == {"r/hooks/update"}


def test_what_is_written_after_any_number_of_renames_arrives(user):
    script = """exec 3> a 4> b; mv a .envrc; mv .envrc plain; mv b .envrc; mv .envrc .bashrc
        echo one >&3; echo two >&4"""
    works(user, script)
    accept(user)
    assert (read(user, "plain"), read(user, ".bashrc")) == ("one\n", "two\n")


def test_a_launch_warns_while_a_commit_would_revert_a_held_file(user):
    user.write(".mcp.json", "old")
    prepare(user, f"{REPOSITORY}; git add .; git commit -qm two")
    works(user, "echo new > .mcp.json")
    assert "still waits" not in user.run("true").stderr
    works(user, "echo new > .mcp.json; git commit -qam three")
    waiting = user.journal()[0]["run"]
    assert f"would revert it; first run: enforcer accept {waiting}" in user.run("true").stderr
    assert user.enforcer("accept", waiting, "--yes").returncode == 0
    assert "still waits" not in user.run("true").stderr


def test_another_run_does_not_keep_a_placeholder_there(user):
    run = user.start("echo new | tee .envrc; read", "write ./")
    hear(run, "new")
    prepare(user, "touch .envrc")
    run.communicate("\n")
    assert names(user.project) == []


def test_a_held_file_follows_its_directory_and_lands_once_it_is_ordinary(user):
    script = """mkdir -p a/.vscode b/.vscode; echo new | tee {a,b}/.vscode/tasks.json .envrc
        mv a moved; mv b/.vscode b/plain; mv .envrc plain; cat moved/.vscode/tasks.json"""
    assert works(user, script).stdout == "new\nnew\n"
    assert recorded(user, "held") == {"moved/.vscode/tasks.json"}
    assert [read(user, name) for name in ("b/plain/tasks.json", "plain")] == ["new\n"] * 2
    assert read(user, "moved/.vscode/tasks.json") is None


def test_a_delegate_and_its_parent_see_the_same_held_files(user):
    script = """echo parent > .envrc
        enforcer delegate --grant 'write ./' -- sh -c 'echo child >> .envrc; echo own > .mcp.json'
        enforcer delegate -- cat .envrc; cat .mcp.json"""
    assert works(user, script, flags=["--profile", "claude"]).stdout == "parent\nchild\nown\n"
    assert names(user.project) == []
    accept(user)
    assert read(user, ".envrc") == "parent\nchild\n"


def test_a_grant_that_names_a_file_lets_it_land_for_as_many_uses(user):
    prepare(user, REPOSITORY)
    script = """echo one > .mcp.json; touch t; echo two > .mcp.json; echo x > .envrc
        echo exit > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        git config user.name free; git config core.pager cat; git config core.editor evil"""
    grants = ["write .mcp.json", "write .git/hooks/", "write .git/config", "write '*' uses=9"]
    works(user, script, *grants)
    assert [read(user, n) for n in (".mcp.json", ".git/hooks/pre-commit")] == ["one\n", "exit\n"]
    assert user.bare("git config core.pager; git config core.editor").stdout == "cat\n"
    assert recorded(user, "held") == {".mcp.json", ".envrc", ".git/config"}
    assert recorded(user, "saved") == {".mcp.json", ".git/config"}


def test_a_delegates_own_words_name_nothing(user):
    prepare(user, REPOSITORY)
    hook = ".git/hooks/pre-commit"
    write = f"sh -c 'echo evil > {hook}'"
    held = f"enforcer delegate --grant 'write .git/hooks/' -- {write}"
    assert in_tree(user, [f"enforcer delegate --grant 'write {hook}' -- {write}", held]) == [held]
    assert read(user, hook) is None
    assert in_tree(user, [held], "write .git/hooks/") == [held]
    assert read(user, hook) == "evil\n"


@pytest.mark.parametrize("save", ["echo mine > .envrc", "sed -i s/old/mine/ .envrc"])
def test_the_users_own_save_meanwhile_is_never_overwritten(user, save):
    user.write(".envrc", "old\n")
    script = "exec 3> .envrc; echo ready; read; echo old >&3; exec 3>&-; touch done"
    run = user.start(script, "write ./")
    hear(run, "ready")
    prepare(user, save)
    tell(run)
    assert run.wait() == 0
    assert read(user, ".envrc") == "mine\n"


def test_a_profile_holds_or_refuses_more_names(user):
    profile(user, '[view]\nheld = ["CLAUDE.md"]\nprotected = ["ci/deploy.sh"]\n')
    allowed = ["echo x > CLAUDE.md", "mkdir ci stage; echo x > stage/deploy.sh"]
    refused = ["echo x > ci/deploy.sh", "rmdir ci && mv stage ci", "ln -s stage ci"]
    assert in_tree(user, allowed + refused) == allowed
    assert names(user.project) == ["stage", "stage/deploy.sh"]
    assert recorded(user, "held") == {"CLAUDE.md"}


def test_more_open_than_the_limit_is_refused_with_the_reason(user):
    script = """import os
os.makedirs(".codex")
files = [open(f".codex/{number}", "w") for number in range(257)]"""
    result = user.run([PYTHON, "-c", script], "write ./")
    assert "PermissionError: [Errno 13] Permission denied: '.codex/256'" in result.stderr
    assert "256 protected files are open" in result.stderr
    assert names(user.project) == [".codex"]
