"""Carries an opaque stream both ways, without copying it through this process."""

import asyncio
import contextlib
import fcntl
import os
import socket
from functools import cache
from typing import Any

from enforcer.user.gateway.tasks import reset, set_no_delay

_CHUNK = 1024 * 1024
_FLAGS = os.SPLICE_F_MOVE | os.SPLICE_F_NONBLOCK


async def relay(
    inside: socket.socket, outside: socket.socket, departed: asyncio.Future[None]
) -> None:
    """Closes both. If either breaks, or this is cancelled, both peers see a reset."""
    outward, inward = _Direction(inside, outside), _Direction(outside, inside)
    ends = (outward.finished, inward.finished)
    whole = False
    try:
        while not whole:
            waiting: list[asyncio.Future[Any]] = [f for f in (*ends, departed) if not f.done()]
            await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            if not all(end.result() for end in ends if end.done()):
                return
            whole = outward.finished.done() and (inward.finished.done() or departed.done())
    finally:
        outward.stop()
        inward.stop()
        for stream in (inside, outside):
            if whole:
                stream.close()
            else:
                reset(stream)


@cache
def _pipe() -> tuple[int, int]:
    """One for all streams, since a user's pipe memory is limited. It is empty between turns."""
    ends = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    with contextlib.suppress(PermissionError):
        fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, _CHUNK)
    return ends


class _Direction:
    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()
        self._source, self._sink = source, sink
        self._held = memoryview(b"")
        self.finished: asyncio.Future[bool] = self._loop.create_future()  # False: it broke
        set_no_delay(sink)
        self._loop.add_reader(source.fileno(), self._move)

    def stop(self) -> None:
        self._loop.remove_reader(self._source.fileno())
        self._loop.remove_writer(self._sink.fileno())

    def _finish(self, *, whole: bool) -> None:
        self.stop()
        if whole:
            with contextlib.suppress(OSError):
                self._sink.shutdown(socket.SHUT_WR)
        if not self.finished.done():
            self.finished.set_result(whole)

    def _move(self) -> None:
        try:
            out, into = _pipe()
            size = os.splice(self._source.fileno(), into, _CHUNK, flags=_FLAGS)
        except BlockingIOError:
            return
        except OSError:
            self._finish(whole=False)
            return
        if not size:
            self._finish(whole=True)
            return
        with contextlib.suppress(OSError):  # `_flush` meets a lasting error again
            size -= os.splice(out, self._sink.fileno(), size, flags=_FLAGS)
        if size:
            self._held = memoryview(os.read(out, size))
            self._loop.remove_reader(self._source.fileno())
            self._loop.add_writer(self._sink.fileno(), self._flush)

    def _flush(self) -> None:
        try:
            self._held = self._held[self._sink.send(self._held) :]
        except BlockingIOError:
            return
        except OSError:
            # The sink's peer is gone. What it said before it went is still passed back, and
            # the other direction then ends too.
            self._finish(whole=True)
            return
        if not self._held:
            self._held = memoryview(b"")
            self._loop.remove_writer(self._sink.fileno())
            self._loop.add_reader(self._source.fileno(), self._move)
