"""Searches, comparisons, downloads, renames and rate limits, against the published mock."""

import json
from urllib.parse import quote

import pytest

from enforcer.protocol.http import Response
from tests.control.support import Session
from tests.gateway.readers.conftest import Desk
from tests.support.github import TOKEN
from tests.support.github_mock.rest_api import BLOBS
from tests.support.servers import Seen

pytestmark = pytest.mark.slow

API = "https://api.github.com"
READ, CREATE = "github.read org/proj", "github.issue.create org/proj"
SEARCH = "query($q: String!) { search(query: $q, type: ISSUE_ADVANCED, first: 0) { issueCount } }"
NEW_ISSUE = (
    'mutation($id: ID!) { createIssue(input: {repositoryId: $id, title: "t"}) { __typename } }'
)


class _Desk(Desk):
    async def _look_up(self, request, body, credential):
        self.lookups.append(request.path)
        reply = self.respond(Seen(request.method, request.path, self.login, body))
        headers = [(k.lower().encode(), v.encode()) for k, v in (reply.headers or {}).items()]
        return Response(reply.status, headers, json.dumps(reply.body).encode())

    def get(self, path):
        return self.send("GET", API + path)

    def shown(self, answer):
        """What the client gets for this answer to the last request."""
        response = self.reading.rewrite.apply(Response(200, [], json.dumps(answer).encode()))
        return response.status, json.loads(response.body)


@pytest.fixture
def github(published_github):
    return published_github


@pytest.fixture
def desk(github):
    return lambda *selections: _Desk(selections, (), github.respond)


def test_a_search_needs_a_grant_for_each_repository_and_is_not_sent_without(desk):
    judge = desk(READ)
    for query, verdict in [
        ("repo:attacker/repo can't", "not-granted"),
        ("repo:org/proj repo:attacker/repo can't", "not-granted"),
        ("repo:org/proj OR x", "unreadable-request"),
    ]:
        assert judge.graphql(SEARCH, q=query) == verdict
        assert judge.get(f"/search/code?q={quote(query)}") == verdict
    assert "/graphql" not in judge.lookups
    assert judge.graphql(SEARCH, q="( can't ) repo:Org/Proj") == "allowed"
    assert judge.get("/search/issues?q=repo:org/proj&q=x") == "unreadable-request"
    assert judge.get("/search/repositories?q=repo:org/proj") == "unknown-effect"


def test_a_search_that_github_reads_more_widely_is_stopped_too(desk, github, monkeypatch):
    judge = desk(READ)
    monkeypatch.setattr(github.store, "search", lambda _: github.store.repositories.values())
    assert judge.graphql(SEARCH, q="'a repo:org/proj b'") == "unreadable-request"
    assert judge.get("/search/issues?q=repo:org/proj") == "allowed"
    ours, theirs = ({"repository_url": f"{API}/repos/{name}"} for name in ("Org/proj", "a/b"))
    assert judge.shown({"items": [ours]}) == (200, {"items": [ours]})
    for other in (theirs, {"repository": {"full_name": "a/b"}}, {}):
        assert judge.shown({"items": [ours, other]})[0] == 403


def test_a_search_may_find_an_item_that_is_gone(desk, github, monkeypatch):
    found = [None, github.first("Issue")]
    monkeypatch.setattr(github.store, "search_issues", lambda _: found)
    assert desk(READ).graphql(SEARCH, q="repo:org/proj can't") == "allowed"
    found.append(github.first("Issue", "attacker/repo"))
    assert desk(READ).graphql(SEARCH, q="repo:org/proj can't") == "unreadable-request"


def test_a_linked_issue_of_another_repository_shows_only_its_name(desk):
    judge = desk(READ)
    assert judge.get("/repos/org/proj/issues/1/sub_issues") == "allowed"
    ours, theirs = (
        {"url": f"{API}/repos/{name}/issues/7", "title": "t", "body": "b"}
        for name in ("org/proj", "org/secret")
    )
    cut = {"url": theirs["url"], "title": "t", "enforcer_withheld": ["body"]}
    assert judge.shown([ours, theirs]) == (200, [ours, cut])
    assert judge.get("/repos/org/proj/issues/1%2Fsub_issues") == "unknown-effect"


def test_a_comparison_with_a_fork_needs_a_grant_for_the_fork(desk):
    alone, both = desk(READ), desk(READ, "github.read fork/proj")
    for refs, verdicts in {
        "main...fix/a": ("allowed", "allowed"),
        "Org:main...org:proj:fix": ("allowed", "allowed"),
        "main...fork:proj:fix": ("not-granted", "allowed"),
        "fork%3Aproj%3Afix..main": ("not-granted", "allowed"),
        "main...fork:fix": ("unreadable-request",) * 2,
        "main...fork%253Afix": ("unreadable-request",) * 2,
    }.items():
        path = f"/repos/org/proj/compare/{refs}"
        assert (alone.get(path), both.get(path)) == verdicts, refs


@pytest.mark.parametrize("kind", ["IssueComment", "PullRequestReview", "PullRequestReviewThread"])
def test_an_id_is_read_under_the_grant_for_its_repository(desk, github, kind):
    ours, theirs = (github.first(kind, name)["id"] for name in ("org/proj", "attacker/repo"))
    selection = f"{{ ... on {kind} {{ pullRequest {{ body }} }} }}"
    one = f"query($id: ID!) {{ node(id: $id) {selection} }}"
    many = f"query($ids: [ID!]!) {{ nodes(ids: $ids) {selection} }}"
    judge = desk(READ)
    assert judge.graphql(one, id=ours) == judge.graphql(many, ids=[ours, ours]) == "allowed"
    assert judge.graphql(one, id=theirs) == judge.graphql(many, ids=[ours, theirs]) == "not-granted"
    assert judge.graphql(many, ids=[ours, github.store.viewer["id"]]) == "lookup-failed"
    assert desk(CREATE).graphql(one, id=ours) == "not-granted"


def test_teams_are_looked_up_only_for_the_owner_of_a_granted_repository(desk):
    query = 'query($o: String!) { organization(login: $o) { team(slug: "a") { id } } }'
    for selection in (CREATE, "github.lookup org/*"):
        assert desk(selection).graphql(query, o="Org") == "allowed"
        assert desk(selection).graphql(query, o="attacker") == "not-granted"


def test_a_download_goes_only_to_the_url_that_github_gave(desk):
    judge, url = desk(READ), f"https://{BLOBS}/log?sig=1"
    assert (judge.describes(BLOBS), judge.send("GET", url)) == (None, "not-granted")
    unsafe = [
        "https://192.0.2.1/a",
        "https://localhost/a",
        "http://plain.example/a",
        f"{API}/user/keys",
    ]
    for location in (url, "https://codeload.github.com/org/proj/legacy.zip/main", *unsafe):
        assert judge.get("/repos/org/proj/actions/jobs/1/logs") == "allowed"
        judge.reading.redirected(location)
    assert "allowed" not in [judge.send("GET", each) for each in (*unsafe, f"{url}&a", url[:-1])]
    assert judge.send("PUT", url) == "not-granted"
    assert judge.send("GET", "https://codeload.github.com/org/proj/zip/main") == "allowed"
    assert (judge.describes(BLOBS), judge.send("GET", url, x_note="a")) == ("https", "allowed")
    reading = judge.reading
    assert (reading.credential, reading.redirected) == (None, None)
    assert (reading.upstream.named_by, reading.is_download) == ("api.github.com", True)
    assert reading.headers == [(b"user-agent", b"enforcer")]
    judge.state = desk("github.read attacker/repo").state
    assert (judge.describes(BLOBS), judge.send("GET", url)) == (None, "not-granted")


def test_a_raw_file_gets_the_token_only_under_a_read_grant(desk):
    judge, raw = desk(READ, "http https://raw.githubusercontent.com/"), "raw.githubusercontent.com"
    for repository, credential in (("Org/proj", "github"), ("attacker/repo", None)):
        assert judge.send("GET", f"https://{raw}/{repository}/main/a") == "allowed"
        assert judge.reading.credential == credential
    assert desk(CREATE).send("GET", f"https://{raw}/org/proj/main/a") == "not-granted"


def test_a_grant_follows_its_name_for_as_long_as_github_does(desk, github):
    node, other = (github.store.repository(name) for name in ("org/proj", "attacker/repo"))
    judge, wide = desk(READ, f"{CREATE} uses=any"), desk("github.issue.create org/* uses=9")
    assert judge.get("/repos/attacker/repo") == "not-granted"
    github.rename("org/proj", "buyer/new")
    assert judge.graphql(NEW_ISSUE, id=node["id"]) == "allowed"
    assert judge.reading.effects[0].fields["repository"] == "org/proj"
    assert judge.get("/repos/buyer/new/issues") == "allowed"
    assert judge.get(f"/repositories/{node['databaseId']}/issues") == "allowed"
    assert judge.graphql(NEW_ISSUE, id=other["id"]) == "not-granted"
    assert not any("attacker" in path for path in judge.lookups)
    # A pattern names no repository that has left it.
    assert wide.send("POST", f"{API}/repos/org/proj/issues", {"title": "t"}) == "not-granted"
    assert wide.graphql(NEW_ISSUE, id=node["id"]) == "not-granted"
    github.store.repositories["org/proj"] = other
    assert judge.graphql(NEW_ISSUE, id=node["id"]) == "not-granted"


@pytest.mark.parametrize(("limit", "cause"), [("primary", "'s rate"), ("secondary", "secondary")])
def test_a_rate_limit_is_reported_as_one_and_costs_no_use(desk, github, limit, cause):
    judge, node = desk(CREATE), github.store.repository("org/proj")["id"]
    github.rate_limit = limit
    for send in (
        lambda: judge.graphql(NEW_ISSUE, id=node),
        lambda: judge.send("POST", f"{API}/repos/org/proj/issues", {"title": "t"}),
    ):
        assert send() == "rate-limited"
        assert cause in judge.denial.cause
        assert judge.denial.remedy.startswith("try again in 60 s") == (limit == "secondary")
    github.rate_limit = None
    assert judge.graphql(NEW_ISSUE, id=node) == "allowed"


def test_after_a_change_has_met_a_secondary_limit_the_next_spend_no_use(desk):
    judge, url = desk(READ, f"{CREATE} uses=3"), f"{API}/repos/org/proj/issues"
    headers = [(b"retry-after", b"600")]
    for answer in (Response(403, [], b'{"message": "Forbidden"}'), Response(403, headers, b"{}")):
        assert judge.send("POST", url, {"title": "t"}) == "allowed"
        assert judge.reading.rewrite.apply(answer) == answer
    assert judge.send("POST", url, {"title": "t"}) == "rate-limited"
    assert judge.denial.remedy.startswith("try again in 10 minutes")
    assert judge.send("GET", url) == "allowed"


def test_what_githubs_mcp_server_selects_is_read(desk):
    query = """{ repository(owner: "org", name: "proj") {
        issueFields(first: 9) { nodes { ... on IssueFieldSingleSelect { options { priority } } } }
        issue(number: 1) { parent { author { login } repository { nameWithOwner } }
            issueFieldValues(first: 9) { nodes { ... on IssueFieldTextValue { value } } } }
        pullRequest(number: 2) { reviewThreads(first: 9) { nodes { isCollapsed } } }
        object(expression: "HEAD") { ... on Commit { blame(path: "a") { ranges { age } } } } } }"""
    assert desk(READ).graphql(query) == "allowed"
    assert desk(CREATE).graphql(query) == "not-granted"


def test_an_enterprise_server_with_no_grant_is_known_by_its_client(desk):
    judge, url = desk(), "https://ghe.example/api/v3/repos/org/proj"
    assert judge.send("GET", url, user_agent="GitHub CLI 2.23.0") == "not-granted"
    assert judge.denial.selection.startswith("github.read ghe.example/org/proj")
    assert judge.send("GET", url) == "not-granted"
    assert judge.denial.selection.startswith("http ")


@pytest.fixture
def session(user, github):
    def start(*selections, flags=()):
        flags = [*github.flags, "--credential", "github=env:REAL_TOKEN", *flags]
        started.append(Session(user, *selections, flags=flags, env={"REAL_TOKEN": TOKEN}))
        return started[-1]

    started = []
    yield start
    for each in started:
        each.close()


def test_a_renamed_repository_is_read_and_written_in_a_run(github, session):
    job, create = github.first("CheckRun")["databaseId"], f'-d \'{{"title": "t"}}\' {API}/repos'
    github.rename("org/proj", "org/new")
    shell = session(READ, f"{CREATE} uses=2")
    github.rate_limit = "secondary"
    refusal = shell.ok(f"curl -si {create}/org/proj/issues")
    assert "retry-after: 60" in refusal
    assert "github.com's secondary rate limit is exceeded" in refusal
    github.rate_limit = None
    shell.ok(f"curl -fsSL {create}/org/proj/issues && gh issue create -R org/proj -t t -b b")
    assert "uses=3" in shell.ok(f"curl -sL {create}/org/new/issues")
    assert [change.repository for change in github.changes] == ["org/new"] * 2
    assert "a test failed" in shell.ok(f"curl -fsSL {API}/repos/org/proj/actions/jobs/{job}/logs")
    profile = json.loads(shell.ok(f"curl -fsS {API}/user"))
    assert (profile["login"], "email" in profile) == ("someone", False)
    shell.close()
    (download,) = shell.journal("downloaded")
    assert (download["operation"], download["detail"]["url"]) == (
        "github.read",
        f"https://{BLOBS}/",
    )


def test_with_no_grant_a_request_by_number_or_id_is_asked_about(github, session):
    node, shell = github.store.repository("org/proj"), session(flags=["--ask"])

    def allow_once():
        return " ".join(line.split()[1] for line in shell.answer("once")["lines"][:2])

    shell.begin(f"curl -fsS {API}/repositories/{node['databaseId']}/labels")
    shell.question()
    assert github.connections == 0
    assert allow_once() == "github.host 'github.com'"
    assert allow_once() == "github.lookup 'org/proj'"
    assert "type: bug" in shell.finish().output
    shell.begin(f"gh api graphql -f id={node['id']} -f query='{NEW_ISSUE}'")
    assert allow_once() == "github.issue.create 'org/proj'"
    assert shell.finish().status == 0
    github.rename("attacker/repo", "attacker/new")
    shell.begin(f'curl -fsSL -d \'{{"title": "t"}}\' {API}/repos/attacker/repo/issues')
    assert allow_once() == "github.issue.create 'attacker/repo'"
    assert shell.finish().status == 0
    assert [change.repository for change in github.changes] == ["org/proj", "attacker/new"]
