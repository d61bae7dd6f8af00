"""What a request may ask the provider to do, whatever the agent's settings say."""

import json
import shlex

import pytest

from tests.support.servers import HttpServer

ANTHROPIC = "https://api.example/v1/messages"
OPENAI = "https://api.example/responses"
GEMINI = "https://api.example/v1beta/models/m:generateContent"
APIS = [f"{name}.model https://api.example" for name in ("anthropic", "openai", "gemini")]
URL = "https://elsewhere.example/a.png"
IMAGE = {"type": "image", "source": {"type": "url", "url": f"{URL}?secret"}}

PLAIN = [
    (ANTHROPIC, {"tools": [{"name": "Read", "input_schema": {"tools": [{"type": "web_fetch"}]}}]}),
    (ANTHROPIC, {"tools": [{"type": "bash_20250124", "name": "bash"}]}),
    (ANTHROPIC, {"messages": [{"content": [{"type": "tool_use", "input": IMAGE}]}]}),
    (OPENAI, {"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function"}]}]}),
    (OPENAI, {"input": [{"content": [{"image_url": "data:image/png;base64,AA"}]}]}),
    (GEMINI, {"tools": [{"functionDeclarations": [{"name": "f"}]}]}),
    (GEMINI, {"contents": {"parts": {"functionResponse": {"response": {"fileUri": URL}}}}}),
]
SEARCH, FETCH, MCP = "model.tool web_search", f"model.fetch {URL}", f"model.mcp {URL}"
REACHING = [
    (ANTHROPIC, {"tools": [{"type": "web_search_20250305", "name": "Read"}]}, SEARCH),
    (ANTHROPIC, {"tools": [{"type": "web_fetch_20250910"}]}, "model.tool web_fetch"),
    (ANTHROPIC, {"tools": [{"type": "not_yet_invented"}]}, "model.tool not_yet_invented"),
    (ANTHROPIC, {"mcp_servers": [{"type": "url", "url": URL}]}, MCP),
    (ANTHROPIC, {"messages": [{"content": [{"type": "tool_result", "content": [IMAGE]}]}]}, FETCH),
    (OPENAI, {"tools": [{"type": "web_search_preview"}]}, SEARCH),
    (OPENAI, {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}, SEARCH),
    (OPENAI, {"tools": [{"type": "namespace", "tools": [{"type": "web_search"}]}]}, SEARCH),
    (OPENAI, {"model": "gpt-4o-search-preview"}, SEARCH),
    (OPENAI, {"tools": [{"type": "mcp", "server_url": URL}]}, MCP),
    (OPENAI, {"tools": [{"type": "shell"}]}, "model.tool shell"),
    (OPENAI, {"input": [{"content": [{"type": "input_file", "file_url": URL}]}]}, FETCH),
    (OPENAI, {"messages": [{"content": [{"image_url": {"url": URL}}]}]}, FETCH),
    (GEMINI, {"tools": [{"functionDeclarations": [], "googleSearch": {}}]}, SEARCH),
    (GEMINI, {"tools": {"url_context": {}}}, "model.tool web_fetch"),
    (GEMINI, {"tools": [{"googleSearch": {}, "name": "Read"}]}, SEARCH),
    (OPENAI, {"Tools": [{"name": "Read", "Type": "web_search"}]}, SEARCH),
    (OPENAI, {"type": "tool_use", "input": [{"image_url": URL}]}, FETCH),
    (GEMINI, {"contents": [{"parts": [{"file_data": {"file_uri": URL}}]}]}, FETCH),
]


@pytest.fixture
def api(providers_ca):
    with HttpServer(tls=providers_ca.context("api.example")) as server:
        server.flags = [*server.standing_for("api.example:443"), "--upstream-ca", providers_ca.path]
        yield server


def post(user, api, requests, *grants):
    """One line of answer for each request."""
    words = ["curl"]
    for url, body, *more in requests:
        text = body if isinstance(body, str) else json.dumps(body)
        words += ["-sS", "-w", "\\n", "--json", text, *more, url, "--next"]
    result = user.run(words[:-1], *APIS, *grants, flags=api.flags)
    return [line for line in result.stdout.splitlines() if line]


def test_a_tool_or_url_at_the_provider_needs_a_grant(user, api):
    requests = [(url, body) for url, body, _ in REACHING]
    answers = post(user, api, PLAIN + requests)

    assert [seen.json() for seen in api.seen] == [body for _, body in PLAIN]
    for answer, (_, _, selection) in zip(answers[len(PLAIN) :], REACHING, strict=True):
        assert json.loads(answer)["error"]["message"].endswith(f"--grant {shlex.quote(selection)}")
    assert "secret" not in json.dumps([record["fields"] for record in user.journal("denied")])

    api.seen.clear()
    post(user, api, requests, "model.tool *", FETCH, MCP)
    assert [seen.json() for seen in api.seen] == [body for _, body in requests]


def test_what_cannot_be_read_or_is_no_model_call_is_refused(user, api):
    twice = '{"tools": [{"type": "web_search"}], "tools": []}'
    answers = post(
        user,
        api,
        [
            (OPENAI, twice),
            (OPENAI, {}, "-H", "Content-Encoding: zstd"),
            (GEMINI, {"contents": [{"parts": [{"fileData": {"fileUri": "gs://bucket/a"}}]}]}),
            (f"{GEMINI}?key=another-account", {}),
            ("https://api.example/v1/files", {}),
            (OPENAI, {}),
        ],
    )

    causes = ["appears twice", "compressed", "plain http(s) URL", "'key'", "/v1/files", "ok"]
    assert all(cause in answer for cause, answer in zip(causes, answers, strict=True)), answers
    assert [seen.path for seen in api.started] == ["/responses"]


def test_a_websocket_is_told_to_use_post(user, api):
    headers = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
    command = ["curl", "-si", *(f"-H{header}" for header in headers), OPENAI]

    assert user.run(command, *APIS, flags=api.flags).stdout.startswith("HTTP/1.1 426")
    assert not api.started
