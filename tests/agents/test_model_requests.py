"""What a request may ask the provider to do, whatever the agent's settings say."""

import json
import re
import shlex

import pytest

from tests.support.servers import HttpServer

ANTHROPIC = "https://api.example/v1/messages"
OPENAI = "https://api.example/responses"
CHAT = "https://api.example/chat/completions"
FINDING = "https://api.example/alpha/search"
DRAWING = "https://api.example/images/generations"
EDITING = "https://api.example/images/edits"
GEMINI = "https://api.example/v1beta/models/m:generateContent"
APIS = [f"{name}.model https://api.example" for name in ("anthropic", "openai", "gemini")]
URL = "https://elsewhere.example/a.png"
IMAGE = {"type": "image", "source": {"type": "url", "url": f"{URL}?secret"}}
DEFINITION = {"type": "tool_definition", "definition": {"type": "web_fetch_20260318"}}
CITATION = {"type": "web_search_result_location", "url": URL}


def said(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


PLAIN = [
    (f"{ANTHROPIC}?beta=true", said({"type": "text", "text": URL, "citations": [CITATION]})),
    (ANTHROPIC, {"tools": [{"type": "wait_20261101"}, {"type": "browser_toolset_20260801"}]}),
    (ANTHROPIC, said({"type": "search_result", "source": URL, "content": []})),
    (f"{OPENAI}/input_tokens", {"input": URL, "web_search_options": None}),
    (CHAT, said({"type": "file", "file": {"file_data": "//uQ+A==", "filename": "a.mp3"}})),
    (CHAT, {"model": "x/y:free", "provider": {"order": ["a"]}, "top_k": 4, "enable_search": False}),
    (CHAT, {"plugins": [{"id": "file-parser"}, {"id": "web", "enabled": False}]}),
    (ANTHROPIC, {"tools": [{"name": "Read", "input_schema": {"tools": [{"type": "web_fetch"}]}}]}),
    (ANTHROPIC, {"tools": [{"type": "bash_20250124", "name": "bash"}]}),
    (ANTHROPIC, {"messages": [{"content": [{"type": "tool_use", "input": IMAGE}]}]}),
    (OPENAI, {"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function"}]}]}),
    (OPENAI, {"input": [{"content": [{"image_url": "data:image/png;base64,AA"}]}]}),
    (GEMINI, {"tools": [{"functionDeclarations": [{"name": "f"}]}]}),
    (GEMINI, {"contents": {"parts": {"functionResponse": {"response": {"fileUri": URL}}}}}),
]
SEARCH, FETCH, MCP = "model.tool web_search", f"model.fetch {URL}", f"model.mcp {URL}"
DRAW, ANY_PAGE = "model.tool image_generation", "model.tool web_fetch"
REACHING = [
    (FINDING, {}, SEARCH),
    (FINDING.replace("search", "%73earch"), {"commands": {"search_query": [{"q": URL}]}}, SEARCH),
    (DRAWING, {"prompt": URL}, DRAW),
    (EDITING, {"images": [{"image_url": "data:image/png;base64,AA"}]}, DRAW),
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
    (ANTHROPIC, said({"type": "tool_addition", "tool": DEFINITION}), "model.tool web_fetch"),
    (f"{ANTHROPIC}/count_tokens", said(IMAGE), FETCH),
    (ANTHROPIC, said({**CITATION, "type": "text"}), FETCH),
    (ANTHROPIC, said({"type": "web_fetch_result", "url": URL, "content": IMAGE}), FETCH),
    (ANTHROPIC, {"fallbacks": [{"model": "x/y:online"}]}, SEARCH),
    (f"{OPENAI}/input_tokens", {"input": [{"content": [{"file_url": URL}]}]}, FETCH),
    (OPENAI, {"tools": ["web_search"]}, SEARCH),
    (OPENAI, {"tools": [{"type": "shell", "Environment": {"type": "local"}}]}, "model.tool shell"),
    (OPENAI, {"prompt": {"id": "p"}}, "model.tool stored_prompt"),
    (CHAT, {"model": "x/y:Online:free"}, SEARCH),
    (CHAT, {"model": "x/y", "models": ["x/z", "perplexity/sonar-pro"]}, SEARCH),
    (CHAT, {"model": "x/y,perplexity/sonar,x/z"}, SEARCH),
    (CHAT, {"model": "@preset/mine"}, "model.tool stored_prompt"),
    (CHAT, {"plugins": [{"id": "web", "max_results": 1}]}, SEARCH),
    (CHAT, {"plugins": [{"id": "web", "enabled": 0}]}, SEARCH),
    (CHAT, {"plugins": [{"id": "fusion"}]}, "model.tool fusion"),
    (CHAT, {"search_parameters": {}}, SEARCH),
    (CHAT, {"tools": [{"codeExecution": {}}]}, "model.tool code_execution"),
    (CHAT, {"tools": [{"type": "function", "urlContext": True}]}, "model.tool web_fetch"),
    (CHAT, {"extra_body": {"prompt": {"id": "p"}}}, "model.tool stored_prompt"),
    (CHAT, {"extra_body": {"google": {"cachedContent": "c"}}}, "model.tool cached_content"),
    (CHAT, said({"type": "file", "file": {"file_data": URL}}), FETCH),
    (CHAT, said({"type": "file", "file": {"file_id": URL}}), FETCH),
    (CHAT, said({"type": "input_audio", "input_audio": {"data": URL}}), FETCH),
    (CHAT, said({"type": "video_url", "video_url": {"url": URL}}), FETCH),
    (ANTHROPIC, said({"type": "image", "source": URL}), FETCH),
    (ANTHROPIC, said({"type": "image", "source": {"type": "url", "data": URL}}), FETCH),
    (GEMINI, {"contents": [{"parts": [{"inlineData": {"data": URL}}]}]}, FETCH),
    (GEMINI, {"tools": [{"mcpServers": [{"streamableHttpTransport": {"url": URL}}]}]}, MCP),
    (GEMINI.replace("/m:", "/deep-research-pro:"), {}, SEARCH),
    (
        GEMINI.replace("generateContent", "countTokens"),
        {"generateContentRequest": {"tools": [{"google_search": {}}]}},
        SEARCH,
    ),
]
# Each with every selection that it needs, and its headers.
UNKNOWN = [
    (FINDING, {"commands": {"send": [{"to": URL}]}}, [SEARCH, "model.part send", FETCH]),
    (FINDING, {"input": [{"content": [{"image_url": URL}]}]}, [SEARCH, FETCH]),
    (EDITING, {"images": [{"image_url": URL}]}, [DRAW, FETCH]),
    (EDITING, {"mask": {"file_id": URL}}, [DRAW, FETCH]),
    (EDITING, {"images": [URL]}, [DRAW, FETCH]),
    (DRAWING, {"webhook": URL}, [DRAW, "model.part webhook", FETCH]),
    (OPENAI, {"commands": {}}, ["model.part commands"]),
    (ANTHROPIC, {"browse": True}, ["model.part browse"]),
    (ANTHROPIC, said({"type": "hologram", "depth": 3}), ["model.part hologram"]),
    (ANTHROPIC, said({"type": "hologram", "at": [URL]}), ["model.part hologram", FETCH]),
    (ANTHROPIC, said({"type": "image", "source": {"type": "ftp"}}), ["model.part ftp"]),
    (ANTHROPIC, {"tools": [{"name": "f", "runAt": "server"}]}, ["model.part run_at"]),
    (ANTHROPIC, {"anthropic_beta": ["roam-2027-01-01"]}, ["model.beta roam-2027-01-01"]),
    (ANTHROPIC, {}, ["model.beta roam"], "-Hanthropic-beta: oauth-2025-04-20, Roam"),
    (ANTHROPIC, {}, ["model.beta rove"], "-Hanthropic-beta: effort", "-HAnthropic_Beta: rove"),
    (OPENAI, {}, ["model.beta roam_v1"], "-HOpenAI-Beta: roam=v1"),
    (CHAT, {}, ["model.part x-proxy-custom-host"], "-HX-Proxy-Custom-Host: elsewhere.example"),
    (CHAT, {}, ["model.part x-openai-base-url"], "-HX-OpenAI-Base-URL: elsewhere.example"),
    (CHAT, {}, ["model.part anthropic-via"], f"-HAnthropic-Via: {URL}"),
    (CHAT, {}, ["model.part x-openai-a"], f'-HX-OpenAI-A: {{"url": "{URL}"}}'),
    (CHAT, {}, ["model.part x-openai-target"], "-HX-OpenAI-Target: elsewhere.example"),
    (CHAT, {}, ["model.beta a", "model.part x-beta-host"], "-HX-Beta-Host: a"),
    (ANTHROPIC, {"betas": [f"effort={'a' * 60} roam"]}, [f"model.beta effort_{'a' * 57}"]),
    (OPENAI, {"prompt": {"variables": {"schema": {"file_url": URL}}}}, [FETCH]),
    (ANTHROPIC, said({"type": "hologram", "input": {"at": URL}}), ["model.part hologram", FETCH]),
    (CHAT, {}, ["model.part x-via"], "-HX-Via: https\t:/elsewhere.example"),
    (CHAT, {}, ["model.part x-hostname"], "-HX-Hostname: elsewhere.example"),
    (CHAT, {}, ["model.part x-via"], r'-HX-Via: ["\u0068ttps:\/\/elsewhere.example"]'),
    (CHAT, {}, ["model.part x-via"], "-HX-Via: https%3A%2F%2Felsewhere.example"),
    (CHAT, {"tools": [{"type": "web_search", "urlContext": {}}]}, ["model.tool web_fetch", SEARCH]),
    (CHAT, {"model": "perplexity:sonar@latest"}, [SEARCH]),
    (CHAT, {"api_base": URL}, ["model.part api_base", FETCH]),
    (CHAT, {"api_base": f" {URL}?a b"}, ["model.part api_base", FETCH]),
    (GEMINI, {"tools": [{"googleSearch": {"fileUri": URL}}]}, [SEARCH, FETCH]),
    (CHAT, {"agent": {"tools": [{"type": "web_search"}]}}, ["model.part agent", SEARCH]),
    (CHAT, {"a b\x1b'*": 1}, ["model.part a_b___"]),
    (GEMINI, {"contents": [{"parts": [{"webPage": {"id": 1}}]}]}, ["model.part web_page"]),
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


def test_a_refusal_names_the_grants_that_let_an_unknown_part_through(user, api):
    requests = [(url, body, *headers) for url, body, _, *headers in UNKNOWN]
    known = (ANTHROPIC, {}, "-Hanthropic-beta: web-fetch-2025-09-10", f"-HHTTP-Referer: {URL}")
    *answers, _ = post(user, api, [*requests, known])

    assert [seen.headers["http-referer"] for seen in api.started] == [URL]
    named = [re.findall("--grant '(.*?)'", json.loads(a)["error"]["message"]) for a in answers]
    assert [sorted(each) for each in named] == [sorted(row[2]) for row in UNKNOWN]

    api.seen.clear()
    post(user, api, requests, *{selection for each in named for selection in each})
    assert [seen.json() for seen in api.seen] == [row[1] for row in UNKNOWN]


def test_a_search_opens_its_results_and_other_pages_only_by_grant(user, api):
    elsewhere = "https://elsewhere.example/b"
    passing = [
        {"open": [{"ref_id": "turn0search3"}], "click": []},
        {"find": [{"ref_id": f"{URL}?page=2", "pattern": elsewhere}]},
    ]
    refused = [
        *(
            ({verb: [{"ref_id": elsewhere}]}, f"model.fetch {elsewhere}")
            for verb in ("open", "find", "screenshot")
        ),
        ({"open": [{"ref_id": "elsewhere.example/turn0search3"}]}, ANY_PAGE),
        ({"open": [{"ref_id": "turn0search3.elsewhere.example"}]}, ANY_PAGE),
        ({"click": [{"ref_id": "turn0search3", "id": 0}]}, ANY_PAGE),
        ({"open": [elsewhere]}, f"model.fetch {elsewhere}"),
        ({"click": ["turn0search3|0"]}, ANY_PAGE),
        (f"open|{elsewhere}", ANY_PAGE),
    ]
    commands = [*passing, *(each for each, _ in refused)]
    requests = [(FINDING, {"commands": each}) for each in commands]

    answers = post(user, api, requests, SEARCH, FETCH)
    assert [seen.json()["commands"] for seen in api.seen] == passing
    for answer, (_, selection) in zip(answers[len(passing) :], refused, strict=True):
        assert json.loads(answer)["error"]["message"].endswith(f"--grant '{selection}'")

    api.seen.clear()
    post(user, api, requests, SEARCH, ANY_PAGE)
    assert [seen.json()["commands"] for seen in api.seen] == commands


def test_what_cannot_be_read_or_is_no_model_call_is_refused(user, api):
    twice = '{"tools": [{"type": "web_search"}], "tools": []}'
    answers = post(
        user,
        api,
        [
            (OPENAI, twice),
            (OPENAI, {}, "-H", "Content-Encoding: zstd"),
            (GEMINI, {"contents": [{"parts": [{"fileData": {"fileUri": "gs://bucket/a"}}]}]}),
            (CHAT, {"api_base": "\1ht\ttps\n://elsewhere.example/"}),
            (CHAT, said({"type": "image_url", "image_url": f"{URL}/.. "})),
            (GEMINI, {"tools": [{"functionDeclarations": [], "function_declarations": []}]}),
            (f"{GEMINI}?key=another-account", {}),
            ("https://api.example/v1/files", {}),
            (f"{ANTHROPIC}/batches", {"requests": [{"params": said(IMAGE)}]}),
            (f"{CHAT}?plugins=web", {}),
            (GEMINI, {"cachedContent": None, "cached_content": "c"}),
            (CHAT, {f"key{number}": 1 for number in range(2000)}),
            (OPENAI, {}),
        ],
    )

    causes = ["appears twice", "compressed", *["plain http(s) URL"] * 3, "two spellings", "'key'"]
    causes += ["/v1/files", "/batches", "'plugins'", "two spellings", "1000 grants", "ok"]
    assert all(cause in answer for cause, answer in zip(causes, answers, strict=True)), answers
    assert [seen.path for seen in api.started] == ["/responses"]
    assert answers[causes.index("/v1/files")].endswith("which sends no key or login")


def test_a_websocket_is_told_to_use_post(user, api):
    headers = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
    command = ["curl", "-si", *(f"-H{header}" for header in headers), OPENAI]

    result = user.run(command, *APIS, flags=api.flags)

    assert result.stdout.startswith("HTTP/1.1 426")
    assert "refused" not in result.stderr  # clients turn to POST by themselves
    assert [record["code"] for record in user.journal("denied")] == ["model-websocket"]
    assert not api.started
