"""Whether a run may have written a path. Paths here have no link above their last name.

A run cannot set a file's birth or change time. So a file is attributed to a run if one of those
falls in a time when a run could write there. That includes what the user did there meanwhile.
"""

import os
import stat
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.path import fixed_prefix, leads_through
from enforcer.kernel.statx import Status, lstatx
from enforcer.paths import is_within, lineage
from enforcer.user.lib.writelog import store
from enforcer.user.lib.writelog.summary import STILL_RUNNING, Span, Summary, hardlink_key, latest

_PATH = KINDS["path"]
_SECOND = 10**9


class WriteLog:
    """Its methods raise OSError where they cannot look."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._patterns: dict[str, list[str]] = {}
        for pattern in summary.writable:
            self._patterns.setdefault(fixed_prefix(pattern), []).append(pattern)
        self._trees: dict[int | None, list[str]] = {}
        for tree, identity in summary.trees.items():
            self._trees.setdefault(identity, []).append(tree)

    def changed(self, path: str) -> bool:
        """Whether a run made, changed or moved it. A directory's entries do not count."""
        return self._left_by_run(path, only_made=False) or self._was_written_by_another_name(path)

    def made(self, path: str) -> bool:
        """Whether a run made it, or moved the directory that is or holds it."""
        return self._left_by_run(path, only_made=True)

    def born(self, path: str) -> bool:
        """Whether it came into being while a run could write there. A move does not count."""
        status, names = lstatx(path), self._names(path)
        time = (status and status.born) or 0
        spans = (span for name in names for span in self._spans(name))
        return any(start - _slack(time) <= time <= end for start, end in spans)

    def first_changed(self, directory: str, paths: Iterable[str]) -> str | None:
        """The first of these paths in one directory that a run changed. It is quick if most are
        older than any run."""
        is_moved = any(latest(self._summary.moved, name) for name in self._names(directory))
        for path in paths:
            is_left = (is_moved or self._changed_during_a_run(path)) and self._left_by_run(
                path, only_made=False
            )
            if is_left or self._was_written_by_another_name(path):
                return path
        return None

    def removed(self, path: str) -> bool:
        """Whether one of the watched names is missing because of a run."""
        if not self._summary.removed or lstatx(path):
            return False
        names = self._names(path)
        when = max(latest(self._summary.removed, name) for name in names)
        if when <= self.trusted_at(path) or not any(map(self._spans, names)):
            return False
        parent = lstatx(directory := os.path.dirname(path))
        is_new = parent is not None and (parent.born or 0) > when
        return not is_new or self.made(directory)

    def may_have_removed(self, path: str) -> bool:
        """Like `removed`, for any name. The only evidence is the change time of the nearest
        directory that still exists."""
        spans = [span for name in self._names(path) for span in self._spans(name)]
        if not spans or lstatx(path):
            return False
        above = next(filter(None, map(lstatx, (*lineage(path), "/")))).changed
        is_timely = any(start - _slack(above) <= above for start, _ in spans)
        return is_timely and min(above, max(end for _, end in spans)) >= self.trusted_at(path)

    def reaches(self, directory: str) -> bool:
        """Whether any run could write in this directory, or below it, by any name."""
        status = lstatx(directory) if self._summary.twins else None
        # The system's trees are large, and hold no file that this user's runs could write.
        may_be_linked = status is not None and (status.uid != 0 or os.getuid() == 0)
        return may_be_linked or self.reaches_by_name(directory)

    def reaches_by_name(self, directory: str) -> bool:
        """Like `reaches`, but not through a hard link elsewhere."""
        return any(
            is_within(name, place) or is_within(place, name)
            for name in self._names(directory)
            for place in self._patterns
        )

    def places(self) -> list[str]:
        """Each path at or below which some run could write."""
        return list(self._patterns)

    def untrusted_places(self) -> list[str]:
        """Like `places`, less those that the user has trusted since a run last could."""
        return [place for place, end in self._last_ends.items() if self.trusted_at(place) <= end]

    def trusted_paths(self) -> list[str]:
        """Those that the user has trusted, and in which no run could write since."""
        return [
            path
            for path, time in self._summary.trusted.items()
            if not any(
                time <= end and (is_within(path, place) or is_within(place, path))
                for place, end in self._last_ends.items()
            )
        ]

    def is_open(self, path: str) -> bool:
        """Whether a run that is still going can write it, or in it."""
        writable = self._summary.writable.items()
        going = (each for each, spans in writable if any(end == STILL_RUNNING for _, end in spans))
        return any(leads_through(each, path) or _PATH.covers(each, path) for each in going)

    def trusted_at(self, path: str) -> int:
        return max(latest(self._summary.trusted, name) for name in self._names(path))

    def _left_by_run(self, path: str, *, only_made: bool) -> bool:
        names = self._names(path)
        spans = [span for name in names for span in self._spans(name)]
        status = lstatx(path) if spans else None
        if status is None:
            return False
        trusted = max(latest(self._summary.trusted, name) for name in names)
        moved = max(latest(self._summary.moved, name) for name in names)
        if moved > max(trusted, status.born or 0):
            return True
        if not only_made and _is_unreadable(status):
            latest_time = status.changed + _slack(status.changed)
            if any(
                start <= latest_time and trusted <= min(end, status.changed) for start, end in spans
            ):
                return True
        times = (time for time in _times(status, only_made) if time >= trusted)
        return any(start - _slack(time) <= time <= end for time in times for start, end in spans)

    def _was_written_by_another_name(self, path: str) -> bool:
        twins = self._summary.twins
        status = lstatx(path) if twins else None
        if status is None or stat.S_ISDIR(status.mode):
            return False
        until = latest(twins, hardlink_key(status))
        if not until:  # as for nearly every file of a large cache, and `trusted_at` is slow
            return False
        # Its change time proves little: a new link elsewhere updates it and changes no byte.
        if self.trusted_at(path) >= min(until, status.changed + 1):
            return False
        if hardlink_key(status) in twins or (status.links > 1 and self._changed_during_a_run(path)):
            return True
        # There were too many to note each. This one may have lost a name since it was written.
        was_in_reach = (status.born or 0) < until and any(map(self._spans, self._names(path)))
        starts = self._all_spans[0]
        return was_in_reach and starts[0] < status.changed != os.lstat(path).st_mtime_ns

    def _changed_during_a_run(self, path: str) -> bool:
        """Whether one of its timestamps may fall in a time when any run could write anywhere."""
        status, (starts, ends) = lstatx(path), self._all_spans
        if status and _is_unreadable(status):
            return True
        times = _times(status, only_made=False) if status else ()
        return any(bisect_right(starts, t + _slack(t)) > bisect_left(ends, t) for t in times)

    @cached_property
    def _last_ends(self) -> dict[str, int]:
        writable = self._summary.writable
        return {
            place: max((end for each in patterns for _, end in writable[each]), default=0)
            for place, patterns in self._patterns.items()
        }

    @cached_property
    def _all_spans(self) -> tuple[list[int], list[int]]:
        spans = [span for each in self._summary.writable.values() for span in each]
        return sorted(start for start, _ in spans), sorted(end for _, end in spans)

    def _spans(self, path: str) -> list[Span]:
        patterns = (each for key in _PATH.keys(path) for each in self._patterns.get(key, ()))
        writable = self._summary.writable
        return [span for each in patterns if _PATH.covers(each, path) for span in writable[each]]

    def _names(self, path: str) -> set[str]:
        """The path, and what it was before the user renamed a granted tree above it."""
        names = {path}
        for step in reversed(list(lineage(path))) if self._trees else ():
            if (status := lstatx(step)) is None:
                break
            names.update(old + path[len(step) :] for old in self._trees.get(status.identity, ()))
        return names


def current() -> WriteLog:
    """Read afresh whenever the log has changed, since other runs go on."""
    return _loaded(tuple(map(_version, store.log_paths())))


def _version(path: str) -> object:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return path
    return path, status.st_ino, status.st_size, status.st_mtime_ns


@lru_cache(maxsize=1)
def _loaded(_versions: object) -> WriteLog:
    return WriteLog(store.load())


def _times(status: Status, only_made: bool) -> Iterator[int]:
    if status.born is not None:
        yield status.born
    if not stat.S_ISDIR(status.mode) and (not only_made or status.born is None):
        yield status.changed


def _is_unreadable(status: Status) -> bool:
    """Its change time may be enforcer's own, which reads such a file by a chmod and back."""
    return stat.S_ISREG(status.mode) and not status.mode & stat.S_IRUSR


def _slack(time: int) -> int:
    """Some file systems round down to one or two seconds."""
    return 0 if time % _SECOND else 2 * _SECOND
