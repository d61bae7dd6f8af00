"""A `wire.Channel` on the event loop."""

import asyncio
import json
import socket
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from enforcer import logs
from enforcer.protocol.messages import Model
from enforcer.protocol.wire import Channel, ChannelClosed


class AsyncChannel:
    """Sending never blocks: a peer that is itself busy sending to us would wait for ever."""

    def __init__(
        self, channel: Channel, messages: TypeAdapter[Any], receive: Callable[[Any], None]
    ) -> None:
        self.channel = channel
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._messages = messages
        self._receive = receive
        self._unsent = bytearray()
        channel.socket.setblocking(False)
        self._loop.add_reader(channel.fileno(), self._read)
        self._loop.call_soon(self._read)  # for messages that the channel already holds

    def send(self, message: Model) -> None:
        if self.closed.done():
            return
        waiting = bool(self._unsent)
        self._unsent += json.dumps(message.model_dump(), separators=(",", ":")).encode() + b"\n"
        if not waiting:
            self._write()
            if self._unsent:
                self._loop.add_writer(self.channel.fileno(), self._write_more)

    def take_socket(self) -> socket.socket:
        taken = socket.socket(fileno=self.channel.take_descriptor())
        taken.setblocking(False)
        return taken

    def close(self) -> None:
        if not self.closed.done():
            self._loop.remove_reader(self.channel.fileno())
            self._loop.remove_writer(self.channel.fileno())
            self.channel.close()
            self._unsent.clear()
            self.closed.set_result(None)

    def _write(self) -> None:
        try:
            del self._unsent[: self.channel.socket.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self.close()

    def _write_more(self) -> None:
        self._write()
        if not self._unsent and not self.closed.done():
            self._loop.remove_writer(self.channel.fileno())

    def _read(self) -> None:
        try:
            for message in self.channel.drain():
                self._receive(self._messages.validate_python(message))
        except ChannelClosed:
            self.close()
        except ValidationError:
            logs.error("the gateway was sent a message that it does not know")
            self.close()
        except Exception:
            # The lost message may have been a revocation, so nothing can go on.
            logs.exception("the gateway failed to act on a message")
            self.close()
