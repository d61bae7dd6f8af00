"""The write log's notes, folded into tables. Times are in nanoseconds since 1970, as on files.

Past a size limit, entries are merged and never dropped, so more is attributed to runs, not less.
"""

import os
from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from enforcer.authority.kinds.base import escape
from enforcer.authority.kinds.path import fixed_prefix
from enforcer.kernel.statx import Status, lstatx
from enforcer.paths import lineage

# A later launch depends on whether these exist, so their removal is noted.
WATCHED = (".git", "pip.conf", "uv.toml", ".npmrc", "npmrc", "settings.json", "config.toml")
MAX_PATHS = 1024  # in each table
MAX_SPANS = 8192  # in all
STILL_RUNNING = 1 << 63

Span = tuple[int, int]
_Value = TypeVar("_Value")


class Note(NamedTuple):
    """A line of the log, after the first."""

    writer: str
    kind: Literal["writable", "tree", "moved", "removed", "twins", "trusted", "end"]
    subject: str = ""
    number: int | None = None  # a time, or a tree's identity; None is the time of the writer's end


class Summary(BaseModel):
    """The first line of the log."""

    version: Literal[1]
    writable: dict[str, list[Span]] = {}  # by the pattern of a write grant
    trees: dict[str, int] = {}  # each granted tree's identity, in case the user renames it
    moved: dict[str, int] = {}  # when a run last moved a directory to this path, or below it
    removed: dict[str, int] = {}  # when it last removed a watched name here, or below
    twins: dict[str, int] = {}  # when it last wrote a hard-linked file; by `hardlink_key`
    trusted: dict[str, int] = {}  # when the user last trusted this path, and all below it
    pending: dict[str, list[Note]] = {}  # by writer, until its end
    journals: list[str] = []  # of runs that keep no write log, and were still going

    def add(self, note: Note) -> None:
        if note.kind == "end":
            for each in self.pending.pop(note.writer, []):
                self.apply(each, note.number or STILL_RUNNING)
        elif note.kind == "trusted":
            self.apply(note, 0)
        else:
            self.pending.setdefault(note.writer, []).append(note)

    def apply(self, note: Note, end: int) -> None:
        number = end if note.number is None else note.number
        if note.kind == "writable":
            self.writable.setdefault(note.subject, []).append((number, end))
        elif note.kind == "tree":
            self.trees.pop(note.subject, None)
            self.trees[note.subject] = number
        else:
            table = getattr(self, note.kind)
            table[note.subject] = max(number, table.get(note.subject, 0))

    def include(self, other: "Summary") -> None:
        """Adds the tables of another log."""
        for pattern, spans in other.writable.items():
            self.writable.setdefault(pattern, []).extend(spans)
        self.trees |= other.trees
        for kind in ("moved", "removed", "twins", "trusted"):
            for subject, time in getattr(other, kind).items():
                self.apply(Note("", kind, subject, time), 0)

    def shrink(self) -> None:
        self.trees = dict(list(self.trees.items())[-MAX_PATHS:])
        self.trusted = dict(sorted(self.trusted.items(), key=lambda each: each[1])[-MAX_PATHS:])
        if len(self.moved) > MAX_PATHS:
            self.moved = {path: time for path, time in self.moved.items() if not _is_gone(path)}
        _widen(self.moved, os.path.dirname, max)
        _widen(self.removed, os.path.dirname, max)
        _widen(self.twins, os.path.dirname, max)
        _widen(self.writable, _tree_above, lambda one, other: one + other)
        self._join_spans(0)
        gaps = sorted(b[0] - a[1] for spans in self.writable.values() for a, b in pairwise(spans))
        if (excess := len(gaps) + len(self.writable) - MAX_SPANS) > 0:
            self._join_spans(gaps[excess - 1])

    def _join_spans(self, gap: int) -> None:
        for pattern, spans in self.writable.items():
            joined: list[Span] = []
            for start, end in sorted(spans):
                if joined and start - joined[-1][1] <= gap:
                    joined[-1] = joined[-1][0], max(end, joined[-1][1])
                else:
                    joined.append((start, end))
            self.writable[pattern] = joined


def hardlink_key(status: Status) -> str:
    """A file's key in `twins`. It looks like a path, so that past the limit all merge into `/`."""
    return f"/{status.identity or status.inode}"


def latest(table: dict[str, int], path: str) -> int:
    """The last time that is noted for this path or a directory above it, or else 0."""
    return max(table.get(step, 0) for step in (*lineage(path), "/")) if table else 0


def _widen(
    table: dict[str, _Value], above: Callable[[str], str], join: Callable[[_Value, _Value], _Value]
) -> None:
    """Merges the deepest entries into their directories, until few enough are left."""
    while len(table) > MAX_PATHS:
        depths = {key: key.rstrip("/").count("/") for key in table}
        deepest = max(depths.values())
        for key in (key for key, depth in depths.items() if depth == deepest):
            value, wider = table.pop(key), above(key)
            table[wider] = join(table[wider], value) if wider in table else value


def _tree_above(pattern: str) -> str:
    from_wildcard = escape(fixed_prefix(pattern))
    return min(from_wildcard, os.path.dirname(pattern.rstrip("/")), key=len).rstrip("/") + "/"


def _is_gone(path: str) -> bool:
    try:
        return lstatx(path) is None
    except OSError:
        return False
