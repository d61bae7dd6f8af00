"""Gets undo data onto the disk, so that it outlasts a power cut."""

import contextlib
import errno
import os
import stat
import threading
import time
from collections.abc import Callable, Collection

from enforcer.kernel import copying
from enforcer.kernel.file_calls import sync_file_system
from enforcer.user.lib.undo import file_access

# The rate at which changes may wait for their own sync. If all did, `rm -r` would take many times
# as long.
BURST, PER_SECOND = 100, 10
_DELAY_SECONDS = 0.2
_MAX_SINGLY = 64


class Syncer:
    def __init__(self, directory: int, log: int) -> None:
        self._directory = directory
        self._log = log
        self._allowance, self._counted_at = float(BURST), time.monotonic()
        self._lock = threading.Lock()
        self._names: list[str] = []  # of content that is not synced yet
        self._timer: threading.Timer | None = None
        self._has_synced = False

    def sync(self, name: str | None, *, may_wait: bool) -> bool:
        """Syncs the log and the named content, now or soon. Returns whether it did so now."""
        names, now = [name] if name else [], time.monotonic()
        self._allowance = min(BURST, self._allowance + (now - self._counted_at) * PER_SECOND)
        self._counted_at = now
        if may_wait and self._allowance >= 1:
            self._allowance -= 1
            self._sync(names)
            return True
        with self._lock:
            self._names += names
            if self._timer is None:
                self._start_timer()
        return False

    def finish(self) -> None:
        with self._lock:
            names, self._names = self._names, []
            if self._timer:
                self._timer.cancel()
        self._sync(names)

    def _start_timer(self) -> None:
        self._timer = threading.Timer(_DELAY_SECONDS, self._sync_waiting)
        self._timer.daemon = True
        self._timer.start()

    def _sync_waiting(self) -> None:
        with self._lock:
            names, self._names, self._timer = self._names, [], None
        self._sync(names)

    def _sync(self, names: list[str]) -> None:
        # If this fails, only a power cut can harm the data, and its digest would show that.
        with contextlib.suppress(OSError):
            if len(names) > _MAX_SINGLY:
                sync_file_system(self._directory)
                return
            if names or not self._has_synced:
                self._has_synced = True
                for name in names:
                    with contextlib.suppress(OSError):  # evicted, or linked and unreadable
                        _sync_and_close(os.open(name, os.O_RDONLY, dir_fd=self._directory))
                os.fsync(self._directory)
            os.fdatasync(self._log)


def sync_paths(host: int, paths: Collection[str]) -> None:
    """Syncs these files and their directories or, where that is quicker, their file systems."""
    directories, devices = {path.rpartition("/")[0] for path in paths}, set()
    is_few = len(paths) <= _MAX_SINGLY
    for path in (*paths, *directories) if is_few else directories:
        try:
            with file_access.node(host, path) as node:
                status = os.fstat(node)
                is_file = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
                if is_file and (is_few or status.st_dev not in devices):
                    _sync_and_close(copying.reader(node), os.fsync if is_few else sync_file_system)
                    devices.add(status.st_dev)
        except OSError as error:
            if error.errno not in (*file_access.ABSENT, errno.EACCES, errno.EPERM, errno.EINVAL):
                raise


def _sync_and_close(file: int, sync: Callable[[int], None] = os.fsync) -> None:
    try:
        sync(file)
    finally:
        os.close(file)
