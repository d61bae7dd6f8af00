"""The files that a run holds: each is a private *item*, mounted over the host's file.

All of a run's brokers share this table, through the run's log.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from enforcer.kernel import copying
from enforcer.kernel.files import opened
from enforcer.paths import is_within, moved
from enforcer.user.lib.guard.content import Content, content_of
from enforcer.user.lib.guard.runlog import LogEntry, RunLog
from enforcer.user.lib.guard.waiting import DIRECTORY


class Hold(NamedTuple):
    """One held file. The run log stores the fields by position."""

    item: str
    inode: str  # the item's
    reason: str
    host_fingerprint: str | None  # of the host's file beneath it; None for a placeholder
    stamp: str  # of that file, to tell whether the user has changed it since
    mounts: int = 1  # how many are stacked there
    is_withheld: bool = False  # the host's file is secret, so this can never replace it
    is_hidden: bool = False  # it is shown in place of a mask


class Removed(NamedTuple):
    """A protected file that the run took away. It comes back if the run makes another there."""

    item: str | None
    fingerprint: str = ""
    modified: int = 0


class HoldTable:
    def __init__(self, run: int, log: RunLog) -> None:
        self.holds: dict[str, Hold] = {}
        self.removed: dict[str, Removed] = {}
        # The protected files that the project had at the start: present path -> path at the start.
        self.original_paths: dict[str, str] = {}
        # Each protected path that passed the door, and whether a grant named it.
        self.judged: dict[str, bool] = {}
        self._run = run
        self._log = log
        self._paths: dict[str, str] = {}  # by the item's inode
        log.readers.append(self._on_log_entry)

    def path_of(self, inode: str) -> str | None:
        path = self._paths.get(inode)
        return path if path in self.holds and self.holds[path].inode == inode else None

    def put(self, path: str, hold: Hold | None) -> None:
        earlier = self.holds.get(path)
        if hold != earlier:
            self._log.append("hold", path, hold)
        # A replaced item is not discarded: the new item is mounted on it, and would go with it.
        if earlier and hold is None:
            self.discard(earlier.item)

    def note_removed(self, path: str, removed: Removed) -> None:
        earlier = self.removed.get(path)
        self._log.append("removed", path, removed)
        if earlier and earlier.item:
            self.discard(earlier.item)

    def note_judged(self, path: str, is_named: bool) -> None:
        if self._log.has_begun and self.judged.get(path) not in (True, is_named):
            self._log.append("judged", path, is_named)

    def note_moves(self, *moves: tuple[str, str]) -> None:
        """Logs directory renames in one entry, so that an exchange is applied atomically."""
        if self._log.has_begun:
            self._log.append("moved", dict(moves))

    @contextmanager
    def new_item(self) -> Iterator[tuple[int, str]]:
        """Yields a dirfd, and a free name in it."""
        self._log.begin()
        with opened(self._run, DIRECTORY, os.O_PATH | os.O_DIRECTORY) as directory:
            yield directory, str(int.from_bytes(os.urandom(6)))

    @contextmanager
    def node(self, item: str) -> Iterator[int]:
        with opened(self._run, f"{DIRECTORY}/{item}") as node:
            yield node

    def content(self, item: str) -> Content:
        with self.node(item) as node:
            return content_of(node, copying.reader)

    def discard(self, item: str) -> None:
        os.unlink(f"{DIRECTORY}/{item}", dir_fd=self._run)

    def _on_log_entry(self, entry: LogEntry) -> None:
        match entry:
            case ["hold", path, None]:
                self.holds.pop(path, None)
            case ["hold", path, fields]:
                self.holds[path] = hold = Hold._make(fields)
                self._paths[hold.inode] = path
            case ["removed", path, fields]:
                self.removed[path] = Removed._make(fields)
            case ["had", paths]:
                self.original_paths = {path: path for path in paths}
            case ["judged", path, is_named]:
                self.judged[path] = is_named
            case ["moved", moves]:
                self.holds = {after_moves(moves, path): hold for path, hold in self.holds.items()}
                self.original_paths = {
                    after_moves(moves, path): was for path, was in self.original_paths.items()
                }
                self.judged |= {after_moves(moves, path): how for path, how in self.judged.items()}
                self._paths = {hold.inode: path for path, hold in self.holds.items()}


def inode_key(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"


def stamp_of(status: os.stat_result | None) -> str:
    """Identifies one version of a file by its inode, size and mtime. Empty for no file."""
    return f"{inode_key(status)}:{status.st_size}:{status.st_mtime_ns}" if status else ""


def after_moves(moves: dict[str, str], path: str) -> str:
    """Applies only the first matching move: in an exchange, the second would undo it."""
    return next((moved(path, old, new) for old, new in moves.items() if is_within(path, old)), path)
