"""Every field of the providers' SDKs passes, or is listed here with the grant that it needs.

After an SDK's pin is raised, a failure names the new fields. Decide for each whether it can
reach the network, and add it to the allowlist or to a table below.
"""

import re
from typing import TypedDict

import pytest
from pydantic.alias_generators import to_camel

from enforcer.integrations.models.inspection import ModelInspector
from enforcer.integrations.models.request_effects import effects_of
from enforcer.integrations.registry import MODEL_APIS
from enforcer.protocol.http import Request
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
# Addresses that only say what has happened. Within a gated tool, its grant covers them.
QUOTED = re.compile(
    r"(<(web_search_result(_location)?|web_fetch_result|download_\w+|url_citation|open_page"
    r"|find_in_page|text_result)>|\.tabs|\.sources<url>|\.outputs<image>|\.url_citation)\.url$"
    r"|\.source_website_url$|^\.tools\.retrieval\.|\.parts\.file_data$"
    r"|^\.include=|<image_url>\.image_url$"
)
# The SDK leaves these open, but they hold references to tools, as `tool_choice` does.
UNTYPED = re.compile(r"^\.tool_choice<allowed_tools>(\.allowed_tools)?\.tools\.")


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
        Answers,
    )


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


@pytest.mark.parametrize(
    ("operation", "requests"),
    [
        ("anthropic.model", anthropic_requests),
        ("openai.model", openai_requests),
        ("gemini.model", gemini_requests),
    ],
)
def test_each_field_passes_or_is_gated_on_purpose(operation, requests):
    request = Request("https", "api.example", 443, "POST", "/", "", [])
    gates = {re.compile(pattern): selection for pattern, selection in GATED[operation].items()}
    allowed = ModelInspector(MODEL_APIS).allowlists[operation]
    wrong, used, seen = {}, set(), set()
    for path, body in requests():
        if UNTYPED.search(path) or path == ".betas" or (sample := repr(body)) in seen:
            continue
        seen.add(sample)
        give_servers_an_address(body)
        matches = {gate: match for gate in gates if (match := gate.search(path))}
        expected = {match.expand(gates[gate]) for gate, match in matches.items()}
        effects = effects_of(allowed, request, body)
        found = {" ".join([effect.operation, *effect.fields.values()]) for effect in effects}
        if found != expected:
            wrong[path] = sorted(found)
        elif ADDRESS.search(path) and not (found & {FETCH, MCP} or QUOTED.search(path)):
            wrong[path] = "an address that passes"
        used |= matches.keys()

    assert not wrong, "\n".join(f"{path}: {found}" for path, found in wrong.items())
    assert used == gates.keys()
    assert len(seen) > 1000
