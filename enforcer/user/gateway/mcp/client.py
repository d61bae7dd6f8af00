"""One client inside the run. The gateway answers it itself, in the revision that it speaks."""

import asyncio
from functools import partial

from enforcer.text import printable, quoted
from enforcer.user.gateway.mcp import rpc
from enforcer.user.gateway.mcp.rpc import CURRENT, META, OLDER, Json, RpcError, Unavailable
from enforcer.user.gateway.mcp.server_proxy import ServerProxy
from enforcer.user.gateway.monitor_client import Actor, Denied
from enforcer.user.gateway.tasks import Tasks

MAX_REQUESTS = 64
MAX_HELD = 2 * rpc.MAX_MESSAGE
# After its input ends, a client may still want the answers to what it sent.
_DRAIN_SECONDS = 30
# method -> the capability that it needs, and the key of its list
_LISTS = {
    "resources/list": ("resources", "resources"),
    "resources/templates/list": ("resources", "resourceTemplates"),
    "prompts/list": ("prompts", "prompts"),
}
_JUDGED = {
    "tools/call": ServerProxy.call,
    "resources/read": ServerProxy.read,
    "prompts/get": ServerProxy.prompt,
}
_OTHERS = ("initialize", "server/discover", "subscriptions/listen", "tools/list")
_CACHEABLE = ("server/discover", "tools/list", "resources/read", *_LISTS)

Id = int | str


class Client:
    def __init__(self, proxy: ServerProxy, actor: Actor, writer: asyncio.StreamWriter) -> None:
        self._proxy = proxy
        self._actor = actor
        self._writer = writer
        self._tasks = Tasks()
        self._requests: dict[Id, asyncio.Task[None]] = {}
        self._held = 0
        self._subscriptions: set[Id] = set()
        self._is_initialized = False

    async def serve(self, reader: asyncio.StreamReader) -> None:
        watchers = self._proxy.pinned_tools.watchers
        watchers.add(self._announce_change)
        try:
            while line := await self._line(reader):
                if not line.isspace():
                    self._take(line)
                await self._writer.drain()
                await asyncio.sleep(0)  # a flood must not hold up the rest of the gateway
            if self._requests:
                await asyncio.wait(self._requests.values(), timeout=_DRAIN_SECONDS)
        finally:
            watchers.discard(self._announce_change)
            self._requests.clear()
            self._tasks.cancel()

    async def _line(self, reader: asyncio.StreamReader) -> bytes:
        try:
            return await reader.readline()
        except ValueError:
            error = RpcError(
                f"a message is longer than {rpc.MAX_MESSAGE} bytes", rpc.INVALID_REQUEST
            )
            self._send(rpc.failure(None, error))
            return b""

    def _take(self, line: bytes) -> None:
        identifier = None
        try:
            message = rpc.decode(line)
            method, params = message.get("method"), rpc.table(message, "params")
            if method == "notifications/cancelled":
                self._cancel(params.get("requestId"))
            if "id" not in message or "method" not in message:
                return  # No other notification, and no answer, is passed on.
            if not rpc.is_id(message["id"]) or message["id"] in self._requests:
                raise RpcError("an id is a number or text that is not in use", rpc.INVALID_REQUEST)
            identifier = message["id"]
            if len(self._requests) + len(self._subscriptions) >= MAX_REQUESTS:
                raise RpcError(f"{MAX_REQUESTS} requests are already open")
            if self._held + len(line) > MAX_HELD:
                raise RpcError(f"the open requests hold more than {MAX_HELD} bytes")
        except RpcError as error:
            self._send(rpc.failure(identifier, error))
            return
        self._held += len(line)
        task = self._tasks.start(self._respond(identifier, str(method), params))
        self._requests[identifier] = task
        task.add_done_callback(partial(self._finished, identifier, len(line)))

    def _cancel(self, identifier: object) -> None:
        if isinstance(identifier, Id):
            self._subscriptions.discard(identifier)
            if task := self._requests.pop(identifier, None):
                task.cancel()

    def _finished(self, identifier: Id, size: int, task: asyncio.Task[None]) -> None:
        self._held -= size
        if self._requests.get(identifier) is not task:
            return  # The client cancelled it, and wants no answer.
        del self._requests[identifier]
        if task.cancelled():
            cause = "its grant was revoked or expired, so the call was cut off"
            self._send(rpc.failure(identifier, RpcError(f"enforcer: {cause}")))
        elif task.exception():
            self._send(rpc.failure(identifier, RpcError("enforcer: the gateway failed")))

    async def _respond(self, identifier: Id, method: str, params: Json) -> None:
        version = rpc.table(params, "_meta").get(f"{META}protocolVersion")
        is_current = method == "server/discover" or version == CURRENT
        try:
            if version not in (None, CURRENT, *OLDER):
                data = {"supported": [CURRENT, *OLDER], "requested": str(version)[:64]}
                raise RpcError("Unsupported protocol version", rpc.UNSUPPORTED_VERSION, data)
            result = await self._result(identifier, method, params)
        except Denied as denied:
            denial = denied.denial
            text = printable(f"enforcer refused this: {denial.cause}; {denial.remedy}")
            if method != "tools/call":
                self._send(rpc.failure(identifier, RpcError(text, data={"code": denial.code})))
                return
            # As a result, because clients show those to the model and may not show errors.
            result = {"content": [{"type": "text", "text": text}], "isError": True}
        except RpcError as error:
            self._send(rpc.failure(identifier, error))
            return
        if result is not None:
            shaped = self._as_current(method, result) if is_current else _as_older(result)
            self._send({"id": identifier, "result": shaped})

    async def _result(self, identifier: Id, method: str, params: Json) -> Json | None:
        if method == "ping":
            return {}
        if method not in (*_OTHERS, *_LISTS, *_JUDGED):
            cause = f"enforcer does not pass on {quoted(method[:64])}"
            raise RpcError(cause, rpc.METHOD_NOT_FOUND)
        proxy, actor = self._proxy, self._actor
        try:
            with actor.acting(await proxy.admit(actor)):
                if method in _JUDGED:
                    token = rpc.table(params, "_meta").get("progressToken")
                    progress = partial(self._report, token) if rpc.is_id(token) else None
                    return await _JUDGED[method](proxy, actor, params, progress)
                if method in _LISTS:
                    return await self._list(method)
                if method == "tools/list":
                    await proxy.session(actor, afresh=True)
                    return {"tools": proxy.pinned_tools.tools}
                if method == "subscriptions/listen":
                    self._subscribe(identifier, rpc.table(params, "notifications"))
                    return None
                return await self._describe_server(method, params)
        except RpcError as error:
            if isinstance(error, Unavailable):
                proxy.report(error, actor)
            raise RpcError(f"MCP server {quoted(proxy.name)}: {error}", error.code) from error

    async def _describe_server(self, method: str, params: Json) -> Json:
        session = await self._proxy.session(self._actor)
        offered: Json = {
            name: {} for name in ("resources", "prompts") if name in session.capabilities
        }
        result: Json = {"capabilities": {"tools": {"listChanged": True}, **offered}}
        if instructions := self._proxy.pinned_tools.instructions:
            result["instructions"] = instructions
        if method == "server/discover":
            return result | {"supportedVersions": [CURRENT]}
        self._is_initialized = True
        wanted = params.get("protocolVersion")
        version = wanted if wanted in OLDER else OLDER[0]
        return result | {"protocolVersion": version, "serverInfo": self._identity}

    async def _list(self, method: str) -> Json:
        capability, key = _LISTS[method]
        session = await self._proxy.session(self._actor)
        offered = capability in session.capabilities
        return {key: await session.list_all(method, key) if offered else []}

    def _subscribe(self, identifier: Id, wanted: Json) -> None:
        agreed = {"toolsListChanged": True} if wanted.get("toolsListChanged") else {}
        params = {"_meta": {f"{META}subscriptionId": identifier}, "notifications": agreed}
        self._send({"method": "notifications/subscriptions/acknowledged", "params": params})
        if agreed:
            self._subscriptions.add(identifier)

    def _announce_change(self) -> None:
        method = "notifications/tools/list_changed"
        if self._is_initialized:
            self._send({"method": method})
        for each in self._subscriptions:
            self._send({"method": method, "params": {"_meta": {f"{META}subscriptionId": each}}})

    def _report(self, token: object, progress: Json) -> None:
        params = progress | {"progressToken": token}
        self._send({"method": "notifications/progress", "params": params})

    def _send(self, message: Json) -> None:
        transport = self._writer.transport
        if transport.get_write_buffer_size() > 2 * MAX_HELD:
            transport.abort()
        if not transport.is_closing():
            transport.write(rpc.encode(message))

    @property
    def _identity(self) -> Json:
        return rpc.IMPLEMENTATION | {"name": self._proxy.name}

    def _as_current(self, method: str, result: Json) -> Json:
        result = result | {"resultType": "complete", "_meta": {f"{META}serverInfo": self._identity}}
        return result | {"ttlMs": 0, "cacheScope": "private"} if method in _CACHEABLE else result


def _as_older(result: Json) -> Json:
    """In older revisions, a structured result can only be an object."""
    if "tools" in result:
        return {"tools": [_without_other_output(tool) for tool in result["tools"]]}
    return {k: v for k, v in result.items() if k != "structuredContent" or isinstance(v, dict)}


def _without_other_output(tool: Json) -> Json:
    is_object = rpc.table(tool, "outputSchema").get("type") == "object"
    return {key: value for key, value in tool.items() if key != "outputSchema" or is_object}
