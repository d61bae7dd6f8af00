"""The broker's side of undo: it is told of each change to the host, just before or after it."""

import contextlib
import errno
import functools
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from enforcer.kernel.files import reopening_path
from enforcer.user.lib.undo import reach, store
from enforcer.user.lib.undo.contents import Contents, Kept
from enforcer.user.lib.undo.log import LogReader, LogWriter, logs_in
from enforcer.user.lib.undo.quota import LARGE, QUOTA, REWRITES, Worth, tool_worth
from enforcer.user.lib.undo.replay import Replay
from enforcer.user.lib.undo.repositories import is_index
from enforcer.user.lib.undo.scope import Scope
from enforcer.user.lib.undo.store import State
from enforcer.user.lib.undo.syncing import Syncer
from enforcer.user.lib.undo.written import Written
from enforcer.user.lib.writelog.writers import Changes

_BATCH = 512
_BATCH_NANOSECONDS = 50_000_000
_APPENDING = os.O_WRONLY | os.O_APPEND
_MAX_RECHECKS = 3


class Keeper:
    """If one of its methods raises OSError ahead of a change, that change must not be made."""

    def __init__(
        self, directory: int, host: int, on_loss: Callable[[str, str], None], log_prefix: str = ""
    ) -> None:
        self._log_prefix = log_prefix
        self._directory = directory
        self._host = host
        self._on_loss = on_loss
        self._base = ""
        self._started = time.time_ns()
        self._changes = Changes()  # for later launches, which need it even when undo is full
        self._log: LogWriter | None = None
        self._told: set[tuple[bool, int | None]] = set()  # kinds of loss
        self._written = Written()
        self._growing: set[tuple[int, int]] = set()  # inodes that are appended to, with no copy
        self._shared: set[tuple[int, int]] = set()  # inodes written under one of several names
        self._made: list[str] = []
        self._made_from = self._made_until = 0
        self._rewritten: dict[str, int] = {}
        self._has_changes = self._has_renamed = False

    def begin(self, scope: Scope) -> None:
        """From now on, a log that is not sealed shows that changes may be missing."""
        log, self._base = self._opened_log(), scope.base
        with contextlib.suppress(OSError):  # the line waits for room
            log.append(time.time_ns(), "scope", *scope)

    def made(self, path: str) -> None:
        self._changes.made(path)
        now = time.time_ns()
        self._written.set(path, now)
        if not self._made or now - self._made_from > _BATCH_NANOSECONDS:
            self.flush()
            self._made_from = now
        self._made_until = now
        self._made.append(path)
        # The first goes out at once, to date the start of the run's work.
        if len(self._made) >= _BATCH or not self._has_changes:
            self.flush()

    def prepare(self, path: str, *, may_link: bool = False, flags: int = 0) -> None:
        """Before a call spends anything on changing this file. Raises Postponed while a slow copy
        of it is being made. `may_link`: the name is to go, and the inode stays as it is.
        `flags`: those of the open, if the call is one."""
        with contextlib.suppress(OSError):  # the change itself meets it again, and reports it
            if os.lstat(path).st_size <= LARGE:
                return
            with reach.node(self._host, path) as node:
                state = store.state_at(node)
                if not state.is_regular or self._contents.has(state):
                    return
                if _only_appends(flags):
                    if self._needs_digest(path, state):
                        self._contents.prepare(node, state, None)
                elif (worth := self._worth(path, state)) and not (
                    may_link and self._may_link(path, state) and self._contents.can_link(node)
                ):
                    self._contents.prepare(node, state, worth)

    def adjusting(self, path: str) -> None:
        """Its mode, times or extended attributes are about to change, but not its content."""
        self._changes.writing(path)
        if self._written.when(path) is None:
            self._note(path, store.state_of(self._host, path), ["adjusted"])
            self._syncer.secure(None, may_wait=True)

    def changing(self, path: str, flags: int = 0) -> None:
        """The inode itself is about to change. `flags`: those of the open, if the call is one."""
        self._changes.writing(path)
        state = store.state_of(self._host, path) if self._written.when(path) is None else None
        if state and state.is_regular and state.links > 1:
            self._shared.add(state.identity)
            self._write(path, "shared", *state.identity)
        if not (_only_appends(flags) and self._let_grow(path)):
            self._preserve(path, may_link=False)
            self._written.note(path)

    def is_growing(self, inode: tuple[int, int] | None) -> bool:
        """Whether undo counts on it being only appended to. Call `changing` before that ends."""
        return inode in self._growing

    @contextlib.contextmanager
    def replacing(self, path: str) -> Iterator[None]:
        """The name is about to go, or to pass to another inode, so a link can keep the old one."""
        self._changes.removing(path)
        kept = self._preserve(path, may_link=True)
        try:
            yield
        except OSError:
            if kept and kept.is_link:
                self._write(path, "released", kept.name)
                os.unlink(kept.name, dir_fd=self._directory)
            raise
        self._written.note(path)

    @contextlib.contextmanager
    def moving(self, *moves: tuple[str, str]) -> Iterator[None]:
        """For renames and links. What moves is intact, so it is kept only if it changes later."""
        times = [self._written.when(old) for old, _ in moves]
        states = [store.state_of(self._host, old) for old, _ in moves]
        for (old, new), when, state in zip(moves, times, states, strict=True):
            self._changes.moving(old, new)
            if when is None:
                self._note(old, state, ["moves", new])
                self._note(new, store.state_of(self._host, new))
        moved = states[0] if any(state and state.is_directory for state in states) else None
        if moved:
            self._has_renamed = True
            self._write(moves[0][0], "renaming", moves, moved.inode)
        if moved or None in times:
            self._syncer.secure(None, may_wait=None in times)
        try:
            yield
        except OSError:
            if moved:
                self._write(moves[0][0], "stayed")
            raise
        if moved:
            self._write(moves[0][0], "renamed")
            self._written.move_directories(moves)
        elif moves:
            is_link = len(moves) == 1 and store.state_of(self._host, moves[0][0]) is not None
            self._write(moves[0][0], "passed", moves, is_link)
        for (_, new), when in zip(moves, times, strict=True):
            self.made(new)
            self._written.set(new, when)

    def linking(self, path: str) -> None:
        """The file is about to get another name."""
        self._changes.linking(path)

    def interrupted(self) -> None:
        """Another of the run's sandboxes had a turn, and may have moved old files anywhere."""
        self.flush()
        self._written.clear()

    def flush(self) -> None:
        if self._made:
            made, self._made = self._made, []
            self._append(made[0], self._made_from, "made", made, self._made_until)
        if self._rewritten:
            times, self._rewritten = self._rewritten, {}
            self._append(next(iter(times)), time.time_ns(), "wrote", times)
        if self._log:
            with contextlib.suppress(OSError):
                self._log.catch_up()

    def seal(self) -> None:
        """Record how the run left each path, so that later changes can be told from its own."""
        self._changes.close()
        self.flush()
        if self._log is None:
            return
        with contextlib.suppress(OSError):  # it stays unsealed, and undo says so
            self._log.catch_up()
            if self._has_changes:
                self._note_ends(self._log)
            self._log.append(time.time_ns(), "sealed", self._log.lines, is_last=True)
        self._log.close()
        if self._has_changes:
            self._syncer.finish()

    @functools.cached_property
    def _contents(self) -> Contents:
        return Contents(self._directory, self._lose)

    @functools.cached_property
    def _syncer(self) -> Syncer:
        return Syncer(self._directory, self._opened_log().descriptor)

    def _opened_log(self) -> LogWriter:
        if self._log is None:
            self._log = LogWriter(self._directory, self._log_prefix)
        return self._log

    def _note_ends(self, log: LogWriter) -> None:
        directory = Path(reopening_path(self._directory))
        logs = logs_in(directory)
        replay = Replay(logs, self._host)
        ended = set(replay.before)
        # A directory that moves takes along what any of the run's sandboxes has changed there.
        # Otherwise their paths are not looked at again, since the user may have edited them.
        is_late = self._log_prefix == store.ACCEPT_PREFIX and not self._has_renamed
        if len(logs) > 1 and (is_late or not replay.has_renames):
            own = Replay([LogReader(directory / log.name)], self._host).before
            ended = own.keys() | (ended - replay.after.keys() if replay.has_renames else ())
        paths = sorted(ended, key=lambda path: path.rpartition("/")[0])
        for at in range(0, len(paths), _BATCH):
            states = store.states_of(self._host, paths[at : at + _BATCH])
            log.append(time.time_ns(), "after", states, is_last=True)
            for path in filter(is_index, states):
                self._keep_index(path)
        if replay.has_renames and not is_late:
            names: dict[str, list[str]] = {}
            for each in replay.carried():
                above, _, name = each.origin.rpartition("/")
                names.setdefault(above, []).append(name)
            log.append(time.time_ns(), "carried", names, is_last=True)

    def _keep_index(self, path: str) -> None:
        """Even `git status` rewrites it, and only a copy can tell that from new staged work."""
        with contextlib.suppress(OSError), reach.node(self._host, path) as node:
            if (state := store.state_at(node)).is_regular:
                self._contents.keep(path, node, state, Worth.LARGE_REWRITE, may_link=False)

    def _worth(self, path: str, state: State) -> Worth | None:
        """None: there is nothing to keep."""
        is_large, of_tool = state.size > LARGE, tool_worth(path, self._base)
        if self._written.when(path) is None:
            return of_tool or (Worth.LARGE if is_large else Worth.SMALL)
        if not state.size:
            return None
        if not self._written.is_own(path, state):
            return Worth.LARGE_REWRITE if is_large or of_tool else Worth.SMALL
        if is_large or "/.git/" in path or of_tool:
            return None
        is_spent = self._contents.quota.is_spent(Worth.SMALL_REWRITE, state.size)
        return None if is_spent else Worth.SMALL_REWRITE

    def _may_link(self, path: str, state: State) -> bool:
        """Not if the run may still have it open for writing."""
        is_written = state.identity in self._growing or state.identity in self._shared
        return self._written.when(path) is None and not is_written

    def _needs_digest(self, path: str, state: State) -> bool:
        is_known = self._written.when(path) is not None or state.identity in self._growing
        return LARGE < state.size <= QUOTA and not is_known

    def _let_grow(self, path: str) -> bool:
        """False: it has to be kept after all."""
        with reach.node(self._host, path) as node:
            state = store.state_at(node)
            if self._needs_digest(path, state):
                try:
                    state, digest = self._contents.digest(node, state)
                except OSError:
                    return False
                self._note(path, state, ["grows", digest])
                self._syncer.secure(None, may_wait=True)
            elif self._written.when(path) is None and state.identity not in self._growing:
                return False
            elif self._written.when(path) is None:
                self._note(path, state)
            else:
                self._note_rewrite(path)
        if self._written.is_own(path, state) or not state.size:
            self._written.note(path)
        self._growing.add(state.identity)
        return True

    def _preserve(self, path: str, *, may_link: bool) -> Kept | None:
        """Keep what is at the path, and again if the user wrote there while that took time."""
        state, kept = self._preserve_once(path, may_link)
        for _ in range(_MAX_RECHECKS if kept else 0):
            now = store.state_of(self._host, path)
            if not (state and now and kept) or now.content == state.content:
                break
            if kept.is_link and now.identity == state.identity:
                break
            state, kept = self._preserve_once(path, may_link, may_wait=False)
        return kept

    def _preserve_once(
        self, path: str, may_link: bool, *, may_wait: bool = True
    ) -> tuple[State | None, Kept | None]:
        with contextlib.ExitStack() as held:
            try:
                node = held.enter_context(reach.node(self._host, path))
            except FileNotFoundError:
                self._note(path, None)
                return None, None
            state, kept = store.state_at(node), None
            worth = self._worth(path, state) if state.is_regular else None
            if worth:
                kept = self._keep(path, node, state, worth, may_link)
                self._growing.discard(state.identity)
            elif self._written.when(path) is None:
                self._note(path, state)
            else:
                self._note_rewrite(path)
                return state, None
        may_wait &= worth not in (*REWRITES, Worth.GENERATED)
        self._syncer.secure(kept and kept.name, may_wait=may_wait)
        return state, kept

    def _keep(
        self, path: str, node: int, state: State, worth: Worth, may_link: bool
    ) -> Kept | None:
        may_link = may_link and self._may_link(path, state)
        try:
            kept = self._contents.keep(path, node, state, worth, may_link=may_link)
        except OSError as error:
            is_fresh = state.modified >= self._started or self._written.when(path) is not None
            if is_fresh and error.errno == errno.ENOSPC and worth in _NEVER_LOST:
                self._refuse(path, error)
                raise
            self._note(path, state, ["lost"])
            if worth is not Worth.LARGE_REWRITE:  # as a rule it is the run's own output
                self._lose(path, error)
            return None
        self._note(path, state, ["kept", kept.name, kept.digest])
        return kept

    def _note(self, path: str, state: State | None, fate: list[str | None] | None = None) -> None:
        self._write(path, "before", path, state, fate)

    def _note_rewrite(self, path: str) -> None:
        self._rewritten[path] = time.time_ns()
        if len(self._rewritten) >= _BATCH:
            self.flush()

    def _write(self, path: str, *entry: object) -> None:
        self.flush()
        self._append(path, time.time_ns(), *entry)

    def _append(self, path: str, *entry: object) -> None:
        log, self._has_changes = self._opened_log(), True
        try:
            log.append(*entry)
        except OSError as error:
            self._lose(path, error)

    def _lose(self, path: str, error: OSError) -> None:
        """Each kind of loss is told once, so that one among generated files hides no worse one."""
        if (kind := (bool(tool_worth(path, self._base)), error.errno)) not in self._told:
            self._told.add(kind)
            self._on_loss(path, f"undo cannot restore it, and maybe others: {error.strerror}")

    def _refuse(self, path: str, error: OSError) -> None:
        if (kind := (False, None)) not in self._told:
            self._told.add(kind)
            why = "it may hold an edit of yours, so the run could not overwrite or remove it"
            remedy = f"free {store.KEEP_FREE >> 20} MiB there, then try again"
            self._on_loss(path, f"{why}: {error.strerror}; {remedy}")


_NEVER_LOST = (Worth.SMALL, Worth.SMALL_REWRITE)


def _only_appends(flags: int) -> bool:
    """A descriptor that can read as well can be mapped, and so written anywhere."""
    return flags & (os.O_ACCMODE | os.O_APPEND | os.O_TRUNC) == _APPENDING
