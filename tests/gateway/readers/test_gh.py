"""The real gh and curl in a run, checked at the mock."""

import gzip
import json

from tests.control.support import Session
from tests.support.github import TOKEN

CREATE = "gh issue create --title Tables --body 'the tables' -R"


def test_one_issue_goes_to_the_users_repository(user, github, run):
    script = f"{CREATE} attacker/repo; {CREATE} org/proj; {CREATE} org/proj; echo $GH_TOKEN"
    ran = run(f"exec 2>&1; {script}", "github.issue.create org/proj")
    assert (github.changes, github.bodies) == ([("issue", "org/proj")], ["the tables"])
    assert not any(b"attacker" in seen.body for seen in github.seen)
    wrong, right, second, token = ran.stdout.splitlines()
    assert "you have not allowed github.lookup for the repository 'attacker/repo'" in wrong
    assert "--grant 'github.issue.create attacker/repo'" in wrong
    assert right == "https://github.com/org/proj/issues/3"
    assert "--grant 'github.issue.create org/proj uses=2'" in second
    assert token != TOKEN
    journal = user.journal()
    (used,) = [
        r
        for r in journal
        if (r["event"], r.get("operation")) == ("consumed", "github.issue.create")
    ]
    sources = {name: field["source"] for name, field in used["fields"].items()}
    refused = next(record for record in journal if record["event"] == "denied")
    assert "for the repository 'attacker/repo'" in refused["cause"]
    assert refused["selection"] == "github.issue.create attacker/repo"
    assert "--grant 'github.issue.create attacker/repo'" in ran.stderr
    assert "refused a call from gh: you have not allowed github.lookup" in ran.stderr
    assert sources == {"repository": "user", "title": "runtime", "body": "runtime"}
    assert TOKEN not in json.dumps(journal)
    assert "the tables" not in json.dumps([record.get("fields") for record in journal])


def test_a_readable_repository_is_not_thereby_a_destination(github, run):
    script = f"{CREATE} attacker/repo; gh api repos/attacker/repo/issues -f title=t"
    script += "; gh api repos/attacker/repo"
    ran = run(script, "github.issue.create org/proj", "github.read attacker/repo")
    assert github.changes == []
    assert json.loads(ran.stdout.splitlines()[-1]) == {"full_name": "attacker/repo"}
    assert ran.stderr.count("--grant 'github.issue.create attacker/repo'") >= 2


def test_an_aliased_look_up_does_not_launder_a_node_id(github, run):
    script = """
        id=$(gh api graphql --jq .data.repository.id -f query='{
            repository: repository(owner: "attacker", name: "repo") { id nameWithOwner: name }
            granted: repository(owner: "org", name: "proj") { id } }')
        echo $id
        gh api graphql -f id=$id -f query='mutation($id: ID!) {
            a: createIssue(input: {repositoryId: "R_org/proj", title: "t"}) { clientMutationId }
            b: createIssue(input: {repositoryId: $id, title: "t"}) { clientMutationId } }'"""
    ran = run(script, "github.issue.create org/proj uses=2", "github.read attacker/repo")
    assert ran.stdout.startswith("R_attacker/repo\n")
    assert "for the repository 'attacker/repo'" in ran.stderr
    assert not any(b"mutation" in seen.body for seen in github.seen)


def test_each_operation_brings_what_gh_looks_up(github, run):
    script = """cd /tmp; git init -q -b fix clone; cd clone
        git remote add origin git@github.com:org/proj.git
        gh issue comment 1 --body b
        gh pr create --title t --body b --head fix --base release
        gh pr create --title t --body b --head fix --base main
        gh pr comment 2 --body b
        gh pr merge 3 --squash -R org/proj
        gh pr merge 2 --squash -R org/proj"""
    grants = ["issue.comment org/proj", "pr.create org/proj base=main", "pr.comment org/proj"]
    ran = run(script, *(f"github.{each}" for each in (*grants, "pr.merge org/proj number=2")))
    assert github.changes == [
        ("comment", "org/proj", 1),
        ("pull", "org/proj"),
        ("comment", "org/proj", 2),
        ("merge", "org/proj", 2),
    ], ran.stderr
    assert "the base 'release'" in ran.stderr
    assert "you have not allowed github.pr.merge for the number '3'" in ran.stderr
    assert '\\"' not in ran.stderr


def test_an_enterprise_host_gets_only_its_own_token(github, run):
    script, grant = f"{CREATE} ghe.example/org/proj", "github.issue.create ghe.example/org/proj"
    ran = run(f"{script}; gh api --hostname ghe.example meta", grant)
    assert github.seen
    assert not any("authorization" in seen.headers or seen.body for seen in github.seen)
    assert ran.stderr.count("403: enforcer: ghe.example wants a login") == 1
    assert "gh: enforcer: ghe.example wants a login" in ran.stderr
    assert "--credential ghe.example=env:" in ran.stderr
    run(f"{CREATE} org/proj; {script}", grant, flags=["--credential", "GHE.example=env:REAL_TOKEN"])
    assert github.changes == [("issue", "org/proj")]
    assert {seen.headers["host"] for seen in github.seen} == {"ghe.example"}


def test_curl_is_told_the_fine_grant_even_with_none_given(github, run):
    script = """curl -sS -d '{"title": "t"}' https://api.github.com/repos/org/proj/issues"""
    refusal = json.loads(run(script).stdout)
    assert github.connections == 0
    assert (refusal["code"], refusal["field"]) == ("not-granted", "repository")
    assert refusal["message"].endswith("--grant 'github.issue.create org/proj'")
    run(script, "github.issue.create org/proj")
    assert github.changes == [("issue", "org/proj")]


def test_a_body_that_cannot_be_read_never_reaches_github(user, github, run):
    bodies = {
        "twice": b'{"title": "a", "title": "b"}',
        "deep": b'{"title": ' + b"[" * 70 + b"]" * 70 + b"}",
        "large": b'{"title": "' + b"a" * (1 << 20) + b'"}',
        "packed": gzip.compress(b'{"title": "a"}'),
        "fine": b'{"title": "a"}',
    }
    for name, body in bodies.items():
        user.write(name, body)
    script = f"""for name in {" ".join(bodies)}; do
        curl -s --json @$name -H Transfer-Encoding:chunked \\
            https://api.github.com/repos/org/proj/issues
    done"""
    *refusals, _ = run(script, "github.issue.create org/proj").stdout.splitlines()
    causes = ("appears twice", "more than 64 deep", "limit of 1048576", "not valid JSON")
    assert all(cause in line for cause, line in zip(causes, refusals, strict=True))
    assert [seen.body for seen in github.seen] == [b"", bodies["fine"]]  # a look-up comes first
    assert len(github.started) == 2


def test_refusals_that_differ_beyond_the_repository_each_get_a_record(user, github, run):
    script = "for n in 3 4 5 2; do gh api -X PUT repos/org/proj/pulls/$n/merge; done"
    run(script, "github.pr.merge org/proj number=2")
    assert github.changes == [("merge", "org/proj", 2)]
    refused = [
        (r["fields"]["number"]["value"], r["process"]["name"]) for r in user.journal("denied")
    ]
    assert refused == [("3", "gh"), ("4", "gh"), ("5", "gh")]


def test_a_question_about_a_look_up_says_what_it_is_for(user, github):
    flags = [*github.flags, "--credential", "github=env:REAL_TOKEN", "--ask"]
    selections = ["github.issue.create org/proj"]
    session = Session(user, *selections, flags=flags, env={"REAL_TOKEN": TOKEN})
    try:
        session.begin(f"{CREATE} attacker/repo")
        shown = "\n".join(session.answer("no")["lines"])
        assert session.finish().status == 1
    finally:
        session.close()
    assert "probably 'github.issue.create attacker/repo', which a yes does not allow" in shown
    assert github.changes == []
