"""A hidden file stays hidden when the user replaces it, and git can rewrite one that it tracks."""

import pytest

from tests.files.support import GIT, hear, tell
from tests.guard.support import REPOSITORY, accept, in_tree, prepare, read, recorded, works
from tests.support.people import wait_until

BRANCHES = f"""{REPOSITORY}; echo MODE=dev > .env; git add .; git commit -qm dev
    git switch -qc team; echo MODE=team > .env; git commit -qam team; git switch -q main"""
SAVES = [
    "sed -i s/1/2/ api/.env",
    "mv api/.env /dev/shm/$$; echo SECRET=3 > api/.env; rm /dev/shm/$$",
    "rm -r api; mkdir api; echo SECRET=4 > api/.env",
]


@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.parametrize("reader", ["", "enforcer delegate -- "])
def test_it_is_masked_again_and_the_user_is_told(user, is_tracked, reader):
    user.write("api/.env", "MODE=dev\n")
    prepare(user, f"{REPOSITORY}; git add .; git commit -qm two" if is_tracked else ":")
    user.write("api/.env", "SECRET=1\n")
    script = f"{reader}sh -c 'echo ready; while read go; do cut -c-8 api/.env; done'"
    run = user.start(script, flags=["--quiet"])
    hear(run, "ready")

    def is_masked():
        tell(run)
        return run.stdout.readline() == ("MODE=dev\n" if is_tracked else "# Hidden\n")

    for save in SAVES:
        prepare(user, save)
        wait_until(is_masked)
    assert "api/.env' was replaced from outside, and the run could read it" in run.communicate()[1]
    assert recorded(user, "uncovered") == {"api/.env"}


@pytest.mark.both_modes
def test_it_stays_hidden_when_the_user_renames_it(user):
    for name in ("api/.env", "web/.env", "db/.env/key"):
        user.write(name, "SECRET=1\n")
    user.write("api/code", "public\n")
    script = f"""echo ready; read
        enforcer delegate -- cat server/.env web/old store/.env/key server/code
        echo new > new; mv new store/.env/key
        mv server {user.outside}; cat {user.outside}/server/.env"""
    run = user.start(script, "write ./", f"write {user.outside}/")
    hear(run, "ready")
    prepare(user, "mv api server; mv db store; mv web/.env web/old")
    shown, told = run.communicate("go\n")
    assert shown == "public\n"
    assert "cannot be moved while it holds the hidden" in told
    assert read(user, "server/.env") == read(user, "store/.env/key") == "SECRET=1\n"


@pytest.mark.both_modes
def test_no_later_selection_shows_what_the_user_has_renamed(user):
    top = user.outside / "work"
    for name in ("app/.env/key", "app/code"):
        user.write(top / name, f"{name}\n")
    user.write(user.home / ".ssh/id", "SECRET=1\n")
    script = "echo ready; read; cat old/key code; enforcer delegate -- cat old/key code"
    run = user.start(script, cwd=top / "app")
    hear(run, "ready")
    (top / "app/.env").rename(top / "app/old")
    for wider in (top, user.outside):
        assert user.enforcer("grant", "last", f"read {wider}/").returncode == 0
    assert run.communicate("go\n")[0] == "app/code\n" * 2
    assert not user.journal("uncovered")

    script = "echo ready; read; enforcer delegate --grant 'read ~/old/id' -- cat ~/old/id"
    run = user.start(script, "read ~/")
    hear(run, "ready")
    (user.home / ".ssh").rename(user.home / "old")
    shown, told = run.communicate("go\n")
    assert not shown and "cat: " in told


@pytest.mark.both_modes
def test_a_file_that_a_later_grant_shows_can_be_replaced(user):
    for name in ("api/.env", "web/.env"):
        user.write(name, "PORT=1\n")
    script = """echo ready; read; sed -i s/1/2/ api/.env web/.env
        mv api/.env api/new; enforcer delegate -- cat api/new"""
    run = user.start(script, "write ./")
    hear(run, "ready")
    assert user.enforcer("grant", "last", "write api/.env uses=any").returncode == 0
    assert run.communicate("go\n")[0] == "PORT=2\n"
    assert (read(user, "api/new"), read(user, "web/.env")) == ("PORT=2\n", "PORT=1\n")


def test_a_hidden_link_that_becomes_a_file_is_masked(user):
    prepare(user, "mkdir conf; echo SECRET=1 > conf/vars; ln -s conf/vars .env")
    run = user.start("echo ready; read; cut -c-8 .env")
    hear(run, "ready")
    prepare(user, "sed -i s/1/2/ .env")
    wait_until(lambda: user.journal("uncovered"))
    assert run.communicate("\n")[0] == "# Hidden\n"


def test_a_directory_with_a_hard_linked_secret_cannot_be_closed(user):
    prepare(user, "mkdir -p web api a/b; echo SECRET | tee {web,api}/.env; ln web/.env a/b/twin")
    assert in_tree(user, ["chmod 0 web", "chmod 0 api"]) == ["chmod 0 api"]
    assert "SECRET" not in user.run("cat a/b/twin").stdout


def test_worktrees_in_a_bare_repository_do_not_come_with_it(user):
    prepare(
        user,
        f"""{REPOSITORY}; git clone -q --bare . ~/bare; cd ~/bare
        git worktree add -q one; git worktree add -q two; echo SECRET > one/notes""",
    )
    allowed = ["git commit -q --allow-empty -m two"]
    refused = ["grep SECRET ../one/notes", "echo x > ../one/notes"]
    assert in_tree(user, allowed + refused, cwd=user.home / "bare/two") == allowed
    assert (user.home / "bare/one/notes").read_text() == "SECRET\n"


def test_a_run_that_keeps_the_mask_off_is_ended(user):
    project = user.mkdir(user.home / ".config/editor")
    user.write(project / ".env", "SECRET=1\n")
    run = user.start("mv ~/.config ~/.away; echo ready; read; cat .env", cwd=project)
    hear(run, "ready")
    user.bare("sed -i s/1/2/ .env", cwd=project)
    assert run.wait() == 125
    assert "could not be hidden again" in run.stderr.read()


def test_a_clean_tracked_file_is_held_like_any_other(user):
    prepare(user, BRANCHES)
    result = works(user, "git reset -q --hard; git switch -q team; git status -s; cat .env")
    assert result.stdout == "MODE=team\n"
    assert read(user, ".env") == "MODE=dev\n"
    assert user.journal("uncovered") == []
    accept(user)
    assert user.bare("git status -s").stdout == ""
    works(user, "git switch -q main")
    assert read(user, ".env") == "MODE=dev\n"


def test_uncommitted_secrets_are_neither_read_nor_lost(user):
    prepare(user, f"{BRANCHES}; echo SECRET=1 >> .env")
    allowed = ["git reset -q --hard", "git switch -q team", "grep team .env", "git diff --quiet"]
    refused = ["grep -r SECRET .", "rm .env", "echo x > .env", "mv .env seen", "ln .env seen"]
    assert in_tree(user, [*refused, *allowed, *refused]) == allowed
    assert recorded(user, "discarded") == {".env"}
    accept(user)
    assert read(user, ".env") == "MODE=dev\nSECRET=1\n"


def test_a_file_that_only_another_branch_tracks_is_not_committed_as_the_notice(user):
    prepare(user, f"{BRANCHES}; git rm -q .env; git commit -qm gone; echo SECRET=1 > .env")
    result = works(
        user, "git switch -q team; git commit -qam mine --allow-empty", flags=["--quiet"]
    )
    assert ".env' was not applied" in result.stderr
    assert user.bare("git show HEAD:.env").stdout == "MODE=team\n"
    assert read(user, ".env") == "SECRET=1\n"
    assert recorded(user, "discarded") == {".env"}


@pytest.mark.parametrize("name", [".env", "plain"])
def test_the_user_is_warned_of_a_secret_in_the_index(user, name):
    prepare(user, f"{REPOSITORY}; echo SECRET=1 | tee .env plain")
    said = works(user, f"git add -fN {name}", flags=["--quiet"]).stderr
    assert ("'.env': it is hidden, but now in git's index" in said) == (name == ".env")


@pytest.mark.parametrize("script", ["git config core.ignorecase true", "mv .git/objects .git/o"])
def test_the_user_is_warned_if_ignoring_changes_in_another_way(user, script):
    prepare(user, f"{REPOSITORY}; echo SECRET=1 > .env; printf '.env\\n!.ENV' > .gitignore")
    assert works(user, "touch a", flags=["--quiet"]).stderr.count("\n") == 1
    assert user.run(script, "write ./", flags=["--quiet"]).stderr.count("hidden") == 2


@pytest.mark.parametrize("redirect", [">", ">>"])
def test_the_user_is_warned_of_a_secret_that_git_no_longer_ignores(user, redirect):
    prepare(user, f"{REPOSITORY}; echo SECRET=1 > .env; echo .env > .gitignore")
    said = works(user, f"echo build {redirect} .gitignore", flags=["--quiet"]).stderr
    assert ("'.env': it is hidden, but git does not ignore it" in said) == (redirect == ">")


def test_a_checkout_is_removed_unless_it_holds_a_secret(user):
    for name in ("clean", "dirty"):
        prepare(user, f"mkdir {name}; cd {name}; {BRANCHES}")
    user.write("dirty/.env", "SECRET=1\n")
    result = user.run("rm -rf clean && ! rm -rf dirty", "write ./", env=GIT)
    assert result.returncode == 0, result.stderr
    assert not (user.project / "clean").exists()
    assert read(user, "dirty/.env") == "SECRET=1\n"


@pytest.mark.parametrize(
    ("before", "inside"),
    [
        ("git add .env; git commit -qm a; git rm -q --cached .env", "git reset -q"),
        ("git add -N .env", ":"),
        (":", "git add -f .env"),
    ],
)
def test_no_mask_is_committed(user, before, inside):
    prepare(user, f"{REPOSITORY}; echo MODE=dev > .env; {before}")
    had = user.bare("git ls-tree HEAD .env").stdout
    ran = user.run(f"{inside} && git commit -qam work --allow-empty", "write ./", env=GIT)
    assert ran.returncode == 128 and "enforcer: " in ran.stderr
    assert user.bare("git ls-tree HEAD .env").stdout == had
    works(user, "git rm -q --cached --ignore-unmatch .env; git commit -qam work --allow-empty")


@pytest.mark.parametrize("meanwhile", ["git commit -qam port", ":"])
def test_the_user_is_warned_if_a_commit_takes_back_their_change(user, meanwhile):
    prepare(user, f"{REPOSITORY}; echo MODE=dev > .env; git add .; git commit -qm dev")
    script = "echo up; read; unset GIT_COMMITTER_DATE; git commit -qam work --allow-empty"
    with user.start(script, "write ./", env=GIT, flags=["--quiet"]) as run:
        run.stdout.readline()
        prepare(user, f"echo PORT=1 >> .env; {meanwhile}")
        said = run.communicate("\n")[1]
    assert ("a commit in the run has the version that the run saw" in said) == (meanwhile != ":")


def test_a_hard_link_to_a_file_in_a_hidden_directory_is_hidden(user):
    key, plain = user.write(user.home / ".ssh/id", "SECRET"), user.write(user.home / "a", "plain")
    prepare(user, f"ln {key} twin; ln {plain} other")
    seen = user.run("cat twin other").stdout
    assert "SECRET" not in seen and "plain" in seen
