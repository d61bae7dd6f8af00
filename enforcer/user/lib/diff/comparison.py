"""Reads and diffs the two sides of a change, with notes on what a diff cannot show."""

import os
import stat
from collections.abc import Iterator

from enforcer.text import counted
from enforcer.user.lib.accept.hunks import Hunk, hunks, line_count
from enforcer.user.lib.diff.changes import Change, Side
from enforcer.user.lib.undo.sources import reading

MAX_BYTES = 64 << 20
MAX_LINES = 1_000_000
_SNIFFED = 8000  # as git does
_UNUSUAL = stat.S_ISUID | stat.S_ISGID | stat.S_IWOTH
_TYPES = {stat.S_IFDIR: "directory", stat.S_IFIFO: "named pipe", stat.S_IFSOCK: "socket"}


class _WithheldError(Exception):
    """Why some content cannot be shown."""


class Comparison:
    def __init__(self, host: int, change: Change) -> None:
        self.change = change
        state = change.sides[0].state
        # Anything else has no place in a patch.
        self.is_file = state.is_regular or stat.S_ISLNK(state.mode)
        self.withheld = ""
        self.old = self.new = b""
        if self.is_file and not (change.has_same_content and state.is_regular):
            try:
                if change.is_hidden:
                    raise _WithheldError("it is a hidden file")
                self.old, self.new = _read(host, change.old, "old"), _read(host, change.new, "new")
            except _WithheldError as error:
                self.withheld = str(error)
        self.is_binary = any(b"\0" in data[:_SNIFFED] for data in (self.old, self.new))
        self.hunks: list[Hunk] = []
        if max(map(line_count, (self.old, self.new))) > MAX_LINES and not self.is_binary:
            self.withheld = f"it has more than {MAX_LINES:,} lines"
        elif not self.is_binary:
            self.hunks = list(hunks(self.old, self.new))

    @property
    def is_exact(self) -> bool:
        return not (self.withheld or self.change.shows_present or self.change.other_names)

    def count(self, sign: str) -> int:
        return sum(len(lines) for hunk in self.hunks for each, lines in hunk.parts if each == sign)

    @property
    def size_summary(self) -> str:
        """The size of the change, such as `+3 -1`."""
        change = self.change
        if self.withheld or change.has_same_content or not self.is_file:
            return ""
        if self.is_binary:
            return f"binary, {len(self.old):,} -> {len(self.new):,} bytes"
        return f"+{self.count('+'):,} -{self.count('-'):,}"

    def notes(self) -> Iterator[str]:
        change = self.change
        old, new = (side and side.state.mode for side in (change.old, change.new))
        if not self.is_file:
            yield f"{change.kind} {_TYPES.get(stat.S_IFMT(new or old or 0), 'device')}"
        if old and new and old != new:
            yield f"mode {stat.S_IMODE(old):03o} -> {stat.S_IMODE(new):03o}"
        elif new and not old and new & _UNUSUAL and not stat.S_ISLNK(new):
            yield f"mode {stat.S_IMODE(new):03o}"
        if change.other_names:
            yield f"hard-linked: {counted(change.other_names, 'other name')} changed too, not shown"
        if self.withheld:
            yield f"{change.kind}, but not shown: {self.withheld}"
        elif change.shows_present:
            yield "changed since the run; this shows it as it is NOW"
        elif change.has_changed_since:
            yield "changed since the run; this shows it as the run left it"


def _read(host: int, side: Side | None, which: str) -> bytes:
    if side is None or not side.state.is_regular:
        return os.fsencode(side.state.target) if side else b""
    if side.source is None and not side.state.size:
        return b""
    if side.source is None:
        gone = "it has changed since, and what the run left is gone"
        raise _WithheldError("its old content was not kept" if which == "old" else gone)
    try:
        with reading(host, side.source.path) as file:
            size = side.source.length or os.fstat(file.fileno()).st_size
            if size > MAX_BYTES:
                raise _WithheldError(f"it is larger than {MAX_BYTES >> 20} MiB")
            return file.read(size)
    except OSError as error:
        raise _WithheldError(f"its {which} content cannot be read: {error.strerror}") from error
