"""Changes to protected files in a standing tree: they succeed in the run, but are held back.

As in an overlay, the first write copies the file up into a private *item*, which is mounted over
the host's file or over a placeholder. At each close the item's content goes to the door, and is
written back to the host if the door allows it.
"""

import base64
import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator, Mapping

from enforcer.kernel import copying
from enforcer.kernel.files import opened, reopening_path
from enforcer.paths import is_within
from enforcer.text import quoted
from enforcer.user.broker import inodes, umasks
from enforcer.user.broker.collisions import Collisions
from enforcer.user.broker.late_writes import LateWrites
from enforcer.user.broker.layout import Layout
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.broker.resolve import ResolvedPath
from enforcer.user.broker.trapped_call import Call, fail
from enforcer.user.broker.write_back import WriteBack
from enforcer.user.lib.guard import content as contents
from enforcer.user.lib.guard import gitstate
from enforcer.user.lib.guard.content import PLACEHOLDER, Content, content_of
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.door import Authorization, ChangeKind, Door
from enforcer.user.lib.guard.exposure import Affected
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.held import Hold, HoldTable, Removed, inode_key, stamp_of
from enforcer.user.lib.guard.refusal import Refusal
from enforcer.user.lib.undo.keeper import Keeper

MAX_MOUNTS = 10_000
MAX_OPEN = 256


class HeldOps:
    def __init__(
        self,
        layout: Layout,
        monitor: MonitorClient,
        guard: Guard,
        door: Door,
        held: HoldTable,
        write_back: WriteBack,
        keeper: Keeper,
        collisions: Collisions,
    ) -> None:
        # Hidden files that git tracks, each with the content that the run was first shown.
        self.stand_ins: Mapping[str, tuple[str, bool]] = {}
        self._layout = layout
        self._monitor = monitor
        self._guard = guard
        self._door = door
        self._held = held
        self._write_back = write_back
        self._keeper = keeper
        self._collisions = collisions
        self._late_writes = LateWrites(monitor, held, collisions)
        # Both are keyed by the item's inode, which a rename does not change.
        self._changed: set[str] = set()
        self._open: dict[str, int] = {}  # with a read descriptor, while the run can write it
        self._faked_removals: set[str] = set()
        self._asked: set[tuple[str, str]] = set()

    @property
    def has_pending(self) -> bool:
        return bool(self._changed or self._late_writes.copies)

    def hold_at(self, resolved: ResolvedPath) -> Hold | None:
        """The hold whose item the run sees at this path, if any."""
        if not (self._held.holds and resolved.status):
            return None
        path = self._held.path_of(inode_key(resolved.status))
        if path and path != resolved.path and not resolved.via_fd:
            self._held.note_moves((path, resolved.path))  # the user has moved its directory
            path = resolved.path
        return self._held.holds[path] if path else None

    def is_secret(self, path: str) -> bool:
        """A tracked hidden file is no secret while the run could read its content in git."""
        if not self._layout.is_secret(path):
            return False
        if path not in self.stand_ins:
            return True
        found, known = self._guard.host.content(path), self._guard.known
        if found is None or found.data in (b"", self._committed(path)):
            return False
        return not (known and known.is_committed(path, found))

    def is_removal_faked(self, path: str) -> bool:
        return path in self._faked_removals

    def open(self, call: Call, resolved: ResolvedPath, flags: int, mode: int) -> int:
        """Returns the descriptor for the caller."""
        self._require_room(resolved.path)
        auth = self._authorize(call, resolved.path)
        with contextlib.ExitStack() as undo:
            if resolved.status is None or resolved.path in self._faked_removals:
                umasks.adopt(call)
                with self._held.new_item() as (directory, item):
                    fd = os.open(item, flags | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory)
                undo.callback(os.close, fd)
                hold = self._mount_item(resolved.path, item, auth)
            else:
                if not (self.hold_at(resolved) or self._guard.host.permits(resolved.path, os.W_OK)):
                    fail(errno.EACCES)
                hold = self._copy_up(resolved, auth)
                with self._held.node(hold.item) as node:
                    fd = os.open(reopening_path(node), flags)
                undo.callback(os.close, fd)
            if hold.inode not in self._open:
                self._open[hold.inode] = copying.reader(fd)
            undo.pop_all()
        self._changed.add(hold.inode)
        return fd

    def set_attributes(
        self, call: Call, resolved: ResolvedPath, change: Callable[[int], None]
    ) -> None:
        auth = self._authorize(call, resolved.path)
        status = self._guard.host.status(resolved.path)
        if status and status.st_uid != os.geteuid():
            fail(errno.EPERM)
        hold = self._copy_up(resolved, auth)
        with self._held.node(hold.item) as node:
            change(node)
        self._changed.add(hold.inode)

    def link(self, call: Call, path: str, target: str) -> None:
        auth, content = self._authorize(call, path), contents.link_to(target)
        if self._layout.is_secret(path) or not self._write_back.replace(path, content, None):
            with self._held.new_item() as (directory, item):
                contents.create(content, directory, item)
            self._changed.add(self._mount_item(path, item, auth).inode)

    def copy(self, call: Call, path: str, source: int) -> None:
        """Copies for a rename or a hard link, so that no other name reaches checked content."""
        status = os.fstat(source)
        if stat.S_ISLNK(status.st_mode):
            self.link(call, path, os.readlink("", dir_fd=source))
            return
        if not stat.S_ISREG(status.st_mode):
            raise _special_file(path)
        auth = self._authorize(call, path)
        if not self._guard.host.permits(os.path.dirname(path), os.W_OK):
            fail(errno.EACCES)
        # It may be an item whose own source is still being written.
        is_followed = inode_key(status) in self._late_writes.copies
        if not (self._layout.is_secret(path) or is_followed or inodes.is_being_written(source)):
            content = content_of(source, copying.reader)
            if self._write_back.replace(path, content, status.st_mtime_ns):
                return
        self._hold_copy(path, source, auth)

    def capture(self, exposed: Affected, auth: Authorization) -> None:
        """Holds an existing file that a change is about to make protected.

        It gets a new inode, so no descriptor or hard link that the run has can reach it afterwards.
        """
        path, shape = exposed.path, exposed.protection.shape
        with self._door.enter(path, auth, PLACEHOLDER) as dirent, dirent.node() as node:
            if shape and path not in self._held.holds and _stays_harmless(node, shape):
                return
            if not content_of(node, copying.reader).is_whole:
                raise _too_many(path, f"it is larger than {contents.MAX_BYTES >> 20} MiB")
            if stat.S_IFMT(os.fstat(node).st_mode) not in (stat.S_IFREG, stat.S_IFLNK):
                raise _special_file(path)
            self._require_room(path)
            self._collisions.keep_displaced(path)
            hold = self._held.holds.get(path)
            if hold and hold.stamp == stamp_of(os.fstat(node)):
                item = hold.item
            else:
                item = self._duplicate(node)
            self._write_back.install(dirent, PLACEHOLDER, None)
            try:
                hold = self._mount(path, item, Hold("", "", "", None, stamp_of(dirent.status()), 0))
            except OSError:
                self._write_back.install(dirent, content_of(node, copying.reader), None)
                raise
            self._track_source(path, hold, node)

    def remove(self, call: Call, resolved: ResolvedPath) -> None:
        path = resolved.path
        auth = self._monitor.count_change(
            call, self._monitor.tree_over(path) or fail(errno.EACCES), path
        )
        if self.is_secret(path) and is_git(call):
            # Git rewrites a file by removing it first, and stops if it cannot.
            self._faked_removals.add(path)
            return
        with self.removing(path, auth) as dirent, self._keeper.replacing(path):
            os.unlink(dirent.name, dir_fd=dirent.dirfd)

    @contextlib.contextmanager
    def removing(self, path: str, auth: Authorization) -> Iterator[Dirent]:
        """Wraps an unlink or a rename of the host's file, which also unmounts its item."""
        with self._door.enter(path, auth, ChangeKind.REMOVE) as dirent:
            if not os.access(".", os.W_OK, dir_fd=dirent.dirfd):
                fail(errno.EACCES)
            self._collisions.keep_displaced(path)
            self._stash_removed(dirent)
            yield dirent
        self._held.put(path, None)

    def directory_moved(self, directory: str) -> None:
        """Retries the held files below it, which may no longer be protected there."""
        holds = self._held.holds.items()
        self._changed.update(hold.inode for path, hold in holds if is_within(path, directory))

    def show_all(self) -> None:
        """Mounts the held files in a view that was built after they were held."""
        for path, hold in self._held.holds.items():
            try:
                with opened(self._layout.view, path) as node:
                    seen = inode_key(os.fstat(node))
                is_current = hold.stamp == stamp_of(self._guard.host.status(path))
            except OSError:
                continue  # this sandbox cannot see it
            if is_current and seen != hold.inode and (seen, hold.inode) not in self._asked:
                self._asked.add((seen, hold.inode))  # the monitor may decline to show it
                self._monitor.mount_over(path, hold.item, hold.is_hidden, everywhere=False)

    def process_pending(self, *, is_last: bool = False) -> None:
        self._changed.update(self._late_writes.process_pending(is_last))
        for inode in list(self._changed):
            if inode in self._open:
                if inodes.has_writers(self._open[inode]) and not is_last:
                    continue
                os.close(self._open.pop(inode))
            self._changed.remove(inode)
            if path := self._held.path_of(inode):
                self._try_write_back(path, self._held.holds[path])
        while is_last and self._faked_removals:
            self._monitor.report_withheld(self._faked_removals.pop())

    def _committed(self, path: str) -> bytes | None:
        return base64.b64decode(self.stand_ins[path][0]) if path in self.stand_ins else None

    def _try_write_back(self, path: str, hold: Hold) -> None:
        try:
            if not hold.is_withheld:
                self._write_back.write_item(path, hold)
                if path in self.stand_ins:
                    self._remember_committed(path, self._held.content(hold.item))
            elif self._held.content(hold.item).data != self._committed(path):
                self._monitor.report_withheld(path)
        except OSError as error:
            with contextlib.suppress(OSError):  # it stays held all the same
                self._held.put(path, hold._replace(reason=error.strerror or hold.reason))

    def _authorize(self, call: Call, path: str) -> Authorization:
        """A held change may never reach the host, but the door must still accept its path."""
        auth = self._monitor.count_change(
            call, self._monitor.tree_over(path) or fail(errno.EACCES), path
        )
        if not (self.is_secret(path) and is_git(call)):
            self._door.enter(path, auth, PLACEHOLDER).close()
        self._collisions.keep_displaced(path)
        return auth

    def _copy_up(self, resolved: ResolvedPath, auth: Authorization) -> Hold:
        """Returns the path's hold, first copying the file to a private item if it has none."""
        if not (resolved.is_regular or resolved.is_link):
            raise _special_file(resolved.path)
        return self.hold_at(resolved) or self._mount_item(
            resolved.path, self._duplicate(resolved.node), auth
        )

    def _require_room(self, path: str) -> None:
        if len(self._open) + len(self._late_writes.copies) >= MAX_OPEN:
            raise _too_many(path, f"{MAX_OPEN} protected files are open for writing")

    def _hold_copy(self, path: str, source: int, auth: Authorization) -> None:
        self._require_room(path)
        self._track_source(path, self._mount_item(path, self._duplicate(source), auth), source)

    def _duplicate(self, node: int) -> str:
        with self._held.new_item() as (directory, item):
            copying.duplicate(node, directory, item)
        return item

    def _track_source(self, path: str, hold: Hold, source: int) -> None:
        self._changed.add(hold.inode)
        self._late_writes.add(path, hold, source)

    def _mount_item(self, path: str, item: str, auth: Authorization) -> Hold:
        """Mounts the item at the path, on a new placeholder if the host has nothing there."""
        host, earlier = self._guard.host, self._held.holds.get(path)
        is_new = host.status(path) is None
        with contextlib.ExitStack() as undo:
            undo.callback(self._held.discard, item)
            is_placeholder = is_new and not self._write_back.restore_removed(path, auth)
            if is_placeholder:
                self._write_back.make(path, auth, PLACEHOLDER, None)
                undo.callback(self._write_back.remove_placeholder, path, auth)
            stamp, is_withheld = stamp_of(host.status(path)), self.is_secret(path)
            if earlier is None or earlier.stamp != stamp or is_new:
                found = None if is_placeholder or is_withheld else host.content(path)
                earlier = Hold("", "", "", found and found.fingerprint, stamp, 0, is_withheld)
                self._remember_committed(path, found)
            hold = self._mount(path, item, earlier)
            undo.pop_all()
        self._faked_removals.discard(path)
        return hold

    def _mount(self, path: str, item: str, beneath: Hold) -> Hold:
        if sum(hold.mounts for hold in self._held.holds.values()) >= MAX_MOUNTS:
            raise _too_many(path, f"the run has written {MAX_MOUNTS:,} protected files")
        with self._held.node(item) as node:
            inode = inode_key(os.fstat(node))
        protection, is_hidden = self._guard.protection(path), self._layout.is_secret(path)
        hold = beneath._replace(
            item=item,
            inode=inode,
            reason=protection.reason if protection else "tools outside the run would obey it",
            mounts=beneath.mounts + 1,
            is_hidden=is_hidden,
        )
        self._monitor.mount_over(path, item, is_hidden)
        self._held.put(path, hold)
        return hold

    def _remember_committed(self, path: str, found: Content | None) -> None:
        if found and path in self.stand_ins and self._guard.known:
            self._guard.known.add_committed(path, found)

    def _stash_removed(self, dirent: Dirent) -> None:
        """Stashes a file that is being removed, so that it can be restored.

        Git replaces a file by removing it first, and the host must keep the old one while the new
        one is held.
        """
        path, hold = dirent.path, self._held.holds.get(dirent.path)
        if hold and hold.host_fingerprint is None and hold.stamp == stamp_of(dirent.status()):
            return  # a placeholder
        protection = self._guard.protection(path)
        if protection is None or protection.shape:
            return  # git may remove a ref, or the state of unfinished work
        with dirent.node() as node:
            status, found = os.fstat(node), content_of(node, copying.reader)
        is_file = stat.S_ISREG(status.st_mode) or found.is_link
        if self._guard.is_git_metadata(path) or not (is_file and found.is_whole):
            self._held.note_removed(path, Removed(None))
            return
        self._remember_committed(path, found)
        with self._held.new_item() as (directory, item):
            contents.create(found, directory, item)
        self._held.note_removed(path, Removed(item, found.fingerprint, status.st_mtime_ns))


def _special_file(path: str) -> Refusal:
    cause = f"{quoted(path)} is protected, and only a file or a link can be held there"
    return Refusal(path, "protected", cause, "make the FIFO or the socket under another name")


def _too_many(path: str, why: str) -> Refusal:
    remedy = "from outside the sandbox, name such files in a grant, so that they are not held"
    return Refusal(path, "protected", f"{quoted(path)} cannot be held: {why}", remedy)


def _stays_harmless(node: int, shape: gitstate.Shape) -> bool:
    """Checks for writers first: with none, only a call that we check can change the file."""
    if os.fstat(node).st_nlink > 1 or inodes.is_being_written(node):
        return False
    return gitstate.has_shape(content_of(node, copying.reader), shape)


def is_git(call: Call) -> bool:
    """Not a security check: it only picks the more useful answer. Secrets stay either way."""
    return call.read_proc("comm") == b"git\n"
