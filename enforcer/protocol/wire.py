"""One JSON object a line over a Unix stream socket, with descriptors attached.

`enforcer run` imports this at every start, so it uses only the standard library.
"""

import json
import os
import socket
import struct
from collections import deque
from collections.abc import Mapping, Sequence

# Importing `typing` would add several milliseconds to every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Message = dict[str, "Any"]

SMALL = 256 * 1024
# A launch carries a command line and an environment, which the kernel lets grow to megabytes.
LARGE = 16 * 1024 * 1024
MAX_FROM_SANDBOX = 512 * 1024
_MAX_DESCRIPTORS = 8
_CREDENTIALS = struct.Struct("iII")
_ANCILLARY = socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS) + socket.CMSG_SPACE(_CREDENTIALS.size)


class ChannelClosed(Exception):
    """The peer went away, stalled or broke the framing. The conversation is over."""


class Channel:
    """Not thread-safe: threads that share one must lock around `send`."""

    def __init__(self, sock: socket.socket, limit: int = SMALL) -> None:
        self.socket = sock
        self.limit = limit
        # Set from SCM_CREDENTIALS, where the socket has SO_PASSCRED.
        self.sender_pid: int | None = None
        self._partial = bytearray()
        self._messages: deque[Message] = deque()
        self._descriptors: deque[int] = deque()

    @classmethod
    def pair(cls, limit: int = SMALL) -> tuple["Channel", "Channel"]:
        one, other = socket.socketpair()
        return cls(one, limit), cls(other, limit)

    @classmethod
    def from_descriptor(cls, descriptor: int, limit: int = SMALL) -> "Channel":
        return cls(socket.socket(fileno=descriptor), limit)

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: Mapping[str, object], descriptors: Sequence[int] = ()) -> None:
        line = encode(message)
        try:
            if descriptors:
                line = line[socket.send_fds(self.socket, [line], descriptors) :]
            if line:
                self.socket.sendall(line, socket.MSG_NOSIGNAL)
        except OSError as error:
            raise ChannelClosed(str(error)) from error

    def receive(self) -> Message:
        """Wait for one message. Others may have come with it: see `buffered`."""
        while not self._messages:
            self._read()
        return self._messages.popleft()

    def drain(self) -> list[Message]:
        """Read once, for an event loop that saw the socket readable."""
        self._read()
        return self.buffered()

    def buffered(self) -> list[Message]:
        messages = list(self._messages)
        self._messages.clear()
        return messages

    def take_descriptor(self) -> int:
        """The oldest descriptor received. The caller now owns it."""
        if not self._descriptors:
            raise ChannelClosed("a message came without its descriptor")
        return self._descriptors.popleft()

    def close(self) -> None:
        self.socket.close()
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _read(self) -> None:
        try:
            data, ancillary, _, _ = self.socket.recvmsg(65536, _ANCILLARY, socket.MSG_CMSG_CLOEXEC)
        except BlockingIOError:
            return
        except OSError as error:
            raise ChannelClosed(str(error)) from error
        for _, kind, payload in ancillary:
            if kind == socket.SCM_RIGHTS:
                self._descriptors.extend(memoryview(payload).cast("i"))
            elif kind == socket.SCM_CREDENTIALS:
                self.sender_pid = _CREDENTIALS.unpack(payload)[0]
        if not data:
            raise ChannelClosed("the other side closed the connection")
        if len(self._descriptors) > 2 * _MAX_DESCRIPTORS:
            raise ChannelClosed("too many descriptors")
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._extend(end)
            self._messages.append(_decode(self._partial))
            self._partial = bytearray()
        self._extend(rest)

    def _extend(self, data: bytes) -> None:
        self._partial += data
        if len(self._partial) > self.limit:
            raise ChannelClosed(f"a message is longer than {self.limit} bytes")


def encode(message: Mapping[str, object]) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def _decode(line: bytearray) -> Message:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ChannelClosed("a message is not JSON") from error
    if not isinstance(message, dict):
        raise ChannelClosed("a message is not a JSON object")
    return message
