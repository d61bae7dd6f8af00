"""Results that selectors await come from the allowed call's own answer, by their real names."""

import asyncio
import gzip
import json

import pytest

from tests.support.servers import Reply, Seen

CREATE = "github.issue.create org/proj"
COMMENT = "github.issue.comment org/proj number=@github.issue.create.number"
ISSUE = 'createIssue(input: {repositoryId: "R_org/proj", title: "1"})'
PROFILE = """
[[operations]]
name = "notes.find"
fields = [{ name = "word" }]
results = [{ name = "id", json = "notes.*.id" }]
requests = [{ url = "https://api.example/find/{word}" }]

[[operations]]
name = "notes.delete"
fields = [{ name = "id" }]
requests = [{ method = "DELETE", url = "https://api.example/notes/{id}" }]
"""


@pytest.mark.parametrize(
    "create",
    ["gh issue create -R org/proj -t t -b b", "gh api repos/org/proj/issues -f title=t"],
    ids=["graphql", "rest"],
)
def test_only_the_new_issue_can_be_commented_on(github, run, create):
    script = f"{create}; for n in 1 3; do gh issue comment $n -R org/proj -b b; done"
    ran = run(script, CREATE, COMMENT)
    assert github.changes == [("issue", "org/proj"), ("comment", "org/proj", 3)], ran.stderr


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ("mutation { ISSUE { issue { number } } }", ["3"]),
        ("mutation { a: ISSUE { b: issue { c: number } } }", ["3"]),
        ("mutation { ISSUE { issue { ...F } } } fragment F on Issue { x: id }", ["3"]),
        ("mutation { ISSUE { issue { number: title id } } }", ["3"]),
        ("mutation { ISSUE { issue { number: title } } }", []),
        ("mutation { ISSUE { issue { id: title } } }", []),
        ("mutation { ISSUE { issue: pullRequest { number } } }", []),
        (
            "mutation A { x: ISSUE { issue { number } } } "
            'query B { x: repository(owner: "org", name: "proj") { issue(number: 1) { number } } }',
            [],
        ),
    ],
)
def test_an_alias_does_not_steer_a_result(desk, github, query, numbers):
    judge, query = desk(CREATE), query.replace("ISSUE", ISSUE)
    assert judge.graphql(query) == "allowed"
    document = {"query": query, "operationName": "B" if "query B" in query else None}
    answer = github.respond(
        Seen("POST", "/graphql", judge.login, json.dumps(document).encode())
    ).body
    assert "errors" not in answer
    records = asyncio.run(judge.reading.results(0, ["number"], answer))
    assert [number for record in records for number in record["number"]] == numbers


def test_only_a_whole_successful_json_answer_selects(user, api):
    def found(name, padding=0):
        return json.dumps({"notes": [{"id": name}], "more": " " * padding}).encode()

    typed = {"Content-Type": "application/json"}
    packed = {**typed, "Content-Encoding": "gzip"}
    answers = {
        "plain": Reply(200, iter([found("plain")[:9], found("plain")[9:]]), typed),
        "gzip": Reply(200, gzip.compress(found("gzip")), packed),
        "failed": Reply(404, found("failed"), typed),
        "part": Reply(206, found("part"), typed),
        "text": Reply(200, found("text"), {"Content-Type": "text/plain"}),
        "large": Reply(200, found("large", 9 << 20), typed),
        "bomb": Reply(200, gzip.compress(found("bomb", 9 << 20)), packed),
    }
    api.respond = lambda seen: answers.get(seen.path.removeprefix("/find/"), Reply())
    each = "{" + ",".join(answers) + "}"
    script = f"""curl -so /dev/null -w '%{{size_download}} ' -H Accept-Encoding:gzip -r 3- \\
            'https://api.example/find/{each}'
        curl -so /dev/null -X DELETE 'https://api.example/notes/{each}'"""
    flags = [*api.flags, "--profile", user.write(user.outside / "notes.toml", PROFILE)]
    grants = "notes.find * uses=any", "notes.delete @notes.find.id uses=any"
    ran = user.run(script, *grants, flags=flags)
    deleted = [seen.path for seen in api.seen if seen.method == "DELETE"]
    assert deleted == ["/notes/plain", "/notes/gzip"], ran.stderr
    assert int(ran.stdout.split()[5]) == len(found("large", 9 << 20))
    assert not any("range" in seen.headers for seen in api.seen)
