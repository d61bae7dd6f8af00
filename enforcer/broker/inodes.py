"""Fresh inodes and copies. A descriptor that the sandbox was handed controls its inode for ever,
so a counted save ends by putting a copy that it never saw in that inode's place."""

import contextlib
import fcntl
import hashlib
import itertools
import os
from collections.abc import Iterator

from enforcer.broker.layout import Layout
from enforcer.broker.leftovers import Leftovers
from enforcer.broker.protected import OWN_PREFIX
from enforcer.kernel.copying import copy_attributes, copy_content, reader
from enforcer.kernel.files import parent_of
from enforcer.undo.keeper import Keeper

MAX_HASHED_BYTES = 1 << 30


class Drafts:
    """Builds a file under a name of our own beside its target, then renames it into place."""

    def __init__(self, layout: Layout, leftovers: Leftovers, keeper: Keeper) -> None:
        self.keeper = keeper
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
                with self._keeping(root, path):
                    os.rename(name, os.path.basename(path), src_dir_fd=parent, dst_dir_fd=parent)
            except OSError:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=parent)
                raise
            finally:
                self._leftovers.drop(draft)

    def _keeping(self, root: int, path: str) -> contextlib.AbstractContextManager[None]:
        return (
            self.keeper.replacing(path) if root == self._layout.host else contextlib.nullcontext()
        )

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


def fingerprint(node: int) -> dict[str, str | int]:
    size = os.fstat(node).st_size
    if size > MAX_HASHED_BYTES:
        return {"size": size}
    with open(reader(node), "rb", buffering=0) as file:
        return {"size": size, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
