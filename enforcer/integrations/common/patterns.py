"""Matches a request against a schema's patterns, and collects the fields."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.operations import Effect
from enforcer.authority.selections import NOWHERE
from enforcer.authority.sources import Source
from enforcer.config.operations import ANYTHING, SLOT, FieldSchema, OperationSchema, RequestSchema
from enforcer.integrations.common.json_body import json_object
from enforcer.integrations.common.reader import HttpCall, undescribed, unreadable
from enforcer.protocol.http import Unreadable
from enforcer.text import quoted

MAX_VALUE = 1024
MAX_PARAMETERS = 256


class Route:
    """One of a schema's requests. `path` is the part of its URL that is matched here."""

    def __init__(self, schema: OperationSchema, request: RequestSchema, path: str) -> None:
        self.schema = schema
        self.request = request
        self._names = SLOT.findall(path)
        self._path = re.compile("".join(map(_as_regex, re.split(r"(\{.*?\}|/\*\*|\*)", path))))
        # Web frameworks merge path, query and body into one set of parameters.
        self._taken = [*self._names, *request.query, *(request.document or {})]

    def match_path(self, call: HttpCall, path: str) -> dict[str, Any] | None:
        """The fields in the path, if method and path are this route's."""
        methods = self.request.method
        if call.request.method not in methods and ANYTHING not in methods:
            return None
        if call.request.websocket and not self.request.websocket:
            return None
        if not (match := self._path.fullmatch(path)):
            return None
        values = (unquote(text, errors="surrogateescape") for text in match.groups())
        return dict(zip(self._names, values, strict=True))

    async def effect(self, call: HttpCall, found: dict[str, Any], limit: int) -> Effect:
        """Adds the fields in the query and the body. Raises Unreadable."""
        name, request = self.schema.name, self.request
        parameters = _parameters(call.request.query, request.query)
        found = found | capture(name, request.query, parameters, self._taken)
        if request.document is not None:
            found |= capture(name, request.document, await json_object(call, limit), self._taken)
        elif request.body is None and await call.has_body():
            raise undescribed(f"{name} is described with no body")
        effect = to_effect(self.schema, found)
        if slot := SLOT.fullmatch(request.body or ""):
            length = call.header(b"content-length")
            size = f"{int(length)} bytes" if length.isdecimal() else "a stream"
            return effect._replace(fields={**effect.fields, slot[1]: size})
        return effect


async def effects_of(
    call: HttpCall, matches: Iterable[tuple[Route, dict[str, Any]]], limit: int
) -> list[tuple[Route, Effect]]:
    """The matches whose query and body fit too. If there is none, raises the first error."""
    effects, problems = [], []
    for route, found in matches:
        try:
            effects.append((route, await route.effect(call, found, limit)))
        except Unreadable as problem:
            problems.append(problem)
    if problems and not effects:
        raise problems[0]
    return effects


def capture(
    operation: str, pattern: Mapping[str, Any], given: Mapping[str, Any], taken: Iterable[str] = ()
) -> dict[str, Any]:
    """A key that the pattern leaves out is refused, since it may name a second destination."""
    folded_keys = {_fold_key(key) for key in (*pattern, *taken)} - {""}
    for key in given:
        if key not in pattern and (ANYTHING not in pattern or _fold_key(key) in folded_keys):
            raise undescribed(f"{operation} has no place for {quoted(key[:40])}")
    found = {}
    for key, wanted in pattern.items():
        value = given.get(key)
        if wanted == ANYTHING:
            continue
        if isinstance(wanted, str) and (slot := SLOT.fullmatch(wanted)):
            if value is not None:
                found[slot[1]] = value
        elif isinstance(wanted, dict) and isinstance(value, dict | None):
            found |= capture(operation, wanted, value or {})
        elif type(value) is not type(wanted) or value != wanted:
            raise undescribed(f"{operation} needs {quoted(key)} to be {json.dumps(wanted)}")
    return found


def to_effect(schema: OperationSchema, found: Mapping[str, Any]) -> Effect:
    fields = {}
    for field in schema.fields:
        value = found.get(field.name)
        if field.owner is Source.RUNTIME:
            if value is not None:
                fields[field.name] = _description(value)
        elif field.owner is Source.SCHEMA and value is None:
            fields[field.name] = field.default or ""
        else:
            fields[field.name] = _value(schema.name, field, value)
    return Effect(schema.name, fields)


def _value(operation: str, field: FieldSchema, value: object) -> str:
    text = json.dumps(value) if isinstance(value, int) else value
    if not isinstance(text, str) or not 0 < len(text) <= MAX_VALUE or not text.isprintable():
        cause = f"{operation}: the {field.name} is missing, or is not one short line of text"
        raise unreadable(cause, f"give the {field.name} in up to {MAX_VALUE} characters")
    if field.kind in ("text", "name"):
        return text
    try:
        if "*" in text or "\\" in text:
            raise Malformed(f"{quoted(text)} is a pattern")
        return KINDS[field.kind].pattern(text, NOWHERE)
    except Malformed as error:
        raise unreadable(f"{operation}: {error}", f"correct the {field.name}") from error


def _description(value: object) -> str:
    if isinstance(value, list | dict):
        return f"{len(value)} item{'s' * (len(value) != 1)}"
    text = value if isinstance(value, str) else json.dumps(value)
    return f"{len(text.encode(errors='replace'))} bytes"


def _parameters(query: str, pattern: Mapping[str, str]) -> dict[str, str]:
    if ";" in query:
        raise unreadable("servers differ on a ';' in a query", "write it as %3B")
    if query.count("&") >= MAX_PARAMETERS:
        raise unreadable(f"the query has more than {MAX_PARAMETERS} parameters", "send fewer")
    parameters: dict[str, str] = {}
    for key, value in parse_qsl(query, keep_blank_values=True, errors="surrogateescape"):
        if key in parameters and pattern.get(key, ANYTHING) != ANYTHING:
            raise unreadable(f"the parameter {quoted(key[:40])} appears twice", "send it once")
        parameters[key] = value
    return parameters


def _fold_key(key: str) -> str:
    """Some servers ignore case and punctuation in a key, or read `key[]` as `key`."""
    return re.sub(r"[\W_]", "", key.lstrip("[").partition("[")[0]).casefold()


def _as_regex(piece: str) -> str:
    if SLOT.fullmatch(piece):
        return "([^/]+)"
    return {"/**": "(?:/.*)?", ANYTHING: "[^/]+"}.get(piece) or re.escape(piece)
