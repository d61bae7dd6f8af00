"""Takes trapped calls from the kernel before a signal can interrupt them.

Until a call is received, a handler without SA_RESTART makes it fail with EINTR, which no program
expects of `open` or `mkdir`. The broker cannot receive while it serves another call, so a child
process does, and queues the calls in a pipe. A thread would wait for the interpreter's lock, and
be scheduled as part of the busy broker.

The detour makes a bulk write a sixth slower. So the child gets a quota of calls, which is topped up
only while callers take turns or are being interrupted. Once it is used up, the broker receives.
"""

import contextlib
import gc
import os
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from enforcer.errors import EnforcerError
from enforcer.kernel import process
from enforcer.kernel.seccomp import NOTIFICATION_BYTES, Listener, Notification, parse_notification

_QUOTA_AFTER_NEW_CALLER = 256
_QUOTA_AFTER_INTERRUPTION = 8192
_START_MILLISECONDS = 100


class Receiver:
    """One thread at a time calls `receive`, when `descriptor` is readable."""

    def __init__(self, listener: Listener) -> None:
        self.descriptor = listener.descriptor  # any `receive` may change it
        self._listener = listener
        self._child: _Child | None = None
        self._quota = 0
        self._next_id: int | None = None
        self._last_caller = 0

    def receive(self) -> Notification | None:
        if self._quota and self._child:
            call = self._child.next_call()
            self._quota -= 1
            if not self._quota:
                self.descriptor = self._listener.descriptor
        elif received := self._listener.receive():
            call = received
        else:
            return None
        if self._next_id is None:
            self._start_child()
        elif call.id != self._next_id:  # the kernel numbers calls in order, so one was withdrawn
            self._top_up(_QUOTA_AFTER_INTERRUPTION)
        elif call.tid != self._last_caller:
            self._top_up(_QUOTA_AFTER_NEW_CALLER)
        self._next_id, self._last_caller = call.id + 1, call.tid
        return call

    def close(self) -> None:
        if self._child:
            self._child.end()

    def _start_child(self) -> None:
        """At the first call: a run that makes none pays nothing, and no file is open yet that the
        child would keep busy. With no child, calls are only received later."""
        with contextlib.suppress(OSError, RuntimeError):
            self._child = _Child(self._listener)
            _poll(self._child.calls, _START_MILLISECONDS)
        self._top_up(_QUOTA_AFTER_NEW_CALLER)

    def _top_up(self, quota: int) -> None:
        if self._quota < quota // 2 and self._child and self._child.is_ready():
            self._child.add_quota(quota - self._quota)
            self._quota, self.descriptor = quota, self._child.calls


class _Child:
    def __init__(self, listener: Listener) -> None:
        self._is_ready = False
        # The child is killed when the thread that forked it ends, so that one must last.
        self._parent_thread = ThreadPoolExecutor(1)
        with contextlib.ExitStack() as on_failure:
            self._quota = os.eventfd(0)
            on_failure.callback(os.close, self._quota)
            self.calls, queue = os.pipe()
            on_failure.callback(os.close, self.calls)
            try:
                self._pid = self._parent_thread.submit(_fork, listener, self._quota, queue).result()
            finally:
                os.close(queue)
            on_failure.pop_all()

    def is_ready(self) -> bool:
        if not self._is_ready and _poll(self.calls, 0):
            self._is_ready = bool(os.read(self.calls, 1))
        return self._is_ready

    def add_quota(self, calls: int) -> None:
        os.eventfd_write(self._quota, calls)

    def next_call(self) -> Notification:
        if raw := os.read(self.calls, NOTIFICATION_BYTES):
            return parse_notification(raw)
        # It may have taken a call with it, which would then wait for ever.
        raise EnforcerError("the process that receives its calls has died")

    def end(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        self._parent_thread.submit(os.waitpid, self._pid, 0)  # the run's end need not wait


def _fork(listener: Listener, quota: int, queue: int) -> int:
    broker = os.getpid()
    if pid := os.fork():
        return pid
    try:
        gc.disable()  # an inherited object must never be finalised
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        process.prctl(process.PR_SET_PDEATHSIG, signal.SIGKILL)
        process.prctl(process.PR_SET_NAME, b"enforcer-recv")
        process.close_all_but({listener.descriptor, quota, queue})
        # The scheduler shares time out by session, and the broker uses up that of its own.
        os.setsid()
        if os.getppid() == broker:
            os.write(queue, b"\0")
            _forward(listener, quota, queue)
    finally:
        os._exit(1)


def _forward(listener: Listener, quota: int, queue: int) -> NoReturn:
    while True:
        for _ in range(os.eventfd_read(quota)):
            while not (raw := listener.receive_raw()):
                if _poll(listener.descriptor, 0) & select.POLLHUP:
                    signal.pause()  # the sandbox is gone, and the broker is about to end us
            os.write(queue, raw)


def _poll(descriptor: int, milliseconds: int) -> int:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return next((events for _, events in poller.poll(milliseconds)), 0)
