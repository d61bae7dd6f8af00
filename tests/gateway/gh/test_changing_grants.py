"""What the gateway checks with GitHub depends on the grants, which can change under a request."""

import pytest

from tests.gateway.inside import python
from tests.support.github import TOKEN

PROJ = "https://api.github.com/repos/org/proj"


@pytest.fixture
def start(user, published_github):
    def start(script, *selections, flags=()):
        flags = [*published_github.flags, "--credential", "github=env:REAL_TOKEN", *flags]
        return user.start(script, *selections, flags=flags, env={"REAL_TOKEN": TOKEN})

    return start


def outside(user, *arguments):
    done = user.enforcer(*arguments)
    assert done.returncode == 0, done.stderr


def test_a_grant_that_comes_while_a_body_is_held_back_skips_no_check(user, published_github, start):
    published_github.first("PullRequest")["autoMergeRequest"] = {
        "enabledAt": "2020-01-01T00:00:00Z"
    }
    script = """
        import json
        held = []
        for event in ("APPROVE", "COMMENT"):
            body = json.dumps({"event": event, "body": "b"}).encode()
            connection = session("api.github.com")
            headers = {"Content-Length": len(body), "Expect": "100-continue"}
            connection.request("POST", "/repos/org/proj/pulls/2/reviews", headers=headers)
            assert b" 100 " in connection.sock.recv(1000)
            held.append((connection, body))
        print(flush=True)
        input()
        for connection, body in held:
            connection.send(body)
            print(connection.getresponse().status)
    """
    with start(python(script), "github.read org/proj") as run:
        run.stdout.readline()
        outside(user, "grant", "last", "github.collaborate org/proj")
        shown, errors = run.communicate("\n")
    assert shown.split() == ["403", "200"], errors
    assert len(published_github.changes) == 1
    assert [each["operation"] for each in user.journal("denied")] == ["github.pr.merge"]


def test_a_yes_for_a_renamed_repository_is_not_spent_on_the_redirect(user, published_github, start):
    published_github.rename("org/proj", "org/new")
    with start(f"""curl -sLm 20 --json '{{"title": "t"}}' {PROJ}/issues""", flags=["--ask"]) as run:
        assert any("waits for your answer" in line for line in run.stderr)
        outside(user, "grant", "last", "github.issue.create org/proj")
        run.communicate()
    assert [change.repository for change in published_github.changes] == ["org/new"]


def test_an_issues_grant_reaches_no_pull_request_once_its_look_up_has_ended(
    user, published_github, start
):
    script = "echo; read; " + "; ".join(
        f"""curl -s -X PATCH --json '{{"state": "closed"}}' {PROJ}/issues/{n}""" for n in (2, 1)
    )
    with start(script, "github.issue.close org/proj uses=2", "github.host github.com") as run:
        run.stdout.readline()
        (lookup,) = [each for each in user.journal() if each.get("operation") == "github.lookup"]
        outside(user, "revoke", "last", lookup["grant"])
        run.communicate("\n")
    assert [published_github.first(kind)["state"] for kind in ("PullRequest", "Issue")] == [
        "OPEN",
        "CLOSED",
    ]
