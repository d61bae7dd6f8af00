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
from enforcer.broker.sites import Sites
from enforcer.guard.content import content_of
from enforcer.guard.door import Act, Door, Warrant
from enforcer.guard.host import Host
from enforcer.guard.site import Site
from enforcer.kernel import copying
from enforcer.kernel.files import opened
from enforcer.paths import lineage
from enforcer.sandbox.view import make_directories


class Publisher:
    def __init__(
        self, layout: Layout, sites: Sites, door: Door, host: Host, drafts: Drafts
    ) -> None:
        self._layout = layout
        self._sites = sites
        self._door = door
        self._host = host
        self._read_only = os.open("/", os.O_PATH)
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
                    with opened(self._read_only, path) as node, self._sites.private(path) as site:
                        self._copy(node, site)

    def publish(self, path: str, warrant: Warrant) -> None:
        for site in self._door.missing_directories(os.path.dirname(path), warrant.origins):
            os.mkdir(site.name, 0o777, dir_fd=site.parent)
            self._drafts.keeper.made(site.path)
        with opened(self._layout.private_root(path), path) as node:
            is_link = stat.S_ISLNK(os.fstat(node).st_mode)
            with self._door.enter(
                path, warrant, content_of(node) if is_link else Act.WRITE
            ) as site:
                self._copy(node, site)

    def obstacle(self, path: str) -> str | None:
        """Why the user could not put a new file at this path on the host."""
        directory = _deepest_directory(os.path.dirname(path))
        if not self._host.permits(directory, os.W_OK | os.X_OK):
            return "its directory is not writable"
        if (existing := self._host.status(path)) is None:
            return None
        above = os.stat(directory)
        if stat.S_IFMT(existing.st_mode) not in (stat.S_IFREG, stat.S_IFLNK):
            return "it is not a regular file"
        if above.st_mode & stat.S_ISVTX and os.geteuid() not in (existing.st_uid, above.st_uid):
            return "it is another user's file in a sticky directory"
        return None

    def _mirror(self, path: str) -> None:
        directory = _deepest_directory(path)
        make_directories(self._layout.private_root(path), directory)
        self._layout.mirror(directory)

    def _copy(self, node: int, site: Site) -> None:
        kind = os.fstat(node).st_mode
        if stat.S_ISLNK(kind):
            with self._drafts.replacing(site) as name:
                os.symlink(os.readlink("", dir_fd=node), name, dir_fd=site.parent)
        elif stat.S_ISREG(kind):
            with open(copying.reader(node), "rb", buffering=0) as source:
                self._drafts.install(site, source.fileno())


def _deepest_directory(path: str) -> str:
    return next(filter(os.path.isdir, lineage(path)), "/")
