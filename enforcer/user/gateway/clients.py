"""The sandbox's end of an HTTP connection."""

import asyncio
import contextlib
from http import HTTPStatus

import h11

from enforcer.protocol.http import Response, Unreadable
from enforcer.user.gateway.peers import Peer
from enforcer.user.gateway.requests import MAX_HEAD, ambiguous, refusal, too_large

# For a whole head, with the wait before it, and for each piece of a body that is being judged.
STALL_SECONDS = 120
MAX_HELD = 128 * 1024 * 1024
_SMALL_BODY = 64 * 1024
_QUIET_SECONDS = 0.5
_LINGER_SECONDS = 30


class BodyBudget:
    """The memory for bodies that a sandbox's requests hold while they are judged."""

    def __init__(self) -> None:
        self.left = MAX_HELD


class Client:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD)

    async def head(self) -> tuple[h11.Request, bytes] | None:
        """The next request and its bytes, or None at the end. Raises Unreadable."""
        received = bytearray(self.http.trailing_data[0])
        try:
            async with asyncio.timeout(STALL_SECONDS):
                while (event := self.http.next_event()) is h11.NEED_DATA:
                    data = await self.peer.read()
                    if not data:
                        return None
                    received += data
                    self.http.receive_data(data)
        except TimeoutError:
            return None
        except h11.RemoteProtocolError as error:
            # h11's own words quote the request, which may hold a secret.
            if error.error_status_hint == 431:
                raise too_large("the size of the headers in bytes", MAX_HEAD, 431) from None
            raise ambiguous("the request line, a header or the framing is malformed") from None
        if not isinstance(event, h11.Request):
            return None
        return event, bytes(received[: len(received) - len(self.http.trailing_data[0])])

    def arrived(self) -> bytes:
        """The part of the body that is here already."""
        pieces = []
        try:
            while self.sending and (event := self.http.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Data):
                    pieces.append(event.data)
        except h11.RemoteProtocolError:
            raise ambiguous("the body is cut short, or its chunks are malformed") from None
        return b"".join(pieces)

    @property
    def sending(self) -> bool:
        return self.http.their_state is h11.SEND_BODY

    async def send_continue(self) -> None:
        if self.http.they_are_waiting_for_100_continue:
            go_on = h11.InformationalResponse(status_code=100, headers=[], reason=b"Continue")
            await self.peer.write(self.http.send(go_on))

    async def piece(self) -> bytes:
        """More of the body. Empty only at its end."""
        while not (data := self.arrived()) and self.sending:
            await self.send_continue()
            self.http.receive_data(await self.peer.read())
        return data

    async def respond(self, response: Response, *, head_only: bool, last: bool) -> None:
        """An answer of the gateway's own."""
        if response.status < 400:
            await self._skip_body()  # git does not read an answer until it has sent its pack
        headers = [*response.headers, (b"content-length", b"%d" % len(response.body))]
        if last or self.sending:
            headers.append((b"connection", b"close"))
        reason = HTTPStatus(response.status).phrase
        data = self.http.send(
            h11.Response(status_code=response.status, headers=headers, reason=reason)
        )
        if not head_only:
            data += self.http.send(h11.Data(data=response.body))
        await self.peer.write(data + self.http.send(h11.EndOfMessage()))

    def next_request(self) -> bool:
        if self.http.our_state is h11.DONE and self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
            return True
        return False

    async def close(self) -> None:
        # Closing on unread input resets the connection, which can destroy the answer.
        if self.http.their_state in (h11.SEND_BODY, h11.ERROR):
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while await asyncio.wait_for(self.peer.read(), _QUIET_SECONDS):
                        pass
        await self.peer.close()

    async def _skip_body(self) -> None:
        with contextlib.suppress(Unreadable):
            while await asyncio.wait_for(self.piece(), STALL_SECONDS):
                pass


class HeldBody:
    """The start of a body, kept while the request is judged."""

    def __init__(self, client: Client, length: int | None, body_budget: BodyBudget) -> None:
        self._client = client
        self._length = length
        self._budget = body_budget
        self._charged = 0
        self._held = bytearray(client.arrived())

    async def start(self, size: int) -> bytes:
        while len(self._held) < size and self._client.sending:
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    self._held += await self._client.piece()
            except TimeoutError:
                cause = f"the body stalled for {STALL_SECONDS} s"
                raise refusal("request-stalled", cause, "send it again", 408) from None
            self._charge(max(0, len(self._held) - _SMALL_BODY))
            if self._charged and self._budget.left < 0:
                raise too_large("the size in bytes of all bodies being judged", MAX_HELD, 503)
        return bytes(memoryview(self._held)[:size])

    async def whole(self, limit: int) -> bytes:
        if (self._length or 0) > limit or len(body := await self.start(limit + 1)) > limit:
            # With no response, so that the reader can choose its client's dialect.
            raise Unreadable(too_large("the size of the body in bytes", limit, 413).denial)
        return body

    def take(self) -> bytes:
        held, self._held = bytes(self._held), bytearray()
        return held

    def copy(self) -> bytes | None:
        """For `put_back`, if it is all here and is small."""
        return None if self._client.sending or len(self._held) > _SMALL_BODY else bytes(self._held)

    def put_back(self, whole: bytes) -> None:
        self._held = bytearray(whole)

    def release(self) -> None:
        self._held = bytearray()
        self._charge(0)

    def _charge(self, size: int) -> None:
        self._budget.left -= size - self._charged
        self._charged = size
