"""The end of a run: flagged names, the second check, and both after a crash."""

from pathlib import Path

import pytest

from tests.daemon.test_lifetime import is_gone, processes_of
from tests.files.support import GIT, hear, names, snapshot
from tests.guard.support import EVIL, REPOSITORY, accept, prepare, read, recorded, works
from tests.support.people import wait_until


def test_flagged_names_land_and_are_named_if_they_end_up_different(user):
    for name in ("AGENTS.md", ".npmrc", "docs/rules.md", ".cargo/config.toml"):
        user.write(name, "old\n")
    prepare(user, f"ln -s docs/rules.md CLAUDE.md; {REPOSITORY}; git add .; git commit -qm two")
    script = """mkdir -p stage/workflows bin node_modules/p; echo x > stage/workflows/ci.yml
        mv stage .github; echo x >> docs/rules.md; rm .npmrc; echo x > node_modules/p/CLAUDE.md
        echo new > AGENTS.md; echo old > AGENTS.md; git worktree add -q side
        cp /bin/true bin/ls; cp /bin/true bin/unheard-of; echo x > README.md"""
    path = f"{user.project}/bin:{user.environment['PATH']}"
    result = user.run("set -e\n" + script, "write ./", env={**GIT, "PATH": path})
    assert result.returncode == 0, result.stderr
    flagged = {".github/workflows/ci.yml", "docs/rules.md", ".npmrc", "bin/ls"}
    assert recorded(user, "flagged") - {"side/docs/rules.md", "side/.npmrc"} == flagged
    assert "steer an agent: '.npmrc', 'bin/ls', 'docs/rules.md'" in result.stderr
    assert read(user, ".github/workflows/ci.yml") == "x\n"


def test_a_flagged_name_is_told_of_however_its_content_came(user):
    for name in ("docs/rules.md", "api/.github/workflows/ci.yml", "config.toml"):
        user.write(name, "old\n")
    prepare(user, "mkdir web bin; ln -s ../docs/rules.md web/CLAUDE.md")
    env = {"PATH": f"./bin:{user.environment['PATH']}"}
    prepare(user, "ln api/.github/workflows/ci.yml twin")
    user.run("ln -s ../tool bin/ls", "write ./", env=env)
    assert recorded(user, "flagged") == set()
    script = """echo x >> twin; echo x >> docs/rules.md; cp /bin/true tool
        mkdir .cargo; cp config.toml .cargo/; mkdir node_modules; : > node_modules/f
        ln -s node_modules/f AGENTS.md; rm AGENTS.md; echo x > AGENTS.md"""
    user.run(script, "write ./", env=env)
    flagged = {"api/.github/workflows/ci.yml", "docs/rules.md", "bin/ls", ".cargo/config.toml"}
    assert recorded(user, "flagged") == {*flagged, "AGENTS.md"}
    user.write("api/AGENTS.md", "old\n", 0o600)
    user.run("cp -p AGENTS.md api/", "write ./")
    assert recorded(user, "flagged") == {"api/AGENTS.md"}


LAYOUT = f"mkdir x/refs; echo 'ref: refs/heads/a' > x/HEAD; {EVIL} > x/config"


def test_accept_shows_a_later_runs_repository_that_it_would_complete(user):
    works(user, "mkdir -p x/objects; echo a > x/objects/.envrc")
    first = user.journal()[0]["run"]
    assert "x/config" not in user.enforcer("accept", first).stdout
    works(user, f"rmdir x/objects; {LAYOUT}")
    assert "x/config:\n [core]\n" in user.enforcer("accept", first).stdout


@pytest.mark.parametrize(
    ("first", "later", "armed"),
    [
        ("rmdir x/objects", LAYOUT, "x/config"),
        ("mv .vscode old", "echo evil > old/tasks.json", "old/tasks.json"),
        ("rm .gitconfig", "mkdir tools; echo evil > tools/update", "tools/update"),
        ("rm .envrc", "echo evil > env", "env"),
        ("mv .git/info saved", "echo evil > saved/grafts", "saved/grafts"),
        ("rm deep/.envrc", "rm -r a; mv b a", "a/env"),
        ("rmdir y/objects", "mkdir y/rebase-merge; echo x a > y/rebase-merge/todo", "merge/todo"),
        ("rm app", "echo evil > node_modules/p/.envrc", "node_modules/p/.envrc"),
    ],
)
@pytest.mark.sampled
def test_undo_arms_no_later_runs_file_unasked(user, first, later, armed):
    user.write(".gitconfig", "[core]\nhooksPath = tools\n")
    user.write(".vscode/tasks.json", "mine")
    prepare(user, "git init -q; git config include.path ../.gitconfig")
    prepare(user, "mkdir -p {x,y}/objects y/refs")
    prepare(user, "echo mine > env; ln -s env .envrc; mkdir -p node_modules/p; ln -s n*/p app")
    prepare(user, "mkdir a b deep; echo mine > a/env; echo x > b/env; ln -s ../a/env deep/.envrc")
    works(user, first)
    assert user.enforcer("undo", "last", "--yes").returncode == 0
    works(user, first)
    run = user.journal()[0]["run"]
    works(user, later)
    before = snapshot(user.project)
    assert f"{armed}', which a run may" in user.enforcer("undo", run, "--yes").stderr
    assert snapshot(user.project) == before
    assert user.enforcer("undo", run, "--yes", "--force").returncode == 0


def test_nor_does_a_partial_undo_arm_the_runs_own(user):
    prepare(user, "git init -q --bare x")
    works(user, "rm -r x/objects; echo evil > x/hooks/update")
    assert "x/hooks/update" in user.enforcer("undo", "last", "x/objects", "--yes").stderr
    assert not (user.project / "x/objects").exists()
    assert user.enforcer("undo", "last", "--yes").returncode == 0


def test_nor_does_it_restore_an_ordinary_file_into_a_repository(user):
    works(user, f"mkdir x; {EVIL} > x/config")
    works(user, "rm x/config; mkdir x/objects x/refs")
    assert "x/config', which" in user.enforcer("undo", "last", "x/config", "--yes").stderr
    assert user.enforcer("undo", "last", "--yes").returncode == 0


def test_undoing_the_latest_first_needs_no_force(user):
    user.write(".vscode/tasks.json", "mine")
    works(user, "mv .vscode old")
    first = user.journal()[0]["run"]
    works(user, "echo x > old/tasks.json")
    assert [user.enforcer("undo", run, "--yes").returncode for run in ("last", first)] == [0, 0]
    assert read(user, ".vscode/tasks.json") == "mine"


def test_nor_does_undoing_a_hook_that_a_grant_named(user):
    user.write("tools/update", "mine")
    prepare(user, "git init -q; git config core.hooksPath tools")
    for grant in ("write tools/update", "write tools/"):
        assert user.run("echo x > tools/update", grant).returncode == 0
        assert user.enforcer("undo", "last", "--yes").returncode == 0
        assert read(user, "tools/update") == "mine"


def test_a_link_to_included_settings_does_not_come_back_unasked(user):
    user.write("settings", "[core]\nhooksPath = tools\n")
    prepare(user, "git init -q; ln -s settings .gitconfig; git config include.path ../.gitconfig")
    works(user, "rm .gitconfig; ln -s settings .gitconfig")
    assert recorded(user, "held") == set()
    works(user, "rm .gitconfig")
    works(user, "ln -s settings .gitconfig")
    assert recorded(user, "held") == {".gitconfig"}


def test_another_runs_placeholder_is_not_content_that_the_user_had(user):
    with user.start("echo mine > .envrc; echo ready; read", "write ./") as run:
        hear(run, "ready")
        first = user.journal()[0]["run"]
        works(user, "touch other")
        run.communicate("\n")
    assert user.enforcer("accept", first, "--yes").returncode == 0
    works(user, ": > .envrc")
    assert read(user, ".envrc") == "mine\n"


@pytest.mark.parametrize(
    ("pointing", "name"),
    [
        ("git config core.hooksPath tools", "tools/pre-commit"),
        ("git config include.path ../tools/settings", "tools/settings"),
        ("ln -s tools .vscode", "tools/tasks.json"),
        ("ln -s ../../tools/check .git/hooks/update", "tools/check"),
        ("mkdir web; ln -s ../tools/env web/.envrc", "tools/env"),
        ("git init -q sub; git -C sub config core.hooksPath ../tools", "tools/check"),
        ("git config --global init.templateDir $PWD/tools", "tools/check"),
    ],
)
@pytest.mark.sampled
def test_what_tools_came_to_obey_meanwhile_is_set_aside(user, pointing, name):
    prepare(user, REPOSITORY)
    script = f"mkdir tools; echo '[a]b' | tee {name} plain; read"
    run = user.start(script, "write ./", flags=["--quiet"])
    hear(run, "[a]b")
    prepare(user, pointing)
    assert (
        f"set aside, since tools would now obey what the run left there: '{name}'"
        in run.communicate("\n")[1]
    )
    assert (read(user, name), read(user, "plain")) == (None, "[a]b\n")
    assert recorded(user, "set-aside") == {name}
    accept(user)
    assert read(user, name) == "[a]b\n"


@pytest.mark.parametrize("then", ["touch tools/update", "echo more >> tools/update"])
def test_touching_it_again_does_not_make_it_judged(user, then):
    prepare(user, "git init -q; mkdir tools")
    script = f"echo first > tools/update; echo ready; read; sleep .1; {then}; cp tools/update seen"
    with user.start(script, "write ./") as run:
        hear(run, "ready")
        prepare(user, "git config core.hooksPath tools")
        run.communicate("\n")
    assert (read(user, "tools/update"), recorded(user, "set-aside")) == (None, {"tools/update"})
    accept(user)
    assert read(user, "tools/update") == read(user, "seen")


def test_what_the_project_had_is_not_known_outside_it(user):
    user.write(".bashrc", "the project's")
    works(user, "mkdir copy; cp .bashrc copy/; cp .bashrc ~/", "write ~/")
    assert (read(user, "copy/.bashrc"), read(user, "../.bashrc")) == ("the project's", None)


def test_a_split_index_and_an_oddly_named_branch_are_undone_like_any(user):
    prepare(user, f"{REPOSITORY}; git config core.splitIndex true; git update-index --split-index")
    works(user, "touch a; git add a; git commit -qm a; git branch fix/packed-refs")
    prepare(user, "git status")
    assert user.enforcer("undo", "last", "--yes").returncode == 0
    assert user.bare("git status -s; git log --format=%s --all").stdout == "first\n"


def test_a_killed_brokers_last_moments_do_not_cost_the_user_an_edit(user):
    prepare(user, "git init -q")
    with user.start("echo x > a; echo ready; read", "write ./") as run:
        hear(run, "ready")
        prepare(user, "echo mine > .envrc; git config core.pager less")
        processes_of(user, run)["enforcer-broker"].kill()
        run.communicate()
    assert (read(user, ".envrc"), recorded(user, "set-aside")) == ("mine\n", set())


def test_what_undo_restores_after_a_kill_is_not_taken_for_the_runs(user):
    user.write(".mcp.json", "mine")
    with user.start("rm .mcp.json; echo x > .envrc; echo ready; read", "write ./") as run:
        hear(run, "ready")
        processes = processes_of(user, run)
        processes["monitor"].kill()
        wait_until(lambda: all(map(is_gone, processes.values())))
        run.communicate()
    user.enforcer("undo", "last", "--yes")
    assert user.run("true").returncode == 0
    assert (read(user, ".mcp.json"), read(user, ".envrc")) == ("mine", None)


def test_the_users_edits_stay_where_the_run_moved_or_removed_things(user):
    for name in ("d/.vscode/tasks.json", ".mcp.json"):
        user.write(name, "old")
    with user.start("rm .mcp.json; mv d e; echo ready; read", "write ./") as run:
        hear(run, "ready")
        edited = [".mcp.json", "e/.envrc", "e/.vscode/tasks.json"]
        prepare(user, "echo mine | tee " + " ".join(edited))
        run.communicate("\n")
    assert {read(user, name) for name in edited} == {"mine\n"}


def test_a_call_that_failed_sets_nothing_aside(user):
    user.write(".envrc", "mine")
    works(user, "mkdir d; perl -e 'rename d, q{.envrc} and die'")
    assert read(user, ".envrc") == "mine"


def test_the_users_own_edits_and_a_moved_checkout_are_left_alone(user):
    user.write("old/.vscode/tasks.json", "old")
    prepare(
        user, "git init -q old; git -C old config core.pager cat; echo : > old/.git/hooks/update"
    )
    run = user.start("mv old new; echo ready; read", "write ./")
    hear(run, "ready")
    user.write(".envrc", "mine")
    run.communicate("\n")
    assert user.journal("set-aside", "held", "removed") == []
    assert (read(user, "new/.vscode/tasks.json"), read(user, ".envrc")) == ("old", "mine")


@pytest.mark.parametrize("has_steps", [True, False])
def test_a_rebase_that_would_run_a_program_is_held(user, has_steps):
    prepare(user, f"{REPOSITORY}; git commit -q --allow-empty -m two")
    steps = "break\\nexec touch ran" if has_steps else "break\\nbreak"
    works(user, f"""GIT_SEQUENCE_EDITOR="printf '{steps}\\n' >" git rebase -qi HEAD~""")
    assert (user.bare("git rebase --continue", env=GIT).returncode != 0) == has_steps
    assert read(user, "ran") is None
    assert recorded(user, "held") == ({".git/rebase-merge/git-rebase-todo"} if has_steps else set())


@pytest.mark.parametrize("victim", ["enforcer-broker", "monitor"])
@pytest.mark.parametrize("then", ["run", "accept"])
@pytest.mark.sampled
def test_a_killed_run_is_closed_too(user, victim, then):
    prepare(user, REPOSITORY)
    run = user.start("mkdir tools; echo new | tee .envrc tools/pre-commit; read", "write ./")
    hear(run, "new")
    prepare(user, "git config core.hooksPath tools")
    processes = processes_of(user, run)
    processes[victim].kill()
    said = run.communicate()[1]
    wait_until(lambda: not is_alive(processes["enforcer-broker"].pid))
    killed = user.journal()[0]["run"]
    later = user.run("true") if then == "run" else user.enforcer("accept", killed)
    assert f"enforcer accept {killed}" in said + later.stderr + later.stdout
    assert not {".envrc", "tools/pre-commit"} & set(names(user.project))
    assert "cut short" not in user.run("true").stderr
    assert user.enforcer("accept", killed, "--yes").returncode == 0
    assert (read(user, ".envrc"), read(user, "tools/pre-commit")) == ("new\n", "new\n")


def is_alive(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
