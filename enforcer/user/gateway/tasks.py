"""Small things that every part of the gateway needs from the event loop."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Coroutine
from typing import Any

from enforcer import logs

_NO_LINGER = struct.pack("ii", 1, 0)


class Tasks:
    """Tasks that fail alone and end together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def unfinished_after(self, seconds: float) -> set[asyncio.Task[None]]:
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)
        return set(self._running)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            # Only its type and place: an exception's text could quote a request.
            trace = error.__traceback__
            while trace and trace.tb_next:
                trace = trace.tb_next
            place = trace and f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}"
            logs.error("a connection failed", error=type(error).__name__, place=place)


def settle(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    ready = loop.create_future()
    loop.add_reader(descriptor, settle, ready)
    try:
        await ready
    finally:
        loop.remove_reader(descriptor)


async def writable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    ready = loop.create_future()
    loop.add_writer(descriptor, settle, ready)
    try:
        await ready
    finally:
        loop.remove_writer(descriptor)


async def accept(listener: socket.socket) -> socket.socket:
    while True:
        try:
            accepted, _ = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            await readable(listener.fileno())
        except OSError:
            await asyncio.sleep(0.1)  # out of descriptors, until a stream ends
        else:
            accepted.setblocking(False)
            return accepted


def drop_unsent(stream: socket.socket) -> None:
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)


def reset(stream: socket.socket) -> None:
    """Close so that the peer cannot take what it has read for the whole."""
    with contextlib.suppress(OSError):
        drop_unsent(stream)
    stream.close()


def set_no_delay(stream: socket.socket) -> None:
    """The sender already chose its packets. Delaying them again only adds latency."""
    if stream.family != socket.AF_UNIX:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
