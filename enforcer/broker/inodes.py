"""Fresh inodes and copies. A descriptor that the sandbox was handed controls its inode for ever,
so a counted save ends by putting a copy that it never saw in that inode's place."""

import contextlib
import errno
import fcntl
import hashlib
import itertools
import os
import stat
from collections.abc import Iterator

from enforcer.broker.layout import Layout, parent_of
from enforcer.broker.leftovers import Leftovers
from enforcer.broker.protected import OWN_PREFIX
from enforcer.kernel.files import reopening_path

SET_ID = stat.S_ISUID | stat.S_ISGID
MAX_HASHED_BYTES = 1 << 30


class Drafts:
    """Builds a file under a name of our own beside its target, then renames it into place."""

    def __init__(self, layout: Layout, leftovers: Leftovers) -> None:
        self._layout = layout
        self._leftovers = leftovers
        token = os.urandom(4).hex()
        self._names = (f"{OWN_PREFIX}{token}-{number}" for number in itertools.count())

    def name_beside(self, path: str) -> str:
        return f"{path.rpartition('/')[0]}/{next(self._names)}"

    @contextlib.contextmanager
    def replacing(self, root: int, path: str) -> Iterator[tuple[int, str]]:
        """Yields a directory and a free name in it. What is made there becomes `path`."""
        draft = self.name_beside(path)
        with parent_of(root, draft) as (parent, name):
            if root == self._layout.host:
                self._leftovers.add("file", draft)
            try:
                yield parent, name
                os.rename(name, os.path.basename(path), src_dir_fd=parent, dst_dir_fd=parent)
            except OSError:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=parent)
                raise
            finally:
                self._leftovers.drop(draft)

    def install(self, root: int, path: str, source: int, content: bytes | None = None) -> None:
        """Make `path` a copy of `source`, or give it this content with `source`'s attributes."""
        with self.replacing(root, path) as (parent, name):
            copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(copy, "wb") as file:
                if content is None:
                    copy_content(source, copy)
                else:
                    file.write(content)
                    file.flush()
                copy_attributes(source, copy, times=True)
                if content is None:
                    # The program may have synced the inode that this one replaces.
                    os.fsync(copy)


def reader(node: int) -> int:
    """Open for reading a file of the user's, even one whose mode forbids that."""
    path = reopening_path(node)
    try:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except PermissionError:
        mode = stat.S_IMODE(os.fstat(node).st_mode)
        os.chmod(path, mode | stat.S_IRUSR)
        try:
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        finally:
            os.chmod(path, mode)


def has_writers(descriptor: int) -> bool:
    """Writable descriptors and mappings block a read lease. Where leases fail, assume some."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError:
        return True
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def inode_of(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


def copy_content(source: int, target: int) -> None:
    """Holes stay holes, and a writer that is still going cannot make this endless."""
    size, position = os.fstat(source).st_size, 0
    while position < size:
        try:
            position = os.lseek(source, position, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            break
        end = min(os.lseek(source, position, os.SEEK_HOLE), size)
        os.lseek(target, position, os.SEEK_SET)
        sent = os.sendfile(target, source, position, max(end - position, 0))
        if not sent:
            break
        position += sent
    os.ftruncate(target, size)


def copy_attributes(source: int, target: int, *, times: bool) -> None:
    origin, status = reopening_path(source), os.fstat(source)
    # As `cp -p` does, keep what the user and the file system allow.
    with contextlib.suppress(PermissionError):
        os.fchown(target, -1, status.st_gid)
    with contextlib.suppress(OSError):
        for name in os.listxattr(origin):
            with contextlib.suppress(OSError):
                os.setxattr(target, name, os.getxattr(origin, name))
    os.fchmod(target, stat.S_IMODE(status.st_mode) & ~SET_ID)
    if times:
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def fingerprint(node: int) -> dict[str, str | int]:
    size = os.fstat(node).st_size
    if size > MAX_HASHED_BYTES:
        return {"size": size}
    with open(reader(node), "rb", buffering=0) as file:
        return {"size": size, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
