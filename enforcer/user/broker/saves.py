"""Counted saves: one use covers every step by which a tool changes one file.

A save begins with the first change to its target, when the use is spent. It takes new content once:
written in place, renamed over it, or created after an unlink. It ends at the last close.

Any step may be postponed after the use is spent. Its retry finds the same save, by path and
process.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Collection
from typing import NamedTuple

from enforcer import clock
from enforcer.authority.denials import Denial
from enforcer.authority.state import LEASE_SECONDS
from enforcer.kernel.copying import SET_ID
from enforcer.kernel.files import reopening_path
from enforcer.text import quoted
from enforcer.user.broker import inodes, umasks
from enforcer.user.broker.collisions import Collisions
from enforcer.user.broker.copy_out import CopyOut
from enforcer.user.broker.file_mounts import FileMounts
from enforcer.user.broker.inodes import CreateAt, Staging
from enforcer.user.broker.jobs import Steps
from enforcer.user.broker.layout import Layout, Zone
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.broker.open_files import OpenFiles, Save
from enforcer.user.broker.resolve import ResolvedPath
from enforcer.user.broker.trapped_call import Call, fail
from enforcer.user.lib.guard import leftovers
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.door import Change, ChangeKind
from enforcer.user.lib.guard.held import HoldTable
from enforcer.user.lib.guard.host import Host
from enforcer.user.lib.guard.leftovers import Leftover, Leftovers
from enforcer.user.lib.guard.postponed import Postponed

_REVIEW_SECONDS = 0.1
_MAX_TRIES = 3


class _Unlinked(NamedTuple):
    save: Save
    backup: str | None  # the temporary name of the host's file, if there was one


class Saves:
    def __init__(
        self,
        layout: Layout,
        monitor: MonitorClient,
        staging: Staging,
        log: Leftovers,
        host: Host,
        held: HoldTable,
        file_mounts: FileMounts,
        copy_out: CopyOut,
        collisions: Collisions,
        open_files: OpenFiles,
    ) -> None:
        self._latest: dict[tuple[str, int], Save] = {}  # by path and process
        self._unlinked: dict[str, _Unlinked] = {}
        self._next_review = 0.0
        self._layout = layout
        self._monitor = monitor
        self._staging = staging
        self._keeper = staging.keeper
        self._log = log
        self._host = host
        self._held = held
        self._file_mounts = file_mounts
        self._copy_out = copy_out
        self._collisions = collisions
        self._open_files = open_files
        self._jobs = open_files.jobs

    @property
    def has_pending(self) -> bool:
        return bool(self._latest or self._unlinked or self._open_files)

    def awaits_content(self, path: str) -> bool:
        return path in self._unlinked

    def write(self, call: Call, resolved: ResolvedPath, flags: int, mode: int) -> int:
        """Opens the file and returns the caller's descriptor. Its inode has no other name."""
        path = resolved.path
        self._require_current(path)
        is_private = resolved.status is not None and self._file_mounts.is_private(path)
        if resolved.status and not self._permits(resolved, _needed_access(flags)):
            self._monitor.require_allowed(call, path)
            fail(errno.EACCES)
        save = self._save_for_content(
            call, path, may_link=is_private, flags=0 if is_private else flags
        )
        if is_private:
            self._begin_privately(path)
        elif flags & (os.O_APPEND | os.O_TRUNC) != os.O_APPEND:
            self._keep_edit(save)
        with contextlib.ExitStack() as undo:
            if is_private:
                fd = inodes.reopen(resolved.node, flags & ~os.O_EXCL)
            else:
                fd = self._open_on_host(call, save, resolved, flags, mode)
            undo.callback(os.close, fd)
            file = self._open_files.add(save, fd, is_private=is_private)
            file.is_rewritten |= not os.fstat(fd).st_size
            self._on_content(save)
            self._file_mounts.refresh(path)
            undo.pop_all()
        return fd

    def reopen(self, call: Call, resolved: ResolvedPath, flags: int) -> int | None:
        """Reopens a file that the caller already has open in a save. None if it has not."""
        file = self._open_files.written_by(call, resolved.inode)
        if file is None:
            return None
        if flags & (os.O_ACCMODE | os.O_APPEND | os.O_TRUNC) != os.O_WRONLY | os.O_APPEND:
            self.overwriting(resolved)
        fd = inodes.reopen(resolved.node, flags)
        file.note_open(file.saves[-1].grant, flags)
        return fd

    def overwriting(self, held: ResolvedPath) -> None:
        """Keeps what the run may be about to destroy through a descriptor, in a save or a tree."""
        status = self._host.status(held.path) if held.path.startswith("/") else None
        if status is None or (status.st_dev, status.st_ino) != held.inode:
            return  # it is private, or has lost its name
        file = self._open_files.file(held.inode)
        if is_growing := self._keeper.is_growing(held.inode):
            self._keeper.prepare(held.path)
        if file and file.path == held.path:
            self._jobs.require_idle(file.path)
            self._keep_edit(save := file.saves[-1])
            save.tries = 0
            self._collisions.mark_opened(file.path, held.node)
            if file.outside_writes:
                file.outside_writes.can_overwrite = True
        if is_growing:
            self._keeper.changing(held.path)

    def replace(
        self,
        call: Call,
        path: str,
        change: Change,
        make: CreateAt,
        roll_back: CreateAt | None = None,
    ) -> None:
        """Replaces the file in one step.

        `make` puts a whole file or a link at the name it is given.
        """
        self._require_current(path)
        save = self._save_for_content(call, path, may_link=True)
        self._keep_edit(save)
        self._open_files.supersede(path)
        is_private = self._layout.zone(path) is not Zone.HOST
        with self._dirent(save, change) as dirent:
            if is_private:
                # It comes from scratch, so the host can get only a copy, once it is closed.
                self._begin_privately(path)
                with self._file_mounts.replacing(path) as (directory, name):
                    make(directory, name)
            else:
                with self._staging.replacing(dirent, roll_back) as staged:
                    make(dirent.dirfd, staged)
            with self._file_mounts.node(path) if is_private else dirent.node() as node:
                if (mode := os.fstat(node).st_mode) & SET_ID:
                    os.chmod(reopening_path(node), stat.S_IMODE(mode) & ~SET_ID)
                file = self._open_files.add(save, node, is_private=is_private)
        file.was_moved_in = file.is_rewritten = file.is_mappable = True
        file.base = b""
        self._on_content(save)
        self._open_files.process_pending()
        if file.error:
            raise file.error

    def unlink(self, call: Call, path: str) -> None:
        """Moves the file to a backup name. It comes back unless something replaces it in time."""
        self._require_current(path)
        save = self._save_for_content(call, path, may_link=False)
        self._keep_edit(save)
        self._open_files.supersede(path)
        backup = None
        with self._dirent(save) as dirent:
            if dirent.status():
                backup = self._staging.name_beside(path)
                self._keeper.changing(path)
                self._log.add(backup, Leftover("backup", path, save.auth.origins))
                name = os.path.basename(backup)
                os.rename(dirent.name, name, src_dir_fd=dirent.dirfd, dst_dir_fd=dirent.dirfd)
        self._drop_backup(save)  # the user may have made the file again since an earlier unlink
        self._unlinked[path] = _Unlinked(save, backup)
        self._collisions.record_state(path)
        if self._layout.zone(path) is not Zone.HOST:
            self._file_mounts.remove(path)

    def set_attributes(
        self, call: Call, resolved: ResolvedPath, change: Callable[[int], None]
    ) -> None:
        """A chmod or the like: free for the process that is saving, otherwise a use."""
        path = resolved.path
        self._require_current(path)
        save = self._latest.get((path, call.pid)) or self._begin(call, path)
        if not self._file_mounts.is_private(path):
            self._collisions.notice_edit(path)
            with self._dirent(
                save, ChangeKind.DIRECTORY if resolved.is_directory else ChangeKind.WRITE
            ) as dirent:
                status = dirent.status()
                if status and stat.S_ISREG(status.st_mode) and self._has_other_names(status):
                    node = dirent.open(os.O_PATH | os.O_NOFOLLOW)
                    self._jobs.run_first(path, self._replace_with_copy(save, node, 0))
                self._keeper.adjusting(path)
                with dirent.node() as node:
                    change(node)
            self._collisions.attributes_changed(path)
            return
        change(resolved.node)
        if (resolved.is_regular or resolved.is_link) and not self._open_files.is_open(
            resolved.inode
        ):
            self._begin_privately(path)
            self._open_files.add(save, resolved.node, is_private=True)

    def process_pending(self) -> None:
        self._open_files.process_pending()
        if (now := clock.now()) >= self._next_review:
            self._next_review = now + _REVIEW_SECONDS
            for save in self._latest.values():
                if self._jobs.is_busy(save.path):
                    save.deadline = now + LEASE_SECONDS
            self._close(lambda save: not save.is_open and now >= save.deadline)

    def end_grants(self, grants: Collection[str]) -> None:
        self._close(lambda save: save.grant in grants)

    def finish(self) -> None:
        """Called when the sandbox is gone."""
        self._file_mounts.close()
        self._open_files.finish()
        self._close(lambda _: True)

    def _dirent(self, save: Save, change: Change = ChangeKind.WRITE) -> Dirent:
        return self._copy_out.enter(save.path, save.auth, change)

    def _permits(self, resolved: ResolvedPath, access: int) -> bool:
        """Avoids the view's node, whose read-only mount would always deny writing."""
        if not self._file_mounts.is_private(resolved.path):
            return self._host.permits(resolved.path, access)
        with self._file_mounts.node(resolved.path) as node:
            return os.access(reopening_path(node), access)

    def _require_current(self, path: str) -> None:
        """Postpones the call unless the view, in which it was resolved, matches the host."""
        self._open_files.finish_released(path)
        self._jobs.require_idle(path)
        self._collisions.keep_displaced(path)
        if self._file_mounts.refresh(path):
            raise Postponed

    def _save_for_content(self, call: Call, path: str, *, may_link: bool, flags: int = 0) -> Save:
        """The save that new content belongs to. Starts one, spending a use, if there is none."""
        if path in self._unlinked:
            return self._unlinked[path].save
        save = self._latest.get((path, call.pid))
        if save and save.has_content:
            save = None
        if save is None:
            self._monitor.require_allowed(call, path)
        if obstacle := self._copy_out.obstacle(path):
            cause = f"cannot save {quoted(path)}: {obstacle}"
            remedy = "a counted save may have to replace the file, so your account must be able to"
            self._monitor.refuse(call, path, Denial("cannot-replace", cause, remedy))
        self._keeper.prepare(path, may_link=may_link, flags=flags)
        return save or self._begin(call, path)

    def _begin(self, call: Call, path: str) -> Save:
        permit, auth = self._monitor.spend(call, path)
        deadline = clock.now() + LEASE_SECONDS
        save = Save(path, permit.lease, permit.grant, auth, call.pid, deadline)
        self._latest[path, call.pid] = save
        return save

    def _begin_privately(self, path: str) -> None:
        """Until the private file is copied out, any change to the host's file is a collision."""
        self._collisions.notice_edit(path)
        self._collisions.record_state(path)

    def _keep_edit(self, save: Save) -> None:
        self._open_files.notice_edits(save.path)
        if self._collisions.notice_edit(save.path):
            self._jobs.run_first(save.path, self._keeping_edit(save))

    def _keeping_edit(self, save: Save) -> Steps[None]:
        save.tries += 1
        try:
            if save.tries > _MAX_TRIES:
                raise OSError(errno.EBUSY, "it keeps changing")
            yield from self._collisions.keep_edit(save.path, save.lease)
        except OSError as error:
            save.tries = 0
            reason = f"someone else changed it, so it was left as it is: {error.strerror}"
            self._monitor.report("failed", save.path, save.lease, save.pid, reason=reason)
            raise

    def _open_on_host(
        self, call: Call, save: Save, resolved: ResolvedPath, flags: int, mode: int
    ) -> int:
        path = save.path
        self._collisions.notice_edit(path)
        with self._dirent(save) as dirent:
            if (status := dirent.status()) is None:
                umasks.adopt(call)
                try:
                    fd = dirent.open(flags | os.O_CREAT | os.O_EXCL, mode or _mode_of(resolved))
                except FileExistsError:
                    raise Postponed from None
                self._keeper.made(path)
                return fd
            if flags & os.O_EXCL:
                fail(errno.EEXIST)
            inode = status.st_dev, status.st_ino
            if resolved.status and path in self._held.holds and resolved.inode != inode:
                # The run sees a version that another of its sandboxes holds.
                self._jobs.run_first(
                    path, self._replace_with_copy(save, os.dup(resolved.node), flags)
                )
            elif self._needs_copy(status):
                node = dirent.open(os.O_PATH | os.O_NOFOLLOW)
                self._jobs.run_first(path, self._replace_with_copy(save, node, flags))
            self._keeper.changing(path, flags)
            with dirent.node() as node:
                status = os.fstat(node)
                if not stat.S_ISREG(status.st_mode) or self._needs_copy(status):
                    fail(errno.EACCES)  # it has changed since the check above
                return inodes.reopen_updating_ctime(node, flags)

    def _needs_copy(self, status: os.stat_result) -> bool:
        """The grant is for one name, and a write through a mapping would keep a set-id bit."""
        return bool(status.st_mode & SET_ID) or self._has_other_names(status)

    def _has_other_names(self, status: os.stat_result) -> bool:
        """One that is open in a save has already been parted from those it had."""
        return status.st_nlink > 1 and not self._open_files.is_open((status.st_dev, status.st_ino))

    def _replace_with_copy(self, save: Save, node: int, flags: int) -> Steps[None]:
        """Puts a copy in the file's place, and closes `node`."""
        try:
            self._collisions.record_state(save.path)
            with_content = not flags & os.O_TRUNC
            yield from self._copy_out.copy(
                save.path, save.lease, save.auth, node, with_content=with_content
            )
        finally:
            os.close(node)

    def _on_content(self, save: Save) -> None:
        self._held.put(save.path, None)  # what another sandbox held there is overwritten
        self._drop_backup(save)

    def _drop_backup(self, save: Save) -> None:
        unlinked = self._unlinked.pop(save.path, None)
        if unlinked and unlinked.backup:
            with contextlib.suppress(OSError), self._dirent(save) as dirent:
                leftovers.remove(dirent, unlinked.backup, "file")
            self._log.drop(unlinked.backup)

    def _close(self, is_over: Callable[[Save], bool]) -> None:
        for path, (save, backup) in list(self._unlinked.items()):
            if is_over(save):
                del self._unlinked[path]
                if backup:
                    self._restore(save, backup)
        for key, save in list(self._latest.items()):
            if is_over(save):
                del self._latest[key]
                if not save.has_content:
                    self._collisions.report_lost_edits(save.path)

    def _restore(self, save: Save, backup: str) -> None:
        try:
            self._collisions.notice_edit(save.path)
            leftovers.restore(lambda change: self._dirent(save, change), backup)
            self._collisions.record_state(save.path)
        except OSError as error:
            name = quoted(os.path.basename(backup))
            why = f"it was unlinked and could not be put back from {name}: {error.strerror}"
            self._monitor.report("failed", save.path, save.lease, save.pid, reason=why)
        else:
            self._log.drop(backup)
            self._file_mounts.try_refresh([save.path])
            why = "it was unlinked but never replaced, and a counted grant does not delete"
            self._monitor.report("restored", save.path, save.lease, save.pid, reason=why)


def _mode_of(resolved: ResolvedPath) -> int:
    """The mode for recreating a file that the user removed after the call was resolved."""
    return stat.S_IMODE(resolved.status.st_mode) & ~SET_ID if resolved.status else 0


def _needed_access(flags: int) -> int:
    return os.W_OK if flags & os.O_ACCMODE == os.O_WRONLY else os.R_OK | os.W_OK
