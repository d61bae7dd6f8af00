"""Copies between our standard streams and the run's pipes.

Our caller shares those streams, so they must stay blocking. Each copy has a thread instead: a
reader that stalls holds up its own stream and nothing else.
"""

import _thread
import os
import select

_CHUNK = 1 << 17


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            ready(descriptor, select.POLLOUT, None)


def ready(descriptor: int, event: int, seconds: float | None) -> bool:
    poller = select.poll()
    poller.register(descriptor, event)
    return bool(poller.poll(None if seconds is None else max(seconds, 0) * 1000))


class InputPump:
    """From our stdin into `pipe`, until either ends."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        _thread.start_new_thread(self._copy, ())

    def _copy(self) -> None:
        try:
            while ready(0, select.POLLIN, None):
                try:
                    data = os.read(0, _CHUNK)
                except BlockingIOError:
                    continue
                if not data:
                    return
                write_all(self._pipe, data)
        except OSError:
            return  # The command stopped reading, or stdin cannot be read: its input ends here.
        finally:
            os.close(self._pipe)


class OutputPump:
    """From `pipe` to one of our streams. If that breaks, so does the pipe, as it would bare."""

    def __init__(self, pipe: int, target: int) -> None:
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
        self._running.acquire()
        os.close(self._finishing)

    def _copy(self) -> None:
        poller = select.poll()
        poller.register(self._pipe, select.POLLIN)
        poller.register(self._finishing, select.POLLIN)
        try:
            while self._pipe in dict(poller.poll()) and (data := os.read(self._pipe, _CHUNK)):
                write_all(self.target, data)
        except (BrokenPipeError, ConnectionResetError):
            pass
        except OSError as error:
            self.error = error
        finally:
            os.close(self._pipe)
            self._running.release()
