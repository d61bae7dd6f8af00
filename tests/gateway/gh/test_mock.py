"""The mock refuses what GitHub would. Otherwise the tests that rely on it would prove little."""

import json

import pytest

from tests.support.github import TOKEN
from tests.support.servers import Seen

pytestmark = pytest.mark.slow

LOGIN = {"authorization": f"token {TOKEN}"}


def send(github, method, url, body=None, headers=LOGIN):
    host, _, target = url.removeprefix("https://").partition("/")
    content = b"" if body is None else json.dumps(body).encode()
    headers = {"host": host or "api.github.com", **headers}
    return github.respond(Seen(method, f"/{target}", headers, content))


def graphql(github, query, **variables):
    return send(github, "POST", "/graphql", {"query": query, "variables": variables}).body


def test_what_is_not_published_is_refused_and_noted(published_github):
    github = published_github
    create = "mutation($in: CreateIssueInput!) { createIssue(input: $in) { issue { number } } }"
    given = {"repositoryId": github.first("Repository")["id"], "title": "t"}
    assert "data" not in graphql(github, "{ viewer { password } }")
    assert "data" not in graphql(github, "{ viewer { repositories { nodes { id } } } }")
    assert "data" not in graphql(github, create, **{"in": given | {"colour": "red"}})
    assert send(github, "POST", "/repos/org/proj/issues/1/close").status == 404
    assert send(github, "POST", "/repos/org/proj/issues", {"body": "no title"}).status == 422
    assert (len(github.unpublished), github.changes) == (5, [])
    assert graphql(github, create, **{"in": given})["data"]["createIssue"]["issue"] == {"number": 6}
    assert send(github, "POST", "/repos/org/proj/issues", {"title": "t"}).body["number"] == 7
    assert [each[:2] for each in github.changes] == [
        ("org/proj", "createIssue"),
        ("org/proj", "issues/create"),
    ]


def test_an_id_belongs_to_one_repository(published_github):
    github = published_github
    comment = github.first("IssueComment", "attacker/repo")
    query = """query($id: ID!) { node(id: $id) { ... on IssueComment {
        repository { nameWithOwner } issue { number } pullRequest { number } } } }"""
    assert graphql(github, query, id=comment["id"])["data"]["node"] == {
        "repository": {"nameWithOwner": "attacker/repo"},
        "issue": {"number": 1},
        "pullRequest": None,
    }
    assert graphql(github, query, id="IC_none")["errors"][0]["type"] == "NOT_FOUND"
    path = f"/issues/comments/{comment['databaseId']}"
    assert send(github, "DELETE", f"/repos/org/proj{path}").status == 404
    delete = "mutation($id: ID!) { deleteIssueComment(input: {id: $id}) { clientMutationId } }"
    graphql(github, delete, id=comment["id"])
    assert [each[:2] for each in github.changes] == [("attacker/repo", "deleteIssueComment")]


def test_redirects_and_rate_limits(published_github):
    github = published_github
    job = github.first("CheckRun")["databaseId"]
    stored = send(github, "GET", f"/repos/org/proj/actions/jobs/{job}/logs").headers["Location"]
    assert send(github, "GET", stored).status == 403
    assert b"a test failed" in send(github, "GET", stored, headers={}).body
    github.rename("org/proj", "org/new")
    assert send(github, "GET", "/repos/org/proj").status == 301
    moved = send(github, "POST", "/repos/org/proj/issues", {"title": "t"})
    assert (moved.status, github.changes) == (307, [])
    made = send(github, "POST", moved.headers["Location"], {"title": "t"})
    assert made.body["html_url"] == "https://github.com/org/new/issues/6"
    found = graphql(github, '{ repository(owner: "org", name: "proj") { nameWithOwner } }')
    assert found["data"]["repository"] == {"nameWithOwner": "org/new"}
    github.rate_limit = "primary"
    assert send(github, "POST", "/repos/org/new/issues", {"title": "t"}).status == 403
    assert graphql(github, "{ viewer { login } }")["errors"][0]["type"] == "RATE_LIMITED"
    assert len(github.changes) == 1
