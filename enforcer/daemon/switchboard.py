"""The monitor's event loop: who is connected, and what each may say."""

import contextlib
import heapq
import itertools
import selectors
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from enforcer import clock
from enforcer.wire import Channel, ChannelClosed, Message

_SEND_SECONDS = 30


class Line:
    """One conversation. A message that its handler cannot take ends it."""

    def __init__(
        self,
        board: "Switchboard",
        channel: Channel,
        on_message: Callable[[Message], None],
        on_close: Callable[[], None],
    ) -> None:
        self.channel = channel
        self.on_message = on_message
        self.on_close = on_close
        self.is_open = True
        self._board = board

    def send(self, message: Mapping[str, Any], descriptors: Sequence[int] = ()) -> None:
        """A peer that has gone, or will not read, is noticed by the loop and not here."""
        try:
            if self.is_open:
                self.channel.send(message, descriptors)
        except ChannelClosed:
            with contextlib.suppress(OSError):
                self.channel.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._board.unwatch(self.channel.fileno())
            self.channel.close()
            self.on_close()

    def read(self, *, readable: bool = True) -> None:
        try:
            for message in self.channel.drain() if readable else self.channel.buffered():
                if self.is_open:
                    self.on_message(message)
        except (ChannelClosed, OutOfTurn):
            self.close()


class OutOfTurn(Exception):
    """A message that is unknown, malformed, or not allowed at this point."""


class Switchboard:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def connect(
        self,
        channel: Channel,
        on_message: Callable[[Message], None],
        on_close: Callable[[], None],
        *,
        patient: bool = False,
    ) -> Line:
        """`patient`: wait a while for this peer to read. Only for our own processes."""
        channel.socket.settimeout(_SEND_SECONDS if patient else 0)
        line = Line(self, channel, on_message, on_close)
        self.watch(channel.fileno(), line.read)
        return line

    def watch(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def unwatch(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)

    def later(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (clock.now() + seconds, next(self._order), action))

    def turn(self, timeout: float) -> None:
        if self._timers:
            timeout = min(timeout, self._timers[0][0] - clock.now())
        for key, _ in self._selector.select(max(timeout, 0)):
            if self._selector.get_map().get(key.fd) is key:
                key.data()
        while self._timers and self._timers[0][0] <= clock.now():
            heapq.heappop(self._timers)[2]()
