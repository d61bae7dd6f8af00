"""Passes a client's requests to one server, each only after it has been judged."""

import contextlib
import json
from collections.abc import Sequence

from enforcer.authority.operations import Effect
from enforcer.config.mcp_operations import USE
from enforcer.config.results import extract
from enforcer.protocol.messages import Permit, Repay, Seen
from enforcer.user.gateway.mcp import rpc
from enforcer.user.gateway.mcp.backend import Backend
from enforcer.user.gateway.mcp.calls import Reader, Reading
from enforcer.user.gateway.mcp.pinned_tools import PinnedTools
from enforcer.user.gateway.mcp.rpc import Json, RpcError, Unavailable
from enforcer.user.gateway.mcp.session import Progress, Session
from enforcer.user.gateway.monitor_client import Actor, Denied

_SEEN_CHARACTERS = 16 * 1024


class ServerProxy:
    def __init__(
        self, name: str, backend: Backend, pinned_tools: PinnedTools, reader: Reader
    ) -> None:
        self.name = name
        self.pinned_tools = pinned_tools
        self._backend = backend
        self._reader = reader

    async def admit(self, actor: Actor) -> list[Permit]:
        """Every request starts here, so a revocation counts at once."""
        return await actor.check("use", [Effect(USE.name, {"server": self.name})])

    async def session(self, actor: Actor, *, afresh: bool = False) -> Session:
        session = await self._backend.session(actor.monitor)
        await self.pinned_tools.load(session, actor, afresh=afresh)
        return session

    def report(self, error: Unavailable, actor: Actor) -> None:
        self._backend.report(error, actor.monitor)

    async def call(self, actor: Actor, params: Json, progress: Progress | None) -> Json:
        name, given = _text(params, "name"), _arguments(params)
        session = await self.session(actor)
        tool = await self.pinned_tools.tool(name, actor)
        readings, mismatch = await self._reader.described(name, given)
        readings = readings or [self._reader.undescribed(name, given, actor.live_grants)]
        reading = await _first_allowed(readings, actor)
        if self._backend.holder:
            reading = await _with_free_alternatives(reading, readings, actor)
        request = {"name": name, "arguments": reading.arguments}
        schema = rpc.table(tool, "inputSchema")
        try:
            result = await self._perform(
                actor, session, reading, "tools/call", request, schema, progress
            )
        except Denied as denied:
            if mismatch and reading.effects[0].operation == "mcp.call":
                cause = (
                    f"{mismatch}, so each argument must be allowed by name. {denied.denial.cause}"
                )
                raise Denied(denied.denial._replace(cause=cause)) from None
            raise
        return {"content": []} | rpc.only(result, "content", "structuredContent", "isError")

    async def read(self, actor: Actor, params: Json, progress: Progress | None) -> Json:
        request = {"uri": _text(params, "uri")}
        reading = self._reader.undescribed("resources/read", request, actor.live_grants)
        session = await self.session(actor)
        result = await self._perform(
            actor, session, reading, "resources/read", request, {}, progress
        )
        return rpc.only(result, "contents")

    async def prompt(self, actor: Actor, params: Json, progress: Progress | None) -> Json:
        name, given = _text(params, "name"), _arguments(params)
        if len(name) > 128 or not name.isprintable():
            raise RpcError(
                "a prompt's name is one line of 128 characters at most", rpc.INVALID_PARAMS
            )
        reading = self._reader.undescribed(f"prompts/{name}", given, actor.live_grants)
        session, request = await self.session(actor), {"name": name, "arguments": given}
        result = await self._perform(actor, session, reading, "prompts/get", request, {}, progress)
        return rpc.only(result, "description", "messages")

    async def _perform(
        self,
        actor: Actor,
        session: Session,
        reading: Reading,
        method: str,
        request: Json,
        schema: Json,
        progress: Progress | None,
    ) -> Json:
        permits, loans = await self._spend(actor, session, reading)
        try:
            with actor.acting(permits):
                result = await session.ask(method, request, schema, progress)
        finally:
            if loans:
                actor.monitor.send(Repay(loans=loans))
        structured = None if result.get("isError") else result.get("structuredContent")
        for permit in permits:
            if permit.observe:
                paths = {k: path for k, path in reading.results.items() if k in permit.observe}
                found = extract(structured, paths) if paths and structured is not None else []
                await actor.observed(permit, found)
        text = json.dumps(result, ensure_ascii=False)[:_SEEN_CHARACTERS]
        tool = f"{self.name}/{request.get('name', method)}"
        actor.monitor.send(Seen(holder=actor.holder, tool=tool, text=text))
        return result

    async def _spend(
        self, actor: Actor, session: Session, reading: Reading
    ) -> tuple[list[Permit], list[str]]:
        """A local server is lent the effects that were just paid for, until the call returns."""
        if not (effects := reading.effects):
            return [], []
        reserved = await actor.check("reserve", effects, leads_to=reading.leads_to)
        with actor.preparing(reserved):
            await session.transport.prepare()
        verdict = await actor.verdict("use", effects, reserved, lend_to=self._backend.holder)
        return verdict.permits, verdict.loans


async def _first_allowed(readings: Sequence[Reading], actor: Actor) -> Reading:
    """Of the forms that a call fits, one that would be allowed. Else the first is refused."""
    for reading in readings if len(readings) > 1 else ():
        try:
            if reading.effects:
                await actor.check("preview", reading.effects)
        except Denied:
            continue
        return reading
    return readings[0]


async def _with_free_alternatives(
    chosen: Reading, readings: Sequence[Reading], actor: Actor
) -> Reading:
    """Adds the forms that differ only in their operations, where standing grants allow them.

    Only a local server's own request shows which is true: a number may be an issue's or a pull
    request's. So it has to be lent each.
    """
    effects, fields = list(chosen.effects), [effect.fields for effect in chosen.effects]
    for other in readings:
        new = [effect for effect in other.effects if effect not in effects]
        if new and [effect.fields for effect in other.effects] == fields:
            with contextlib.suppress(Denied):
                permits = await actor.check("preview", new)
                standing = {grant.id for grant in actor.live_grants if grant.uses is None}
                if all(permit.grant in standing for permit in permits):
                    effects += new
    return chosen._replace(effects=effects)


def _text(params: Json, key: str) -> str:
    if not isinstance(value := params.get(key), str):
        raise RpcError(f"the request needs a {key}", rpc.INVALID_PARAMS)
    return value


def _arguments(params: Json) -> Json:
    if not isinstance(params.get("arguments"), dict | None):
        raise RpcError("the arguments must be an object", rpc.INVALID_PARAMS)
    return rpc.table(params, "arguments")
