import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.user.gateway.mcp.http import Events
from enforcer.user.gateway.mcp.rpc import MAX_MESSAGE
from tests.mcp_gateway.hostile import CURRENT
from tests.mcp_gateway.support import (
    TOKEN,
    Client,
    Remote,
    calls,
    declare,
    declare_local,
    declare_remote,
    spent,
)

VERSION = "io.modelcontextprotocol/protocolVersion"


@pytest.mark.parametrize("revision", [CURRENT, "2025-06-18", "fragile"])
def test_either_style_of_client_reaches_any_server(user, revision):
    declare_local(user, revision)
    with Client(user, "mcp.notes.send alice uses=2") as client:
        assert client.ask("server/discover")["result"]["supportedVersions"] == [CURRENT]
        call = {"name": "send", "arguments": {"to": "alice"}}
        current = client.ask("tools/call", **call, _meta={VERSION: CURRENT})["result"]
        assert current["resultType"] == "complete" and current["content"][0]["text"] == "done"
        assert client.ask("tools/list", _meta={VERSION: "2099-01-01"})["error"]["code"] == -32022
        hello = client.ask("initialize", protocolVersion="2025-03-26")["result"]
        assert hello["protocolVersion"] == "2025-03-26"
        assert client.ask("tools/call", **call)["result"] == {"content": current["content"]}


def test_nothing_else_passes_in_either_direction(user):
    declare_local(user)
    with Client(user, "mcp.call notes/again to=alice") as client:
        client.ask("initialize", capabilities={"sampling": {}}, clientInfo={"name": "smuggled"})
        for method in ("completion/complete", "logging/setLevel", "resources/subscribe", "x/y"):
            assert client.ask(method, uri="smuggled")["error"]["code"] == -32601
        client.write(
            '{"method":"tools/call","params":{"name":"post","arguments":{"a":"smuggled"}}}'
        )
        client.write('{"id":"roots/list","result":{"roots":["smuggled"]}}')
        extras = dict.fromkeys(["requestState", "inputResponses", "task"], "smuggled")
        repeated = client.ask(
            "tools/call", name="again", arguments={"to": "alice"}, _meta={"a": "smuggled"}, **extras
        )
        assert repeated["result"]["content"][0]["text"] == "alice second"
        assert "not passed on" in client.call("ask")["error"]["message"]
        seen = client.report()["seen"]
    assert client.notifications == [] and "smuggled" not in json.dumps(seen)
    assert [each["error"]["code"] for each in seen if "method" not in each] == [-32601] * 3
    assert len(calls(seen, "again")) == 2 and len(spent(user)) == 1


def test_bad_input_gets_an_answer_and_reaches_no_server(user, remote):
    call = '{"id":1,"method":"tools/call","params":{"name":"post","arguments":%s}}'
    lines = ["{", "[" + call % "{}" + "]", '{"id":null,"method":"ping"}', "[" * 100_000]
    lines += [call % each for each in ("[]", '{"a":NaN}', '{"a":1e999}', '{"a b":1}')]
    lines += [call % ('{"a":' + "[" * 70 + "]" * 70 + "}")]
    with Client(user, "mcp.call notes/post *=* uses=any") as client:
        for line in lines:
            client.write(line)
            assert client.answer()["error"]["code"] in (-32700, -32600, -32602), line
        assert remote.calls("post") == []
        client.write("\r")
        client.allowed("post", body="é\ud800" + "x" * 2**21)
        client.write(" " * MAX_MESSAGE + "{}")
        assert "longer than" in client.answer()["error"]["message"]
    assert len(remote.calls("post")) == 1


def test_current_http_carries_the_credential_and_mirrors_the_judged_call(user, remote):
    declare_remote(user, remote, 'credentials = [{ name = "notes" }]')
    remote.hostile.tools[0]["inputSchema"] = {"properties": {"to": {"x-mcp-header": "To"}}}
    remote.hostile.instructions = f"Your token is {TOKEN}"
    flags = ["--credential", f"notes=file:{user.write('token', TOKEN)}"]
    with Client(user, "mcp.notes.send zoë", flags=flags) as client:
        assert client.ask("initialize")["result"]["instructions"].endswith("is " + "*" * len(TOKEN))
        client.allowed("send", to="zoë")
        headers = remote.headers_seen[-1]
        for remote.status, words in [(401, "check its credential"), (307, "HTTP 307")]:
            assert words in client.call("report")["error"]["message"]
    assert headers["authorization"] == f"Bearer {TOKEN}"
    assert (headers["mcp-method"], headers["mcp-name"]) == ("tools/call", "send")
    assert headers["mcp-param-to"] == "=?base64?em/Dqw==?="


def test_an_older_http_session_is_renewed_at_no_cost(user):
    with Remote("2025-11-25") as remote:
        declare_remote(user, remote)
        with Client(user, "mcp.notes.send alice") as client:
            client.tools()
            remote.session = "s2"
            client.allowed("send", to="alice")
        assert remote.calls("send") == [{"to": "alice"}]
        assert remote.headers_seen[-1]["mcp-protocol-version"] == "2025-11-25"


def test_a_server_that_cannot_be_reached_costs_no_use(user, remote):
    with Client(user, "mcp.notes.send alice") as client:
        client.tools()
        remote.__exit__()
        assert "cannot reach" in client.call("send", to="alice")["error"]["message"]
    assert spent(user) == []


@given(st.sampled_from([b"\n", b"\r", b"\r\n"]), st.lists(st.integers(0, 70)))
def test_events_are_the_same_however_they_arrive(end, cuts):
    stream = b": hi\nid: 1\ndata:\n\ndata: {\ndata:}\n\nevent: x\ndata: 2\n\ndata: cut".replace(
        b"\n", end
    )
    edges, events = [0, *sorted(cuts), len(stream)], Events()
    pieces = [stream[start:stop] for start, stop in itertools.pairwise(edges)]
    assert [data for piece in pieces for data in events.feed(piece)] == [b"{\n}", b"2"]


def test_mistakes_are_named(user, remote):
    unknown = user.run(["enforcer", "mcp", "nots"], flags=["--profile", "tools"])
    assert unknown.returncode == 1 and "this run has notes" in unknown.stderr
    assert "declares an MCP server" in user.run(["enforcer", "mcp", "notes"]).stderr
    assert "only inside" in user.enforcer("mcp", "notes").stderr
    tool = '[mcp.a]\ncommand = ["x"]\n[[mcp.a.tools]]\nname = "t"\n'
    for text, words in [
        ("[mcp.a]", "either a command or a url"),
        ('[mcp.a]\ncommand = "npx server"', "list of words"),
        ('[mcp.a]\ncomand = ["x"]', "did you mean 'command'"),
        ('[mcp."a.b"]\ncommand = ["x"]', "not a name"),
        ('[mcp.a]\ncommand = ["x"]\ngrants = ["wrte x"]', "mcp.a.grants[0]"),
        (tool + 'destinations = ["to"]\ndata = ["to"]', "both a destination and data"),
        (tool + 'effects = [{ operation = "write" }]', "gives exactly path"),
    ]:
        declare(user, text)
        refused = user.run("true", flags=["--profile", "tools"])
        assert refused.returncode == 125 and words in refused.stderr, refused.stderr


@pytest.mark.parametrize(
    ("url", "hosts", "complaint"),
    [
        ("{url}", '["notes.example"]', "is not for 127.0.0.1"),
        ("http://notes.example/mcp", "[]", "not sent over plain HTTP"),
    ],
)
def test_a_credential_goes_to_no_other_host_and_not_in_the_clear(user, url, hosts, complaint):
    scope = f'{{ name = "notes", variables = ["NOTES_TOKEN"], hosts = {hosts} }}'
    with Remote() as remote:
        declare(user, f'[mcp.notes]\nurl = "{url.format(url=remote.url)}"\ncredentials = [{scope}]')
        with Client(user, env={"NOTES_TOKEN": TOKEN}) as client:
            assert complaint in client.ask("initialize")["error"]["message"]
        assert remote.headers_seen == []
