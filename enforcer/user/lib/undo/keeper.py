"""Records undo data. The broker calls it just before or after each change to the host's files."""

import contextlib
import errno
import functools
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from enforcer.kernel.files import reopening_path
from enforcer.user.lib.undo import file_access, store
from enforcer.user.lib.undo.content_store import ContentStore, StoredContent
from enforcer.user.lib.undo.log import LogReader, LogWriter, logs_in
from enforcer.user.lib.undo.quota import LARGE, QUOTA, REWRITES, Priority, tool_output_priority
from enforcer.user.lib.undo.replay import Replay
from enforcer.user.lib.undo.repositories import is_index
from enforcer.user.lib.undo.scope import Scope
from enforcer.user.lib.undo.store import FileState
from enforcer.user.lib.undo.syncing import Syncer
from enforcer.user.lib.undo.write_times import WriteTimes
from enforcer.user.lib.writelog.writers import ChangeNotes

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
        self._write_log = ChangeNotes()  # the write log, which is kept even when undo is full
        self._log: LogWriter | None = None
        self._reported: set[tuple[bool, int | None]] = set()  # kinds of loss already reported
        self._write_times = WriteTimes()
        self._growing: set[tuple[int, int]] = set()  # inodes that are appended to, with no copy
        self._shared: set[tuple[int, int]] = set()  # inodes written under one of several names
        self._made: list[str] = []
        self._made_from = self._made_until = 0
        self._rewritten: dict[str, int] = {}
        self._has_changes = self._has_renamed = False

    def begin(self, scope: Scope) -> None:
        """Opens the log. From now on, a log that is not sealed shows that changes may be
        missing."""
        log, self._base = self._opened_log(), scope.base
        with contextlib.suppress(OSError):  # the line stays buffered until there is room
            log.append(time.time_ns(), "scope", *scope)

    def made(self, path: str) -> None:
        self._write_log.made(path)
        now = time.time_ns()
        self._write_times.set(path, now)
        if not self._made or now - self._made_from > _BATCH_NANOSECONDS:
            self.flush()
            self._made_from = now
        self._made_until = now
        self._made.append(path)
        # The first goes out at once, to date the start of the run's work.
        if len(self._made) >= _BATCH or not self._has_changes:
            self.flush()

    def prepare(self, path: str, *, may_link: bool = False, flags: int = 0) -> None:
        """Call it before spending a use on changing this file. Raises Postponed while a slow copy
        is being made.

        `may_link` means that the name will go and the inode will not change. `flags` are those of
        the open, if the call is one.
        """
        with contextlib.suppress(OSError):  # the change itself will hit this error and report it
            if os.lstat(path).st_size <= LARGE:
                return
            with file_access.node(self._host, path) as node:
                state = store.state_at(node)
                if not state.is_regular or self._contents.has(state):
                    return
                if _only_appends(flags):
                    if self._needs_digest(path, state):
                        self._contents.prepare(node, state, None)
                elif (priority := self._priority(path, state)) and not (
                    may_link and self._may_link(path, state) and self._contents.can_link(node)
                ):
                    self._contents.prepare(node, state, priority)

    def adjusting(self, path: str) -> None:
        """Its mode, times or extended attributes are about to change, but not its content."""
        self._write_log.writing(path)
        if self._write_times.when(path) is None:
            self._note(path, store.state_of(self._host, path), ["adjusted"])
            self._syncer.sync(None, may_wait=True)

    def changing(self, path: str, flags: int = 0) -> None:
        """The inode itself is about to change. `flags`: those of the open, if the call is one."""
        self._write_log.writing(path)
        state = store.state_of(self._host, path) if self._write_times.when(path) is None else None
        if state and state.is_regular and state.links > 1:
            self._shared.add(state.identity)
            self._write(path, "shared", *state.identity)
        if not (_only_appends(flags) and self._record_append(path)):
            self._preserve(path, may_link=False)
            self._write_times.note(path)

    def is_growing(self, inode: tuple[int, int] | None) -> bool:
        """Whether undo relies on this inode being only appended to. Call `changing` before any
        other write to it."""
        return inode in self._growing

    @contextlib.contextmanager
    def replacing(self, path: str) -> Iterator[None]:
        """Wraps an unlink or a rename over the path. A hard link can then keep the old content."""
        self._write_log.removing(path)
        kept = self._preserve(path, may_link=True)
        try:
            yield
        except OSError:
            if kept and kept.is_link:
                self._write(path, "released", kept.name)
                os.unlink(kept.name, dir_fd=self._directory)
            raise
        self._write_times.note(path)

    @contextlib.contextmanager
    def moving(self, *moves: tuple[str, str]) -> Iterator[None]:
        """Wraps a rename or a link. A moved file is intact, so it is copied only if it changes."""
        times = [self._write_times.when(old) for old, _ in moves]
        states = [store.state_of(self._host, old) for old, _ in moves]
        for (old, new), when, state in zip(moves, times, states, strict=True):
            self._write_log.moving(old, new)
            if when is None:
                self._note(old, state, ["moves", new])
                self._note(new, store.state_of(self._host, new))
        moved = states[0] if any(state and state.is_directory for state in states) else None
        if moved:
            self._has_renamed = True
            self._write(moves[0][0], "renaming", moves, moved.inode)
        if moved or None in times:
            self._syncer.sync(None, may_wait=None in times)
        try:
            yield
        except OSError:
            if moved:
                self._write(moves[0][0], "stayed")
            raise
        if moved:
            self._write(moves[0][0], "renamed")
            self._write_times.move_directories(moves)
        elif moves:
            is_link = len(moves) == 1 and store.state_of(self._host, moves[0][0]) is not None
            self._write(moves[0][0], "passed", moves, is_link)
        for (_, new), when in zip(moves, times, strict=True):
            self.made(new)
            self._write_times.set(new, when)

    def linking(self, path: str) -> None:
        """The file is about to get another name."""
        self._write_log.linking(path)

    def interrupted(self) -> None:
        """Call it after another of the run's sandboxes made changes: it may have moved any file."""
        self.flush()
        self._write_times.clear()

    def flush(self) -> None:
        if self._made:
            made, self._made = self._made, []
            self._append(made[0], self._made_from, "made", made, self._made_until)
        if self._rewritten:
            times, self._rewritten = self._rewritten, {}
            self._append(next(iter(times)), time.time_ns(), "wrote", times)
        if self._log:
            with contextlib.suppress(OSError):
                self._log.flush_backlog()

    def seal(self) -> None:
        """Record how the run left each path, so that later changes can be told from its own."""
        self._write_log.close()
        self.flush()
        if self._log is None:
            return
        with contextlib.suppress(OSError):  # it stays unsealed, and undo says so
            self._log.flush_backlog()
            if self._has_changes:
                self._note_final_states(self._log)
            self._log.append(time.time_ns(), "sealed", self._log.lines, is_last=True)
        self._log.close()
        if self._has_changes:
            self._syncer.finish()

    @functools.cached_property
    def _contents(self) -> ContentStore:
        return ContentStore(self._directory, self._report_loss)

    @functools.cached_property
    def _syncer(self) -> Syncer:
        return Syncer(self._directory, self._opened_log().descriptor)

    def _opened_log(self) -> LogWriter:
        if self._log is None:
            self._log = LogWriter(self._directory, self._log_prefix)
        return self._log

    def _note_final_states(self, log: LogWriter) -> None:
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
        """Keeps a git index. Even `git status` rewrites it, and only a copy can tell that from
        newly staged work."""
        with contextlib.suppress(OSError), file_access.node(self._host, path) as node:
            if (state := store.state_at(node)).is_regular:
                self._contents.keep(path, node, state, Priority.LARGE_REWRITE, may_link=False)

    def _priority(self, path: str, state: FileState) -> Priority | None:
        """The priority of this file's content, or None if it need not be kept."""
        is_large, of_tool = state.size > LARGE, tool_output_priority(path, self._base)
        if self._write_times.when(path) is None:
            return of_tool or (Priority.LARGE if is_large else Priority.SMALL)
        if not state.size:
            return None
        if not self._write_times.is_own(path, state):
            return Priority.LARGE_REWRITE if is_large or of_tool else Priority.SMALL
        if is_large or "/.git/" in path or of_tool:
            return None
        is_spent = self._contents.quota.is_spent(Priority.SMALL_REWRITE, state.size)
        return None if is_spent else Priority.SMALL_REWRITE

    def _may_link(self, path: str, state: FileState) -> bool:
        """Whether a hard link can keep it: not if the run may still have it open for writing."""
        is_written = state.identity in self._growing or state.identity in self._shared
        return self._write_times.when(path) is None and not is_written

    def _needs_digest(self, path: str, state: FileState) -> bool:
        is_known = self._write_times.when(path) is not None or state.identity in self._growing
        return LARGE < state.size <= QUOTA and not is_known

    def _record_append(self, path: str) -> bool:
        """Records an append without copying the file. Returns False if it must be copied."""
        with file_access.node(self._host, path) as node:
            state = store.state_at(node)
            if self._needs_digest(path, state):
                try:
                    state, digest = self._contents.digest(node, state)
                except OSError:
                    return False
                self._note(path, state, ["grows", digest])
                self._syncer.sync(None, may_wait=True)
            elif self._write_times.when(path) is None and state.identity not in self._growing:
                return False
            elif self._write_times.when(path) is None:
                self._note(path, state)
            else:
                self._note_rewrite(path)
        if self._write_times.is_own(path, state) or not state.size:
            self._write_times.note(path)
        self._growing.add(state.identity)
        return True

    def _preserve(self, path: str, *, may_link: bool) -> StoredContent | None:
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
    ) -> tuple[FileState | None, StoredContent | None]:
        with contextlib.ExitStack() as held:
            try:
                node = held.enter_context(file_access.node(self._host, path))
            except FileNotFoundError:
                self._note(path, None)
                return None, None
            state, kept = store.state_at(node), None
            priority = self._priority(path, state) if state.is_regular else None
            if priority:
                kept = self._keep(path, node, state, priority, may_link)
                self._growing.discard(state.identity)
            elif self._write_times.when(path) is None:
                self._note(path, state)
            else:
                self._note_rewrite(path)
                return state, None
        may_wait &= priority not in (*REWRITES, Priority.GENERATED)
        self._syncer.sync(kept and kept.name, may_wait=may_wait)
        return state, kept

    def _keep(
        self, path: str, node: int, state: FileState, priority: Priority, may_link: bool
    ) -> StoredContent | None:
        may_link = may_link and self._may_link(path, state)
        try:
            kept = self._contents.keep(path, node, state, priority, may_link=may_link)
        except OSError as error:
            is_fresh = state.modified >= self._started or self._write_times.when(path) is not None
            if is_fresh and error.errno == errno.ENOSPC and priority in _NEVER_LOST:
                self._report_refusal(path, error)
                raise
            self._note(path, state, ["lost"])
            if priority is not Priority.LARGE_REWRITE:  # as a rule it is the run's own output
                self._report_loss(path, error)
            return None
        self._note(path, state, ["kept", kept.name, kept.digest])
        return kept

    def _note(
        self, path: str, state: FileState | None, fate: list[str | None] | None = None
    ) -> None:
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
            self._report_loss(path, error)

    def _report_loss(self, path: str, error: OSError) -> None:
        """Reports each kind of loss once, so that a loss of generated files hides no worse one."""
        if (
            kind := (bool(tool_output_priority(path, self._base)), error.errno)
        ) not in self._reported:
            self._reported.add(kind)
            self._on_loss(path, f"undo cannot restore it, and maybe others: {error.strerror}")

    def _report_refusal(self, path: str, error: OSError) -> None:
        if (kind := (False, None)) not in self._reported:
            self._reported.add(kind)
            why = "it may hold an edit of yours, so the run could not overwrite or remove it"
            remedy = f"free {store.KEEP_FREE >> 20} MiB there, then try again"
            self._on_loss(path, f"{why}: {error.strerror}; {remedy}")


_NEVER_LOST = (Priority.SMALL, Priority.SMALL_REWRITE)


def _only_appends(flags: int) -> bool:
    """A descriptor that can read as well can be mapped, and so written anywhere."""
    return flags & (os.O_ACCMODE | os.O_APPEND | os.O_TRUNC) == _APPENDING
