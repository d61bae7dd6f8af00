"""`NAME=login` with the real gh, and git's own helpers."""

from contextlib import closing

import pytest

from tests.control.support import Session
from tests.everyday.programs import installed
from tests.gateway.credentials.support import TOKEN as OTHER_TOKEN
from tests.gateway.credentials.support import log_in_with_gh, set_helper
from tests.support.github import TOKEN, GitHub
from tests.support.people import wait_until
from tests.support.servers import CertificateAuthority

GRANTS = ("github.issue.create org/proj", "git.fetch org/proj", "git.push org/proj ref=fix")
WORK = """set -e; cd /tmp; git clone -q git@github.com:org/proj.git; cd proj
    git push -q origin HEAD:refs/heads/fix; gh issue create -t t -b b -R org/proj"""
LOGIN = ["--credential", "github=login"]
STORE = f"printf 'url=https://x-access-token:{TOKEN}@github.com\\n\\n' | git credential approve"


@pytest.fixture
def github(workspace):
    ca = CertificateAuthority(workspace)
    with GitHub(workspace / "git", "org/proj", ca=ca) as mock:
        mock.host_git("org/proj")
        yield mock


@pytest.fixture(params=["debian", "current"])
def any_gh(request, user):
    if request.param == "current":
        user.environment["PATH"] = f"{installed('gh')}/bin:{user.environment['PATH']}"


def has_worked(github):
    return github.changes == [("issue", "org/proj")] and "refs/heads/fix" in github.refs("org/proj")


def test_ghs_own_file_serves_gh_and_git(user, github, any_gh):
    log_in_with_gh(user, TOKEN)
    assert user.bare("gh auth token").stdout == f"{TOKEN}\n"  # the current one rewrites the file
    ran = user.run(WORK, *GRANTS, flags=[*github.flags, *LOGIN])
    assert has_worked(github), ran.stderr


def test_a_variable_comes_before_the_file(user, github):
    log_in_with_gh(user, OTHER_TOKEN)
    flags = [*github.flags, *LOGIN, "--env", "GITHUB_TOKEN"]
    ran = user.run(f"env; {WORK}", *GRANTS, flags=flags, env={"GITHUB_TOKEN": TOKEN})
    assert has_worked(github) and TOKEN not in ran.stdout


@pytest.mark.parametrize("helper", ["store", "cache", "mine"])
def test_gits_helpers_serve_gh_and_git(user, github, helper):
    kept = user.write(user.home / "secrets/token", TOKEN)
    script = (
        '#!/bin/sh\necho username=x-access-token; echo "password=$(cat "$HOME/secrets/token")"\n'
    )
    programs = user.write(user.home / "bin/git-credential-mine", script, 0o755).parent
    user.environment["PATH"] += f":{programs}"
    set_helper(user, helper)
    user.bare(f"{STORE} >/dev/null 2>&1")
    try:
        shown = ("read ~/secrets/", "read ~/.git-credentials")[: 1 + (helper == "store")]
        script = f"cat {kept if helper == 'mine' else '~/.git-credentials'}; {WORK}"
        ran = user.run(script, *GRANTS, *shown, flags=[*github.flags, *LOGIN])
    finally:
        user.bare("git credential-cache exit")
    assert has_worked(github), ran.stderr
    assert TOKEN not in ran.stdout


def use_credential_manager(user, top):
    user.environment["DOTNET_ROOT"] = f"{top}/lib/dotnet"
    user.environment["DOTNET_SYSTEM_GLOBALIZATION_INVARIANT"] = "1"
    settings = "[credential]\nhelper = manager\ncredentialStore = plaintext\nprovider = generic\n"
    user.write(user.home / ".gitconfig", settings)
    user.bare(STORE)


def use_pass(user, top):
    key = "gpg --batch --passphrase '' --quick-gen-key me future-default default"
    user.bare(f"{key}; pass init me; echo {TOKEN} | pass insert -m forge")
    set_helper(
        user, '!f() { echo username=x-access-token; echo "password=$(pass show forge)"; }; f'
    )


@pytest.mark.parametrize(
    ("set_up", "place"), [(use_credential_manager, ".config/editor"), (use_pass, "")]
)
def test_a_helper_that_an_earlier_run_stops_works_after_the_trust_that_is_named(
    user, github, set_up, place
):
    top, place = installed("git-helpers"), user.mkdir(user.home / place)
    user.environment["PATH"] += f":{top}/bin:{top}/usr/bin"
    try:
        set_up(user, top)
        assert user.run("true", f"write {place}/", flags=LOGIN).returncode == 0
        assert f"enforcer trust {place})" in user.run("true", flags=LOGIN).stderr
        user.enforcer("trust", place)
        user.run("true", "write ./")
        ran = user.run(WORK, *GRANTS, flags=[*github.flags, *LOGIN])
    finally:
        user.bare("gpgconf --kill all")
    assert has_worked(github), ran.stderr


def test_a_slow_helper_is_ended_and_a_prompting_one_fails(user):
    began = user.outside / "pid"
    set_helper(user, f"!f() {{ echo $$ > {began}; exec sleep 600; }}; f")
    ran = user.run("true", flags=LOGIN)
    assert (ran.returncode, "if your keyring is locked" in ran.stderr) == (125, True)
    wait_until(
        lambda: user.bare(f"grep -q sleep /proc/{began.read_text().strip()}/cmdline").returncode
    )
    set_helper(user, "store")
    askpass = user.write(user.outside / "askpass", f"#!/bin/sh\necho {TOKEN}\n", 0o755)
    ran = user.run("true", flags=LOGIN, env={"GIT_ASKPASS": askpass, "SSH_ASKPASS": askpass})
    assert (ran.returncode, "git's credential helper gave none" in ran.stderr) == (125, True)


def test_settings_for_some_repositories_are_left_out_and_said(user):
    work = user.write(user.home / "work.inc", "[credential]\nhelper = store\n")
    user.write(user.home / ".gitconfig", f'[includeIf "gitdir:~/"]\npath = {work}\n')
    user.write(user.home / ".git-credentials", f"https://me:{TOKEN}@github.com\n")
    assert "under includeIf do not count" in user.run("true", flags=LOGIN).stderr


@pytest.mark.parametrize("choice", ["once", "run"])
def test_a_forgotten_login_is_asked_for_once_and_no_use_is_lost(user, github, any_gh, choice):
    log_in_with_gh(user, TOKEN)
    with closing(Session(user, *GRANTS, flags=[*github.flags, "--ask"])) as run:
        run.begin(f"({WORK})" if choice == "once" else "gh issue create -t t -b b -R org/proj")
        assert "wants a login" in run.answer(choice)["lines"][-1]
        assert run.finish().status == 0
    assert github.changes == [("issue", "org/proj")]
    assert len(run.journal("asked")) == 1
    assert [each.get("ttl") for each in run.journal("credential")] == [
        600 if choice == "once" else None
    ]
    shown = user.enforcer("journal", "show", run.id).stdout
    assert "github, from gh's hosts.yml" in shown


def test_a_delegate_asks_nothing_but_uses_what_is_added(user, github):
    log_in_with_gh(user, TOKEN)
    create = f"enforcer delegate --grant '{GRANTS[0]}' -- gh issue create -t t -b b -R org/proj"
    with closing(Session(user, f"{GRANTS[0]} uses=2", flags=[*github.flags, "--ask"])) as run:
        assert f"enforcer credential {run.id} github=login" in run.do(create).output
        assert user.enforcer("credential", run.id, "github=login").returncode == 0
        run.ok(create)
    assert (github.changes, run.journal("asked")) == ([("issue", "org/proj")], [])


def test_a_secret_that_the_run_has_had_is_refused(user):
    log_in_with_gh(user, TOKEN)
    env = {"MINE": OTHER_TOKEN}
    with closing(Session(user, "read ~/.config/gh/", flags=["--env", "MINE"], env=env)) as run:
        assert "can already read" in user.enforcer("credential", run.id, "github=login").stderr
        refused = user.enforcer("credential", run.id, "github=env:MINE", env=env)
        assert "was started with that secret" in refused.stderr
        mistyped = user.enforcer("credential", run.id, f"github={TOKEN}")
        assert "never the value" in mistyped.stderr and TOKEN not in mistyped.stderr
    assert run.journal("credential") == []
