"""Logs the temporary files that a broker puts on the host, so that none outlives the run.

Each is logged before it is made. Whoever survives sweeps the log, always as the user: the broker,
else its monitor, else that user's next run.
"""

import contextlib
import errno
import json
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from enforcer.authority.kinds.base import escape
from enforcer.errors import EnforcerError
from enforcer.kernel.file_calls import RENAME_NOREPLACE, renameat2
from enforcer.kernel.files import opened, reopening_path
from enforcer.text import quoted
from enforcer.user.lib.guard.content import content_of
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.door import Authorization, Change, ChangeKind, Door
from enforcer.user.lib.guard.guard import Guard, GuardPolicy
from enforcer.user.lib.guard.host import Host

Kind = Literal["file", "directory", "backup"]


class Leftover(NamedTuple):
    """A file is removed, a directory only if empty, and a backup goes back to `target`."""

    kind: Kind
    target: str = ""
    origins: Sequence[str] = ()  # of the grant under which the backup was made
    inode: int | None = None  # if known, another file of that name is left alone


class Leftovers:
    def __init__(self, log: int) -> None:
        self._log = log
        self._live: dict[str, Leftover] = {}

    def add(self, path: str, leftover: Leftover) -> None:
        self._write(path, leftover)
        self._live[path] = leftover

    def drop(self, path: str) -> None:
        if self._live.pop(path, None) is None:
            return
        if not self._live:
            os.ftruncate(self._log, 0)
        else:
            with contextlib.suppress(OSError):
                self._write(path, None)

    def _write(self, path: str, item: Leftover | None) -> None:
        line = json.dumps([path, item]).encode()
        if os.write(self._log, b"\n" + line) <= len(line):
            raise OSError(errno.ENOSPC, "the state directory is full")


def plain_door(root: int, host: Host | None = None) -> Door:
    """A door for a process with no plan. It knows only the built-in names and what it scans."""
    return Door(root, Guard(GuardPolicy(home=""), host or Host(root)))


def authorize_cleanup(path: str) -> Authorization:
    """Authorizes removing something that enforcer itself made."""
    return Authorization(path, [escape(path)])


def make_trees(door: Door, trees: Sequence[str], umask: int, log: Leftovers) -> list[str]:
    """A granted tree must exist to be mounted. Returns the directories that were missing."""
    os.umask(umask)
    made = []
    for tree in trees:
        try:
            for dirent in door.missing_directories(tree, [escape(tree) + "/"]):
                log.add(dirent.path, Leftover("directory"))
                os.mkdir(dirent.name, 0o777, dir_fd=dirent.dirfd)
                made.append(dirent.path)
        except OSError as error:
            raise EnforcerError(f"cannot create {quoted(tree)}: {error.strerror}") from error
    return made


def sweep(door: Door, log: int, restoring: Callable[[str], None] = lambda _: None) -> None:
    """`restoring` is given each backup before anything is changed."""
    items: dict[str, Leftover] = {}
    for line in os.pread(log, os.fstat(log).st_size, 0).splitlines():
        with contextlib.suppress(ValueError):
            path, item = json.loads(line)
            items.pop(path, None)
            items |= {path: Leftover(*item)} if item else {}
    for path in (path for path, item in items.items() if item.target):
        restoring(path)
    with contextlib.ExitStack() as swept:
        # Each is removed on the way out: the longest first, so that a directory is empty by then.
        for path in sorted(items, key=len):
            with contextlib.suppress(OSError):
                swept.enter_context(_swept(door, path, items[path]))
    os.ftruncate(log, 0)


def remove(dirent: Dirent, path: str, kind: Kind) -> None:
    """`dirent` is any entry in the leftover's directory."""
    name = os.path.basename(path)
    if kind == "directory":
        os.rmdir(name, dir_fd=dirent.dirfd)
    else:
        os.unlink(name, dir_fd=dirent.dirfd)


def restore(enter: Callable[[Change], Dirent], backup: str) -> None:
    """Renames a backup to its target, whose entry `enter` opens.

    A link is checked again, since it may now lead somewhere protected.
    """
    name = os.path.basename(backup)
    with enter(ChangeKind.WRITE) as dirent, opened(dirent.dirfd, name) as node:
        if stat.S_ISLNK(os.fstat(node).st_mode):
            enter(content_of(node)).close()
        try:
            renameat2(dirent.dirfd, name, dirent.dirfd, dirent.name, RENAME_NOREPLACE)
        except FileExistsError:
            os.unlink(name, dir_fd=dirent.dirfd)


@contextlib.contextmanager
def _swept(door: Door, path: str, leftover: Leftover) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if leftover.kind == "directory":
            # The run may have removed its permissions, so that its contents could not be removed.
            dirent = stack.enter_context(
                door.enter(path, authorize_cleanup(path), ChangeKind.DIRECTORY)
            )
            handle = reopening_path(stack.enter_context(dirent.node()))
            if stat.S_ISDIR(mode := os.stat(handle).st_mode) and ~mode & stat.S_IRWXU:
                os.chmod(handle, stat.S_IMODE(mode) | stat.S_IRWXU)
                stack.callback(os.chmod, handle, stat.S_IMODE(mode))
        yield
        with contextlib.suppress(OSError):
            if leftover.target:
                auth = Authorization(leftover.target, leftover.origins)
                restore(lambda change: door.enter(leftover.target, auth, change), path)
            else:
                with door.enter(path, authorize_cleanup(path), ChangeKind.REMOVE) as dirent:
                    if (status := dirent.status()) and leftover.inode in (None, status.st_ino):
                        remove(dirent, path, leftover.kind)
