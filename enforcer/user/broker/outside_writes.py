"""Notices that someone else wrote a file while the run had it open.

The kernel does not say who writes. But if writers closed the file more often than the run opened
it, one of them was not the run.
"""

import errno
import os
from collections.abc import Callable

from enforcer.user.broker.jobs import QUICK_BYTES
from enforcer.user.broker.watches import Watches
from enforcer.user.lib.guard.held import stamp_of

_MAX_VERSIONS = 8
_LIMITS = {errno.EMFILE: "max_user_instances", errno.ENOSPC: "max_user_watches"}


def why_unwatched(error: OSError) -> str:
    limit = _LIMITS.get(error.errno or 0)
    cause = f"raise fs.inotify.{limit}" if limit else f"inotify said: {error.strerror}"
    return f"the run could overwrite your edit unnoticed while it has the file open; {cause}"


class OutsideWrites:
    def __init__(self, watches: Watches, file: int, path: str) -> None:
        """`file` is a read descriptor. Raises OSError if it cannot be watched."""
        # Versions that the file had at some close, and that were then overwritten.
        self._overwritten: list[bytes] = []
        self._watches = watches
        self._file = file
        self._opens = self._closes = 0
        self.can_overwrite = False
        self._stamp = ""  # at the last close
        self._content = b""
        self._watch = watches.add_file(file, os.path.dirname(path))

    def note_open(self, flags: int) -> None:
        self._opens += 1
        self.can_overwrite |= not flags & os.O_APPEND

    def sample(self) -> None:
        """Takes a snapshot if a writer has closed the file since the last one."""
        if self._watches.closes[self._watch] == self._closes:
            return
        self._closes = self._watches.closes[self._watch]
        self._stamp = stamp_of(os.fstat(self._file))
        if not self.can_overwrite:
            return
        content = os.pread(self._file, QUICK_BYTES, 0)
        if not content.startswith(self._content) and len(self._overwritten) < _MAX_VERSIONS:
            self._overwritten.append(self._content)
        self._content = content if os.fstat(self._file).st_size <= QUICK_BYTES else b""

    def collect(self, is_still_open: Callable[[], bool]) -> list[bytes] | None:
        """Returns the overwritten versions, or None if no one else has written since the last call.

        `is_still_open` tells whether the run still has a descriptor to close.
        """
        self._watches.read()
        self.sample()
        if self._closes < self._opens:
            return None
        own_closes = self._opens - is_still_open()
        if self._closes == own_closes and not self._has_changed_since_closing():
            return None
        self._opens += self._closes - own_closes
        overwritten, self._overwritten, self._content = self._overwritten, [], b""
        return overwritten

    def end(self) -> list[bytes] | None:
        """The last `collect`, once the run has closed the file."""
        overwritten = self.collect(lambda: False)
        self._watches.remove_file(self._watch)
        return overwritten

    def _has_changed_since_closing(self) -> bool:
        """Detects a writer that keeps the file open, and so causes no close event."""
        before, self._stamp = self._stamp, stamp_of(os.fstat(self._file))
        return before != self._stamp
