"""A file lock among a run's brokers, so that none changes a tree that another is checking."""

import fcntl
import mmap
import os
from collections.abc import Callable

_TOKEN_BYTES = 8


class RunLock:
    def __init__(self, directory: int, on_other_broker: Callable[[], None]) -> None:
        """`directory` is the run's undo directory.

        `on_other_broker` is called on locking, if another broker has held the lock since we last
        did.
        """
        self._on_other_broker = on_other_broker
        self._token = os.urandom(_TOKEN_BYTES)
        self._file = os.open("turn", os.O_RDWR | os.O_CREAT, 0o600, dir_fd=directory)
        os.fchmod(self._file, 0o600)  # whatever the umask
        os.posix_fallocate(self._file, 0, _TOKEN_BYTES)
        self._last = mmap.mmap(self._file, _TOKEN_BYTES)

    def __enter__(self) -> bool:
        """Returns whether another broker has held the lock since we last did."""
        fcntl.flock(self._file, fcntl.LOCK_EX)
        if other_broker_ran := self._last[:] != self._token:
            self._last[:] = self._token
            self._on_other_broker()
        return other_broker_ran

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)
