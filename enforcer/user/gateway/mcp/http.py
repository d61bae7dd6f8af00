"""A server at a URL, over streamable HTTP. Only the gateway connects to it."""

import base64
import contextlib
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from enforcer.authority.kinds.web import split_url
from enforcer.protocol.http import Credential, Headers, Request
from enforcer.user.gateway.context import Context
from enforcer.user.gateway.dialling import DestinationRefused
from enforcer.user.gateway.masking import Mask
from enforcer.user.gateway.mcp import rpc
from enforcer.user.gateway.mcp.rpc import Json, RpcError, ServerLost
from enforcer.user.gateway.mcp.transport import Listener
from enforcer.user.gateway.tasks import Tasks
from enforcer.user.gateway.upstreams import Upstream

_KEPT_CONNECTIONS = 4
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,128}")
_PLAIN = re.compile(r"(?!=\?base64\?)[!-~](?:[ -~]*[!-~])?")
_LINE_END = re.compile(rb"\r\n|\r|\n")
_HINTS = {
    401: "; check its credential (signing in with OAuth is not supported)",
    403: "; check its credential",
    404: "; check its url",
}


class SessionEnded(RpcError):
    """The server has forgotten the session, and so did not act on the request."""


class Http:
    def __init__(
        self,
        url: str,
        context: Context,
        credentials: list[Credential],
        has_connect_grant: Callable[[str], bool],
        listen: Listener,
    ) -> None:
        self.version: str | None = None
        self.is_open = True
        address, _, query = url.partition("?")
        scheme, host, port, path = split_url(address)
        self._target = Request(scheme, host, port, "POST", path, query, [])
        self._context = context
        self._credentials = credentials
        self._mask = Mask(spelling for each in credentials for spelling in each.spellings)
        self._has_connect_grant = has_connect_grant
        self._listen = listen
        self._session: bytes | None = None
        self._idle: list[Upstream] = []
        self._tasks = Tasks()

    async def prepare(self) -> None:
        self._idle.append(await self._connection())

    async def request(self, message: Json, schema: Json) -> Json:
        if message["method"] == "initialize":
            self._session = None
        async with self._post(message, schema) as (status, headers, upstream):
            if status == 404 and self._session:
                raise SessionEnded("it keeps ending its session")
            if message["method"] == "initialize":
                self._session = headers.get(b"mcp-session-id")
            if headers.get(b"content-type", b"").lower().startswith(b"text/event-stream"):
                return await self._answer_among_events(upstream, message["id"])
            body = bytearray()
            async for piece in _pieces(upstream):
                _extend(body, piece)
        # A refusal may be in JSON-RPC or not. Either way the server is there, and has said no.
        with contextlib.suppress(RpcError):
            answer = rpc.decode(self._mask.whole(bytes(body)))
            if status not in (401, 403) and (status == 200 or "code" in rpc.table(answer, "error")):
                return answer
        raise RpcError(
            f"it answered HTTP {status}{_HINTS.get(status, ', with no readable result')}"
        )

    async def notify(self, message: Json) -> None:
        async with self._post(message, {}) as (_, _, upstream):
            upstream.arrived()

    def cancel(self, identifier: int) -> None:
        # In the current revision, closing the request's connection has said it.
        if self.version in rpc.OLDER:
            self._tell({"method": "notifications/cancelled", "params": {"requestId": identifier}})

    def close(self) -> None:
        self.is_open = False
        self._tasks.cancel()
        while self._idle:
            self._idle.pop().peer.abort()

    def _tell(self, message: Json) -> None:
        async def tell() -> None:
            with contextlib.suppress(RpcError):
                await self.notify(message)

        if len(self._tasks) < 4 * _KEPT_CONNECTIONS:
            self._tasks.start(tell())

    async def _answer_among_events(self, upstream: Upstream, identifier: int) -> Json:
        events = Events()
        async for piece in _pieces(upstream):
            for data in events.feed(piece):
                message = rpc.decode(self._mask.whole(data))
                if "method" not in message and message.get("id") == identifier:
                    return message
                if "method" in message and (reply := self._listen(message)):
                    self._tell(reply)
        raise ServerLost("it ended its stream without an answer")

    @contextlib.asynccontextmanager
    async def _post(
        self, message: Json, schema: Json
    ) -> AsyncIterator[tuple[int, dict[bytes, bytes], Upstream]]:
        body = rpc.encode(message)
        request = self._target._replace(headers=self._headers(message, schema))
        upstream = await self._connection()
        try:
            head = upstream.head(request, len(body), None)
            await upstream.peer.write(head + upstream.body(body, last=True))
            response = await upstream.response()
            yield response.status_code, dict(response.headers), upstream
        except OSError as error:
            raise ServerLost(f"the connection failed: {error.strerror or error}") from error
        finally:
            upstream.keep_or_close()  # ends a connection whose exchange is unfinished
            if len(self._idle) < _KEPT_CONNECTIONS:
                self._idle.append(upstream)
            else:
                upstream.peer.abort()

    def _headers(self, message: Json, schema: Json) -> Headers:
        headers = [
            (b"content-type", b"application/json"),
            (b"accept", b"application/json, text/event-stream"),
            (b"accept-encoding", b"identity"),
            (b"user-agent", b"enforcer"),
            *(credential.header for credential in self._credentials),
        ]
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

    async def _connection(self) -> Upstream:
        while self._idle:
            if (upstream := self._idle.pop()).can_take(self._target):
                return upstream
            upstream.peer.abort()
        context = self._context
        try:
            return await Upstream.open(
                self._target, context.dialler, context.upstream_tls, self._has_connect_grant
            )
        except DestinationRefused as refused:
            raise ServerLost(f"{refused.denial.cause}; {refused.denial.remedy}") from refused
        except OSError as error:
            raise ServerLost(
                f"cannot reach {self._target.host}: {error.strerror or error}"
            ) from error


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


async def _pieces(upstream: Upstream) -> AsyncIterator[bytes]:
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
