"""One trapped call: its arguments, copied once, and what the broker can answer."""

import errno
import os
import threading
from typing import NamedTuple, NoReturn

from enforcer.kernel.process import MemoryReader
from enforcer.kernel.seccomp import Listener, Notification
from enforcer.user.lib.guard.dirent import Dirent

PATH_MAX = 4096
_SHORT_PATH = 256
_ERESTARTSYS = 512


class _Thread(threading.local):
    def __init__(self) -> None:
        self.memory = MemoryReader(65536)


_thread = _Thread()


class Continue:
    """Let the kernel run the call. Only where that is safe whatever its pointers say by then."""


class Offloaded:
    """Another thread will answer."""


class AwaitsUser(OSError):
    """The user is being asked. Uncaught, it is a refusal; the loop decides the call afresh."""

    def __init__(self, question: int) -> None:
        super().__init__(errno.EACCES, os.strerror(errno.EACCES))
        self.question = question


class AddFd(NamedTuple):
    descriptor: int
    close_on_exec: bool


# None is success. A failure is an OSError.
Answer = type[Continue] | type[Offloaded] | AddFd | None


def fail(code: int) -> NoReturn:
    raise OSError(code, os.strerror(code))


def as_int(word: int) -> int:
    """A register as the C `int` that the kernel takes it for."""
    return (word & 0x7FFFFFFF) - (word & 0x80000000)


class Call:
    __slots__ = (
        "_listener",
        "_status",
        "_to_close",
        "has_lock",
        "has_private_lock",
        "id",
        "lock_generation",
        "may_ask",
        "tid",
        "unlinks",
    )

    def __init__(self, listener: Listener, notification: Notification) -> None:
        self.id = notification.id
        self.tid = notification.tid
        self.may_ask = True
        self.unlinks = False  # for the wording of a question to the user
        self.lock_generation = 0  # how many were over when it began to find its paths
        self.has_lock = self.has_private_lock = False
        self._listener = listener
        self._status = b""
        self._to_close: list[int] = []

    def read_memory(self, address: int, size: int) -> bytes:
        data = _thread.memory.read(self.tid, address, size) if size else b""
        if len(data) < size:
            fail(errno.EFAULT)
        self.require_waiting()
        return data

    def read_string(self, address: int) -> str:
        data = _thread.memory.read(self.tid, address, _SHORT_PATH)
        if b"\0" not in data:
            data = _thread.memory.read(self.tid, address, PATH_MAX)
        end = data.find(0)
        if end < 0:
            fail(errno.ENAMETOOLONG if len(data) == PATH_MAX else errno.EFAULT)
        self.require_waiting()
        return os.fsdecode(data[:end])

    def require_waiting(self) -> None:
        self._listener.require_waiting(self.id)

    def yield_to_signals(self) -> None:
        """A call that we hold hears only fatal signals. This lets the kernel run a handler, and
        then restart the call or give EINTR. With no signal, the caller would see the code."""
        pending = int(self.status(b"SigPnd")[0], 16)
        if self.status(b"Threads") == [b"1"]:
            pending |= int(self.status(b"ShdPnd")[0], 16)
        if pending & ~int(self.status(b"SigBlk")[0], 16):
            fail(_ERESTARTSYS)

    @property
    def pid(self) -> int:
        """The steps of one save can come from different threads, so they go by process."""
        return int(self.status(b"Tgid")[0])

    def status(self, name: bytes) -> list[bytes]:
        if not self._status:
            self._status = self.read_proc("status")
        start = self._status.index(b"\n" + name + b":") + len(name) + 2
        return self._status[start : self._status.index(b"\n", start)].split()

    def read_proc(self, entry: str) -> bytes:
        descriptor = os.open(f"/proc/{self.tid}/{entry}", os.O_RDONLY)
        try:
            return os.read(descriptor, 8192)
        finally:
            os.close(descriptor)

    def close_later(self, descriptor: int) -> int:
        """Close this once the call is answered."""
        self._to_close.append(descriptor)
        return descriptor

    def close_dirent_later(self, dirent: Dirent) -> Dirent:
        self.close_later(dirent.dirfd)
        return dirent

    def close(self) -> None:
        for descriptor in self._to_close:
            os.close(descriptor)
