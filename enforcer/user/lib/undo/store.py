"""One run's undo data: a log for each of its sandboxes (see log.py), and old content of files."""

import contextlib
import errno
import hashlib
import itertools
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from enforcer.kernel import copying
from enforcer.kernel.files import link_descriptor, reopening_path
from enforcer.user.lib.undo import file_access

LOG_SUFFIX = ".v2.log"
ACCEPT_PREFIX = "accept-"  # of a log that `enforcer accept` wrote, after the run
SET_ASIDE_PREFIX = "replaced-"  # of a directory with what an undo replaced or removed
# Journals share this disk, and a run whose journal is full can do nothing.
KEEP_FREE = 256 << 20
_CHUNK = 1 << 20


class FileState(NamedTuple):
    mode: int
    size: int
    modified: int
    device: int
    inode: int
    links: int
    group: int
    target: str = ""  # of a link
    attributes: dict[str, str] | None = None  # extended ones, in hex

    @property
    def content(self) -> str:
        """The name that its content is kept under. A rename does not change it."""
        return f"{self.device:x}-{self.inode:x}-{self.modified:x}-{self.size:x}"

    @property
    def identity(self) -> tuple[int, int]:
        return self.device, self.inode

    @property
    def stamp(self) -> tuple[int, int]:
        return self.size, self.modified

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_regular(self) -> bool:
        return stat.S_ISREG(self.mode)


def is_same(one: FileState | None, other: FileState | None) -> bool:
    """Ignores the inode, so that a file which a later run's undo put back counts as unchanged."""
    if one is None or other is None:
        return one is other
    is_alike = (one.mode, one.target) == (other.mode, other.target)
    return is_alike and (one.stamp == other.stamp or not one.is_regular)


def state_of(host: int, path: str) -> FileState | None:
    try:
        with file_access.node(host, path) as node:
            return state_at(node)
    except OSError as error:
        if error.errno not in file_access.ABSENT:
            raise
        return None


def state_at(node: int) -> FileState:
    state = _state(os.fstat(node), node, "")
    if not (state.is_regular or state.is_directory):
        return state
    handle, attributes = reopening_path(node), {}
    with contextlib.suppress(OSError):  # the user cannot read them, or there are none here
        for name in os.listxattr(handle):
            with file_access.temporary_access(node, os.R_OK):
                attributes[name] = os.getxattr(handle, name).hex()
    return FileState(*state[:-1], attributes)


def states_of(host: int, paths: Iterable[str]) -> dict[str, FileState | None]:
    """Quick for many paths in one directory. It leaves out extended attributes, and the paths
    that cannot be looked at."""
    states: dict[str, FileState | None] = {}
    for directory, group in itertools.groupby(paths, lambda path: path.rpartition("/")[0]):
        siblings = list(group)
        try:
            with file_access.directory(host, directory) as parent:
                for path in siblings:
                    states[path] = _state_in(parent, path[len(directory) + 1 :])
        except OSError as error:
            if error.errno in file_access.ABSENT:
                states |= dict.fromkeys(siblings)
    return states


def _state_in(parent: int, name: str) -> FileState | None:
    try:
        return _state(os.lstat(name, dir_fd=parent), parent, name)
    except FileNotFoundError:
        return None


def _state(status: os.stat_result, at: int, name: str) -> FileState:
    target = os.readlink(name, dir_fd=at) if stat.S_ISLNK(status.st_mode) else ""
    inode = status.st_dev, status.st_ino, status.st_nlink, status.st_gid
    return FileState(status.st_mode, status.st_size, status.st_mtime_ns, *inode, target)


def try_linking(node: int, directory: int, name: str) -> bool:
    """Hard-links a file into the store, unless it has another name by which it could change."""
    if os.fstat(node).st_nlink == 1:
        with contextlib.suppress(OSError):  # another file system, as a rule
            link_descriptor(node, directory, name)
            return True
    return False


def require_room(directory: int, size: int, keep_free: int = KEEP_FREE) -> None:
    space = os.fstatvfs(directory)
    if size and space.f_bavail * space.f_frsize - size < keep_free:
        raise OSError(errno.ENOSPC, "the state directory's disk is nearly full")


def open_tmpfile(directory: int) -> int:
    """Opens an unnamed file, so that a copy gets its name only once it is complete."""
    copy = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o600, dir_fd=directory)
    os.fchmod(copy, 0o600)  # whatever umask was last adopted
    return copy


def keep(
    node: int, directory: int, name: str, *, may_link: bool, keep_free: int = KEEP_FREE
) -> bool:
    """Put a regular file in the store. Returns whether that took only a link."""
    if may_link and try_linking(node, directory, name):
        return True
    require_room(directory, os.fstat(node).st_size, keep_free)
    with open(copying.reader(node), "rb") as source, open(open_tmpfile(directory), "wb") as copy:
        copying.copy_content(source.fileno(), copy.fileno())
        link_descriptor(copy.fileno(), directory, name)
    return False


def digest(file: int, size: int) -> str:
    """The SHA-256 of the first `size` bytes."""
    total = hashlib.sha256()
    for at in range(0, size, _CHUNK):
        total.update(os.pread(file, min(_CHUNK, size - at), at))
    return total.hexdigest()


def location(state: Path, uid: int, run: str) -> Path:
    return state / "undo" / str(uid) / run
