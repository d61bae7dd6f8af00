"""One run's undo data: a log for each of its sandboxes, and the old content of files.

A log line is `[time_ns, kind, ...]`:

    "before", path, state or null     the run is about to change this path
    "made", [path, ...]               it created these
    "moved", {path: content name}     it moved or linked old files here, and kept nothing yet
    "lost", content name              that content is about to change, and was not kept
    "after", {path: state or null}    how it left them; written when the sandbox has ended
    "full"                            nothing further was logged
"""

import contextlib
import errno
import itertools
import json
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from enforcer.kernel import copying
from enforcer.kernel.files import link_descriptor, opened

LOG_SUFFIX = ".v1.log"
ACCEPT_PREFIX = "accept-"  # of a log that `enforcer accept` wrote, after the run
# Journals share this disk, and a run whose journal is full can do nothing.
_KEEP_FREE = 256 << 20


class State(NamedTuple):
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

    def could_hold(self, content: str) -> bool:
        """Whatever its inode and its device's number, which a restart can change."""
        return self.is_regular and content.endswith(f"-{self.modified:x}-{self.size:x}")

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_regular(self) -> bool:
        return stat.S_ISREG(self.mode)


def state_of(host: int, path: str) -> State | None:
    """A path that leads through a link is not there."""
    state = states_of(host, [path])[path]
    if state is None or not (state.is_regular or state.is_directory):
        return state
    attributes = {}
    with contextlib.suppress(OSError):  # the user cannot read them, or there are none here
        for name in os.listxattr(path, follow_symlinks=False):
            attributes[name] = os.getxattr(path, name, follow_symlinks=False).hex()
    return state._replace(attributes=attributes)


def states_of(host: int, paths: Iterable[str]) -> dict[str, State | None]:
    """Without extended attributes. It is quick for many paths in one directory."""
    states: dict[str, State | None] = dict.fromkeys(paths)
    for directory, siblings in itertools.groupby(states, lambda path: path.rpartition("/")[0]):
        try:
            with opened(host, directory, os.O_PATH | os.O_DIRECTORY) as parent:
                for path in siblings:
                    states[path] = _state_in(parent, path[len(directory) + 1 :])
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
    return states


def _state_in(parent: int, name: str) -> State | None:
    try:
        status = os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        return None
    target = os.readlink(name, dir_fd=parent) if stat.S_ISLNK(status.st_mode) else ""
    inode = status.st_dev, status.st_ino, status.st_nlink, status.st_gid
    return State(status.st_mode, status.st_size, status.st_mtime_ns, *inode, target)


def keep(node: int, directory: int, name: str, *, may_link: bool) -> bool:
    """Put a regular file in the store. Returns whether that took only a link."""
    if may_link and os.fstat(node).st_nlink == 1:
        with contextlib.suppress(OSError):  # another file system, as a rule
            link_descriptor(node, directory, name)
            return True
    space = os.fstatvfs(directory)
    if space.f_bavail * space.f_frsize - os.fstat(node).st_size < _KEEP_FREE:
        raise OSError(errno.ENOSPC, "the state directory's disk is nearly full")
    with contextlib.ExitStack() as held:
        source = copying.reader(node)
        held.callback(os.close, source)
        copy = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=directory)
        held.callback(os.close, copy)
        copying.copy_content(source, copy)
        link_descriptor(copy, directory, name)
        return False


def location(state: Path, uid: int, run: str) -> Path:
    return state / "undo" / str(uid) / run


def create(directory: Path, uid: int, gid: int) -> int:
    """As root. Only the run's own directory is the user's, so nothing above it can be swapped."""
    for above in (directory.parent.parent, directory.parent):
        above.mkdir(0o711, exist_ok=True)
    directory.mkdir(0o700, exist_ok=True)
    os.chown(directory, uid, gid)
    return os.open(directory, os.O_RDONLY | os.O_DIRECTORY)


def entries(log: str | Path) -> Iterator[list[Any]]:
    with open(log, "rb") as file:
        for line in file:
            if line.endswith(b"\n"):  # a killed broker can leave half a line
                yield json.loads(line)
