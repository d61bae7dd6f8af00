"""Replaces the thread that serves the sandbox when one task blocks it for too long.

A call on a file system that has stopped responding cannot be interrupted. So its thread is left to
finish that task whenever it can, and a new one takes over the loop.
"""

import os
import select
import threading
from collections.abc import Callable, Collection
from typing import TypeVar

from enforcer.kernel import process

MAX_STUCK_THREADS = 1000
_TIMEOUT_MILLISECONDS = 25
# While one thread is stuck, more calls are likely to follow it.
_SHORT_TIMEOUT_MILLISECONDS = 3

Argument = TypeVar("Argument")


class ThreadWatchdog:
    def __init__(self, serve: Callable[[], None]) -> None:
        """`serve` must run whatever can block through `run_task`, and return if that is False."""
        self._serve = serve
        self._wakeup = os.eventfd(0, os.EFD_CLOEXEC)
        self._is_asleep = False
        self._count = 0
        # The running task. If the watchdog pops it first, its thread is replaced.
        self._tasks: dict[int, bool] = {}
        self._serving_thread: int | None = None
        self._threads: set[threading.Thread] = set()
        self._errors: list[BaseException] = []

    def run_task(self, task: Callable[[Argument], None], argument: Argument) -> bool:
        """Returns False if another thread has taken over meanwhile."""
        self._count = number = self._count + 1
        self._tasks[number] = True
        if self._is_asleep:
            self._is_asleep = False
            os.eventfd_write(self._wakeup, 1)
        task(argument)
        return self._tasks.pop(number, False)

    def is_serving_thread(self) -> bool:
        return self._serving_thread == threading.get_ident()

    def watch(self, until: Collection[int]) -> None:
        """Runs until one of these descriptors is readable.

        Re-raises a serving thread's exception.
        """
        poller = select.poll()
        for descriptor in (self._wakeup, *until):
            poller.register(descriptor, select.POLLIN)
        self._start()
        while not self._errors:
            seen = self._count
            timeout = (
                _SHORT_TIMEOUT_MILLISECONDS if len(self._threads) > 1 else _TIMEOUT_MILLISECONDS
            )
            ready = dict(poller.poll(None if self._is_asleep else timeout))
            if ready.pop(self._wakeup, 0):
                os.eventfd_read(self._wakeup)
                self._is_asleep = False
            elif self._count == seen and not ready:
                self._replace_or_sleep(seen)
            if ready:
                break
        if self._errors:
            raise self._errors[0]

    def _replace_or_sleep(self, task: int) -> None:
        if not self._tasks:
            self._is_asleep = True
            if self._count != task:  # a task began before it could see the flag
                self._is_asleep = False
        elif len(self._threads) <= MAX_STUCK_THREADS and self._tasks.pop(task, False):
            self._serving_thread = None
            self._start()

    def _start(self) -> None:
        thread = threading.Thread(target=self._work, daemon=True)
        self._threads.add(thread)
        thread.start()

    def _work(self) -> None:
        try:
            process.unshare(process.CLONE_FS)  # each thread sets the umask of its own caller
            self._serving_thread = threading.get_ident()
            self._serve()
        except BaseException as error:
            self._errors.append(error)
            os.eventfd_write(self._wakeup, 1)
        finally:
            self._threads.discard(threading.current_thread())
