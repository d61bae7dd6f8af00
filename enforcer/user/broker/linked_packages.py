"""Keeps a write to an installed package from reaching the cache that it was linked from.

pnpm, bun and uv install by hard links, so in place it would change every project's copy.
"""

import stat

from enforcer.kernel import copying
from enforcer.user.broker.inodes import Staging
from enforcer.user.lib.guard.dirent import Dirent

_INSTALL_DIRECTORIES = frozenset({"node_modules", "site-packages"})


def detach(dirent: Dirent, staging: Staging) -> None:
    """Replaces the file by a copy, if it is an installed package's and has other names."""
    if _INSTALL_DIRECTORIES.isdisjoint(dirent.path.split("/")):
        return
    status = dirent.status()
    if status and stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
        with dirent.node() as node, staging.replacing(dirent) as name:
            copying.duplicate(node, dirent.dirfd, name)
