"""One end of an HTTP connection, plain or TLS, with back-pressure in both directions.

TLS is driven here, not by the event loop, whose layer drops what it has yet to decrypt when the
other side closes while reading is paused.
"""

import asyncio
import contextlib
import errno
import socket
import ssl
from collections.abc import Callable
from typing import cast

from enforcer.user.gateway.tasks import drop_unsent, settle

HANDSHAKE_SECONDS = 20
_BUFFER = 256 * 1024
_RECORD = 16 * 1024
_CLOSING_SECONDS = 60


class Peer(asyncio.Protocol):
    """One task may read while another writes."""

    _transport: asyncio.Transport

    def __init__(self, context: ssl.SSLContext | None, host: str | None = None) -> None:
        """With no `host`, this is the server's side of the handshake."""
        self._loop = asyncio.get_running_loop()
        self.ended = False  # nothing more will arrive
        self.on_end: Callable[[], object] | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context and context.wrap_bio(self._incoming, self._outgoing, not host, host)
        self._handshake: asyncio.Future[OSError | None] = self._loop.create_future()
        self._broken = False
        self._pieces: list[bytes] = []
        self._size = 0
        self._arrival: asyncio.Future[None] | None = None
        self._room: asyncio.Future[None] | None = None
        self._lost: asyncio.Future[None] = self._loop.create_future()

    @classmethod
    async def accept(cls, stream: socket.socket, tls: ssl.SSLContext | None) -> "Peer":
        """Takes the descriptor away from `stream`."""
        return await cls(tls)._take(socket.socket(fileno=stream.detach()))

    @classmethod
    async def connect(cls, stream: socket.socket, tls: ssl.SSLContext | None, host: str) -> "Peer":
        return await cls(tls, host.strip("[]"))._take(stream)

    async def _take(self, stream: socket.socket) -> "Peer":
        transport, _ = await self._loop.create_connection(lambda: self, sock=stream)
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                if self.tls and (failure := await self._handshake):
                    raise failure
        except BaseException:
            transport.close()
            raise
        return self

    @property
    def is_idle(self) -> bool:
        return not (self._pieces or self.ended)

    @property
    def gone(self) -> bool:
        """Ended, and not merely half closed."""
        return self._lost.done() or self._transport.is_closing()

    async def read(self) -> bytes:
        """Empty at an orderly end. Raises ConnectionError at any other."""
        if self.is_idle:
            self._arrival = self._loop.create_future()
            await self._arrival
        if not self._pieces and self._broken:
            raise ConnectionResetError(errno.ECONNRESET, "the connection was reset")
        data = b"".join(self._pieces)
        self._pieces.clear()
        paused, self._size = self._size >= _BUFFER, 0
        if paused and not self.gone:
            self._transport.resume_reading()
        return data

    async def write(self, data: bytes) -> None:
        if self.gone:
            raise BrokenPipeError(errno.EPIPE, "the connection is closed")
        if self.tls and data:
            self.tls.write(data)
            data = self._outgoing.read()
        self._transport.write(data)
        if self._room:
            await asyncio.shield(self._room)

    async def close(self) -> None:
        """Send what is left first, unless the other side stops taking it."""
        self.close_soon()
        await asyncio.wait([self._lost], timeout=_CLOSING_SECONDS)

    def close_soon(self) -> None:
        """Close once the kernel has all that was written."""
        self.on_end = None
        if self.tls and not self.gone:
            with contextlib.suppress(ssl.SSLError):  # it would wait for the peer's close_notify
                self.tls.unwrap()
            self._flush()
        self._transport.close()

    def abort(self) -> None:
        self.on_end = None
        if not self._lost.done():
            with contextlib.suppress(OSError):
                if stream := self._transport.get_extra_info("socket"):
                    drop_unsent(stream)
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.tls:
            self._decrypt(self.tls)

    def data_received(self, data: bytes) -> None:
        paused = self._size >= _BUFFER
        if self.tls:
            self._incoming.write(data)
            self._decrypt(self.tls)
        else:
            self._pieces.append(data)
        if self._pieces:
            self._size += len(data)
            if self._size >= _BUFFER and not (paused or self.gone):
                self._transport.pause_reading()
            if self._arrival:
                settle(self._arrival)

    def eof_received(self) -> bool:
        if self.tls:  # it cannot stay half open
            self._transport.close()
        self._end()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._broken = self._broken or (exc is not None and not self.ended)
        settle(self._lost)
        self.resume_writing()
        self._end()

    def pause_writing(self) -> None:
        self._room = self._room or self._loop.create_future()

    def resume_writing(self) -> None:
        if self._room:
            settle(self._room)
            self._room = None

    def _decrypt(self, tls: ssl.SSLObject) -> None:
        closed = False
        try:
            if not self._handshake.done():
                tls.do_handshake()
                self._handshake.set_result(None)
            while self._incoming.pending and not closed:
                if piece := tls.read(_RECORD):
                    self._pieces.append(piece)
                closed = not piece
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            closed, self._broken = True, not isinstance(error, ssl.SSLZeroReturnError)
            if not self._handshake.done():
                self._handshake.set_result(error)
        self._flush()
        if closed:
            self.eof_received()

    def _flush(self) -> None:
        if self._outgoing.pending and not self.gone:
            self._transport.write(self._outgoing.read())

    def _end(self) -> None:
        self.ended = True
        if not self._handshake.done():
            reason = "it hung up during the TLS handshake"
            self._handshake.set_result(ConnectionResetError(errno.ECONNRESET, reason))
        if self._arrival:
            settle(self._arrival)
        if self.on_end:
            self.on_end()
