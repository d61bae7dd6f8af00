"""The real server's end of an HTTP connection."""

import asyncio
import errno
import ssl
import time
from collections.abc import Callable

import h11

from enforcer.authority.kinds.web import DEFAULT_PORTS, join_authority
from enforcer.protocol.http import Credential, Headers, Request, Response
from enforcer.user.gateway.dialling import DIAL_SECONDS, Dialler
from enforcer.user.gateway.peers import Peer
from enforcer.user.gateway.proxy import Proxy
from enforcer.user.gateway.upstream_tls import UpstreamTls

MAX_RESPONSE_HEAD = 256 * 1024
MAX_LOOKUP = 64 * 1024 * 1024  # an index's list of one package's files can pass 10 MB
# After this, a middlebox may have forgotten the connection, and a use would be spent on it.
_IDLE_SECONDS = 50
# A compressed response could not be searched for the credential.
_COMPRESSION = (b"accept-encoding", b"sec-websocket-extensions")
_END = h11.EndOfMessage()


class Upstream:
    def __init__(self, peer: Peer, request: Request, proxy: Proxy | None) -> None:
        self.peer = peer
        self.http = h11.Connection(h11.CLIENT, max_incomplete_event_size=MAX_RESPONSE_HEAD)
        self.reused = False
        self._destination = _destination(request)
        self._proxy = proxy
        self._idle_since = time.monotonic()

    @classmethod
    async def open(
        cls,
        request: Request,
        dialler: Dialler,
        upstream_tls: UpstreamTls,
        has_connect_grant: Callable[[str], bool],
    ) -> "Upstream":
        """Raises DestinationRefused or OSError."""
        scheme, host, port = request.scheme, request.host, request.port
        tls = upstream_tls.upstream if scheme == "https" else None
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                stream = await dialler.dial(host, port, scheme, has_connect_grant, request.named_by)
                peer = await Peer.connect(stream, tls, host)
        except ssl.SSLCertVerificationError as error:
            reason = f"its certificate is not trusted ({error.verify_message})"
            raise OSError(errno.EKEYREJECTED, reason) from None
        except TimeoutError:
            raise OSError(errno.ETIMEDOUT, "the connection timed out") from None
        return cls(peer, request, None if tls else dialler.proxy_for(scheme, host, port))

    def can_take(self, request: Request) -> bool:
        return (
            self._destination == _destination(request)
            and self.http.our_state is h11.IDLE
            and self.peer.is_idle
            and time.monotonic() - self._idle_since < _IDLE_SECONDS
        )

    def head(self, request: Request, length: int | None, credential: Credential | None) -> bytes:
        """Written afresh from what was judged. No byte of the sandbox's framing is passed on."""
        authority = join_authority(request.host, request.port, DEFAULT_PORTS[request.scheme])
        target = f"{request.path}?{request.query}" if request.query else request.path
        headers: Headers = [(b"host", authority.encode()), *request.headers]
        if credential:
            added = [*credential.more, credential.header]
            replaced = (*_COMPRESSION, *(name for name, _ in added))
            headers = [header for header in headers if header[0] not in replaced]
            headers += [*added, (b"accept-encoding", b"identity")]
        if length is None:
            headers.append((b"transfer-encoding", b"chunked"))
        elif length or request.method not in ("GET", "HEAD"):
            headers.append((b"content-length", b"%d" % length))
        if request.websocket:
            headers += [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]
        if self._proxy:
            target = f"http://{authority}{target}"
            headers += self._proxy.headers
        return self.http.send(h11.Request(method=request.method, target=target, headers=headers))

    def body(self, data: bytes, *, last: bool) -> bytes:
        framed = self.http.send(h11.Data(data=data)) if data else b""
        return framed + self.http.send(_END) if last else framed

    async def response(self) -> h11.Response | h11.InformationalResponse:
        """The final head, or a 101. Raises OSError."""
        while True:
            event = self._next_event()
            if isinstance(event, h11.Response | h11.InformationalResponse):
                if event.status_code >= 200 or event.status_code == 101:
                    return event
            else:
                await self.fill()

    @property
    def sending(self) -> bool:
        return self.http.their_state is h11.SEND_BODY

    def arrived(self) -> bytes:
        pieces = []
        while self.sending and (event := self._next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Data):
                pieces.append(event.data)
        return b"".join(pieces)

    async def fill(self) -> None:
        data = await self.peer.read()
        if not data and not self.sending:
            raise ConnectionResetError(errno.ECONNRESET, "it hung up without an answer")
        self.http.receive_data(data)

    async def ask(self, request: Request, body: bytes, credential: Credential | None) -> Response:
        """A whole, small exchange of the gateway's own."""
        head = self.head(request, len(body), credential)
        await self.peer.write(head + self.body(body, last=True))
        return await self.read_whole(await self.response(), MAX_LOOKUP)

    async def read_whole(
        self, response: h11.Response | h11.InformationalResponse, limit: int
    ) -> Response:
        """The answer whose head this is, with a body of at most `limit` bytes."""
        content = bytearray(self.arrived())
        while self.sending:
            await self.fill()
            content += self.arrived()
            if len(content) > limit:
                raise OSError(errno.EMSGSIZE, f"its answer is longer than {limit} bytes")
        self.keep_or_close()
        return Response(response.status_code, list(response.headers), bytes(content))

    def keep_or_close(self) -> None:
        """Keep the connection only if the exchange ended cleanly, with nothing after it."""
        http = self.http
        if http.our_state is http.their_state is h11.DONE and not http.trailing_data[0]:
            http.start_next_cycle()
            self.reused = True
            self._idle_since = time.monotonic()
        else:
            self.peer.abort()

    def _next_event(self) -> object:
        try:
            return self.http.next_event()
        except h11.RemoteProtocolError:
            raise OSError(errno.EPROTO, "its answer is cut short or is not HTTP/1.1") from None


def _destination(request: Request) -> tuple[str, str, int, str | None]:
    """Which addresses a name may lead to depends on who supplied it."""
    return request.scheme, request.host, request.port, request.named_by
