"""gh in a run behaves as its user has set it up."""

import pytest

from tests.support.github import TOKEN, GitHub
from tests.support.github_published import gh_program

SECRET = "made-up-secret-0042"
CONFIG = f"""aliases:
    open: issue create -t t -b b
    ping: '!curl -H "Authorization: token {SECRET}" https://api.example'
hosts:
    old.example:
        oauth_token: {SECRET}
http_unix_socket: /no/such/socket
"""


@pytest.fixture
def github(serve, workspace, public_ca):
    hosts = ("api.github.com", "ghe.example")
    return serve(GitHub(workspace / "git", "org/proj", "org/other", ca=public_ca, hosts=hosts))


@pytest.fixture
def run(user, github):
    def run(script, *grants, **variables):
        flags = [*github.flags, "--credential", "ghe.example=env:REAL_TOKEN"]
        path = f"{gh_program('current').parent}:{user.environment['PATH']}"
        env = {"REAL_TOKEN": TOKEN, "PATH": path, **variables}
        return user.run(script, *grants, flags=flags, env=env)

    user.bare("git init -q && git remote add origin git@ghe.example:org/proj.git")
    return run


def test_an_enterprise_user_has_their_host_aliases_and_variables(user, github, run):
    directory = user.home / "gh settings"
    hosts = f"ghe.example:\n    oauth_token: {SECRET}\n"
    for name, text in {"config.yml": CONFIG, "hosts.yml": hosts}.items():
        user.write(directory / name, "\ufeff" + text.replace("\n", "\r\n"))
    script = 'gh open && env -u GH_REPO gh open && cat "$GH_CONFIG_DIR"/*'
    grant = "github.issue.create ghe.example/org/* uses=2"
    done = run(script, grant, GH_CONFIG_DIR=f"{directory}/", GH_REPO="org/other")
    assert github.changes == [("issue", "org/other"), ("issue", "org/proj")], done.stderr
    assert "ping:" in done.stdout and SECRET not in done.stdout


def test_gh_knows_a_granted_host_also_where_the_home_is_shown(user, github, run):
    user.write(user.home / "xdg/gh/hosts.yml", f"github.com:\n    oauth_token: {SECRET}\n")
    grants = ("github.issue.create ghe.example/org/proj", "read ~/")
    script = "gh issue create -t t -b b; grep -r oauth_token ~/xdg"
    done = run(script, *grants, XDG_CONFIG_HOME=str(user.home / "xdg"))
    assert github.changes == [("issue", "org/proj")], done.stderr
    assert SECRET not in done.stdout
