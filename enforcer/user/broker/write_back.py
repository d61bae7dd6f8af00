"""Writes a held file's content back to the host, where the door allows that."""

import os
import stat

from enforcer.kernel.files import reopening_path
from enforcer.user.broker import inodes
from enforcer.user.broker.inodes import Staging
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.lib.guard import content as contents
from enforcer.user.lib.guard.content import MAX_BYTES, Content
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.door import Authorization, ChangeKind, Door
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.held import Hold, HoldTable, stamp_of
from enforcer.user.lib.guard.refusal import Refusal


class WriteBack:
    def __init__(
        self, monitor: MonitorClient, guard: Guard, door: Door, held: HoldTable, staging: Staging
    ) -> None:
        self._monitor = monitor
        self._guard = guard
        self._door = door
        self._held = held
        self._staging = staging
        self._keeper = staging.keeper

    def replace(self, path: str, content: Content, modified: int | None) -> bool:
        """Writes complete content straight to the host, with no item.

        False if it has to be held.
        """
        try:
            dirent, lease = self._enter(path, content)
        except Refusal:
            return False
        with dirent:
            self.install(dirent, content, modified)
            self._held.put(path, None)
            self._report(dirent, lease)
        return True

    def write_item(self, path: str, hold: Hold) -> None:
        """Raises OSError with the reason if the item has to stay held."""
        with self._held.node(hold.item) as node:
            modified = os.fstat(node).st_mtime_ns
        content = self._held.content(hold.item)
        if stamp_of(self._guard.host.status(path)) != hold.stamp:
            raise OSError(0, "it was changed outside the run as well")
        dirent, lease = self._enter(path, content)
        with dirent:
            if not self._overwrite(dirent, content, modified):
                self.install(dirent, content, modified)
            landed = hold._replace(
                host_fingerprint=content.fingerprint, stamp=stamp_of(dirent.status())
            )
            self._held.put(path, landed)
            self._report(dirent, lease)

    def install(self, dirent: Dirent, content: Content, modified: int | None) -> None:
        with self._staging.replacing(dirent) as staged:
            _create(content, dirent.dirfd, staged, modified)

    def make(self, path: str, auth: Authorization, content: Content, modified: int | None) -> None:
        with self._door.enter(path, auth, content) as dirent:
            _create(content, dirent.dirfd, dirent.name, modified)
        self._keeper.made(path)

    def restore_removed(self, path: str, auth: Authorization) -> bool:
        """Restores the file that the run removed from this path. False if there was none."""
        removed = self._held.removed.get(path)
        if removed and removed.item:
            self.make(path, auth, self._held.content(removed.item), removed.modified)
        return bool(removed and removed.item)

    def remove_placeholder(self, path: str, auth: Authorization) -> None:
        with self._door.enter(path, auth, ChangeKind.REMOVE) as dirent:
            os.unlink(dirent.name, dir_fd=dirent.dirfd)

    def _enter(self, path: str, content: Content) -> tuple[Dirent, str | None]:
        """Passes the door.

        Also returns the lease, if a counted grant for the path had to be spent.
        """
        tree = self._monitor.tree_over(path)
        if tree is None or not content.is_whole:
            cause = f"it is larger than {MAX_BYTES >> 20} MiB" if tree else "the grant had ended"
            raise Refusal(path, "protected", cause, "")
        try:
            return self._door.enter(path, tree.auth, content), None
        except Refusal:
            protection = self._guard.protection(path, content.target)
            if not (protection and (named := self._monitor.spend_explicit(path, protection))):
                raise
        return self._door.enter(path, named[0], content), named[1]

    def _overwrite(self, dirent: Dirent, content: Content, modified: int) -> bool:
        """Writes in place, so the item stays mounted.

        Git would take a new inode for a local edit.
        """
        with dirent.node() as node:
            status, handle = os.fstat(node), reopening_path(node)
            is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
            if content.is_link or not is_plain or status.st_uid != os.geteuid():
                return False
            self._keeper.changing(dirent.path)
            os.chmod(handle, content.permissions | stat.S_IRUSR | stat.S_IWUSR)
            with open(handle, "r+b") as file:
                file.write(content.data)
                file.truncate()
            os.chmod(handle, content.permissions)
            os.utime(handle, ns=(status.st_atime_ns, modified))
        return True

    def _report(self, dirent: Dirent, lease: str | None) -> None:
        if lease:
            with dirent.node() as node:
                self._monitor.report("saved", dirent.path, lease, None, **inodes.fingerprint(node))


def _create(content: Content, directory: int, name: str, modified: int | None) -> None:
    contents.create(content, directory, name)
    if modified is not None:
        os.utime(name, ns=(modified, modified), dir_fd=directory, follow_symlinks=False)
