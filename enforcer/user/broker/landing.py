"""Puts a held file's content on the host, where the door allows that."""

import os
import stat

from enforcer.kernel.files import reopening_path
from enforcer.user.broker import inodes
from enforcer.user.broker.inodes import Drafts
from enforcer.user.broker.monitor_client import Gate
from enforcer.user.lib.guard import content as contents
from enforcer.user.lib.guard.content import MAX_BYTES, Content
from enforcer.user.lib.guard.door import Act, Door, Warrant
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.held import HeldFiles, Hold, stamp_of
from enforcer.user.lib.guard.refusal import Refusal
from enforcer.user.lib.guard.site import Site


class Lander:
    def __init__(
        self, gate: Gate, guard: Guard, door: Door, held: HeldFiles, drafts: Drafts
    ) -> None:
        self._gate = gate
        self._guard = guard
        self._door = door
        self._held = held
        self._drafts = drafts
        self._keeper = drafts.keeper

    def replace(self, path: str, content: Content, modified: int | None) -> bool:
        """For content that arrives whole, and needs no item. False: it has to be held."""
        try:
            site, lease = self._enter(path, content)
        except Refusal:
            return False
        with site:
            self.install(site, content, modified)
            self._held.put(path, None)
            self._report(site, lease)
        return True

    def land(self, path: str, hold: Hold) -> None:
        """Raises OSError, with the reason why it stays held."""
        with self._held.node(hold.item) as node:
            modified = os.fstat(node).st_mtime_ns
        content = self._held.content(hold.item)
        if stamp_of(self._guard.host.status(path)) != hold.stamp:
            raise OSError(0, "it was changed outside the run as well")
        site, lease = self._enter(path, content)
        with site:
            if not self._overwrite(site, content, modified):
                self.install(site, content, modified)
            landed = hold._replace(found=content.fingerprint, stamp=stamp_of(site.status()))
            self._held.put(path, landed)
            self._report(site, lease)

    def install(self, site: Site, content: Content, modified: int | None) -> None:
        with self._drafts.replacing(site) as draft:
            _create(content, site.parent, draft, modified)

    def make(self, path: str, warrant: Warrant, content: Content, modified: int | None) -> None:
        with self._door.enter(path, warrant, content) as site:
            _create(content, site.parent, site.name, modified)
        self._keeper.made(path)

    def put_back(self, path: str, warrant: Warrant) -> bool:
        """The file that the run removed from this path, if there was one."""
        removed = self._held.removed.get(path)
        if removed and removed.item:
            self.make(path, warrant, self._held.content(removed.item), removed.modified)
        return bool(removed and removed.item)

    def take_back(self, path: str, warrant: Warrant) -> None:
        with self._door.enter(path, warrant, Act.REMOVE) as site:
            os.unlink(site.name, dir_fd=site.parent)

    def _enter(self, path: str, content: Content) -> tuple[Site, str | None]:
        """Also returns the lease, if a counted grant that names the path had to be spent."""
        tree = self._gate.tree_over(path)
        if tree is None or not content.is_whole:
            cause = f"it is larger than {MAX_BYTES >> 20} MiB" if tree else "the grant had ended"
            raise Refusal(path, "protected", cause, "")
        try:
            return self._door.enter(path, tree.warrant, content), None
        except Refusal:
            protection = self._guard.protection(path, content.target)
            if not (protection and (named := self._gate.spend_naming(path, protection))):
                raise
        return self._door.enter(path, named[0], content), named[1]

    def _overwrite(self, site: Site, content: Content, modified: int) -> bool:
        """In place, so the item stays mounted. Git takes another inode there for a local edit."""
        with site.node() as node:
            status, handle = os.fstat(node), reopening_path(node)
            is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
            if content.is_link or not is_plain or status.st_uid != os.geteuid():
                return False
            self._keeper.changing(site.path)
            os.chmod(handle, content.permissions | stat.S_IRUSR | stat.S_IWUSR)
            with open(handle, "r+b") as file:
                file.write(content.data)
                file.truncate()
            os.chmod(handle, content.permissions)
            os.utime(handle, ns=(status.st_atime_ns, modified))
        return True

    def _report(self, site: Site, lease: str | None) -> None:
        if lease:
            with site.node() as node:
                self._gate.report("saved", site.path, lease, None, **inodes.fingerprint(node))


def _create(content: Content, directory: int, name: str, modified: int | None) -> None:
    contents.create(content, directory, name)
    if modified is not None:
        os.utime(name, ns=(modified, modified), dir_fd=directory, follow_symlinks=False)
