"""Copies a file to a granted path on the host, where the file itself cannot be moved there."""

import os
import stat

from enforcer.kernel import copying
from enforcer.user.broker.collisions import Collisions
from enforcer.user.broker.file_mounts import deepest_directory
from enforcer.user.broker.inodes import Staging
from enforcer.user.broker.jobs import Steps, off_loop
from enforcer.user.broker.layout import Layout, Zone
from enforcer.user.lib.guard.content import content_of
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.door import Authorization, Change, ChangeKind, Door
from enforcer.user.lib.guard.host import Host


class CopyOut:
    def __init__(
        self, layout: Layout, door: Door, host: Host, staging: Staging, collisions: Collisions
    ) -> None:
        self._layout = layout
        self._door = door
        self._host = host
        self._staging = staging
        self._collisions = collisions

    def enter(self, path: str, auth: Authorization, change: Change = ChangeKind.WRITE) -> Dirent:
        """Passes the door, first creating on the host any parents that only the sandbox had."""
        if self._layout.zone(path) is not Zone.HOST:
            for dirent in self._door.missing_directories(os.path.dirname(path), auth.origins):
                os.mkdir(dirent.name, 0o777, dir_fd=dirent.dirfd)
                self._staging.keeper.made(dirent.path)
        return self._door.enter(path, auth, change)

    def copy(
        self, path: str, lease: str, auth: Authorization, node: int, *, with_content: bool = True
    ) -> Steps[None]:
        """Replaces the host's file once the copy is complete, and keeps any outside edit of it."""
        status = os.fstat(node)
        is_link = stat.S_ISLNK(status.st_mode)
        with (
            self.enter(path, auth, content_of(node) if is_link else ChangeKind.WRITE) as dirent,
            self._staging.replacing(dirent) as name,
        ):
            if is_link:
                os.symlink(os.readlink("", dir_fd=node), name, dir_fd=dirent.dirfd)
            else:
                size = status.st_size * with_content
                yield from off_loop(size, lambda: _copy(node, dirent.dirfd, name, with_content))
            yield from self._collisions.keep_edit(path, lease)
        self._collisions.record_state(path)

    def obstacle(self, path: str) -> str | None:
        """Why the user could not put a new file at this path on the host."""
        directory = deepest_directory(os.path.dirname(path))
        if not self._host.permits(directory, os.W_OK | os.X_OK):
            return "its directory is not writable"
        if (existing := self._host.status(path)) is None:
            return None
        above = os.stat(directory)
        if stat.S_IFMT(existing.st_mode) not in (stat.S_IFREG, stat.S_IFLNK):
            return "it is not a regular file"
        if above.st_mode & stat.S_ISVTX and os.geteuid() not in (existing.st_uid, above.st_uid):
            return "it is another user's file in a sticky directory"
        return None


def _copy(node: int, directory: int, name: str, with_content: bool) -> None:
    copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
    with open(copy, "wb", buffering=0):
        if with_content:
            with open(copying.reader(node), "rb", buffering=0) as source:
                copying.copy_content(source.fileno(), copy)
        copying.copy_attributes(node, copy, times=True)
        # The program may have synced the inode that this one replaces.
        os.fsync(copy)
