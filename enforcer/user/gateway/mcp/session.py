"""The gateway as a server's only client, in whichever revision that server speaks.

It declares no capability, so a server can ask for no sampling, no user input and no roots.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from enforcer.user.gateway.mcp import rpc
from enforcer.user.gateway.mcp.http import SessionEnded
from enforcer.user.gateway.mcp.rpc import CURRENT, META, OLDER, Json, RpcError, Unavailable
from enforcer.user.gateway.mcp.transport import Transport
from enforcer.user.gateway.tasks import Tasks

MAX_ITEMS = 10_000
MAX_PAGES = 100
MAX_ROUNDS = 100
# An older server may leave an unknown request unanswered.
_PROBE_SECONDS = 10
_ROUND_SECONDS = 0.05

Progress = Callable[[Json], None]


class Session:
    transport: Transport

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.capabilities: Json = {}
        self.instructions = ""
        self._on_change = on_change
        self._ids = itertools.count(1)
        self._progress: dict[int, Progress] = {}
        self._tasks = Tasks()
        self._renewing = asyncio.Lock()
        self._renewals = 0

    async def open(self, transport: Transport, *, probe: bool) -> None:
        self.transport = transport
        if probe and await self._discover():
            return
        try:
            await self._initialize()
        except RpcError as error:
            # A server that was slow to start has read the probe by now, and expects that style.
            if error.code != rpc.UNSUPPORTED_VERSION or not await self._discover():
                raise

    def close(self) -> None:
        self._tasks.cancel()
        self.transport.close()

    async def ask(
        self,
        method: str,
        params: Json,
        schema: Json | None = None,
        progress: Progress | None = None,
    ) -> Json:
        """A server may ask for the same request again. It is repeated as it was judged."""
        again: Json = {}
        for _ in range(MAX_ROUNDS):
            result = await self._ask_in_session(method, params | again, schema or {}, progress)
            kind = result.get("resultType", "complete")
            if kind == "complete":
                return result
            if kind != "input_required" or result.get("inputRequests"):
                raise RpcError(
                    "it asked for sampling, user input or roots, which are not passed on"
                )
            again = rpc.only(result, "requestState")
            await asyncio.sleep(_ROUND_SECONDS)
        raise RpcError(f"it asked for the same request {MAX_ROUNDS} times")

    async def list_all(self, method: str, key: str) -> list[Json]:
        """All the pages. A client's own cursor would be text that reaches the server unchecked."""
        items: list[Json] = []
        params: Json = {}
        size = 0
        for _ in range(MAX_PAGES):
            page = await self.ask(method, params)
            listed = page.get(key)
            items += (i for i in listed if isinstance(i, dict)) if isinstance(listed, list) else ()
            size += len(rpc.encode(page))
            if len(items) > MAX_ITEMS or size > rpc.MAX_MESSAGE:
                break
            if not page.get("nextCursor"):
                return items
            params = {"cursor": page["nextCursor"]}
        raise RpcError(
            f"its list is over {MAX_ITEMS} items, {MAX_PAGES} pages or {rpc.MAX_MESSAGE} bytes"
        )

    def on_message(self, message: Json) -> Json | None:
        """Whatever a server sends unasked. Anything that is not named here is dropped."""
        method, params = message["method"], rpc.table(message, "params")
        if rpc.is_id(message.get("id")):
            if method == "ping":
                return {"id": message["id"], "result": {}}
            return rpc.failure(message["id"], RpcError("Method not found", rpc.METHOD_NOT_FOUND))
        token = params.get("progressToken")
        if method == "notifications/tools/list_changed":
            self._on_change()
        elif method == "notifications/progress" and type(token) is int and token in self._progress:
            self._progress[token](rpc.only(params, "progress", "total", "message"))
        return None

    async def _discover(self) -> bool:
        self.transport.version = CURRENT
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                found = await self._ask_once("server/discover", {})
        except Unavailable:
            raise
        except (RpcError, TimeoutError):
            return False
        versions = found.get("supportedVersions")
        if not isinstance(versions, list) or CURRENT not in versions:
            return False
        self._learn(found)
        if rpc.table(self.capabilities, "tools").get("listChanged"):
            self._tasks.start(self._follow_changes())
        return True

    async def _initialize(self) -> None:
        self.transport.version = None
        hello = {"protocolVersion": OLDER[0], "capabilities": {}, "clientInfo": rpc.IMPLEMENTATION}
        found = await self._ask_once("initialize", hello)
        if found.get("protocolVersion") not in OLDER:
            raise RpcError("it speaks no revision of MCP that enforcer knows")
        self.transport.version = found["protocolVersion"]
        self._learn(found)
        await self.transport.notify({"method": "notifications/initialized"})

    def _learn(self, found: Json) -> None:
        self.capabilities = rpc.table(found, "capabilities")
        self.instructions = str(found.get("instructions") or "")

    async def _follow_changes(self) -> None:
        with contextlib.suppress(RpcError):
            wanted = {"notifications": {"toolsListChanged": True}}
            await self._ask_once("subscriptions/listen", wanted)

    async def _ask_in_session(self, *request: Any) -> Json:
        async with self._renewing:
            renewals = self._renewals
        try:
            return await self._ask_once(*request)
        except SessionEnded:
            async with self._renewing:
                if renewals == self._renewals:
                    await self._renew()
            return await self._ask_once(*request)

    async def _renew(self) -> None:
        try:
            await self._initialize()
        except BaseException:
            self.close()
            raise
        self._renewals += 1
        self._on_change()

    async def _ask_once(
        self,
        method: str,
        params: Json,
        schema: Json | None = None,
        progress: Progress | None = None,
    ) -> Json:
        identifier, meta = next(self._ids), dict[str, object]()
        if self.transport.version == CURRENT:
            meta[f"{META}protocolVersion"] = CURRENT
            meta[f"{META}clientInfo"] = rpc.IMPLEMENTATION
            meta[f"{META}clientCapabilities"] = {}
        if progress:
            meta["progressToken"] = identifier
            self._progress[identifier] = progress
        params = params | {"_meta": meta} if meta else params
        try:
            message = {"id": identifier, "method": method, "params": params}
            return rpc.result_of(await self.transport.request(message, schema or {}))
        except asyncio.CancelledError:
            if method not in ("initialize", "server/discover"):
                self.transport.cancel(identifier)
            raise
        finally:
            self._progress.pop(identifier, None)
