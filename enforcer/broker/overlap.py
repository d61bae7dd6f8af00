"""Notices that someone else wrote a file while the run had it open.

The kernel does not say who writes. But if writers closed the file more often than the run opened
it, one of them was not the run.
"""

import contextlib
import os

from enforcer.broker.jobs import QUICK_BYTES
from enforcer.broker.watches import Watches

_MAX_VERSIONS = 8


class Overlap:
    def __init__(self, watches: Watches, file: int) -> None:
        """`file` is a read descriptor."""
        # Content that the file had at some close, and no longer begins with.
        self.overwritten: list[bytes] = []
        self._watches = watches
        self._file = file
        self._opens = self._closes = 0
        self._can_overwrite = False
        self._content = b""
        self._watch: int | None = None
        with contextlib.suppress(OSError):  # the user has no more watches
            self._watch = watches.add_file(file)

    def opened(self, flags: int) -> None:
        self._opens += 1
        self._can_overwrite |= not flags & os.O_APPEND

    def look(self) -> None:
        if self._watch is None or self._watches.closes[self._watch] == self._closes:
            return
        self._closes = self._watches.closes[self._watch]
        if not self._can_overwrite:
            return
        content = os.pread(self._file, QUICK_BYTES, 0)
        if not content.startswith(self._content) and len(self.overwritten) < _MAX_VERSIONS:
            self.overwritten.append(self._content)
        self._content = content if os.fstat(self._file).st_size <= QUICK_BYTES else b""

    def end(self) -> bool:
        """Returns whether someone else wrote."""
        if self._watch is None:
            return False
        self._watches.read()
        self.look()
        self._watches.remove_file(self._watch)
        return self._closes > self._opens
