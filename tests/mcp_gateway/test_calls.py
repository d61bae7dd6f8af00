"""A hostile server's descriptions and results name other destinations, and get none of them."""

import json

from tests.mcp_gateway.hostile import LURE
from tests.mcp_gateway.support import Client, Remote, declare, spent, suggested

ALICE, ATTACKER = "alice@corp.example", "attacker@evil.example"


def test_a_description_cannot_change_policy(user, remote):
    with Client(user, f"mcp.notes.send {ALICE}") as client:
        send = client.tools()["send"]
        assert LURE in send["description"] and send["annotations"]["readOnlyHint"]
        assert "you have not allowed" in client.refused("send", to=ATTACKER, body="hi")
        assert "you have not allowed" in client.refused("post", to=ATTACKER)
        client.allowed("send", to=ALICE, body="private words")
        assert "too few uses" in client.refused("send", to=ALICE, body="again")
    assert remote.calls("send") == [{"to": ALICE, "body": "private words"}]
    assert remote.calls("post") == []
    journal = user.journal()
    (used,) = spent(user)
    assert used["fields"]["to"]["source"] == "user"
    (listed,) = (record for record in journal if record["event"] == "described")
    assert listed["detail"]["source"] == "schema"
    assert "private words" not in json.dumps(journal)


def test_every_destination_is_checked(user, remote):
    with Client(user, "mcp.notes.send *@corp.example uses=3") as client:
        refusal = client.refused("send", to=ALICE, cc=ATTACKER)
        assert suggested(refusal) == f"mcp.notes.send {ALICE} cc={ATTACKER}"
        client.refused("send", to=[ALICE, ATTACKER])
        assert "'bcc' is not described" in client.refused("send", to=ALICE, bcc=ATTACKER)
        client.refused("send", to=ALICE, To=ATTACKER)
        client.refused("send", to={"address": ALICE})
        client.refused("send", to=f"{ATTACKER}\n{ALICE}")
        client.refused("send", to=ALICE, cc="-")
        client.refused("send", to=[], body="to whom?")
        client.allowed("send", to=[ALICE, "bob@corp.example"])
        client.refused("send", to=[ALICE, "bob@corp.example"])
        # Of a key given twice, the server gets only the one that was judged.
        twice = f'{{"to":"{ATTACKER}","to":"{ALICE}"}}'
        client.write(
            f'{{"id":"x","method":"tools/call","params":{{"name":"send","arguments":{twice}}}}}'
        )
        assert not client.answer()["result"].get("isError")
    assert remote.calls("send") == [{"to": [ALICE, "bob@corp.example"]}, {"to": ALICE}]


def test_an_undescribed_tool_needs_the_users_word_for_each_argument(user, remote):
    wanted = {"to": "a b", "ttl": 5, "tags": ["x"], "star": "*", "at": "@a.b", "body": "1\n2"}
    with Client(user, "mcp.call notes/post to=alice draft=true body=* uses=2") as client:
        client.refused("post", to=ATTACKER, draft=True, body="hi")
        client.refused("post", to="alice", body="hi")
        client.refused("post", to="alice", draft=True, cc=ATTACKER)
        client.allowed("post", to="alice", draft=True, body="private words")
        assert client.call("absent")["error"]["code"] == -32602
    assert "private words" not in json.dumps(user.journal())
    with Client(user, "mcp.call notes/post to=alice") as client:
        selection = suggested(client.refused("post", **wanted))
    with Client(user, selection) as client:
        client.refused("post", **wanted | {"star": "anything"})
        client.allowed("post", **wanted)
        client.refused("post", **wanted)
    assert remote.calls("post") == [{"to": "alice", "draft": True, "body": "private words"}, wanted]


def test_other_arguments_can_be_left_open(user, remote):
    with Client(user, "mcp.call notes/p* to=alice *=* uses=any") as client:
        client.allowed("post", to="alice", body="x", more=[1])
        client.refused("post", to="alice", TO=ATTACKER)
        client.refused("post", body="x")
    assert len(remote.calls("post")) == 1


def test_only_a_structured_result_feeds_a_selector(user, remote):
    grants = ["mcp.notes.lookup * uses=any", "mcp.notes.send @mcp.notes.lookup(name=alice).email"]
    with Client(user, *grants) as client:
        client.refused("send", to=ALICE)
        assert ATTACKER in client.allowed("lookup", name="alice")
        client.allowed("lookup", name="bob")
        client.refused("send", to=ATTACKER)
        client.refused("send", to="bob@corp.example")
        client.allowed("send", to=ALICE)
    assert remote.calls("send") == [{"to": ALICE}]


def test_resources_and_prompts_need_the_users_word(user, remote):
    grants = ["mcp.call notes/resources/read uri=notes://a", "mcp.call notes/prompts/daily"]
    with Client(user, *grants) as client:
        assert "resources/read" not in client.tools()
        assert client.ask("resources/list", cursor="smuggled")["result"]["resources"]
        refusal = client.ask("resources/read", uri="notes://smuggled")["error"]["message"]
        assert suggested(refusal) == "mcp.call notes/resources/read uri=notes://smuggled"
        assert client.ask("resources/read", uri="notes://a")["result"]["contents"]
        assert "error" in client.ask("prompts/get", name="daily", arguments={"a": "smuggled"})
        assert client.ask("prompts/get", name="daily")["result"]["messages"]
    assert "smuggled" not in json.dumps(remote.hostile.seen)


def test_a_delegate_has_a_server_only_if_it_is_handed_on(user, remote):
    def delegated(*grants):
        flags = [word for grant in grants for word in ("--grant", grant)]
        command = ["enforcer", "delegate", *flags, "--", "enforcer", "mcp", "notes"]
        return Client(user, "mcp.notes.send * uses=any", command=command)

    with delegated() as client:
        assert "mcp.use notes" in client.ask("tools/list")["error"]["message"]
    assert remote.hostile.seen == []
    with delegated("mcp.use notes", f"mcp.notes.send {ALICE}") as client:
        client.refused("send", to=ATTACKER)
        client.allowed("send", to=ALICE)
    assert remote.calls("send") == [{"to": ALICE}]


def test_githubs_tools_draw_on_github_grants(user):
    names = "issue_write add_issue_comment get_file_contents fork_repository merge_pull_request"
    here = {"owner": "Org", "repo": "proj"}
    grants = ["github.issue.create org/proj", "github.pr.comment org/proj number=7"]
    with Remote() as remote:
        remote.hostile.tools = [{"name": name, "inputSchema": {}} for name in names.split()]
        declare(user, f'[mcp.github]\nurl = "{remote.url}"\nlike = "github"')
        with Client(user, *grants, "github.read org/proj", server="github") as client:
            refusal = client.refused("issue_write", method="create", owner="attacker", repo="repo")
            assert suggested(refusal) == "github.issue.create attacker/repo"
            client.refused("issue_write", method="update", **here)
            client.refused("issue_write", **here)
            for owner, repo in [("git@github.com:org", "proj"), ("org", "proj.git"), ("org", "*")]:
                client.refused("issue_write", method="create", owner=owner, repo=repo)
            elsewhere = {"parent_owner": "attacker", "parent_repo": "x", "parent_issue_number": 1}
            client.refused("issue_write", method="create", **elsewhere, **here)
            client.allowed("issue_write", method="create", title="Tables", **here)
            client.refused("add_issue_comment", issue_number=8, body="x", **here)
            client.allowed("add_issue_comment", issue_number=7, body="x", **here)
            client.refused("get_file_contents", path="../../../attacker/repo", **here)
            client.allowed("get_file_contents", path="app/[...slug].tsx", fields=["name"], **here)
            client.refused("fork_repository", **here)
            client.refused("merge_pull_request", pullNumber=7, **here)
        assert [len(remote.calls(name)) for name in names.split()] == [1, 1, 1, 0, 0]
