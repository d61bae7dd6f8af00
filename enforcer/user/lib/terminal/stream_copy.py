"""Copies between our standard streams and the run's pipes.

Our caller shares those streams, so they must stay blocking. Each copy has a thread instead: a
reader that stalls holds up its own stream and nothing else.
"""

import _thread
import errno
import os
import select
import stat
from collections.abc import Callable

_CHUNK = 1 << 17

Read = Callable[[], bytes]  # empty at the end
Send = Callable[[bytes], None]


def copy(read: Read, send: Send) -> None:
    while data := read():
        send(data)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            wait_ready(descriptor, select.POLLOUT, None)


def wait_ready(descriptor: int, event: int, seconds: float | None) -> bool:
    poller = select.poll()
    poller.register(descriptor, event)
    return bool(poller.poll(None if seconds is None else max(seconds, 0) * 1000))


class InputCopier:
    """Copies our stdin into `pipe`, until either ends."""

    def __init__(self, pipe: int, work: Callable[[Read, Send], None] = copy) -> None:
        """`work` may send from several threads, and each piece arrives whole."""
        self._pipe = pipe
        self._work = work
        self._sending = _thread.allocate_lock()
        self._is_open = True
        self._lock = _thread.allocate_lock()
        self._position = 0
        # For a file: a second reading end, which tells how much the command left unread.
        self._unread_probe: int | None = None
        try:
            if stat.S_ISREG(os.fstat(0).st_mode):
                self._position = os.lseek(0, 0, os.SEEK_CUR)
                self._unread_probe = os.open(f"/proc/self/fd/{pipe}", os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            pass  # Then it is read like a pipe.
        os.set_blocking(pipe, False)
        _thread.start_new_thread(self._copy, ())

    def finish(self) -> None:
        """If stdin is a file, seeks to just after what the command read, as `while read ...; done <
        list` needs."""
        if self._unread_probe is not None:
            self._lock.acquire()
            try:
                unread = len(os.read(self._unread_probe, 1 << 20))
            except BlockingIOError:
                unread = 0
            os.lseek(0, max(self._position - unread, 0), os.SEEK_SET)

    def _copy(self) -> None:
        try:
            self._work(self._read, self._send)
        except OSError:
            return  # The command stopped reading, or stdin cannot be read: its input ends here.
        finally:
            with self._sending:
                self._is_open = False
                os.close(self._pipe)

    def _send(self, data: bytes) -> None:
        with self._sending:
            if not self._is_open:
                raise OSError(errno.EPIPE, "the input has ended")
            rest = memoryview(data)
            while rest:
                rest = rest[self._write(rest) :]

    def _read(self) -> bytes:
        if self._unread_probe is not None:
            return os.pread(0, _CHUNK, self._position)
        while True:
            try:
                return os.read(0, _CHUNK)
            except BlockingIOError:
                wait_ready(0, select.POLLIN, None)

    def _write(self, data: memoryview) -> int:
        wait_ready(self._pipe, select.POLLOUT, None)
        with self._lock:
            try:
                count = os.write(self._pipe, data)
            except BlockingIOError:
                return 0
            self._position += count
        return count


class OutputCopier:
    """Copies `pipe` to one of our streams. If that stream breaks, the pipe is closed, so the
    command sees the same error as it would outside a run."""

    def __init__(self, pipe: int, target: int, transform: Callable[[bytes], bytes] = bytes) -> None:
        """`transform` returns what to pass on of each piece. It gets an empty one at the end."""
        self._transform = transform
        self.target = target
        self.error: OSError | None = None
        self._pipe = pipe
        self._finishing, self._finish = os.pipe()
        self._running = _thread.allocate_lock()
        self._running.acquire()
        os.set_blocking(pipe, False)
        _thread.start_new_thread(self._copy, ())

    def finish(self) -> None:
        """Pass on what is in the pipe now, without waiting for its end."""
        os.close(self._finish)
        with self._running:
            os.close(self._finishing)

    def when_done(self, action: Callable[[], None]) -> None:
        def wait() -> None:
            with self._running:
                action()

        _thread.start_new_thread(wait, ())

    def _copy(self) -> None:
        poller = select.poll()
        poller.register(self._pipe, select.POLLIN)
        poller.register(self._finishing, select.POLLIN)
        try:
            while self._pipe in dict(poller.poll()) and (data := os.read(self._pipe, _CHUNK)):
                write_all(self.target, self._transform(data))
            write_all(self.target, self._transform(b""))
        except (BrokenPipeError, ConnectionResetError):
            pass
        except OSError as error:
            self.error = error
        finally:
            os.close(self._pipe)
            self._running.release()
