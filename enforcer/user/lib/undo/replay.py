"""Replays a run's undo logs, to find each path's state before and after the run.

A log names a file by the path that it had at the time. A tree of the paths seen so far follows each
directory that moved, so that a later change is attributed to the file's original path.
"""

import contextlib
import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from enforcer.user.lib.undo import file_access, store
from enforcer.user.lib.undo.log import Entry, LogReader
from enforcer.user.lib.undo.scope import Scope
from enforcer.user.lib.undo.store import FileState


@dataclass(slots=True, eq=False)
class Original:
    """What became of the content that a file had before the run."""

    path: str
    state: FileState
    name: str | None = None  # in the store; without one it is still in its inode, or lost
    digest: str | None = None  # of what has that name
    is_lost: bool = False
    is_adjusted: bool = False  # its time says nothing of its content
    prefix_digest: str | None = None  # the digest of the content, if more was appended to it

    def could_be(self, path: str, state: FileState) -> bool:
        """Whether a file with this inode number is still the original. Numbers get reused."""
        if self.prefix_digest:
            return state.size >= self.state.size
        is_alike = state.size == self.state.size or path == self.path
        return state.stamp == self.state.stamp or (self.is_adjusted and is_alike)


class Version(NamedTuple):
    """Content that a path had in the middle of the run."""

    time: int
    path: str
    state: FileState
    name: str | None  # in the store


class Carried(NamedTuple):
    """A file that moved with its directory, and that the run did not otherwise touch."""

    origin: str
    path: str
    state: FileState


@dataclass(slots=True)
class _Node:
    is_seen: bool = False  # what is here is accounted for
    is_new: bool = False  # nothing that is here, or below, was here before the run
    moved_from: str | None = None  # of a directory
    came_from: str | None = None  # where the file that was renamed to here was before the run
    is_vacated: bool = False  # the old file was renamed away from here
    children: dict[str, "_Node"] = field(default_factory=dict)


class Replay:
    def __init__(self, logs: Sequence[LogReader], host: int) -> None:
        self.host = host
        self.scopes: list[Scope] = []  # the main sandbox's comes first
        self.before: dict[str, FileState | None] = {}
        self.after: dict[str, FileState | None] = {}  # some are missing if a broker was killed
        self.originals: dict[str, Original] = {}  # of the regular files in `before`
        self.versions: list[Version] = []
        self.change_times: dict[str, tuple[int, int]] = {}  # when each path first and last changed
        self.moved: dict[str, str] = {}  # path -> the name of the old content that moved there
        self.moved_files: list[tuple[str, str]] = []  # where each began and ended, edited or not
        self.expected_carried: set[str] | None = None  # origins, as of the run's end
        self.written_shared: set[tuple[int, int]] = set()  # inodes with several names
        self.adjusted_shared: set[tuple[int, int]] = set()  # likewise, given a mode or the like
        self.has_gap = self.has_renames = False
        self.began = self.ended = self.last_change = 0
        self._root = _Node()
        self._directories: dict[str, tuple[_Node, str | None]] = {}
        self._waiting: dict[tuple[int, int], list[Original]] = {}  # by the inode that has them
        self._linked: dict[tuple[int, int], tuple[Original, int]] = {}  # with names not yet seen
        self._named: dict[str, list[Original]] = {}
        self._renaming: dict[LogReader, tuple[list[list[str]], int]] = {}
        self._moved_roots: list[tuple[_Node, str, str]] = []
        for entry, log in heapq.merge(*map(_tagged, logs), key=lambda each: each[0][0]):
            self._apply(entry, log)
        for moves, inode in self._renaming.values():  # the broker died in the middle of these
            with contextlib.suppress(OSError):
                if (now := store.state_of(host, moves[0][1])) and now.inode == inode:
                    self._rename(moves)
        self._found = set(self.before)
        self._finish()

    @property
    def moved_directories(self) -> dict[str, str]:
        """Maps each moved directory's path now to its path before the run."""
        return {path: origin for _, path, origin in self._moved_roots}

    def carried(self) -> list[Carried]:
        """Lists the untouched files in the moved directories, as they are on disk now."""
        found = []
        pending: list[tuple[_Node | None, str, str]] = list(self._moved_roots)
        while pending:
            node, path, origin = pending.pop()
            try:
                names = file_access.listing(self.host, path)
            except OSError:
                continue  # undo then cannot remove it either, and says so
            for below, state in store.states_of(self.host, (f"{path}/{n}" for n in names)).items():
                name = below[len(path) + 1 :]
                child = node.children.get(name) if node else None
                if state is None or (child and (child.is_new or child.moved_from)):
                    continue
                if not (child and child.is_seen):
                    found.append(Carried(f"{origin}/{name}", below, state))
                if state.is_directory:
                    pending.append((child, below, f"{origin}/{name}"))
        return found

    def unseen_names(self, state: FileState) -> int:
        """How many hard links an old file had that the run did not use."""
        return self._linked.get(state.identity, (None, 0))[1]

    def add(self, carried: Sequence[Carried]) -> None:
        for origin, _, state in carried:
            if origin not in self._found:
                self._first_sight(origin, state)
                self.after.setdefault(origin, None)
        for _, path, state in carried:
            self.before.setdefault(path, None)
            self.after[path] = state

    def _apply(self, entry: Entry, log: LogReader) -> None:
        time = entry[0]
        # What the user did between the run and an accept must not pass for the run's work.
        if not log.path.name.startswith(store.ACCEPT_PREFIX):
            self.ended = max(self.ended, time)
        if entry[1] not in ("scope", "after", "carried", "sealed"):
            self.began, self.last_change = self.began or time, time
        match entry[1:]:
            case ["scope", *scope]:
                self.scopes.append(Scope(*scope))
            case ["before", path, state, *fate]:
                self._before(time, path, state and FileState(*state), fate[0] if fate else None)
            case ["made", paths, *until]:
                for path in paths:
                    self._touch(path, time, *until)
                    self._see(path, None)
            case ["wrote", times]:
                for path, when in times.items():
                    self._touch(path, when)
            case ["released", name]:
                for original in self._named.pop(name, []):
                    original.name = None
                    self._waiting.setdefault(original.state.identity, []).append(original)
            case ["shared", device, inode]:
                self.written_shared.add((device, inode))
            case ["passed", moves, is_link]:
                self._pass(moves, is_link)
            case ["renaming", moves, inode]:
                self._renaming[log] = moves, inode
            case ["renamed" | "stayed" as outcome] if log in self._renaming:
                moves, _ = self._renaming.pop(log)
                if outcome == "renamed":
                    self._rename(moves)
            case ["after", states]:
                self.after |= {path: state and FileState(*state) for path, state in states.items()}
            case ["carried", names]:
                self.expected_carried = {f"{at}/{name}" for at in names for name in names[at]}
            case ["sealed", *_]:
                pass
            case ["moved", contents]:  # version 1
                self.moved |= contents
                for path, name in contents.items():
                    for original in self._waiting.get(_identity(name), []):
                        self._find(path)[0].came_from = original.path
            case ["lost", name]:  # version 1
                for original in self._waiting.pop(_identity(name), []):
                    original.is_lost = True
            case _:
                self.has_gap = True

    def _before(
        self, time: int, path: str, state: FileState | None, fate: list[Any] | None
    ) -> None:
        self._touch(path, time)
        self._see(path, state)
        if not (state and state.is_regular and fate):
            return
        waiting = self._waiting.get(state.identity, [])
        matching = [original for original in waiting if original.could_be(path, state)]
        if fate[0] == "adjusted":
            if state.links > 1:
                self.adjusted_shared.add(state.identity)
            for original in matching:
                original.is_adjusted = True
        elif fate[0] == "moves":
            for original in matching:
                self.moved[fate[1]] = original.state.content
        elif fate[0] == "grows":
            for original in matching:
                original.prefix_digest = original.prefix_digest or fate[1]
        else:
            name, digest = fate[1:] or (None, None)
            for original in self._waiting.pop(state.identity, []):
                original.is_lost = name is None or original not in matching
                if name and not original.is_lost:
                    original.name, original.digest = name, digest
                    self._named.setdefault(name, []).append(original)
            if not any(original.state.size == state.size for original in matching):
                self.versions.append(Version(time, path, state, name))

    def _see(self, path: str, state: FileState | None) -> None:
        node, origin = self._find(path)
        if not node.is_seen:
            node.is_seen = True
            if origin:
                self._first_sight(origin, state)
            if state is None:
                node.is_new = True
                self._directories[path] = node, None

    def _first_sight(self, path: str, state: FileState | None) -> None:
        if state is None or not state.is_regular:
            self.before[path] = state
            return
        # The run may already have changed this file, under another of its names.
        original, names = self._linked.pop(state.identity, (None, state.links))
        if original is None:
            original = Original(path, state)
            self._waiting.setdefault(state.identity, []).append(original)
        if names > 1:
            self._linked[state.identity] = original, names - 1
        self.before[path], self.originals[path] = original.state, original

    def _touch(self, path: str, time: int, until: int = 0) -> None:
        self.change_times[path] = self.change_times.get(path, (time,))[0], max(time, until)
        self.after.pop(path, None)

    def _find(self, path: str) -> tuple[_Node, str | None]:
        """Also returns the path that an old file here had before the run, if one can be here."""
        missing = []
        while path and path not in self._directories:
            missing.append(path)
            path = path.rpartition("/")[0]
        node, origin = self._directories.get(path, (self._root, ""))
        for path in reversed(missing):
            name = path.rpartition("/")[2]
            node = node.children.get(name) or node.children.setdefault(name, _Node())
            is_new = node.is_new or origin is None
            origin = node.moved_from or (None if is_new else f"{origin}/{name}")
            self._directories[path] = node, origin
        return node, origin

    def _pass(self, moves: list[list[str]], is_link: bool) -> None:
        origins = []
        for node, origin in (self._find(old) for old, _ in moves):
            is_old = origin and self.before.get(origin) and not node.is_vacated
            origins.append(node.came_from or (origin if is_old else None))
            if not is_link:
                node.came_from, node.is_vacated = None, True
        for (_, new), origin in zip(moves, origins, strict=True):
            if origin:  # else it is a new version of what is there, as from `sed -i`
                self._find(new)[0].came_from = origin

    def _rename(self, moves: list[list[str]]) -> None:
        self.has_renames, self.expected_carried = True, None
        leaving = [self._find(old) for old, _ in moves]
        for old, _ in moves:
            self._put(old, _Node(is_seen=True, is_new=True))
        for (_, new), (node, origin) in zip(moves, leaving, strict=True):
            self._see(new, None)
            node.moved_from, node.is_new = origin, origin is None
            self._put(new, node)
        self.after.clear()  # a sandbox that renames records every path's end state again

    def _put(self, path: str, node: _Node) -> None:
        above, _, name = path.rpartition("/")
        self._find(above)[0].children[name] = node
        self._directories.clear()

    def _finish(self) -> None:
        pending = [(self._root, "", "")]
        while pending:
            node, path, origin = pending.pop()
            origin = node.moved_from or origin
            if node.is_seen:
                self.before.setdefault(path, None)
            if node.came_from:
                self.moved_files.append((node.came_from, path))
            if node.moved_from and node.moved_from != path:
                self._moved_roots.append((node, path, node.moved_from))
            elif origin != path and self.before.get(origin) and not node.is_vacated:
                self.moved_files.append((origin, path))
            pending += [
                (child, f"{path}/{name}", f"{origin}/{name}")
                for name, child in node.children.items()
            ]


def _identity(content_name: str) -> tuple[int, int]:
    device, inode, *_ = content_name.split("-")
    return int(device, 16), int(inode, 16)


def _tagged(log: LogReader) -> Iterator[tuple[Entry, LogReader]]:
    return ((entry, log) for entry in log)
