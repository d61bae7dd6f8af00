"""One end of an HTTP connection, plain or TLS, with back-pressure in both directions."""

import asyncio
import contextlib
import errno
import socket
import ssl
from collections.abc import Callable
from typing import cast

from enforcer.gateway.tasks import drop_unsent, settle

HANDSHAKE_SECONDS = 20
_BUFFER = 256 * 1024
_CLOSING_SECONDS = 60
_LEAVING_POLL_SECONDS = 0.02


class Peer(asyncio.Protocol):
    """One task may read while another writes."""

    _transport: asyncio.Transport
    _plain: asyncio.Transport  # the same, or the one below TLS

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.ended = False  # nothing more will arrive
        self.on_end: Callable[[], object] | None = None
        self.tls: ssl.SSLObject | None = None
        self._broken = False
        self._leaving = False
        self._pieces: list[bytes] = []
        self._size = 0
        self._arrival: asyncio.Future[None] | None = None
        self._room: asyncio.Future[None] | None = None
        self._lost: asyncio.Future[None] = self._loop.create_future()

    @classmethod
    async def accept(cls, stream: socket.socket, tls: ssl.SSLContext | None) -> "Peer":
        """Takes the descriptor away from `stream`."""
        peer = cls()  # with TLS, uvloop returns its own wrapper in place of the protocol
        await asyncio.get_running_loop().connect_accepted_socket(
            lambda: peer,
            socket.socket(fileno=stream.detach()),
            ssl=tls,
            ssl_handshake_timeout=HANDSHAKE_SECONDS if tls else None,
        )
        return peer

    @classmethod
    async def connect(cls, stream: socket.socket, tls: ssl.SSLContext | None, host: str) -> "Peer":
        loop = asyncio.get_running_loop()
        plain, peer = await loop.create_connection(cls, sock=stream)
        if tls:
            # Whatever came before the handshake is not known to be the server's.
            if not peer.quiet:
                plain.abort()
                raise ConnectionAbortedError(errno.EPROTO, "it does not speak TLS")
            secure = await loop.start_tls(plain, peer, tls, server_hostname=host.strip("[]"))
            if secure is None:
                raise ConnectionResetError(errno.ECONNRESET, "the TLS handshake failed")
            peer._transport, peer.tls = secure, secure.get_extra_info("ssl_object")
        return peer

    @property
    def quiet(self) -> bool:
        return not (self._pieces or self.ended)

    @property
    def gone(self) -> bool:
        """Ended, and not merely half closed."""
        return self._lost.done() or self._transport.is_closing()

    async def read(self) -> bytes:
        """Empty at an orderly end. Raises ConnectionError at any other."""
        if self.quiet:
            self._arrival = self._loop.create_future()
            await self._arrival
        if not self._pieces and self._broken:
            raise ConnectionResetError("the connection was reset")
        data = b"".join(self._pieces)
        self._pieces.clear()
        paused, self._size = self._size >= _BUFFER, 0
        if paused and not self._lost.done():
            self._transport.resume_reading()
        return data

    async def write(self, data: bytes) -> None:
        if self.gone:
            raise BrokenPipeError("the connection is closed")
        self._transport.write(data)
        if self._room:
            await asyncio.shield(self._room)

    async def close(self) -> None:
        """Send what is left first, unless the other side stops taking it."""
        self.on_end = None
        self._transport.close()
        await self.closed()

    async def closed(self) -> None:
        await asyncio.wait([self._lost], timeout=_CLOSING_SECONDS)

    def leave(self) -> None:
        """Hand the kernel all that is written, and close without waiting for the other side."""
        if self._lost.done():
            return
        if self._transport.get_write_buffer_size() or self._plain.get_write_buffer_size():
            self._loop.call_later(_LEAVING_POLL_SECONDS, self.leave)
        else:
            self._leaving = True
            self._plain.abort()

    def abort(self) -> None:
        self.on_end = None
        if not (self._lost.done() or self._leaving):
            with contextlib.suppress(OSError):
                if stream := self._transport.get_extra_info("socket"):
                    drop_unsent(stream)
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = self._plain = cast(asyncio.Transport, transport)
        self.tls = transport.get_extra_info("ssl_object")

    def data_received(self, data: bytes) -> None:
        self._pieces.append(data)
        paused, self._size = self._size >= _BUFFER, self._size + len(data)
        if self._size >= _BUFFER and not paused:
            self._transport.pause_reading()
        if self._arrival:
            settle(self._arrival)

    def eof_received(self) -> bool:
        self._end()
        return self.tls is None  # TLS cannot stay half open

    def connection_lost(self, exc: Exception | None) -> None:
        self._broken = exc is not None and not self.ended
        settle(self._lost)
        self.resume_writing()
        self._end()

    def pause_writing(self) -> None:
        self._room = self._room or self._loop.create_future()

    def resume_writing(self) -> None:
        if self._room:
            settle(self._room)
            self._room = None

    def _end(self) -> None:
        self.ended = True
        if self._arrival:
            settle(self._arrival)
        if self.on_end:
            self.on_end()
