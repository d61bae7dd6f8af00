"""Fresh inodes and copies. A descriptor that the sandbox was handed controls its inode for ever,
so a counted save ends by putting a copy that it never saw in that inode's place."""

import contextlib
import fcntl
import hashlib
import itertools
import os
import stat
from collections.abc import Iterator

from enforcer.guard.leftovers import Leftover, Leftovers
from enforcer.guard.names import OWN_PREFIX
from enforcer.guard.site import Site
from enforcer.kernel.copying import copy_attributes, copy_content, reader
from enforcer.undo.keeper import Keeper

MAX_HASHED_BYTES = 1 << 30


class Drafts:
    """Builds a file under a name of our own beside its target, then renames it into place."""

    def __init__(self, leftovers: Leftovers, keeper: Keeper) -> None:
        self.keeper = keeper
        self._leftovers = leftovers
        token = os.urandom(4).hex()
        self._names = (f"{OWN_PREFIX}{token}-{number}" for number in itertools.count())

    def name_beside(self, path: str) -> str:
        return f"{path.rpartition('/')[0]}/{next(self._names)}"

    @contextlib.contextmanager
    def replacing(self, site: Site) -> Iterator[str]:
        """Yields a free name in the site's directory. What is made there takes the site's name."""
        draft = self.name_beside(site.path)
        parent, name = site.parent, os.path.basename(draft)
        if site.is_host:
            self._leftovers.add(draft, Leftover("file"))
        try:
            yield name
            with self.keeper.replacing(site.path) if site.is_host else contextlib.nullcontext():
                os.rename(name, site.name, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=parent)
            raise
        finally:
            self._leftovers.drop(draft)

    def install(self, site: Site, source: int) -> None:
        """Make the site's file a copy of `source`."""
        with self.replacing(site) as name:
            copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=site.parent)
            with open(copy, "wb", buffering=0):
                copy_content(source, copy)
                copy_attributes(source, copy, times=True)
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
    if stat.S_ISLNK(os.fstat(node).st_mode):
        return {"link": os.readlink("", dir_fd=node)}
    size = os.fstat(node).st_size
    if size > MAX_HASHED_BYTES:
        return {"size": size}
    with open(reader(node), "rb", buffering=0) as file:
        return {"size": size, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
