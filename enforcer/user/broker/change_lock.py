"""Lets one thread at a time check and change the host's files.

A call resolves its paths first, since that is where it may hang, and only then takes the lock. If
anything else has held the lock meanwhile, it resolves them again. A call that stays within the
run's private files needs only `private_lock`.
"""

import os
import stat
import threading
from collections.abc import Callable

from enforcer.user.broker.context import Context
from enforcer.user.broker.fs_probe import FilesystemProbe
from enforcer.user.broker.layout import Zone
from enforcer.user.broker.resolve import ResolvedPath
from enforcer.user.broker.trapped_call import Call

_STREAMS = (stat.S_IFCHR, stat.S_IFIFO, stat.S_IFSOCK)


class LockBusy(Exception):
    """Another thread has the lock. The call is retried once that releases it."""


class StalePaths(Exception):
    """The call now has the lock, but the paths that it resolved may have changed."""


class ChangeLock:
    """Takes this broker's mutex and then the run lock, for the length of one call."""

    def __init__(
        self, context: Context, probe: FilesystemProbe, is_serving_thread: Callable[[], bool]
    ) -> None:
        self.generation = 0  # how many times the lock has been released
        # Guards the broker's state and its reads from the monitor. Other brokers are kept out by
        # `context.run_lock`, which is taken only inside it.
        self.mutex = threading.Lock()
        # Held by a call on private files, and by whatever changes which files are private.
        self.private_lock = threading.Lock()
        # Signalled when a replaced thread releases the mutex.
        self.released_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._context = context
        self._probe = probe
        self._is_serving_thread = is_serving_thread

    def acquire(self, call: Call, *places: ResolvedPath, changes: bool = True) -> None:
        """Locks until `release`. Raises LockBusy or StalePaths."""
        if call.has_lock:
            return
        self.private_lock.acquire()
        call.has_private_lock = True
        if all(map(self._is_private, places)):
            return
        self.release(call)
        for resolved in places if changes else ():
            self._probe.wait_until_responsive(resolved)
        if not self._try_lock(call):
            raise LockBusy

    def try_acquire(self, call: Call, path: str) -> bool:
        """Locks for an unresolved path, if the lock is free and the lookup cannot block."""
        is_local = self._probe.is_local(path.rpartition("/")[0])
        return is_local and (call.has_lock or self._try_lock(call))

    def release(self, call: Call) -> None:
        if call.has_private_lock:
            call.has_private_lock = False
            self.private_lock.release()
        elif call.has_lock:
            call.has_lock, call.lock_generation = False, self.generation + 1
            try:
                self._context.run_lock.__exit__()
            finally:
                self.release_mutex()

    def release_mutex(self) -> None:
        self.generation += 1
        self.mutex.release()
        if not self._is_serving_thread():
            os.eventfd_write(self.released_fd, 1)

    def _try_lock(self, call: Call) -> bool:
        if not self.mutex.acquire(False):
            return False
        call.has_lock = True
        other_broker_ran = self._context.run_lock.__enter__()
        # After a long wait, the caller may be gone as well.
        if (
            other_broker_ran
            or call.lock_generation != self.generation
            or not self._is_serving_thread()
        ):
            raise StalePaths
        return True

    def _is_private(self, resolved: ResolvedPath) -> bool:
        if resolved.via_fd:
            return resolved.status is not None and stat.S_IFMT(resolved.status.st_mode) in _STREAMS
        zone = self._context.layout.zone(resolved.path)
        if zone is Zone.SCRATCH or zone is Zone.CACHE:
            return not self._context.monitor.was_granted(resolved.path)
        return zone is Zone.SYSTEM
