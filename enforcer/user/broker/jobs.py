"""Runs work on a granted file that may be too slow for the broker's loop.

A job is a generator. Its steps run in the loop, and only what it passes to `off_loop` runs in a
thread. Calls on the job's path are postponed until it is over.
"""

from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from enforcer.user.lib.guard.postponed import Postponed

QUICK_BYTES = 1 << 20

Result = TypeVar("Result")
Steps = Generator[Future[Any], None, Result]

_threads = ThreadPoolExecutor(4)


def off_loop(size: int, work: Callable[[], Result]) -> Steps[Result]:
    """`size` is how many bytes the work goes through."""
    if size <= QUICK_BYTES:
        return work()
    future = _threads.submit(work)
    yield future
    return future.result()


def wait_for(steps: Steps[Result]) -> Result:
    """Runs the steps to their end, blocking the loop.

    For rare work that cannot be left half done.
    """
    try:
        while True:
            next(steps).exception()
    except StopIteration as end:
        result: Result = end.value
        return result


@dataclass
class _Job:
    path: str
    steps: Steps[None]
    awaited: Future[Any]


class Jobs:
    def __init__(self) -> None:
        self._running: list[_Job] = []
        self._errors: dict[str, OSError] = {}

    def __bool__(self) -> bool:
        return bool(self._running)

    def start(self, path: str, steps: Steps[None]) -> None:
        if awaited := next(steps, None):
            self._running.append(_Job(path, steps, awaited))

    def run_first(self, path: str, steps: Steps[None]) -> None:
        """Starts work that a call depends on.

        If it fails later, the call's retry gets the error.
        """
        self.start(path, steps)
        self.require_idle(path)

    def is_busy(self, path: str) -> bool:
        return any(job.path == path for job in self._running)

    def require_idle(self, path: str) -> None:
        if self.is_busy(path):
            raise Postponed
        if error := self._errors.pop(path, None):
            raise error

    def advance(self) -> None:
        for job in [job for job in self._running if job.awaited.done()]:
            self._running.remove(job)
            try:
                self.start(job.path, job.steps)
            except OSError as error:
                self._errors[job.path] = error

    def finish(self) -> None:
        while self._running:
            self._running[0].awaited.exception()
            self.advance()
