"""What a request to GitHub is taken to mean, however it is written."""

import pytest

from tests.support.servers import Reply

API = "https://api.github.com"
CREATE = "github.issue.create org/proj"
GOOD = 'createIssue(input: {repositoryId: "R_org/proj", title: "t"}) { issue { url } }'
BAD = GOOD.replace("org/proj", "attacker/repo")
BY_VARIABLE = 'createIssue(input: {repositoryId: $id, title: "t"}) { clientMutationId }'


def test_rest_and_graphql_share_one_budget(desk):
    judge = desk(f"{CREATE} uses=2")
    assert judge.send("POST", f"{API}/repos/Org/Proj/issues", {"title": "t"}) == "allowed"
    assert judge.graphql(f"mutation {{ {GOOD} }}") == "allowed"
    assert judge.graphql(f"mutation {{ {GOOD} }}") == "budget-spent"
    assert judge.send("POST", f"{API}/repos/org/proj/issues", {"title": "t"}) == "budget-spent"


def test_data_fields_hold_a_description_and_no_content(desk):
    judge = desk(CREATE)
    issue = {"title": "é", "body": "secret", "labels": ["bug"]}
    assert judge.send("POST", f"{API}/repos/org/proj/issues", issue) == "allowed"
    (effect,) = judge.reading.effects
    expected = {"title": "2 bytes", "body": "6 bytes", "labels": "1 item"}
    assert effect.fields == {"repository": "org/proj", **expected}


@pytest.mark.parametrize(
    "template",
    [
        "mutation { a: GOOD b: OTHER }",
        "mutation { createIssue: GOOD ... on Mutation { ... { x: OTHER } } }",
        "mutation {GOOD ...A} fragment A on Mutation { ...B } fragment B on Mutation { x: OTHER }",
        "mutation { ...A } fragment A on Mutation { ...A x: OTHER }",
        "mutation One { GOOD } mutation Two { OTHER }",
        "mutation { GOOD ... @skip(if: true) { x: OTHER } }",
        "query Q { viewer { login } } # comment\r\nmutation M { OTHER }",
    ],
)
def test_every_mutation_in_a_document_is_judged(desk, template):
    judge = desk(f"{CREATE} uses=any")
    template = template.replace("GOOD", GOOD)
    assert judge.graphql(template.replace("OTHER", GOOD)) == "allowed"
    assert judge.graphql(template.replace("OTHER", BAD)) == "not-granted"
    assert "repository 'attacker/repo'" in judge.denial.cause


def test_two_aliases_need_two_uses_and_a_refusal_spends_none(desk):
    judge = desk(CREATE)
    assert judge.graphql(f"mutation {{ a: {GOOD} b: {GOOD} }}") == "budget-spent"
    assert judge.graphql(f"mutation {{ {GOOD} }}") == "allowed"


def test_variables_and_their_defaults_are_followed(desk):
    judge = desk(f"{CREATE} uses=any")
    defaulting = f'mutation($id: ID = "R_%s") {{ {BY_VARIABLE} }}'
    assert judge.graphql(defaulting % "org/proj") == "allowed"
    assert judge.graphql(defaulting % "attacker/repo") == "not-granted"
    assert judge.graphql(defaulting % "org/proj", id="R_attacker/repo") == "not-granted"
    assert judge.graphql(defaulting % "attacker/repo", id="R_org/proj") == "allowed"
    assert judge.graphql(f"mutation($id: ID) {{ {BY_VARIABLE} }}") == "unreadable-request"
    assert judge.graphql(defaulting % "nobody/knows") == "lookup-failed"


@pytest.mark.parametrize(
    "query",
    [
        'mutation { createIssue(input: {repositoryId: "R_org/proj", repositoryId: "x"}) { a } }',
        'query { repository(owner: "org", owner: "attacker", name: "proj") { id } }',
        "query($a: Int = 1, $a: Int = 2) { viewer { login } }",
        "query { ...A } fragment A on Query { __typename } fragment A on Query { viewer { id } }",
        "query { ...Missing }",
        "query { viewer { login } } # \r mutation { a }",
        "subscription { a }",
        "type Query { a: Int }",
        "{",
        "{ a" * 40 + " }" * 40,
        "{ a" * 1500 + " }" * 1500,
        "{" + " __typename" * 6000 + "}",
        "{ __typename }" + "{ ...F }" * 32 + "fragment F on Query { ...F }",
        "mutation {" + "".join(f" a{n}: {GOOD}" for n in range(33)) + "}",
    ],
    ids=lambda query: query[:40],
)
def test_an_ambiguous_or_oversized_document_is_refused(desk, query):
    judge = desk(f"{CREATE} uses=any")
    assert judge.graphql(query) == "unreadable-request"
    assert judge.lookups == []


def test_a_variable_counts_wherever_it_is_used(desk):
    judge, large = desk(CREATE), "x" * 900_000
    fragment = "fragment F on Query { viewer(a: [%s]) { login } }"
    for operations, uses, verdict in [
        (1, 2, "allowed"),
        (1, 3, "unreadable-request"),
        (3, 1, "unreadable-request"),
    ]:
        query = "query($v: String) { ...F }" * operations + fragment % ("$v " * uses)
        assert judge.graphql(query, v=large) == verdict


def test_a_fragment_counts_for_each_root_that_uses_it(desk):
    roots = "".join(f'a{n}: repository(owner: "org", name: "proj") {{ ...F }}' for n in range(32))
    judge = desk("github.read org/proj")
    for fields, verdict in [(300, "allowed"), (4000, "unreadable-request")]:
        query = f"{{ {roots} }} fragment F on Repository {{ {'id ' * fields} }}"
        assert judge.graphql(query) == verdict
    assert "large fragments in too many places" in judge.denial.cause


def test_a_fan_of_fragments_is_walked_once(desk):
    fan = "".join(f"fragment F{n} on User {{ ...F{n + 1} ...F{n + 1} }}" for n in range(200))
    query = f"{{ viewer {{ ...F0 }} }} {fan} fragment F200 on User {{ LAST }}"
    assert desk(CREATE).graphql(query.replace("LAST", "login")) == "allowed"
    assert desk(CREATE).graphql(query.replace("LAST", "email")) == "unknown-effect"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b'{"title": "a", "title": "b"}', {}),
        (b'{"title": "a", "ti\\u0074le": "b"}', {}),
        (b'{"title": {"a": 1, "a": 2}}', {}),
        (b'{"title": NaN}', {}),
        (b'{"title": "a"} {"title": "b"}', {}),
        (b'[{"title": "a"}]', {}),
        (b'{"title": "\xff"}', {}),
        ('{"title": "a"}'.encode("utf-16"), {}),
        (b'{"title": ' + b"[" * 64 + b"]" * 64 + b"}", {}),
        (b'{"title": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", {}),
        (b"title=a", {"content_type": "application/x-www-form-urlencoded"}),
        (b'{"title": "&a=b"}', {"content_type": "application/x-www-form-urlencoded"}),
        (b'{"title": "a"}', {"content_type": "application/json; charset=utf-7"}),
        (b'{"title": "a"}', {"content_encoding": "gzip"}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_body_that_cannot_be_read_one_way_is_refused(desk, body, headers):
    judge, url = desk(CREATE), f"{API}/repos/org/proj/issues"
    assert judge.send("POST", url, body, **headers) == "unreadable-request"
    as_curl_sends = {"content_type": "application/x-www-form-urlencoded"}
    assert judge.send("POST", url, b'{"title": "a"}', **as_curl_sends) == "allowed"


@pytest.mark.parametrize("answer", [b"[" * 100_000, b"\xff", b"[]"], ids=["deep", "binary", "list"])
def test_a_look_up_whose_answer_cannot_be_read_confirms_nothing(desk, answer):
    judge = desk(CREATE)
    judge.respond = lambda seen: Reply(body=answer)
    assert judge.graphql(f"mutation {{ {GOOD} }}") == "lookup-failed"
    assert desk(CREATE).graphql(f"mutation {{ {GOOD} }}") == "allowed"


def test_a_key_that_names_a_second_destination_is_refused(desk):
    judge = desk(CREATE, "github.pr.create org/proj base=main")
    child = GOOD.replace("title:", 'parentIssueId: "N_attacker/repo/1", title:')
    assert judge.graphql(f"mutation {{ {child} }}") == "unknown-effect"
    pull, url = {"base": "main", "head": "fix", "title": "t"}, f"{API}/repos/org/proj/pulls"
    assert judge.send("POST", url, {**pull, "issue": 1}) == "unknown-effect"
    assert judge.send("POST", f"{url}?base=release", pull) == "unknown-effect"
    assert judge.send("POST", url, {**pull, "base": "release"}) == "not-granted"
    assert judge.denial.field == "base"
    assert judge.send("POST", url, pull) == "allowed"


@pytest.mark.parametrize(("kind", "mine", "other"), [("issue", 1, 2), ("pr", 2, 1)])
def test_a_comment_grant_tells_issues_from_pull_requests(desk, kind, mine, other):
    judge = desk(f"github.{kind}.comment org/proj uses=any")
    mutation = 'mutation($id: ID!) { addComment(input: {subjectId: $id, body: "b"}) { __typename }}'
    for number, verdict in ((mine, "allowed"), (other, "not-granted")):
        url = f"{API}/repos/org/proj/issues/{number}/comments"
        assert judge.send("POST", url, {"body": "b"}) == verdict
        assert judge.graphql(mutation, id=f"N_org/proj/{number}") == verdict


def test_a_merge_is_bound_to_its_number(desk):
    judge = desk("github.pr.merge org/proj number=2")
    assert judge.send("PUT", f"{API}/repos/org/proj/pulls/22/merge") == "not-granted"
    assert judge.denial.selection == "github.pr.merge org/proj number=22"
    assert judge.send("PUT", f"{API}/repos/org/proj/pulls/2/merge") == "allowed"


@pytest.mark.parametrize(
    "query",
    [
        "{ viewer { repositories(first: 9) { nodes { name } } } }",
        "{ viewer { login: email } }",
        "{ REPO { tempCloneToken } }",
        "{ REPO { owner { ... on User { repositories { name } } } } }",
        '{ REPO { owner { repository(name: "secret") { id } } } }',
        '{ REPO { parent { object(expression: "HEAD:a") { ... on Blob { text } } } } }',
        "{ REPO { ...R parent { ...R } } } fragment R on Repository { issues { totalCount } }",
        "{ REPO { issue(number: 1) { parent { body } } } }",
        "{ REPO { issue(number: 1) { author { ... on User { gists { totalCount } } } } } }",
        '{ resource(url: "https://github.com/attacker/repo") { url } }',
        'mutation { addComment(input: {subjectId: "N_org/proj/1"}) { subject { body } } }',
        "mutation { " + GOOD.replace("url", "repository { owner { login } }") + " }",
        'mutation { deleteIssue(input: {issueId: "N_org/proj/1"}) { clientMutationId } }',
    ],
)
def test_a_query_cannot_walk_out_of_the_repository(desk, query):
    judge = desk(CREATE, "github.read org/proj")
    repository = 'repository(owner: "org", name: "proj")'
    assert judge.graphql(query.replace("REPO", repository)) == "unknown-effect"
    assert judge.graphql(f"{{ {repository} {{ owner {{ login }} }} }}") == "allowed"


@pytest.mark.parametrize(
    "query",
    [
        '{ repository(owner: "org", name: "proj") { issue(number: 1) { body } } }',
        '{ repository(owner: "org", name: "proj") { object(expression: "HEAD:a") { text } } }',
        '{ node(id: "N_org/proj/1") { ... on Issue { body } } }',
        '{ search(query: "repo:org/proj label:\\"a b\\" ( crash )", type: ISSUE) { issueCount } }',
    ],
)
def test_content_needs_a_read_grant_on_that_repository(desk, query):
    assert desk("github.read org/proj").graphql(query) == "allowed"
    assert desk("github.read attacker/repo").graphql(query) == "not-granted"
    judge = desk(CREATE)
    assert judge.graphql(query) == "not-granted"
    assert judge.denial.selection.startswith("github.read org/proj")


@pytest.mark.parametrize(
    ("selected", "held", "suggested"),
    [
        ("id databaseId name owner { login } viewerPermission", [], "github.issue.create a/b"),
        ("parent { id } mergeCommitAllowed", [], "github.collaborate a/b"),
        ("parent { id } mergeCommitAllowed", [CREATE], "github.issue.create a/b"),
        ("sshUrl mergeCommitAllowed", [CREATE], "github.pr.create a/b"),
        ("issueOrPullRequest(number: $n) { id url }", [], "github.issue.comment a/b number=7"),
        ("issueOrPullRequest(number: $n) { title state }", [], "github.issue.close a/b number=7"),
        ("pullRequest(number: $n) { id url }", [CREATE], "github.pr.comment a/b number=7"),
        ("pullRequest(number: $n) { id state isDraft }", [], "github.pr.ready a/b number=7"),
        ("pullRequest(number: $n) { id url isDraft }", [], "github.read a/b"),
        (
            "pullRequest(number: 2) { mergeStateStatus commits { totalCount } }",
            [],
            "github.pr.merge a/b number=2",
        ),
        ('pullRequest(number: "2 uses=any") { id url }', [], "github.pr.comment a/b"),
        ('pullRequests(headRefName: "a") { nodes { url state } }', [], "github.pr.comment a/b"),
        ("pullRequests { totalCount nodes { url } }", [], "github.read a/b"),
        ("description", [CREATE], "github.read a/b"),
    ],
)
def test_a_refused_look_up_suggests_what_it_leads_to(desk, selected, held, suggested):
    query = f'query($n: Int) {{ repository(owner: "A", name: "b") {{ {selected} }} }}'
    judge = desk(*held)
    assert judge.graphql(query, n=7) == "not-granted"
    assert judge.reading.leads_to == suggested
    assert desk(suggested).graphql(query, n=7) == "allowed"


@pytest.mark.parametrize(
    ("path", "verdict"),
    [
        ("/repos/org/proj/contents/a/b.py?ref=main", "allowed"),
        ("/repositories/0/issues?page=2", "allowed"),
        ("/repositories/1/issues?page=2", "not-granted"),
        ("/repos/org/proj2/issues", "not-granted"),
        ("/repos/org/proj/issues/1/timeline", "unknown-effect"),
        ("/repos/org/proj/hooks", "unknown-effect"),
        ("/repos/org/proj/secret-scanning/alerts", "unknown-effect"),
        ("/repos/org%2Fproj/x/issues", "unreadable-request"),
        ("/user/emails", "unknown-effect"),
    ],
)
def test_what_a_read_grant_reaches_by_rest(desk, path, verdict):
    assert desk("github.read org/proj").send("GET", API + path) == verdict
    assert desk(CREATE).send("GET", API + path) != "allowed"


def test_a_spent_look_up_grant_does_not_stop_a_standing_one(desk):
    judge = desk("github.read org/proj", "github.lookup org/other uses=1")
    assert [judge.send("GET", API + "/rate_limit") for _ in range(3)] == ["allowed"] * 3


def test_with_no_grant_github_is_described_and_asked_nothing(desk):
    judge = desk()
    assert judge.describes("api.github.com") == "https"
    assert judge.describes("example.org") is None
    assert judge.graphql(f"mutation {{ {GOOD} }}") == "not-granted"
    assert judge.lookups == []
    assert desk("connect api.github.com:443").describes("api.github.com") is None


def test_each_host_has_its_own_credential_and_generic_http_has_none(desk):
    judge = desk("github.read ghe.example/org/proj", "github.read org/proj", f"http {API}/zen")
    for url, scope in [
        (f"{API}/repos/org/proj", "github"),
        ("https://ghe.example/api/v3/repos/org/proj", "ghe.example"),
        (f"{API}/zen", None),
    ]:
        assert judge.send("GET", url) == "allowed"
        assert judge.reading.credential == scope


@pytest.mark.parametrize(
    "url", [f"{API}/meta", "https://github.com/org/proj/info/refs?service=git-upload-pack"]
)
def test_a_look_up_cannot_become_a_tunnel_with_the_credential(desk, url):
    judge = desk(CREATE, "git.fetch org/proj")
    assert judge.send("GET", url, websocket=True) == "not-granted"
    assert judge.send("GET", url) == "allowed"
