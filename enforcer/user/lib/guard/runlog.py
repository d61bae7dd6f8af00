"""The log of JSON lines that a run's brokers share with each other and with the end check.

It lies in `held/`, with the held files. Each line is a list that starts with its kind.
"""

import contextlib
import errno
import json
import os
from collections.abc import Callable
from typing import Any

from enforcer.user.lib.guard.waiting import DIRECTORY

_NAME = f"{DIRECTORY}/guard.v1.jsonl"

LogEntry = list[Any]


class RunLog:
    def __init__(self, run: int) -> None:
        """`run` is the run's undo directory. Use the log only under the run lock."""
        self.readers: list[Callable[[LogEntry], None]] = []
        self._run = run
        self._file: int | None = None
        self._position = 0

    @property
    def has_begun(self) -> bool:
        return self._file is not None

    def begin(self) -> int:
        """Creates the log. Returns the time by the clock that sets file timestamps."""
        with contextlib.suppress(FileExistsError):
            os.mkdir(DIRECTORY, dir_fd=self._run)
        os.chmod(DIRECTORY, 0o700, dir_fd=self._run)  # whatever umask was last adopted
        if self._file is None:
            self._file = os.open(_NAME, os.O_RDWR | os.O_CREAT | os.O_APPEND, dir_fd=self._run)
        os.fchmod(self._file, 0o600)
        return os.fstat(self._file).st_ctime_ns

    def catch_up(self) -> None:
        """Passes the entries that other processes have appended to the readers."""
        if self._file is None:
            try:
                self._file = os.open(_NAME, os.O_RDWR | os.O_APPEND, dir_fd=self._run)
            except FileNotFoundError:
                return
        with open(self._file, "rb", closefd=False) as file:
            file.seek(self._position)
            for line in file:
                if line.endswith(b"]\n"):
                    self._dispatch(json.loads(line))
                    self._position += len(line)

    def append(self, *entry: object) -> None:
        """The entry takes effect, in this process too, only once it is written."""
        self.catch_up()
        if self._file is None:
            self.begin()
        assert self._file is not None
        line = json.dumps(entry, separators=(",", ":")).encode() + b"\n"
        os.ftruncate(self._file, self._position)  # a writer that died may have left half a line
        if os.write(self._file, line) < len(line):
            raise OSError(errno.ENOSPC, "the state directory is full")
        self._position += len(line)
        self._dispatch(json.loads(line))

    def _dispatch(self, entry: LogEntry) -> None:
        for reader in self.readers:
            reader(entry)
