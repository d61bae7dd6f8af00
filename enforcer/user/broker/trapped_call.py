"""One trapped syscall: its arguments, copied once, and the replies that the broker can give."""

import errno
import os
import threading
from typing import NamedTuple, NoReturn

from enforcer.kernel.ptrace import MemoryReader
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
    """Reply: let the kernel run the call (SECCOMP_USER_NOTIF_FLAG_CONTINUE).

    Another thread can rewrite the call's pointer arguments first, so use it only where the call is
    safe whatever they point to.
    """


class Offloaded:
    """No reply yet: a worker thread will send it."""


class AwaitsUser(OSError):
    """The user is being asked, and the loop retries the call once they answer.

    It is an EACCES, so that any other handler treats it as a refusal.
    """

    def __init__(self, question: int) -> None:
        super().__init__(errno.EACCES, os.strerror(errno.EACCES))
        self.question = question


class AddFd(NamedTuple):
    """Reply: install this descriptor in the caller and return it (SECCOMP_IOCTL_NOTIF_ADDFD)."""

    descriptor: int
    close_on_exec: bool


# None is success. A failure is an OSError.
Answer = type[Continue] | type[Offloaded] | AddFd | None


def fail(code: int) -> NoReturn:
    raise OSError(code, os.strerror(code))


def as_int(word: int) -> int:
    """Converts a register's value to the C `int` that the kernel reads it as."""
    return (word & 0x7FFFFFFF) - (word & 0x80000000)


class Call:
    """A syscall that waits for the broker's reply, and the descriptors opened to serve it."""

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
        self.lock_generation = 0  # ChangeLock.generation before its paths were resolved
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
        """Fails if the call is no longer pending, since its thread id may then have been reused."""
        self._listener.require_waiting(self.id)

    def yield_to_signals(self) -> None:
        """Fails with ERESTARTSYS if the caller has a signal pending.

        Only fatal signals interrupt a call that we have received. This code makes the kernel run
        the handler, then restart the call or give EINTR. With no signal pending, the caller would
        see the raw code.
        """
        pending = int(self.status(b"SigPnd")[0], 16)
        if self.status(b"Threads") == [b"1"]:
            pending |= int(self.status(b"ShdPnd")[0], 16)
        if pending & ~int(self.status(b"SigBlk")[0], 16):
            fail(_ERESTARTSYS)

    @property
    def pid(self) -> int:
        """Saves are keyed by process, since their steps can come from different threads."""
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
        """Closes the descriptor once the call is answered."""
        self._to_close.append(descriptor)
        return descriptor

    def close_dirent_later(self, dirent: Dirent) -> Dirent:
        self.close_later(dirent.dirfd)
        return dirent

    def close(self) -> None:
        for descriptor in self._to_close:
            os.close(descriptor)
