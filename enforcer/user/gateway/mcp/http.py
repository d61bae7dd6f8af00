"""A server at a URL, over streamable HTTP. Only the gateway connects to it."""

import base64
import contextlib
import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from enforcer.protocol.http import Headers
from enforcer.user.gateway.mcp import rpc
from enforcer.user.gateway.mcp.endpoint import Endpoint
from enforcer.user.gateway.mcp.rpc import Json, RpcError, ServerLost, Unavailable
from enforcer.user.gateway.mcp.transport import Listener
from enforcer.user.gateway.tasks import Tasks
from enforcer.user.gateway.upstreams import Upstream

_MAX_NOTIFICATIONS = 16
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,128}")
_PLAIN = re.compile(r"(?!=\?base64\?)[!-~](?:[ -~]*[!-~])?")
_LINE_END = re.compile(rb"\r\n|\r|\n")


class SessionEnded(RpcError):
    """The server has forgotten the session, and so did not act on the request."""


class NotStreamable(Unavailable):
    """It may speak the HTTP+SSE transport instead."""


class Http:
    def __init__(self, endpoint: Endpoint, listen: Listener) -> None:
        self.version: str | None = None
        self.is_open = True
        self._endpoint = endpoint
        self._listen = listen
        self._session: bytes | None = None
        self._tasks = Tasks()

    async def prepare(self) -> None:
        await self._endpoint.prepare()

    async def request(self, message: Json, schema: Json) -> Json:
        is_first = message["method"] == "initialize"
        if is_first:
            self._session = None
        posting = self._endpoint.post(rpc.encode(message), self._headers(message, schema))
        async with posting as (status, headers, upstream):
            if status == 404 and self._session:
                raise SessionEnded("it keeps ending its session")
            if is_first:
                self._session = headers.get(b"mcp-session-id")
            if is_event_stream(headers):
                return await self._answer_among_events(upstream, message["id"])
            body = bytearray()
            async for piece in pieces(upstream):
                _extend(body, piece)
        # A refusal may be in JSON-RPC or not. Either way the server is there, and has said no.
        with contextlib.suppress(RpcError):
            answer = self._endpoint.decode(bytes(body))
            if status == 200 or "code" in rpc.table(answer, "error"):
                return answer
        if is_first and status in (400, 404, 405):
            raise NotStreamable(f"it answered HTTP {status}; check its url")
        raise RpcError(f"it answered HTTP {status}, with no readable result")

    async def notify(self, message: Json) -> None:
        async with self._endpoint.post(rpc.encode(message), self._headers(message, {})) as answer:
            answer.upstream.arrived()

    def cancel(self, identifier: int) -> None:
        # In the current revision, closing the request's connection has said it.
        if self.version in rpc.OLDER:
            self._tell({"method": "notifications/cancelled", "params": {"requestId": identifier}})

    def close(self) -> None:
        self.is_open = False
        self._tasks.cancel()
        self._endpoint.close()

    def _tell(self, message: Json) -> None:
        async def tell() -> None:
            with contextlib.suppress(RpcError):
                await self.notify(message)

        if len(self._tasks) < _MAX_NOTIFICATIONS:
            self._tasks.start(tell())

    async def _answer_among_events(self, upstream: Upstream, identifier: int) -> Json:
        events = Events()
        async for piece in pieces(upstream):
            for data in events.feed(piece):
                message = self._endpoint.decode(data)
                if "method" not in message and message.get("id") == identifier:
                    return message
                if "method" in message and (reply := self._listen(message)):
                    self._tell(reply)
        raise ServerLost("it ended its stream without an answer")

    def _headers(self, message: Json, schema: Json) -> Headers:
        headers: Headers = []
        if self._session:
            headers.append((b"mcp-session-id", self._session))
        if self.version:
            headers.append((b"mcp-protocol-version", self.version.encode()))
        if self.version == rpc.CURRENT and "method" in message:
            params = rpc.table(message, "params")
            headers.append((b"mcp-method", message["method"].encode()))
            if subject := params.get("name", params.get("uri")):
                headers.append((b"mcp-name", _header_value(subject)))
            headers += _mirrored(schema, params.get("arguments"))
        return headers


class Events:
    """The data of each server-sent event."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_return = False

    def feed(self, piece: bytes) -> Iterator[bytes]:
        if not piece:
            return
        *ends, rest = _LINE_END.split(piece.removeprefix(b"\n") if self._after_return else piece)
        self._after_return = piece.endswith(b"\r")
        for end in ends:
            line, self._line = self._line + end, bytearray()
            if line.startswith(b"data:"):
                _extend(self._data, bytes(line[len(b"data:") :]) + b"\n")
            elif not line:
                if data := bytes(self._data).strip():
                    yield data
                self._data.clear()
        _extend(self._line, rest)


def is_event_stream(headers: dict[bytes, bytes]) -> bool:
    return headers.get(b"content-type", b"").lower().startswith(b"text/event-stream")


async def pieces(upstream: Upstream) -> AsyncIterator[bytes]:
    yield upstream.arrived()
    while upstream.sending:
        await upstream.fill()
        yield upstream.arrived()


def _extend(held: bytearray, piece: bytes) -> None:
    held += piece
    if len(held) > rpc.MAX_MESSAGE:
        raise ServerLost(f"it sent a message of more than {rpc.MAX_MESSAGE} bytes")


def _mirrored(schema: Json, value: Any) -> Iterator[tuple[bytes, bytes]]:
    """The arguments that the server wants in headers too. They are taken from the judged call."""
    token = schema.get("x-mcp-header")
    if isinstance(value, dict):
        properties = rpc.table(schema, "properties")
        for name, inner in value.items():
            yield from _mirrored(rpc.table(properties, name), inner)
    elif (
        isinstance(token, str) and _TOKEN.fullmatch(token) and isinstance(value, str | int | float)
    ):
        text = value if isinstance(value, str) else json.dumps(value)
        yield f"mcp-param-{token.lower()}".encode(), _header_value(text)


def _header_value(text: str) -> bytes:
    if not text or _PLAIN.fullmatch(text):
        return text.encode()
    return b"=?base64?" + base64.b64encode(text.encode(errors="replace")) + b"?="
