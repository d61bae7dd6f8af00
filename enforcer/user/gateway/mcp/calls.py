"""Reads a call as effects. Only the profile's description counts, never the server's own."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from enforcer.authority.kinds import KINDS, arguments
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.operations import Effect, Operation
from enforcer.authority.selections import NOWHERE, spell
from enforcer.authority.state import Grant
from enforcer.authority.tool_calls import whole_tool
from enforcer.config.mcp import Tool
from enforcer.config.mcp_operations import ABSENT, CALL, operation_name
from enforcer.config.operations import SLOT
from enforcer.protocol.gateway import ResolvedPath, ResolvePath
from enforcer.text import quoted
from enforcer.user.gateway.mcp.rpc import INVALID_PARAMS, Json, RpcError
from enforcer.user.gateway.planner_client import PlannerClient

MAX_VALUE = 1024
MAX_ARGUMENTS = 64
MAX_DESTINATIONS = 100


class Mismatch(Exception):
    """Why a description does not cover a call."""


class Reading(NamedTuple):
    effects: list[Effect]
    arguments: Json  # what the server is sent: each path as it was judged
    results: Mapping[str, str] = {}  # for selectors: name -> place in the structured result
    leads_to: str | None = None  # the selection for the whole tool, if that is to be offered


class Reader:
    def __init__(
        self,
        server: str,
        tools: Sequence[Tool],
        operations: Mapping[str, Operation],
        planner: PlannerClient,
    ) -> None:
        self._server = server
        self._tools = tools
        self._operations = operations
        self._planner = planner

    async def described(self, name: str, given: Json) -> tuple[list[Reading], str | None]:
        """Every form that the call fits, and why the last one that it does not fit fails."""
        readings, mismatch = [], None
        for tool in self._tools:
            if name in tool.name:
                try:
                    readings.append(await self._read(tool, name, dict(given)))
                except Mismatch as problem:
                    mismatch = str(problem)
        return readings, mismatch

    def undescribed(self, name: str, given: Json, grants: Sequence[Grant]) -> Reading:
        if len(given) > MAX_ARGUMENTS or not all(map(_can_be_named, given)):
            raise RpcError(
                f"a call has at most {MAX_ARGUMENTS} arguments, named without spaces, '=' or '*'",
                INVALID_PARAMS,
            )
        tool = f"{self._server}/{name}"
        naming = [
            grant
            for grant in grants
            if grant.operation == CALL.name and KINDS["name"].covers(grant.patterns["tool"], tool)
        ]
        patterns = [json.loads(grant.patterns["arguments"]) for grant in naming]
        # What the user left open is data, and stays out of the journal like any other body.
        shown = {
            key: None
            if patterns and all(_is_open(key, each) for each in patterns)
            else _text(value)
            for key, value in given.items()
        }
        effect = Effect(CALL.name, {"tool": tool, "arguments": arguments.encode(shown)})
        # The whole tool would pass over a description, or a limit that the user has set.
        is_limited = any(name in each.name for each in self._tools) or any(
            grant.witness.channel != "approval" for grant in naming
        )
        return Reading([effect], given, {}, None if is_limited else spell(whole_tool(effect), CALL))

    async def _read(self, tool: Tool, name: str, given: Json) -> Reading:
        if unknown := sorted(given.keys() - {*tool.user_arguments, *tool.data, *tool.when}):
            raise Mismatch(f"the argument {quoted(unknown[0][:60])} is not described")
        for key, expression in tool.when.items():
            text = _text(given.get(key, ""))
            if text is None or not re.fullmatch(expression, text):
                raise Mismatch(f"this value of {quoted(key)} is not described")
        effects = list(self._own_effects(tool, name, given))
        effects += [await self._effect(template, given) for template in tool.effects]
        results = {result.name: result.path for result in tool.results}
        return Reading(effects, given, results)

    def _own_effects(self, tool: Tool, name: str, given: Json) -> Iterator[Effect]:
        """One for each of the destinations, where an argument lists several."""
        choices: list[list[str]] = []
        for key in tool.destinations:
            value = given.get(key)
            values = value if isinstance(value, list) else [] if value is None else [value]
            if ABSENT in values or not (values or choices):
                raise Mismatch(f"{quoted(key)} names no destination")
            choices.append([_destination(key, each) for each in values] or [ABSENT])
        if math.prod(map(len, choices)) > MAX_DESTINATIONS:
            raise Mismatch(f"it has more than {MAX_DESTINATIONS} destinations")
        for chosen in itertools.product(*choices) if choices else ():
            fields = dict(zip(tool.destinations, chosen, strict=True))
            yield Effect(operation_name(self._server, name), fields)

    async def _effect(self, template: Mapping[str, str], given: Json) -> Effect:
        operation, fields, protected_by = self._operations[template["operation"]], {}, None
        for field in operation.user_fields:
            form = template[field.name]
            if field.kind == "path" and (whole := SLOT.fullmatch(form.removesuffix("/"))):
                text = _destination(whole[1], given.get(whole[1]))
                resolved = await self._path(text, writes=operation.name == "write")
                given[whole[1]] = resolved.path
                fields[field.name] = resolved.path + "/" * form.endswith("/")
                protected_by = resolved.protected_by
            else:
                fields[field.name] = self._canonical(field.kind, _filled(form, given))
        return Effect(operation.name, fields, protected_by)

    async def _path(self, text: str, *, writes: bool) -> ResolvedPath:
        resolved = await self._planner.ask(ResolvePath(text=text, writes=writes), ResolvedPath)
        if resolved.path == "/":
            raise Mismatch("the root directory is no destination")
        return resolved

    def _canonical(self, kind: str, text: str) -> str:
        """Only a value that is already spelled plainly, since a server may read others its way."""
        if kind in ("name", "text"):
            return text
        try:
            value = KINDS[kind].pattern(text, NOWHERE)
        except Malformed as error:
            raise Mismatch(str(error)) from error
        if value not in (text, text.lower()) or "*" in text or "\\" in text:
            raise Mismatch(f"{quoted(text)} is not the plain spelling of one {kind}")
        return value


def _filled(form: str, given: Json) -> str:
    def fill(slot: re.Match[str]) -> str:
        text = _destination(slot[1], given.get(slot[1]))
        if slot[0] != form and re.search(r"[/:@?#]|^\.+$", text):
            raise Mismatch(f"{quoted(slot[1])} is not a single name")
        return text

    return SLOT.sub(fill, form)


def _destination(key: str, value: Any) -> str:
    text = _text(value) if type(value) in (str, int) else None
    if not text:
        raise Mismatch(
            f"{quoted(key)} is not a number or one line of {MAX_VALUE} characters at most"
        )
    return text


def _text(value: Any) -> str | None:
    """The value as a user would write it. None: too long or too odd to be read and named."""
    if not isinstance(value, str):
        value = json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
    return value if len(value) <= MAX_VALUE and value.isprintable() else None


def _can_be_named(key: str) -> bool:
    return key.isprintable() and re.fullmatch(r"[^ =*]{1,128}", key) is not None


def _is_open(key: str, pattern: Mapping[str, str]) -> bool:
    return arguments.allowed_for(key, pattern) == arguments.ANY
