"""Walks a model request along the allowlist, and collects the grants that it needs.

A provider that fetches a URL for the model is a way out of the sandbox, so each such part of a
request is an effect of its own. So is each part that is not known to be harmless.
"""

import re
from collections.abc import Callable
from operator import itemgetter
from typing import Any
from urllib.parse import unquote

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, without_wildcard
from enforcer.authority.operations import Effect
from enforcer.authority.selections import NOWHERE
from enforcer.integrations.common.reader import unreadable
from enforcer.integrations.models import allowlist
from enforcer.integrations.models.allowlist import Allowlist, fold
from enforcer.protocol.http import Request
from enforcer.protocol.messages import MAX_EFFECTS

MAX_URL = 2048
MAX_NAME = 64
_MAX_BETA = 256

_VERSION = re.compile(r"[_-]\d[\d_-]*$|=[\w-]*$")
# As leniently as a URL parser reads it, which skips tabs and line ends even in the scheme.
_WEB_ADDRESS = re.compile(r"(?i)[\0-\x20\s]*" + r"[\t\n\r]*".join([*"http", "s?", ":[^ ]"]))
_MODEL_IN_PATH = re.compile(r"/models/([^/]+):\w+$")
_SEARCH_RESULT = re.compile(r"turn[0-9]+[a-z]+[0-9]+")
_ANY_PAGE = Effect("model.tool", {"tool": "web_fetch"})
# These describe the sender. Codex's has the URLs of the project's remotes.
_SENDERS_HEADER = re.compile(
    r"(http-)?referer|origin|user-agent|x-codex-turn-metadata|x-claude-code-hook-deny"
)
# Proxies in front of a provider take a second server, or a whole configuration, from a header.
_ROUTING_HEADER = re.compile(
    r"\b((base)?ur[li]|host\w*|base|endpoint|target|config|\w*hook|callback|mcp)\b"
)
# A URL, or an escape that could spell one.
_URL_IN_VALUE = re.compile(r"(?i)://|https?:|\\")

Table = dict[str, Any]
_Folded = dict[str, tuple[str, Any]]  # by folded key: the key as it was sent, and its value
Choose = Callable[[list[Effect]], Effect]


def effects_of(
    allowed: Allowlist, request: Request, document: Table, choose: Choose = itemgetter(0)
) -> list[Effect]:
    """`choose` picks among effects of which any one is enough. Raises Unreadable."""
    walk = _Walk(allowed, choose)
    endpoint = allowed.endpoint(request.path)
    if endpoint.tool:
        walk.value(endpoint.tool, "tool")
    walk.value(document, endpoint.shape)
    if named := _MODEL_IN_PATH.search(request.path):
        walk.value(unquote(named[1]), "model")
    for name, value in request.headers:
        walk.header(name.decode().replace("_", "-"), value.decode("latin-1"))
    return list(walk.effects.values())


class _Walk:
    def __init__(self, allowed: Allowlist, choose: Choose) -> None:
        self.effects: dict[tuple[str, str], Effect] = {}
        self._choose = choose
        self._shapes = allowed.shapes
        self._tools_are_keys = allowed.tools_are_keys

    def header(self, name: str, value: str) -> None:
        if "beta" in name:
            self.value(value, "beta")
        if _may_redirect(name, value):
            self._need("model.part", "name", _name(name))

    def value(
        self, value: Any, shape: str, *, unknown: bool = False, is_plain: bool = False
    ) -> None:
        """`unknown` is set inside an unlisted part, where only tools and URLs need more grants."""
        if value is None or (shape == "any" and not unknown):
            return
        if shape == "any":
            self.value(value, "everywhere", unknown=True)
        elif shape == "variables" and isinstance(value, dict):
            self.value(list(value.values()), "part", unknown=unknown)
        elif isinstance(value, list):
            for item in value:
                self.value(item, shape, unknown=unknown, is_plain=is_plain)
        elif not isinstance(value, dict):
            self._text(str(value), "" if is_plain else shape, unknown)
        elif shape == "tool" and self._tools_are_keys:
            self._tools_by_key(_folded(value), unknown)
        else:
            table = _folded(value)
            if shape == "tool":  # proxies take Gemini's way of naming one in any API
                keyed = sorted(allowlist.TOOL_KEYS.intersection(table))
                self._tools_by_key({key: table.pop(key) for key in keyed}, unknown)
            self._table(table, self._shape_of(table, shape), unknown)

    def _shape_of(self, given: _Folded, shape: str) -> str:
        """Records the tool or server that a table names. That grant covers its options too."""
        if shape not in ("server", "plugin", "tool", "choice"):
            return shape
        table = {folded: value for folded, (_, value) in given.items()}
        kind = str(table.get("type", "custom"))
        if shape == "server":
            transport = table.get("streamablehttptransport")  # Gemini's
            nested = [transport.get("url")] if isinstance(transport, dict) else []
            for url in [table["url"], *nested] if "url" in table else nested or [None]:
                self._address("model.mcp", url)
        elif shape == "plugin":
            key, enabled = given.get("enabled", ("", True))
            is_off = key == "enabled" and enabled is False
            if not (is_off or self._plugin(str(table.get("id")))):
                return shape
        elif shape == "tool" and kind == "mcp":
            if "serverurl" in table:
                self._address("model.mcp", table["serverurl"])
            if "serverurl" not in table or table.keys() & {"connectorid", "tunnelid"}:
                self._tool("connector")
        elif shape == "tool":
            if _is_local_shell(given) or not self._tool(kind):
                return shape
        elif kind in allowlist.CHOICES or not self._tool(kind):
            return shape
        return "hosted"

    def _table(self, table: _Folded, name: str, unknown: bool) -> None:
        shape = self._shapes[name]
        if shape.types and "type" in table:
            kind = str(table.pop("type")[1])
            if kind in shape.types:
                name = shape.types[kind]
                shape = self._shapes[name]
            elif not unknown:
                self._need("model.part", "name", _name(kind))
                unknown = True
        for folded, (key, value) in table.items():
            if field := shape.fields.get(folded):
                if field.tool and value is not False:
                    self._tool(field.tool)
                self.value(value, field.shape, unknown=unknown, is_plain=field.is_plain)
            elif shape.is_open:
                self.value(value, name, unknown=unknown)
            else:
                if not unknown:
                    self._need("model.part", "name", _name(key))
                self.value(value, "everywhere", unknown=True)

    def _tools_by_key(self, table: _Folded, unknown: bool) -> None:
        for folded, (key, value) in table.items():
            field = self._shapes["tool"].fields.get(folded)
            if field and field.shape in ("declaration", "server"):
                self.value(value, field.shape, unknown=unknown)
            else:
                self._need("model.tool", "tool", _tool_name(_name(key)))
                self.value(value, "hosted", unknown=unknown)

    def _text(self, text: str, shape: str, unknown: bool) -> None:
        if shape == "url" or (shape in ("data", "source") and ":" in text):
            if not text.startswith("data:"):
                self._address("model.fetch", text)
        elif shape == "server":
            self._address("model.mcp", text)
        elif shape in ("page", "command", "link"):
            self._page(text)
        elif shape == "model":
            self._model(text)
        elif shape == "beta":
            for beta in filter(None, map(str.strip, text.lower().split(","))):
                if len(beta) > _MAX_BETA or _VERSION.sub("", beta) not in allowlist.BETAS:
                    self._need("model.beta", "name", _name(beta))
        elif shape == "plugin":
            self._plugin(text)
        elif shape == "tool" or (shape == "choice" and text not in allowlist.CHOICES):
            self._tool(text)
        elif unknown and _WEB_ADDRESS.match(text):
            self._address("model.fetch", text.strip())

    def _page(self, reference: str) -> None:
        if _SEARCH_RESULT.fullmatch(reference):
            return
        url = _plain_url(reference)
        effect = (
            self._choose([Effect("model.fetch", {"url": url}), _ANY_PAGE]) if url else _ANY_PAGE
        )
        self._need(effect.operation, *next(iter(effect.fields.items())))

    def _model(self, name: str) -> None:
        if _WEB_ADDRESS.match(name):
            self._address("model.fetch", name)  # a local server may download the model
        for tool, pattern in allowlist.TOOLS_OF_MODELS.items():
            if any(pattern.search(each.strip()) for each in name.lower().split(",")):
                self._tool(tool)

    def _plugin(self, name: str) -> bool:
        """Whether it needs a grant."""
        if needs_grant := name not in allowlist.HARMLESS_PLUGINS:
            self._need("model.tool", "tool", _tool_name(name))
        return needs_grant

    def _tool(self, kind: str) -> bool:
        """Whether it needs a grant."""
        name = _tool_name(kind)
        if needs_grant := name not in allowlist.HARMLESS_TOOLS:
            self._need("model.tool", "tool", name)
        return needs_grant

    def _address(self, operation: str, url: object) -> None:
        if not (plain := _plain_url(url)):
            cause = "the request points the provider at something that is not a plain http(s) URL"
            raise unreadable(cause, "put the content itself in the request")
        self._need(operation, "url", plain)

    def _need(self, operation: str, field: str, value: str) -> None:
        self.effects[operation, value] = Effect(operation, {field: value})
        if len(self.effects) >= MAX_EFFECTS:
            cause = f"the request needs {MAX_EFFECTS} grants or more"
            raise unreadable(cause, "split it into smaller ones", "request-too-large")


def _plain_url(url: object) -> str | None:
    """Without its query: as under `http`, any may follow a granted URL."""
    address = re.split(r"[?#]", url, maxsplit=1)[0] if isinstance(url, str) else ""
    is_plain = address.isprintable() and "\\" not in address and not address.endswith(" ")
    if len(address) > MAX_URL or not is_plain:
        return None
    try:
        return KINDS["url"].pattern(without_wildcard(address), NOWHERE)
    except Malformed:
        return None


def _may_redirect(name: str, value: str) -> bool:
    if _SENDERS_HEADER.fullmatch(name):
        return False
    text = "".join(unquote(value).split())
    return bool(_URL_IN_VALUE.search(text) or _ROUTING_HEADER.search(name))


def _folded(table: Table) -> _Folded:
    folded = {fold(key): (key, value) for key, value in table.items()}
    if len(folded) < len(table):
        raise unreadable("a JSON key appears in two spellings", "send it once")
    return {name: pair for name, pair in folded.items() if pair[1] is not None}


def _is_local_shell(tool: _Folded) -> bool:
    """Only this exact spelling counts: a server that missed the key would use a hosted shell."""
    key, environment = tool.get("environment", ("", None))
    is_local = isinstance(environment, dict) and environment.get("type") == "local"
    return is_local and key == "environment" and tool.get("type") == ("type", "shell")


def _name(text: str) -> str:
    """Reduces text to a name that is safe in a selection and in the journal."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text[:MAX_NAME])
    return re.sub(r"[^a-z0-9_.-]", "_", words.lower()) or "_"


def _tool_name(kind: str) -> str:
    name = _name(re.sub(r"_\d[\d_]*$", "", kind[:MAX_NAME].lower()))
    return allowlist.SYNONYMS.get(name, name)
