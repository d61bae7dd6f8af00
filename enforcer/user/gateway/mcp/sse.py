"""A server that speaks the HTTP+SSE transport of 2024: every answer comes on one GET stream."""

import asyncio
import contextlib
import re
from urllib.parse import urljoin

from enforcer.authority.kinds.base import Malformed
from enforcer.protocol.http import Request
from enforcer.user.gateway.mcp import rpc
from enforcer.user.gateway.mcp.dialling import request_to
from enforcer.user.gateway.mcp.endpoint import Endpoint
from enforcer.user.gateway.mcp.http import Events, NotStreamable, is_event_stream, pieces
from enforcer.user.gateway.mcp.rpc import Json, RpcError, ServerLost
from enforcer.user.gateway.mcp.transport import Listener
from enforcer.user.gateway.tasks import Tasks

_MAX_TASKS = 16


class Sse:
    def __init__(self, endpoint: Endpoint, listen: Listener) -> None:
        self.version: str | None = None
        self._endpoint = endpoint
        self._listen = listen
        self._target: Request | None = None  # where messages are posted
        self._settled = asyncio.Event()
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self._ending: RpcError | None = None
        self._tasks = Tasks()
        self._tasks.start(self._read())

    @property
    def is_open(self) -> bool:
        return self._ending is None

    async def prepare(self) -> None:
        await self._require_open()
        await self._endpoint.prepare()

    async def request(self, message: Json, schema: Json) -> Json:
        await self._require_open()
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._waiting[message["id"]] = answer
        try:
            await self.notify(message)
            return await answer
        finally:
            del self._waiting[message["id"]]

    async def notify(self, message: Json) -> None:
        await self._require_open()
        async with self._endpoint.post(rpc.encode(message), [], self._target) as answer:
            answer.upstream.arrived()
        if not 200 <= answer.status < 300:
            raise RpcError(f"it answered HTTP {answer.status}")

    def cancel(self, identifier: int) -> None:
        self._tell({"method": "notifications/cancelled", "params": {"requestId": identifier}})

    def close(self, why: RpcError | None = None) -> None:
        self._ending = self._ending or why or ServerLost("it ended its stream")
        self._settled.set()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_exception(self._ending)
        self._tasks.cancel()
        self._endpoint.close()

    async def _require_open(self) -> None:
        await self._settled.wait()
        if self._ending:
            raise self._ending.with_traceback(None)

    def _tell(self, message: Json) -> None:
        async def tell() -> None:
            with contextlib.suppress(RpcError):
                await self.notify(message)

        if self.is_open and len(self._tasks) < _MAX_TASKS:
            self._tasks.start(tell())

    async def _read(self) -> None:
        why = None
        try:
            async with self._endpoint.stream() as (status, headers, upstream):
                if status != 200 or not is_event_stream(headers):
                    raise NotStreamable("it has no event stream")
                events = Events()
                async for piece in pieces(upstream):
                    for data in events.feed(piece):
                        self._take(data)
                    await asyncio.sleep(0)  # a flood must not hold up the rest of the gateway
        except RpcError as error:
            why = error
        finally:
            self.close(why)

    def _take(self, data: bytes) -> None:
        if self._target is None:
            self._target = self._named_by(data)
            self._settled.set()
        elif not data.startswith(b"{"):
            return  # some servers keep the stream alive with events of their own
        elif "method" in (message := self._endpoint.decode(data)):
            if reply := self._listen(message):
                self._tell(reply)
        elif type(message.get("id")) is int:
            with contextlib.suppress(KeyError, asyncio.InvalidStateError):
                self._waiting[message["id"]].set_result(message)

    def _named_by(self, data: bytes) -> Request:
        """The first event is the address for messages. The server's credentials will go there."""
        own = request_to(self._endpoint.url, "POST")
        with contextlib.suppress(Malformed, ValueError):
            named = request_to(urljoin(self._endpoint.url, data.decode("ascii")), "POST")
            is_own = (named.scheme, named.host, named.port) == (own.scheme, own.host, own.port)
            if is_own and re.fullmatch(rb"[!-~]{1,4096}", data):
                return named
        raise ServerLost("it wants its messages sent to another server")
