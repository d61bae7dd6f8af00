"""Replaces a file atomically, and finds out who has an inode open for writing."""

import contextlib
import fcntl
import hashlib
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterator

from enforcer import rootless
from enforcer.kernel.copying import reader
from enforcer.kernel.files import reopening_path
from enforcer.user.broker.jobs import QUICK_BYTES
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.leftovers import Leftover, Leftovers
from enforcer.user.lib.guard.names import OWN_PREFIX
from enforcer.user.lib.undo.keeper import Keeper

MAX_HASHED_BYTES = 1 << 30
_FLAGS_AND_INODE = re.compile(rb"^flags:\s*(\d+)$.*?^ino:\s*(\d+)$", re.MULTILINE | re.DOTALL)

CreateAt = Callable[[int, str], None]  # creates a file, given a dirfd and a name


class Staging:
    """Builds a file under a temporary name beside its target, then renames it into place."""

    def __init__(self, leftovers: Leftovers, keeper: Keeper) -> None:
        self.keeper = keeper
        self._leftovers = leftovers
        token = os.urandom(4).hex()
        self._names = (f"{OWN_PREFIX}{token}-{number}" for number in itertools.count())

    def name_beside(self, path: str) -> str:
        return f"{path.rpartition('/')[0]}/{next(self._names)}"

    @contextlib.contextmanager
    def replacing(self, dirent: Dirent, roll_back: CreateAt | None = None) -> Iterator[str]:
        """Yields a free name beside the entry, and renames what is made there over the entry.

        On failure the staged file is removed, or passed to `roll_back`.
        """
        staged = self.name_beside(dirent.path)
        parent, name = dirent.dirfd, os.path.basename(staged)
        if dirent.is_host:
            self._leftovers.add(staged, Leftover("file"))
        try:
            yield name
            with self.keeper.replacing(dirent.path) if dirent.is_host else contextlib.nullcontext():
                os.rename(name, dirent.name, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                if roll_back:
                    roll_back(parent, name)
                else:
                    os.unlink(name, dir_fd=parent)
            raise
        finally:
            self._leftovers.drop(staged)


def has_writers(descriptor: int) -> bool:
    """Writable descriptors and mappings block a read lease. Where leases fail, assume some."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError:
        return True
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def is_being_written(node: int) -> bool:
    if not stat.S_ISREG(os.fstat(node).st_mode):
        return False
    with open(reader(node), "rb", buffering=0) as file:
        return has_writers(file.fileno())


def is_written_outside(view: int, inode: tuple[int, int]) -> bool:
    """Whether a process of the user's has the file open for writing, outside this view.

    From a user namespace no such process can be looked into, so a rootless run assumes one.
    """
    if rootless.is_this_run():
        return True
    inside = os.fstat(view)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if os.path.samestat(os.stat(f"/proc/{pid}/root"), inside):
                continue
            if is_written_by(f"/proc/{pid}", inode):
                return True
    return False


def is_written_by(process: str, inode: tuple[int, int]) -> bool:
    """`process` is its directory in a /proc."""
    return any(_writes(process, number, inode) for number in os.listdir(f"{process}/fd"))


def _writes(process: str, number: str, inode: tuple[int, int]) -> bool:
    """Reads fdinfo, since stat, which psutil's open_files calls, would block on a hung mount."""
    with contextlib.suppress(OSError), open(f"{process}/fdinfo/{number}", "rb") as info:
        if found := _FLAGS_AND_INODE.search(info.read(4096)):
            return bool(int(found[1], 8) & os.O_ACCMODE) and int(found[2]) == inode[1]
    return False


def reopen(node: int, flags: int) -> int:
    """Never blocks, whether on a FIFO's other end or on a file lease."""
    descriptor = os.open(reopening_path(node), flags | os.O_NONBLOCK | os.O_NOCTTY)
    if not flags & os.O_NONBLOCK:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
    return descriptor


def reopen_updating_ctime(node: int, flags: int) -> int:
    """Reopens a host file, updating its ctime if it could be mapped for writing.

    A later launch relies on the ctime, and on tmpfs a write through a mapping does not set it.
    """
    if flags & os.O_ACCMODE == os.O_RDWR and os.access(reopening_path(node), os.W_OK):
        os.chown(reopening_path(node), -1, -1)
    return reopen(node, flags)


def inode_of(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


def small_content(file: int) -> bytes | None:
    """Reads from the descriptor. None if the file is too large to read in the broker's loop."""
    with contextlib.suppress(OSError):
        if (size := os.fstat(file).st_size) <= QUICK_BYTES:
            return os.pread(file, size, 0)
    return None


def fingerprint(node: int) -> dict[str, str | int]:
    if stat.S_ISLNK(os.fstat(node).st_mode):
        return {"link": os.readlink("", dir_fd=node)}
    size = os.fstat(node).st_size
    if size > MAX_HASHED_BYTES:
        return {"size": size}
    with open(reader(node), "rb", buffering=0) as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return {"size": file.tell(), "sha256": digest}
