"""Every field of the providers' SDKs and agents passes, or is listed here with the grant it needs.

After a pin is raised, a failure names the new fields. Decide for each whether it can reach the
network, and add it to the allowlist or to a table below.
"""

import functools
import re
from pathlib import Path
from typing import Literal, TypedDict

import pytest
from pydantic.alias_generators import to_camel

from enforcer.integrations.models import allowlist
from enforcer.integrations.models.inspection import ModelInspector
from enforcer.integrations.models.request_effects import effects_of
from enforcer.integrations.registry import MODEL_APIS, all_schemas
from enforcer.protocol.http import Request
from tests.agents.agent_fields import GeminiSource, codex_items, run_codex
from tests.agents.sdk_fields import ADDRESS, URL, fields_of, samples

pytestmark = pytest.mark.slow

FETCH, MCP = f"model.fetch {URL}", f"model.mcp {URL}"
A_TOOL = r"\.(?:tools|definition|reference|tool_choice)"
# A pattern in a field's path, and the selection that it needs.
GATED = {
    "anthropic.model": {
        rf"{A_TOOL}<(web_search|web_fetch|code_execution)_\d+>": r"model.tool \1",
        r"^\.container": "model.tool code_execution",
        r"^\.mcp_servers": MCP,
        r"\.source<url>\.url$": FETCH,
    },
    "openai.model": {
        rf"{A_TOOL}(<|\.type=)web_search": "model.tool web_search",
        rf"{A_TOOL}<(file_search|code_interpreter|image_generation)>": r"model.tool \1",
        rf"{A_TOOL}<(programmatic_tool_calling)>": r"model.tool \1",
        r"\.(tools|definition)<shell>(?!\.environment<local>)": "model.tool shell",
        r"\.(tools|definition)<mcp>(?!\.server_url)": "model.tool connector",
        r"<mcp>\.server_url$": MCP,
        r"^\.web_search_options": "model.tool web_search",
        r"^\.model=.*(-search-|deep-research)": "model.tool web_search",
        r"^\.prompt\.id$": "model.tool stored_prompt",
        r"^[^=]*(?<!<image_url>)\.((image|file|audio|thumbnail)_url|file_data)$": FETCH,
        r"\.image_url\.url$": FETCH,
    },
    "gemini.model": {
        r"\.tools\.google_search": "model.tool web_search",
        r"\.tools\.url_context": "model.tool web_fetch",
        r"\.tools\.(?!google_search|url_con|function_d|computer_use|mcp_)(\w+)": r"model.tool \1",
        r"\.tools\.mcp_servers": MCP,
        r"\.cached_content$": "model.tool cached_content",
        r"\.file_data\.file_uri$": FETCH,
        # These have the provider write to a bucket.
        r"\.(generation_output_config|gcs_uri)": r"model.part \1",
        r"\.(output_uri_prefix|gcs_uri)$": FETCH,
    },
}
IMAGES_GATED = {"": "model.tool image_generation", r"\.image_url$": FETCH}
# The SDKs' other calls on a model. They act on what the account stores, or hold unread requests.
LEFT_OUT = re.compile(r"/(responses|chat/completions)/\{|/batches|/images/variations|^DELETE ")
ALLOWLISTS = ModelInspector(MODEL_APIS).allowlists
# Addresses that only say what has happened. Within a gated tool, its grant covers them.
QUOTED = re.compile(
    r"(<(web_search_result(_location)?|web_fetch_result|download_\w+|url_citation|open_page"
    r"|find_in_page|text_result)>|\.tabs|\.sources<url>|\.outputs<image>|\.url_citation)\.url$"
    r"|\.source_website_url$|^\.tools\.retrieval\.|\.parts\.file_data$"
    r"|^\.(include|response_format)=|<image_url>\.image_url$"
)
# The SDK leaves these open, but they hold references to tools, as `tool_choice` does.
UNTYPED = re.compile(r"^\.tool_choice<allowed_tools>(\.allowed_tools)?\.tools\.")

# Codex leaves these open too, and never sends `other`, its name for an item that it cannot read.
CODEX_UNTYPED = re.compile(r"\.(tools|annotations|logprobs)$|^\.input<other>")


def of_all(*roots):
    for key, annotation in dict.fromkeys(
        pair for root in roots for pair in fields_of(root).items()
    ):
        yield from ((path, {key: value}) for path, value in samples(annotation, path=f".{key}"))


def give_servers_an_address(value, key=""):
    """A sample has one field, and a server with no address is refused."""
    if isinstance(value, list):
        for each in value:
            give_servers_an_address(each, key)
    elif isinstance(value, dict):
        if key in ("mcp_servers", "mcpServers"):
            transport = next((value[name] for name in value if name.startswith("stream")), value)
            transport.setdefault("url", URL)
        for name, each in value.items():
            give_servers_an_address(each, name)


def anthropic_requests():
    from anthropic.types import message_count_tokens_params, message_create_params
    from anthropic.types.beta import message_count_tokens_params as beta_count
    from anthropic.types.beta import message_create_params as beta_create

    return of_all(
        message_create_params.MessageCreateParamsStreaming,
        message_count_tokens_params.MessageCountTokensParams,
        beta_create.MessageCreateParamsStreaming,
        beta_count.MessageCountTokensParams,
    )


def openai_requests():
    import openai.types.beta.responses  # noqa: F401
    from openai.types import beta, chat, responses

    class Answers(TypedDict):
        """Programs send these back as they came."""

        input: list[responses.ResponseOutputItem]
        messages: list[chat.ChatCompletionMessage]

    return of_all(
        chat.completion_create_params.CompletionCreateParamsStreaming,
        responses.response_create_params.ResponseCreateParamsStreaming,
        responses.ResponseCompactParams,
        responses.InputTokenCountParams,
        beta.response_create_params.ResponseCreateParamsStreaming,
        beta.ResponseCompactParams,
        beta.responses.InputTokenCountParams,
        Answers,
    )


def image_requests():
    from openai.types import image_edit_params, image_generate_params

    # In JSON, these uploads are given as `images` are.
    edit = dict(fields_of(image_edit_params.ImageEditParamsStreaming))
    edit |= dict.fromkeys(("image", "markup", "mask"), edit["images"])
    return of_all(image_generate_params.ImageGenerateParamsStreaming, TypedDict("Edit", edit))


def gemini_requests():
    """The SDK keeps the request's own fields and its generationConfig in one type."""
    from google.genai import types

    config = dict(fields_of(types.GenerateContentConfig))
    for name in ("http_options", "should_return_http_response"):
        del config[name]
    config = {name: kind for name, kind in config.items() if not name.startswith("automatic_")}
    outer = "safety_settings tool_config labels cached_content service_tier continuation_token"
    outer += " store cache_control model_armor_config tools system_instruction"
    fields = {name: config.pop(name) for name in outer.split()}
    fields |= {"tools": list[types.Tool], "system_instruction": types.Content}
    fields["contents"] = list[types.Content]
    fields["generation_config"] = types.GenerationConfig | TypedDict("Config", config)
    for spell in (str, to_camel):
        for path, body in samples(TypedDict("Request", fields), spell):
            yield path, body
            yield path, {spell("generate_content_request"): body}


def misjudged(allowed, gated, requests, endpoint="/"):
    """By path, the samples that need other grants than `gated` says."""
    request = Request("https", "api.example", 443, "POST", endpoint, "", [])
    gates = {re.compile(pattern): selection for pattern, selection in gated.items()}
    wrong, seen = {}, set()
    for path, body in requests:
        if UNTYPED.search(path) or path == ".betas" or (sample := repr(body)) in seen:
            continue
        seen.add(sample)
        give_servers_an_address(body)
        expected = {match.expand(gates[gate]) for gate in gates if (match := gate.search(path))}
        effects = effects_of(allowed, request, body)
        found = {" ".join([effect.operation, *effect.fields.values()]) for effect in effects}
        if found != expected:
            wrong[path] = sorted(found)
        elif ADDRESS.search(path) and not (found & {FETCH, MCP} or QUOTED.search(path)):
            wrong[path] = "an address that passes"
    return wrong


def assert_all_judged(operation, requests, at_least, gated=None, endpoint="/"):
    wrong = misjudged(ALLOWLISTS[operation], gated or GATED[operation], requests, endpoint)
    assert not wrong, "\n".join(f"{path}: {found}" for path, found in wrong.items())
    assert len(requests) >= at_least


@functools.cache
def published(operation):
    sdks = anthropic_requests, openai_requests, gemini_requests
    return list(dict(zip(GATED, sdks, strict=True))[operation]())


@pytest.mark.parametrize("operation", GATED)
def test_each_field_passes_or_is_gated_on_purpose(operation):
    assert_all_judged(operation, published(operation), 1000)
    paths = [path for path, _ in published(operation)]
    assert [gate for gate in GATED[operation] if not any(map(re.compile(gate).search, paths))] == []


@pytest.mark.parametrize("endpoint", ["/images/generations", "/images/edits"])
def test_each_field_of_an_image_request(endpoint):
    assert_all_judged("openai.model", list(image_requests()), 50, IMAGES_GATED, endpoint)


def test_each_field_and_beta_in_codex(tmp_path):
    items = [pair for pair in codex_items(tmp_path) if not CODEX_UNTYPED.search(pair[0])]
    # It names the experimental features that are switched on in a beta header.
    features = re.findall(r"(?m)^(\S+) +experimental ", run_codex(tmp_path, "features", "list"))
    assert features
    betas = [(f".betas={name}", {"betas": [name]}) for name in features]
    assert_all_judged("openai.model", items + betas, 150)


def test_each_field_in_gemini_cli():
    assert_all_judged("gemini.model", list(GeminiSource().requests()), 100)


@pytest.mark.parametrize(
    ("sdk", "calls", "at_least"),
    [("anthropic", "/v1/(messages|models)", 4), ("openai", "/(responses|chat/|images|models)", 8)],
)
def test_each_call_on_a_model_is_carried_or_left_out_on_purpose(sdk, calls, at_least):
    files = (Path(__import__(sdk).__file__).parent / "resources").rglob("*.py")
    call = re.compile(r'self\._(get|post|put|patch|delete)\w*\(\s*(?:path_template\(\s*)?"([^"?]+)')
    found = {pair for file in files for pair in call.findall(file.read_text())}
    made = {f"{method.upper()} {path}" for method, path in found if re.match(calls, path)}
    made -= {"GET /chat/completions"}  # lists the stored ones
    (schema,) = (each for each in all_schemas() if each.name == f"{sdk}.model")
    carried = {
        f"{method} {request.url.removeprefix('{api}')}"
        for request in schema.requests
        for method in request.method
    }

    wanted = {re.sub(r"\{\w+\}", "*", each) for each in made if not LEFT_OUT.search(each)}

    assert wanted <= carried
    assert len(wanted) >= at_least


def test_what_an_sdk_adds_is_noticed():
    from anthropic.types import TextBlockParam

    class Text(TextBlockParam):
        read_aloud: bool
        preview_url: str

    class Hologram(TypedDict):
        type: Literal["hologram"]

    class Crawler(TypedDict):
        type: Literal["crawler_20270101"]

    class Request(TypedDict):
        system: list[Text | Hologram]
        tools: list[Crawler]
        betas: list[Literal["roam-2027-01-01"]]

    wrong = misjudged(ALLOWLISTS["anthropic.model"], GATED["anthropic.model"], of_all(Request))

    assert set(wrong) == {
        ".system<text>.read_aloud",
        ".system<text>.preview_url",
        ".system<hologram>",
        ".tools<crawler_20270101>",
        ".betas=roam-2027-01-01",
    }


@pytest.mark.parametrize(
    ("operation", "shape", "entry", "replacement"),
    [
        ("anthropic.model", "setting", "budget_tokens", None),
        ("anthropic.model", "part", "redacted_thinking", None),
        ("anthropic.model", "HARMLESS_TOOLS", "browser_toolset", None),
        ("anthropic.model", "BETAS", "inline-tools", None),
        ("openai.model", "quoted", "scroll_x", None),
        # A field that is let through as plain text, where it was gated.
        ("openai.model", "part", "file_url", allowlist.Field("part", "", True)),
        ("gemini.model", "request", "cached_content", allowlist.Field("setting", "", True)),
    ],
)
def test_an_entry_that_is_lost_is_noticed(monkeypatch, operation, shape, entry, replacement):
    allowed = ALLOWLISTS[operation]
    requests = [pair for pair in published(operation) if entry in pair[0]]
    assert not misjudged(allowed, GATED[operation], requests)

    if shape.isupper():
        monkeypatch.setattr(allowlist, shape, getattr(allowlist, shape) - {entry})
    elif entry in allowed.shapes[shape].types:
        monkeypatch.delitem(allowed.shapes[shape].types, entry)
    elif replacement:
        monkeypatch.setitem(allowed.shapes[shape].fields, allowlist.fold(entry), replacement)
    else:
        monkeypatch.delitem(allowed.shapes[shape].fields, allowlist.fold(entry))

    assert misjudged(allowed, GATED[operation], requests)
