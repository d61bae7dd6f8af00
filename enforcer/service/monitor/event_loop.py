"""The monitor's event loop: who is connected, and what each may say."""

import contextlib
import heapq
import itertools
import os
import select
import selectors
import signal
import socket
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from pydantic import ValidationError

from enforcer import clock
from enforcer.protocol import client, control, sandbox
from enforcer.protocol.init import ToInit
from enforcer.protocol.messages import Model
from enforcer.protocol.mounts import LiveMount
from enforcer.protocol.wire import Channel, ChannelClosed, Message, encode

_MAX_UNSENT = 64 * 2**20
_LONGEST_TURN_SECONDS = 1.0

Outgoing = Model | client.FromMonitor | control.Reply | sandbox.Reply | ToInit | LiveMount


class OutOfTurn(Exception):
    """A message that is not allowed from this sender, or at this point."""


def out_of_turn(_: Message) -> None:
    raise OutOfTurn


def is_readable(descriptor: int, seconds: float = 0) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


def hang_up(channel: Channel) -> None:
    """Both sides then find it closed, so a late reply cannot be taken for the next one."""
    with contextlib.suppress(OSError):
        channel.socket.shutdown(socket.SHUT_RDWR)


_BREACHES = (ChannelClosed, OutOfTurn, ValidationError)


class Connection:
    """One conversation. A message that its handler cannot take ends it."""

    def __init__(self, loop: "EventLoop", channel: Channel, is_from_run: bool) -> None:
        self.channel = channel
        self.on_message: Callable[[Message], None] = out_of_turn
        self.on_close: Callable[[], None] = lambda: None
        self.is_open = True
        self.backlog: deque[Message] = deque()
        self._loop = loop
        channel.socket.setblocking(False)
        loop.watch(channel.fileno(), partial(loop.queue, self) if is_from_run else self.read)

    def listen(self, on_message: Callable[[Message], None], on_close: Callable[[], None]) -> None:
        """Before the loop's next turn. Until then any message is out of turn."""
        self.on_message, self.on_close = on_message, on_close

    def send(self, message: Outgoing, descriptors: Sequence[int] = ()) -> None:
        """A peer that has gone, or will not read, is noticed by the loop and not here."""
        try:
            if self.is_open:
                self.channel.send(_members(message), descriptors)
        except ChannelClosed:
            hang_up(self.channel)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.unwatch(self.channel.fileno())
            self.channel.close()
            self.on_close()

    def read(self) -> None:
        try:
            for message in self.channel.drain():
                if self.is_open:
                    self.on_message(message)
        except _BREACHES:
            self.close()

    def read_one(self) -> None:
        try:
            if not self.backlog:
                self.backlog += self.channel.drain()
                # Descriptors would use up ours, and leave none for the user's `enforcer revoke`.
                with contextlib.suppress(ChannelClosed):
                    os.close(self.channel.take_descriptor())
                    raise OutOfTurn
            if self.backlog:
                self.on_message(self.backlog.popleft())
        except _BREACHES:
            self.close()


class WorkerConnection(Connection):
    """What a worker is slow to read is kept for it, so that the monitor never waits."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._unsent: deque[tuple[bytes, list[int]]] = deque()
        self._size = 0

    def send(self, message: Outgoing, descriptors: Sequence[int] = ()) -> None:
        if self.is_open:
            data = encode(_members(message))
            self._size += len(data)
            self._unsent.append((data, [os.dup(each) for each in descriptors]))
            self.flush()

    def flush(self) -> None:
        try:
            if self._size > _MAX_UNSENT:
                raise BrokenPipeError
            while self._unsent:
                data, descriptors = self._unsent[0]
                self._drop(_send_some(self.channel.socket, data, descriptors))
        except BlockingIOError:
            pass
        except OSError:
            self._drop_all()
            hang_up(self.channel)
        self._loop.when_writable(self.channel.fileno(), self.flush if self._unsent else None)

    def close(self) -> None:
        self._drop_all()
        super().close()

    def _drop(self, count: int) -> None:
        data, descriptors = self._unsent.popleft()
        self._size -= count
        for descriptor in descriptors:
            os.close(descriptor)
        if count < len(data):
            self._unsent.appendleft((data[count:], []))

    def _drop_all(self) -> None:
        while self._unsent:
            self._drop(len(self._unsent[0][0]))


def _members(message: Outgoing) -> Mapping[str, object]:
    return message.model_dump() if isinstance(message, Model) else message


def _send_some(sock: socket.socket, data: bytes, descriptors: Sequence[int]) -> int:
    """Returns how much of it went, with the descriptors."""
    if descriptors:
        return socket.send_fds(sock, [data], descriptors)
    return sock.send(data, socket.MSG_NOSIGNAL)


class EventLoop:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._writers: dict[int, Callable[[], None]] = {}
        self._queue: dict[Connection, None] = {}  # the run's connections that have something to say

    def connect(
        self, channel: Channel, peer: Literal["worker", "run", "other"] = "other"
    ) -> Connection:
        """Only a worker is given time to read. All of the run's own processes together get one
        message heard a turn, so that they cannot keep a revocation or an expiry waiting."""
        return (WorkerConnection if peer == "worker" else Connection)(self, channel, peer == "run")

    def queue(self, connection: Connection) -> None:
        self._queue.setdefault(connection)

    def on_signals(self, numbers: Sequence[int], action: Callable[[], None]) -> None:
        """In the loop, not in the handler, which may have interrupted a request to the launcher."""
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)

        def on_readable() -> None:
            os.read(woken, 4096)
            action()

        self.watch(woken, on_readable)

    def watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def unwatch(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)
        self._writers.pop(descriptor, None)

    def when_writable(self, watched: int, action: Callable[[], None] | None) -> None:
        if action:
            self._writers[watched] = action
        elif not self._writers.pop(watched, None):
            return
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if action else 0)
        self._selector.modify(watched, events, self._selector.get_key(watched).data)

    def run_until(self, is_done: Callable[[], bool], seconds: float = float("inf")) -> None:
        deadline = clock.now() + seconds
        while not is_done() and (left := deadline - clock.now()) > 0:
            self.turn(min(left, _LONGEST_TURN_SECONDS))

    def later(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (clock.now() + seconds, next(self._order), action))

    def turn(self, timeout: float) -> None:
        if self._timers:
            timeout = min(timeout, self._timers[0][0] - clock.now())
        for key, events in self._selector.select(0 if self._queue else max(timeout, 0)):
            if events & selectors.EVENT_WRITE and key.fd in self._writers:
                self._writers[key.fd]()
            current = self._selector.get_map().get(key.fd)
            if events & selectors.EVENT_READ and current and current.data is key.data:
                key.data()
        self._queue = {connection: None for connection in self._queue if connection.is_open}
        if connection := next(iter(self._queue), None):
            del self._queue[connection]
            connection.read_one()
            if connection.backlog:
                self._queue[connection] = None
        while self._timers and self._timers[0][0] <= clock.now():
            heapq.heappop(self._timers)[2]()
