"""Grants that come after launch, and verdicts that wait for them."""

import pytest

from tests.gateway.inside import python
from tests.support.github import TOKEN
from tests.support.people import wait_until

COMMENTS = "https://api.github.com/repos/org/proj/issues/{}/comments"


@pytest.fixture
def start(user, github):
    def start(script, *selections, flags=()):
        flags = [*github.flags, "--credential", "github=env:REAL_TOKEN", *flags]
        return user.start(script, *selections, flags=flags, env={"REAL_TOKEN": TOKEN})

    return start


def grant(user, selection):
    granted = user.enforcer("grant", "last", selection)
    assert granted.returncode == 0, granted.stderr


def wait_for_a_question(run):
    assert any("waits for your answer" in line for line in run.stderr)


def test_gh_and_git_use_grants_that_came_later(user, github, start):
    github.host_git("org/proj")
    script = """cd /tmp
        attempt() {
            gh issue create -R org/proj -t t -b b
            GH_HOST=ghe.example gh issue create -R org/proj -t t -b b
            git clone -q git@github.com:org/proj.git && cat proj/a
        }
        attempt; echo refused; read; attempt"""
    with start(script, flags=["--credential", "ghe.example=env:REAL_TOKEN"]) as run:
        assert run.stdout.readline() == "refused\n"
        assert github.connections == 0
        for selection in ("github.issue.create ghe.example/org/proj", "git.fetch org/proj"):
            grant(user, selection)
        grant(user, "github.issue.create org/proj")
        shown, errors = run.communicate("\n")
    assert github.changes == [("issue", "org/proj")] * 2, errors
    assert shown.endswith("\na\n")


def test_a_request_is_read_again_once_github_may_be_asked(user, github, start):
    """Number 2 is a pull request, which nothing tells until the repository is granted."""
    script = "; ".join(f"curl -s --json '{{}}' {COMMENTS.format(n)}" for n in (2, 1))
    with start(script, flags=["--ask"]) as run:
        wait_for_a_question(run)
        grant(user, "github.issue.comment org/proj uses=2")
        wait_for_a_question(run)
        assert github.changes == []
        grant(user, "github.pr.comment org/proj")
        run.communicate()
    assert github.changes == [("comment", "org/proj", 2), ("comment", "org/proj", 1)]
    asked = {(each["operation"], each["detail"]["url"]) for each in user.journal("looked-up")}
    paths = ("graphql", "repos/org/proj")
    assert asked == {("github.lookup", f"https://api.github.com/{path}") for path in paths}


def test_work_goes_on_during_a_question_and_an_abandoned_request_is_not_sent(user, api):
    script = """
        connection = session()
        ask(connection, "GET", "/open")
        connection.request("POST", "/asked")
        print(ask(session(), "GET", "/open")[0], flush=True)
        input()
        time.sleep(1)
        connection.close()
        print(flush=True)
        input()
        print(ask(session(), "POST", "/asked", "again")[0])
    """
    flags = [*api.flags, "--ask"]
    with user.start(python(script), "http https://api.example/open uses=any", flags=flags) as run:
        assert run.stdout.readline() == "200\n"
        wait_for_a_question(run)
        print(file=run.stdin, flush=True)
        run.stdout.readline()
        grant(user, "http https://api.example/asked method=POST")
        wait_until(lambda: user.journal("released"))
        assert run.communicate("\n")[0] == "200\n"
    assert [seen.body for seen in api.seen if seen.method == "POST"] == [b"again"]
