"""Finds what a model request asks the provider to do on the network.

A provider that fetches a URL for the model is a way out of the sandbox, so each such part of a
request is an effect of its own. A tool of a type that is not known to run in the client counts.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.operations import Effect
from enforcer.authority.selections import NOWHERE
from enforcer.authority.state import Grant
from enforcer.config.agents import MODEL_APIS
from enforcer.gateway.exchange import (
    Body,
    Interpreter,
    Lookup,
    Reading,
    Request,
    Response,
    Unreadable,
)
from enforcer.gateway.readers import dialects
from enforcer.gateway.readers.base import Call, Held, unreadable
from enforcer.gateway.readers.documents import json_object

MAX_BODY = 64 << 20
MAX_URL = 2048

_IN_THE_CLIENT = re.compile(
    r"function|custom|namespace|function_declarations|local_shell|apply_patch|tool_search\w*"
    r"|bash|text_editor|computer\w*|memory|mcp_toolset"
)
_SYNONYMS = {
    "web_search_preview": "web_search",
    "google_search": "web_search",
    "google_search_retrieval": "web_search",
    "url_context": "web_fetch",
}
_FETCHED = frozenset({"imageurl", "fileurl", "fileuri", "videourl", "audiourl"})
_IMPLIED_TOOLS = {
    "websearchoptions": "web_search",
    "cachedcontent": "cached_content",  # it may hold tools of its own
    "container": "code_execution",
}
_TOOLS_BY_KEY = ("gemini.model", "codeassist.model")
# These may hold any JSON, and providers act on nothing in them.
_SCHEMAS = frozenset(
    {"inputschema", "inputexamples", "outputschema", "parameters", "schema", "responseschema"}
    | {"responsejsonschema", "metadata", "clientmetadata"}
)
_CALLS = (("functioncall", "args"), ("functionresponse", "response"))
_SEARCHING_MODEL = re.compile(r"-search-|-search$|deep-research")


class Screen:
    """An Interpreter that adds these effects to another's readings."""

    def __init__(self, inner: Interpreter) -> None:
        self._inner = inner

    def describes(self, host: str, port: int, grants: Iterable[Grant]) -> str | None:
        return self._inner.describes(host, port, grants)

    async def read(
        self, request: Request, body: Body, lookup: Lookup, grants: Iterable[Grant]
    ) -> Reading:
        reading = await self._inner.read(request, body, lookup, grants)
        if (operation := reading.effects[0].operation) not in MODEL_APIS:
            return reading
        try:
            if request.websocket:
                cause = "a model's WebSocket would carry requests that are not read"
                raise unreadable(cause, "use POST", "model-websocket")
            document = await json_object(Call(request, body, lookup, Held((), {})), MAX_BODY)
            found = dict.fromkeys(_of_request(document, operation))
        except Unreadable as problem:
            # 426 is what makes a client turn to POST at once.
            response = _refuse(problem.denial)._replace(status=426 if request.websocket else 400)
            raise Unreadable(problem.denial, response) from None
        effects = [Effect(name, {field: value}) for name, field, value in found]
        plain = reading._replace(refuse=_refuse)
        if not effects:
            return plain
        return plain._replace(effects=[*reading.effects, *effects], standing=False)


def _refuse(denial: Denial, index: int = 0) -> Response:
    """Not 403, which agents take for a bad login."""
    error = {"type": "invalid_request_error", "code": 400, "message": dialects.sentence(denial)}
    content = json.dumps({"type": "error", "error": error}).encode()
    return dialects.respond(400, "application/json", content, denial)


_Found = Iterator[tuple[str, str, str]]


def _of_request(document: dict[str, Any], operation: str) -> _Found:
    top = _folded(document)
    if _SEARCHING_MODEL.search(str(top.get("model")).lower()):
        yield _tool("web_search")
    if isinstance(top.get("prompt"), dict):
        yield _tool("stored_prompt")  # it may hold tools of its own
    yield from _within(document, "", operation)


def _within(value: Any, parent: str, operation: str) -> _Found:
    for table in map(_folded, _tables(value)):
        is_call = operation == "anthropic.model" and str(table.get("type")).endswith("tool_use")
        for name, inner in table.items():
            if name in _SCHEMAS or (parent, name) in _CALLS or (is_call and name == "input"):
                continue
            is_address = name in _FETCHED or (name == "url" and parent in (*_FETCHED, "source"))
            if name == "tools":
                for tool in _tables(inner):
                    yield from _of_tool(tool, operation)
            elif name == "mcpservers":
                yield from (_at("model.mcp", _folded(each).get("url")) for each in _tables(inner))
            elif name in _IMPLIED_TOOLS:
                yield _tool(_IMPLIED_TOOLS[name])
            elif isinstance(inner, dict | list):
                yield from _within(inner, name, operation)
            elif is_address and not str(inner).startswith("data:"):
                yield _at("model.fetch", inner)


def _of_tool(given: dict[str, Any], operation: str) -> _Found:
    tool = _folded(given)
    kind = str(tool.get("type", "custom"))
    if operation in _TOOLS_BY_KEY:
        for key in given:
            yield from _unless_in_the_client(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key[:64]))
    elif kind == "mcp":
        yield _at("model.mcp", tool["serverurl"]) if "serverurl" in tool else _tool("connector")
    elif not (kind == "shell" and tool.get("environment") == {"type": "local"}):
        yield from _unless_in_the_client(kind)
        yield from _within(given, "tools", operation)


def _folded(table: dict[str, Any]) -> dict[str, Any]:
    """Some servers ignore case and underscores in a key."""
    folded = {key.replace("_", "").casefold(): value for key, value in table.items()}
    if len(folded) < len(table):
        raise unreadable("a JSON key appears in two spellings", "send it once")
    return {key: value for key, value in folded.items() if value is not None}


def _unless_in_the_client(kind: str) -> _Found:
    name = re.sub(r"_\d[\d_]*$", "", kind[:64].lower())
    if not _IN_THE_CLIENT.fullmatch(name):
        yield _tool(_SYNONYMS.get(name, name))


def _tables(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _tables(item)


def _tool(name: str) -> tuple[str, str, str]:
    return "model.tool", "tool", re.sub(r"[^a-z0-9_.-]", "_", name) or "_"


def _at(operation: str, url: object) -> tuple[str, str, str]:
    """As under `http`, any query may follow a granted URL."""
    try:
        address = re.split(r"[?#]", url)[0] if isinstance(url, str) else ""
        if len(address) > MAX_URL or "\\" in address or not address.isprintable():
            raise Malformed(address)
        return operation, "url", KINDS["url"].pattern(address, NOWHERE)
    except Malformed:
        cause = "the request points the provider at something that is not a plain http(s) URL"
        raise unreadable(cause, "put the content itself in the request") from None
