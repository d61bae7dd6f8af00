"""Carries out undo's steps. The run chose these paths, so no link on the way is followed."""

import contextlib
import errno
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from enforcer.errors import EnforcerError
from enforcer.kernel import copying
from enforcer.kernel.file_calls import RENAME_NOREPLACE, renameat2
from enforcer.kernel.files import reopening_path
from enforcer.user.lib.undo import backup, file_access, progress
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.progress import Unfinished
from enforcer.user.lib.undo.sources import has_content, reading
from enforcer.user.lib.undo.steps import TEMP_PREFIX, ContentSource, Obstacle, Step
from enforcer.user.lib.undo.store import FileState, is_same, state_of
from enforcer.user.lib.undo.syncing import sync_paths

_UNMAPPED_GROUP = 65534  # how a rootless run sees every group but the user's primary one


class UndoResult(NamedTuple):
    failures: dict[str, str]  # the reason, by path
    set_aside: tuple[str, ...]  # directories


def undo(
    history: History, steps: list[Step], *, force: bool, set_aside_in: str | None
) -> UndoResult:
    """None of the steps may have an obstacle."""
    directory, paths = history.directory, frozenset(step.path for step in steps)
    try:
        if history.has_renames:
            progress.note_carried(directory, history.carried_along)
    except OSError as error:
        cause = f"the state directory cannot be written: {error.strerror}"
        raise EnforcerError(f"nothing was undone, since {cause}") from error
    renames = _renames(history.host, steps)
    steps, places = backup.back_up(history, steps, renames, set_aside_in)
    earlier = progress.unfinished(directory)
    set_aside = (*earlier.set_aside, *places)
    with contextlib.suppress(OSError):  # on a full disk; a second attempt may then need force
        progress.note_unfinished(directory, Unfinished(earlier.paths | paths, set_aside))
    restorer = _Restorer(history, renames, force)
    restorer.carry_out(steps)
    try:
        sync_paths(history.host, paths)
    except OSError as error:
        cause = f"what was restored could not be written to disk: {error.strerror}"
        raise EnforcerError(f"{cause}; undo again") from error
    with contextlib.suppress(OSError):
        begun = {path for path in restorer.failures if path not in restorer.changed_since}
        progress.note_unfinished(directory, Unfinished(earlier.paths - paths | begun))
    return UndoResult(restorer.failures, set_aside)


def finish_interrupted(history: History) -> tuple[str, ...]:
    """Clears the record of an undo that was interrupted after its last step. Returns where that
    undo set files aside."""
    earlier = progress.unfinished(history.directory)
    progress.note_unfinished(history.directory, Unfinished())
    return earlier.set_aside


def _renames(host: int, steps: list[Step]) -> dict[str, str]:
    """The moved files that a plain rename restores, which needs no disk space. Maps each old path
    to the file's path now."""
    removals, in_the_way = set(), set()
    for step in steps:
        above = step.path.rpartition("/")[0]
        if above in in_the_way or (step.before and step.needs_clearing):
            in_the_way.add(step.path)
        elif step.before is None:
            removals.add(step.path)
    uses = Counter(step.source.path for step in steps if step.source)
    directories = {step.path for step in steps if step.before and step.before.is_directory}

    def has_parent(path: str) -> bool:
        with contextlib.suppress(OSError):
            return (above := os.path.dirname(path)) in directories or bool(state_of(host, above))
        return False

    return {
        step.path: source.path
        for step in steps
        if (source := step.source) and source.path in removals and source.length is None
        if step.now is None and uses[source.path] == 1 and has_parent(step.path)
    }


class _Restorer:
    def __init__(self, history: History, renames: dict[str, str], force: bool) -> None:
        self.failures: dict[str, str] = {}
        self.changed_since: set[str] = set()
        self._host = history.host
        self._renames = renames
        self._force = force
        # Always the same, so that the next attempt clears away what an interrupted one left.
        self._temp_name = TEMP_PREFIX + history.directory.name

    def carry_out(self, steps: list[Step]) -> None:
        moving, emptied_later = set(self._renames.values()), set()
        for step in reversed(steps):
            if step.path in moving or step.path in emptied_later:
                emptied_later.add(step.path.rpartition("/")[0])
        cleared = [step for step in steps[::-1] if step.needs_clearing and step.path not in moving]
        self._attempt(self._check, steps)
        self._attempt(self._clear, (step for step in cleared if step.path not in emptied_later))
        self._attempt(self._put_back, steps)
        self._attempt(self._clear, (step for step in cleared if step.path in emptied_later))
        self._attempt(self._close_directory, steps[::-1])
        for path, source in self._renames.items():
            if path in self.failures:
                self.failures.setdefault(source, Obstacle.ONLY_COPY.value)

    def _attempt(self, action: Callable[[Step], None], steps: Iterable[Step]) -> None:
        for step in steps:
            try:
                if step.path not in self.failures:
                    action(step)
            except OSError as error:
                self.failures[step.path] = (error.strerror or str(error)).rpartition(": ")[2]

    def _check(self, step: Step) -> None:
        # The user may have gone on working while the steps were on the screen.
        if not is_same(step.now, state_of(self._host, step.path)):
            self.changed_since.add(step.path)
            raise OSError(errno.ESTALE, Obstacle.CHANGED.value)

    def _clear(self, step: Step) -> None:
        self._check(step)
        with file_access.parent(self._host, step.path) as (parent, name):
            (os.rmdir if step.now and step.now.is_directory else os.unlink)(name, dir_fd=parent)

    def _put_back(self, step: Step) -> None:
        before, source = step.before, step.source
        if before is None or (before.is_directory and step.now and step.now.is_directory):
            return
        if before.group == _UNMAPPED_GROUP:
            before = before._replace(group=self._likely_group(step, before))
        if self._force:
            file_access.make_directories(self._host, os.path.dirname(step.path))
        if step.path in self._renames:
            self._move(self._renames[step.path], step.path, before)
        elif step.is_adjustment:
            self._adjust(step.path, before)
        elif source and step.is_in_place:
            self._rewrite(source, step.path, before)
        elif before.is_directory:
            with file_access.parent(self._host, step.path) as (parent, name):
                os.mkdir(name, 0o700, dir_fd=parent)
        else:
            with self._replacing_atomically(step) as parent:
                if source:
                    self._copy(source, parent, before)
                elif before.target:
                    os.symlink(before.target, self._temp_name, dir_fd=parent)
                else:
                    os.mknod(self._temp_name, before.mode, dir_fd=parent)
                    os.chmod(self._temp_name, before.mode, dir_fd=parent)

    def _likely_group(self, step: Step, before: FileState) -> int:
        """That of the old file itself if it was kept, or else of the one that is there now."""
        kept = state_of(self._host, step.source.path) if step.source else None
        return (kept if kept and kept.identity == before.identity else step.now or before).group

    def _close_directory(self, step: Step) -> None:
        if step.before and step.before.is_directory:
            self._adjust(step.path, step.before)

    def _adjust(self, path: str, state: FileState) -> None:
        with file_access.node(self._host, path) as node:
            if stat.S_IFMT(os.fstat(node).st_mode) != stat.S_IFMT(state.mode):
                raise OSError(errno.ESTALE, Obstacle.CHANGED.value)
            _set_attributes(node, state)

    def _move(self, source: str, path: str, state: FileState) -> None:
        if source in self.failures:
            raise OSError(errno.ESTALE, "the file that the run moved has changed since")
        with (
            file_access.parent(self._host, source) as old,
            file_access.parent(self._host, path) as new,
        ):
            try:
                renameat2(*old, *new, RENAME_NOREPLACE)
            except OSError as error:
                if error.errno != errno.EINVAL:  # NFS, for one, lacks the flag
                    raise
                renameat2(*old, *new)
        self._adjust(path, state)

    def _copy(self, source: ContentSource, parent: int, state: FileState) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(self._temp_name, flags, 0o600, dir_fd=parent), "wb") as copy:
            self._fill(source, copy.fileno())
            _set_attributes(copy.fileno(), state)

    def _rewrite(self, source: ContentSource, path: str, state: FileState) -> None:
        if not has_content(self._host, path, source):
            with (
                file_access.node(self._host, path) as shared,
                file_access.temporary_access(shared, os.W_OK),
                open(reopening_path(shared), "wb") as file,
            ):
                self._fill(source, file.fileno())
        self._adjust(path, state)

    def _fill(self, source: ContentSource, target: int) -> None:
        with reading(self._host, source.path) as file:
            copying.copy_content(file.fileno(), target)
        if source.length is not None:
            os.ftruncate(target, source.length)

    @contextlib.contextmanager
    def _replacing_atomically(self, step: Step) -> Iterator[int]:
        with file_access.parent(self._host, step.path) as (parent, name):
            self._remove_temp(parent)
            try:
                yield parent
                self._check(step._replace(now=None) if step.needs_clearing else step)
                os.rename(self._temp_name, name, src_dir_fd=parent, dst_dir_fd=parent)
            except BaseException:
                self._remove_temp(parent)
                raise

    def _remove_temp(self, parent: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._temp_name, dir_fd=parent)


def _set_attributes(node: int, state: FileState) -> None:
    """Sets only what differs, since the file may be another user's."""
    path = reopening_path(node)
    if os.fstat(node).st_gid != state.group:
        with contextlib.suppress(OSError):  # as `cp -p` does, keep what the user is allowed to
            os.chown(path, -1, state.group)
    if (wanted := state.attributes) is not None:
        with contextlib.suppress(OSError):
            for name in set(os.listxattr(path)) - wanted.keys():
                with file_access.temporary_access(node, os.W_OK):
                    os.removexattr(path, name)
        for name, value in wanted.items():
            with contextlib.suppress(OSError), file_access.temporary_access(node, os.W_OK):
                os.setxattr(path, name, bytes.fromhex(value))
    if os.fstat(node).st_mode != state.mode:
        os.chmod(path, state.mode)
    if state.is_regular and os.fstat(node).st_mtime_ns != state.modified:
        os.utime(path, ns=(state.modified, state.modified))
