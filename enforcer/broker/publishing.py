"""Granted files that lie where the view does not show the host, such as `/tmp/out.txt`.

The run works on a private copy, and each finished save is published. Showing the host's directory
instead would show all its other files too.
"""

import contextlib
import glob
import os
import stat

from enforcer.authority.kinds.base import as_glob
from enforcer.authority.kinds.path import fixed_prefix
from enforcer.broker.inodes import Drafts
from enforcer.broker.layout import Layout, Zone
from enforcer.kernel import copying
from enforcer.kernel.files import opened
from enforcer.paths import lineage
from enforcer.sandbox.view import make_directories


class Publisher:
    def __init__(self, layout: Layout, drafts: Drafts) -> None:
        self._layout = layout
        self._drafts = drafts

    def bring_in(self, pattern: str) -> None:
        """Copy in what the host already has under this grant, and the directories above it."""
        prefix = fixed_prefix(pattern)
        self._layout.hide_granted_secrets(pattern)
        if self._layout.zone(prefix) not in (Zone.SCRATCH, Zone.CACHE, Zone.SKELETON):
            return
        self._mirror(prefix)
        for path in glob.iglob(as_glob(pattern)):
            is_private = self._layout.zone(path) not in (Zone.HOST, Zone.HIDDEN)
            if is_private and not self._layout.is_secret(path):
                # What the user cannot read, or reaches through a link, stays out.
                with contextlib.suppress(OSError):
                    self._mirror(path)
                    self._copy(self._layout.host, self._layout.root(path), path)

    def publish(self, path: str) -> None:
        missing = [above for above in lineage(os.path.dirname(path)) if not os.path.lexists(above)]
        make_directories(self._layout.host, os.path.dirname(path))
        for directory in missing:
            self._drafts.keeper.made(directory)
        self._copy(self._layout.root(path), self._layout.host, path)

    def obstacle(self, path: str) -> str | None:
        """Why the user could not put a new file at this path on the host."""
        directory = _deepest_directory(os.path.dirname(path))
        if not os.access(directory, os.W_OK | os.X_OK):
            return "its directory is not writable"
        if not os.path.lexists(path):
            return None
        existing, above = os.lstat(path), os.stat(directory)
        if stat.S_IFMT(existing.st_mode) not in (stat.S_IFREG, stat.S_IFLNK):
            return "it is not a regular file"
        if above.st_mode & stat.S_ISVTX and os.geteuid() not in (existing.st_uid, above.st_uid):
            return "it is another user's file in a sticky directory"
        return None

    def _mirror(self, path: str) -> None:
        directory = _deepest_directory(path)
        make_directories(self._layout.root(path), directory)
        self._layout.mirror(directory)

    def _copy(self, source_root: int, target_root: int, path: str) -> None:
        with opened(source_root, path) as node:
            kind = os.fstat(node).st_mode
            if stat.S_ISLNK(kind):
                with self._drafts.replacing(target_root, path) as (parent, name):
                    os.symlink(os.readlink("", dir_fd=node), name, dir_fd=parent)
            elif stat.S_ISREG(kind):
                with open(copying.reader(node), "rb", buffering=0) as source:
                    self._drafts.install(target_root, path, source.fileno())


def _deepest_directory(path: str) -> str:
    return next(filter(os.path.isdir, lineage(path)), "/")
