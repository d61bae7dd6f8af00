"""Finds the content that files had before a run: in its store, or still among the user's files."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from enforcer.kernel import copying
from enforcer.user.lib.undo import file_access, store
from enforcer.user.lib.undo.concurrent_runs import kept_by_others
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.replay import Original
from enforcer.user.lib.undo.steps import ContentSource
from enforcer.user.lib.undo.store import FileState

_CHUNK = 1 << 16


def backup_name(state: FileState) -> str:
    """The name in the store of undo's backup of a moved file."""
    return "undo-" + state.content


@contextlib.contextmanager
def reading(host: int, path: str) -> Iterator[BinaryIO]:
    with file_access.node(host, path) as node:
        if not store.state_at(node).is_regular:
            raise FileNotFoundError(path)
        file = os.fdopen(copying.reader(node), "rb")
    with file:
        yield file


def has_content(host: int, path: str, source: ContentSource) -> bool:
    with reading(host, source.path) as old, reading(host, path) as new:
        length = os.fstat(old.fileno()).st_size if source.length is None else source.length
        if length != os.fstat(new.fileno()).st_size:
            return False
        while chunk := new.read(_CHUNK):
            if chunk != old.read(len(chunk)):
                return False
    return True


class Sources:
    def __init__(
        self, history: History, present: Mapping[str, FileState | None], *, force: bool = False
    ) -> None:
        """`force`: take a moved file even if it has been edited since."""
        self._history = history
        self._present = present
        self._stored = set(os.listdir(history.directory))
        # Files by inode: the one that each has now, and the one that the run left there.
        self._by_inode: dict[tuple[int, int], list[tuple[str, FileState]]] = {}
        for path, now in present.items():
            if now and now.is_regular:
                self._by_inode.setdefault(now.identity, []).append((path, now))
                # With no end on record, it may be the file that the run found.
                left = history.after.get(path, history.before[path])
                is_taken = force and path in history.after and left and left.inode == now.inode
                if left and (is_taken or self.is_still(path, left)):
                    self._by_inode.setdefault(left.identity, []).append((path, left))
        self._moved: dict[str, list[str]] = {}
        for path, content in history.moved.items():
            self._moved.setdefault(content, []).append(path)

    def is_still(self, path: str, state: FileState) -> bool:
        """Whether the path still has this state's content. Size and time alone do not prove it."""
        if not ((now := self._present.get(path)) and now.is_regular and now.stamp == state.stamp):
            return False
        if now.inode == state.inode:  # a restart can change a device's number
            return True
        with contextlib.suppress(OSError):  # a later run's undo puts a copy in its place
            copy = self.kept_later(state)
            return bool(copy) and has_content(
                self._history.host, path, ContentSource(str(copy), True)
            )
        return False

    def kept_later(self, state: FileState) -> str | None:
        return self._of_others.get(state.content) or self._of_others.get(backup_name(state))

    @functools.cached_property
    def _of_others(self) -> dict[str, str]:
        return kept_by_others(self._history)

    def of(self, path: str) -> ContentSource | None:
        original = self._history.originals.get(path)
        for candidate, is_stored in self._candidates(path, original) if original else ():
            with contextlib.suppress(OSError):
                if original and (source := self._checked(original, candidate, is_stored)):
                    return source
        return None

    def _candidates(self, path: str, original: Original) -> Iterator[tuple[str, bool]]:
        state, history = original.state, self._history
        names = [original.name] if original.name else [backup_name(state), state.content]
        yield from ((f"{history.directory}/{n}", True) for n in names if n in self._stored)
        if original.name or original.is_lost:
            return
        places = self._by_inode.get(state.identity, [])
        for place, held in sorted(places, key=lambda each: each[0] != path):
            if original.could_be(place, held):
                yield place, False
        for place in (path, *self._moved.get(state.content, ())):
            now = self._present.get(place)
            is_grown = now and now.is_regular and original.prefix_digest and now.size >= state.size
            if is_grown or self.is_still(place, state):  # a grown file is checked by digest
                yield place, False

    def _checked(self, original: Original, path: str, is_stored: bool) -> ContentSource | None:
        """Verifies a source: a power cut can damage a copy, and a run can do more than append."""
        length = original.state.size
        if not (is_stored or original.prefix_digest):
            return ContentSource(path, is_stored)
        with reading(self._history.host, path) as file:
            size = os.fstat(file.fileno()).st_size
            expected = original.prefix_digest or original.digest
            span = length if original.prefix_digest else size
            if expected and store.digest(file.fileno(), span) != expected:
                return None
        if size < length and not (expected or original.is_adjusted):
            return None
        return ContentSource(
            path, is_stored, length if original.prefix_digest and size > length else None
        )
