"""Keeps a change to an installed package from reaching the cache that it was linked from.

pnpm, bun and uv install by hard links, so in place it would change every project's copy. Such a
file is known by its path, so it never gets a path outside an install while it is still linked.
"""

import errno
import os
import stat

from enforcer.kernel import copying
from enforcer.kernel.files import reopening_path
from enforcer.user.broker.inodes import Staging, inode_of, is_being_written, is_written_by
from enforcer.user.broker.resolve import PathResolver
from enforcer.user.broker.trapped_call import Call, fail
from enforcer.user.lib.guard.dirent import Dirent

_INSTALL_DIRECTORIES = frozenset({"node_modules", "site-packages", ".venv", "venv"})


class LinkedPackages:
    def __init__(self, staging: Staging, resolver: PathResolver) -> None:
        self._staging = staging
        self._resolver = resolver

    def detach(self, call: Call, dirent: Dirent) -> None:
        """Replaces the file by a copy, if it is an installed package's and has other names."""
        if not (_is_installed(dirent.path) and (status := dirent.status()) and _is_linked(status)):
            return
        with dirent.node() as node:
            inode = inode_of(node)
            # The caller made those links itself, and what it has yet to write would miss a copy.
            if is_being_written(node) and is_written_by(f"/proc/{call.tid}", inode):
                return
            with self._staging.replacing(dirent) as name:
                copying.duplicate(node, dirent.dirfd, name)
        with dirent.node() as copy:
            self._resolver.note_copy(dirent.path, inode, inode_of(copy))

    def before_move(self, call: Call, source: Dirent, to: str) -> None:
        """Call it before a rename or a link. A directory gets EXDEV, on which `mv` copies it."""
        if not _is_installed(source.path) or _is_installed(to):
            return
        self.detach(call, source)
        with source.node() as node:
            if stat.S_ISDIR(os.fstat(node).st_mode) and _holds_linked_file(reopening_path(node)):
                fail(errno.EXDEV)


def _is_installed(path: str) -> bool:
    return not _INSTALL_DIRECTORIES.isdisjoint(path.split("/"))


def _is_linked(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1


def _holds_linked_file(top: str) -> bool:
    pending = [top]
    try:
        while pending:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    elif _is_linked(entry.stat(follow_symlinks=False)):
                        return True
    except OSError:
        return True
    return False
