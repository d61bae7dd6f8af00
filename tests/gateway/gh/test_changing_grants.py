"""What the gateway checks with GitHub depends on the grants, which can change under a request."""

import pytest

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
