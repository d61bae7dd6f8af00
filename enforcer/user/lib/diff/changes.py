"""Pairs each file as a run found it with the same file as the run left it."""

import contextlib
import functools
import os
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from enforcer.user.lib.undo import store
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.path_filter import is_chosen
from enforcer.user.lib.undo.repositories import git_directory
from enforcer.user.lib.undo.scope import hidden_in
from enforcer.user.lib.undo.sources import Sources, has_content
from enforcer.user.lib.undo.steps import ContentSource
from enforcer.user.lib.undo.store import FileState, is_same


class Side(NamedTuple):
    path: str
    state: FileState
    source: ContentSource | None = None  # of a regular file, if its content is available


class Change(NamedTuple):
    old: Side | None
    new: Side | None
    has_same_content: bool = False  # in content
    is_hidden: bool = False
    has_changed_since: bool = False
    shows_present: bool = False  # what the run left is gone, and `new` is what is there now
    other_names: int = 0  # hard links that changed with it, and that the run did not use

    @property
    def sides(self) -> list[Side]:
        return [side for side in (self.old, self.new) if side]

    @property
    def path(self) -> str:
        return self.sides[-1].path

    @property
    def kind(self) -> str:
        if not (self.old and self.new):
            return "new" if self.new else "deleted"
        return "changed" if self.old.path == self.new.path else "renamed"


class Changes:
    def __init__(self, history: History, cwd: str, chosen: Sequence[str] = ()) -> None:
        """With `chosen`, only those paths and what is below them."""
        self.history = history
        self.base = history.scopes[0].base if history.scopes else cwd
        self.in_git: Counter[str] = Counter()  # by git directory, the files that are left out
        self.unreachable: list[str] = []
        self._chosen = chosen
        self._present = store.states_of(history.host, sorted(history.before, key=os.path.dirname))
        self._left = self._present | history.after
        self._sources = Sources(history, self._present)
        self._is_hidden = hidden_in(history.scopes)

    def __iter__(self) -> Iterator[Change]:
        """In order of path. `in_git` and `unreachable` fill up on the way."""
        before, left, origins = self.history.before, self._left, self._origins()
        renamed = set(origins.values())
        occupied = {
            side: {os.path.dirname(path) for path, state in states.items() if state}
            for side, states in (("old", before), ("new", left))
        }
        for path in sorted(before.keys() - renamed):
            origin = origins.get(path, path)
            old, new = before[origin], left.get(path)
            if not (old or new or path not in left) or not self._is_wanted(origin, path):
                continue
            if path not in left:
                self.unreachable.append(path)
            elif old and new and stat.S_IFMT(old.mode) == stat.S_IFMT(new.mode):
                change = self._change(Side(origin, old), Side(path, new))
                if not (change.has_same_content and origin == path and old.mode == new.mode):
                    yield change._replace(other_names=self._other_names(change, old, new))
            else:
                # A directory is not listed if a file in it is.
                if old and not (old.is_directory and path in occupied["old"]):
                    yield self._change(Side(path, old), None)
                if new and not (new.is_directory and path in occupied["new"]):
                    yield self._change(None, Side(path, new))

    def name(self, path: str) -> str:
        return os.path.relpath(path, self.base)

    def _is_wanted(self, *paths: str) -> bool:
        """Files in a git directory are shown only if they are named, or moved in or out of it."""
        if self._chosen and not any(is_chosen(path, self._chosen) for path in paths):
            return False
        if not all(homes := [git_directory(path) for path in paths]):
            return True
        if any(is_chosen(path, list(filter(git_directory, self._chosen))) for path in paths):
            return True
        states = self.history.before[paths[0]], self._left.get(paths[1])
        if not any(state and state.is_directory for state in states):
            self.in_git[str(homes[-1])] += 1
        return False

    def _origins(self) -> dict[str, str]:
        """Maps each renamed file's new path to its old one."""
        history, left = self.history, self._left
        gone = {
            path: state
            for path, state in history.before.items()
            if state and not state.is_directory and path in left and not left[path]
        }
        arrived = {
            path: state
            for path, before in history.before.items()
            if not before and (state := left.get(path)) and not state.is_directory
        }
        by_content = {state.content: path for path, state in gone.items()}
        origins = {}
        for origin, path in (  # the surest first
            *((by_content.get(state.content, ""), path) for path, state in arrived.items()),
            *((each.origin, each.path) for each in history.carried_along),
            *history.moved_files,
        ):
            old, new = gone.get(origin), arrived.get(path)
            if old and new and stat.S_IFMT(old.mode) == stat.S_IFMT(new.mode):
                origins[path] = origin
                del gone[origin], arrived[path]
        return origins

    def _other_names(self, change: Change, old: FileState, new: FileState) -> int:
        is_altered = not change.has_same_content or old.mode != new.mode
        return self.history.unseen_names(old) if is_altered and old.identity == new.identity else 0

    def _change(self, old: Side | None, new: Side | None) -> Change:
        change = Change(old, new)
        path, now = change.path, self._present.get(change.path)
        change = change._replace(
            is_hidden=any(self._is_hidden(side.path) for side in change.sides),
            has_changed_since=not is_same(self._left[path], now),
        )
        if not change.sides[0].state.is_regular:
            return change._replace(
                has_same_content=bool(old and new and old.state.target == new.state.target)
            )
        if old and new and self._is_untouched(old, new):
            return change._replace(has_same_content=True)
        if old:
            old = old._replace(source=self._sources.of(old.path) or self._elsewhere(old))
        if new:
            # Undo can put other content there with the same size and time, even in place.
            is_there = self._sources.is_still(path, new.state)
            source = self._in_set_aside(new) or (
                ContentSource(path, False) if is_there else self._elsewhere(new)
            )
            new = new._replace(source=source)
        change = change._replace(
            old=old, new=new, has_same_content=self._has_same_content(old, new)
        )
        # With no scope, nothing says whether the user has since put a secret there.
        if new and not new.source and now and now.is_regular and self.history.scopes:
            new = new._replace(source=ContentSource(path, False))
            change = change._replace(new=new, shows_present=True)
        return change

    def _is_untouched(self, old: Side, new: Side) -> bool:
        """The run only moved this inode, or set its mode or time."""
        original = self.history.originals[old.path]
        if original.name or original.is_lost or old.state.identity != new.state.identity:
            return False
        if original.is_adjusted:
            return old.state.size == new.state.size
        # A version 1 log does not say what was kept.
        is_kept = (self.history.directory / old.state.content).exists()
        return old.state.stamp == new.state.stamp and not is_kept

    def _has_same_content(self, old: Side | None, new: Side | None) -> bool:
        if old and new and old.source and new.source:
            with contextlib.suppress(OSError):
                return has_content(self.history.host, new.source.path, old.source)
        return False

    def _elsewhere(self, side: Side) -> ContentSource | None:
        """Undo may have set this content aside, or a later run may have kept it."""
        if (source := self._in_set_aside(side)) or not (
            place := self._sources.kept_later(side.state)
        ):
            return source
        state = self._regular(place)
        return (
            ContentSource(place, is_stored=True)
            if state and state.size == side.state.size
            else None
        )

    def _in_set_aside(self, side: Side) -> ContentSource | None:
        for place in (f"{top}{side.path}" for top in self._set_aside):
            if (state := self._regular(place)) and state.stamp == side.state.stamp:
                return ContentSource(place, is_stored=True)
        return None

    def _regular(self, path: str) -> FileState | None:
        with contextlib.suppress(OSError):
            if (state := store.state_of(self.history.host, path)) and state.is_regular:
                return state
        return None

    @functools.cached_property
    def _set_aside(self) -> list[str]:
        return [str(top) for top in self.history.directory.glob(store.SET_ASIDE_PREFIX + "*")]
