"""Counted saves: one use covers every step by which a tool replaces one file.

A save begins with the first change to its target, when the use is spent. It takes new content
once: written in place, renamed over it, or created after an unlink. It ends at the last close.
"""

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Callable, Collection
from dataclasses import dataclass

from enforcer import clock
from enforcer.authority.denials import Denial
from enforcer.authority.state import LEASE_SECONDS
from enforcer.broker import holders, inodes, umasks
from enforcer.broker.caller import Call, fail
from enforcer.broker.gate import Gate
from enforcer.broker.inodes import Drafts
from enforcer.broker.layout import Layout, Zone
from enforcer.broker.publishing import Publisher
from enforcer.broker.resolve import Place
from enforcer.broker.sites import Sites
from enforcer.guard import leftovers
from enforcer.guard.door import Act, Change, Warrant
from enforcer.guard.held import HeldFiles
from enforcer.guard.host import Host
from enforcer.guard.leftovers import Leftover, Leftovers
from enforcer.guard.site import Site
from enforcer.kernel import copying
from enforcer.kernel.files import opened, reopening_path
from enforcer.text import quoted

_REVIEW_SECONDS = 0.1


@dataclass
class Save:
    path: str
    lease: str
    grant: str
    warrant: Warrant
    pid: int
    deadline: float  # until then, its next step or its own chmod may follow
    has_content: bool = False
    backup: str | None = None  # where the old file waits, after an unlink
    watch: int | None = None  # a read descriptor on the inode, while the sandbox can write it


class Saves:
    def __init__(
        self,
        layout: Layout,
        sites: Sites,
        gate: Gate,
        drafts: Drafts,
        log: Leftovers,
        publisher: Publisher,
        host: Host,
        held: HeldFiles,
    ) -> None:
        self.active: dict[str, Save] = {}
        self._writing: dict[str, Save] = {}  # those that have a watch
        self._next_review = 0.0
        self._layout = layout
        self._gate = gate
        self._drafts = drafts
        self._log = log
        self._publisher = publisher
        self._sites = sites
        self._host = host
        self._held = held

    def awaits_content(self, path: str) -> bool:
        save = self.active.get(path)
        return save is not None and save.backup is not None

    def is_being_written(self, inode: tuple[int, int] | None) -> bool:
        watches = (save.watch for save in self._writing.values() if save.watch is not None)
        return any(inodes.inode_of(watch) == inode for watch in watches)

    def write(self, call: Call, place: Place, flags: int, mode: int) -> int:
        """Returns the descriptor to hand over. It is on an inode with no other name."""
        if place.status and not self._permits(place.path, _needed_access(flags)):
            self._gate.insist(call, place.path)
            fail(errno.EACCES)
        save = self._for_content(call, place.path)
        with self._site(save) as site:
            keeps_content = place.status is not None and not flags & os.O_TRUNC
            if keeps_content and (same := self._in_place(save, site, place, flags)):
                return same
            umasks.adopt(call)
            with contextlib.ExitStack() as undo, self._drafts.replacing(site) as draft:
                creating = flags & ~os.O_TRUNC | os.O_CREAT | os.O_EXCL
                handed = os.open(
                    draft, creating, 0o600 if place.status else mode, dir_fd=site.parent
                )
                undo.callback(os.close, handed)
                if place.status:
                    self._inherit(place, handed, keep_content=keeps_content)
                watch = copying.reader(handed)
                handed = os.dup(handed)
        self._filled(save, watch)
        return handed

    def replace(
        self, call: Call, path: str, change: Change, make: Callable[[int, str], None]
    ) -> None:
        """`make` puts a whole file or a link at the name that it is given."""
        save = self._for_content(call, path)
        with self._site(save, change) as site:
            with self._drafts.replacing(site) as draft:
                make(site.parent, draft)
            with site.node() as node:
                is_regular = stat.S_ISREG(os.fstat(node).st_mode)
                self._filled(save, copying.reader(node) if is_regular else None)
                # Another name for the same inode would be a way to go on writing it.
                if save.watch is None or os.fstat(node).st_nlink > 1:
                    self._finish(save)
        self.settle()

    def set_aside(self, call: Call, path: str) -> str:
        """An unlink. The file comes back unless something replaces it in time."""
        save = self._for_content(call, path)
        backup = self._drafts.name_beside(path)
        with self._site(save) as site:
            if site.is_host:
                self._drafts.keeper.changing(path)
                self._log.add(backup, Leftover("backup", path, save.warrant.origins))
            name = os.path.basename(backup)
            os.rename(site.name, name, src_dir_fd=site.parent, dst_dir_fd=site.parent)
        save.backup = backup
        return backup

    def adjust(self, call: Call, place: Place, change: Callable[[int], None]) -> None:
        """A chmod or the like: free for the process that is saving, otherwise a use."""
        path = place.path
        save = self.active.get(path)
        if save is None or save.pid != call.pid:
            save = self._begin(call, path, replaces=False)
        with self._site(save, Act.DIRECTORY if place.is_directory else Act.WRITE) as site:
            if site.is_host:
                self._drafts.keeper.changing(path)
            with site.node() as node:
                change(node)
        if save.watch is None and not site.is_host:
            self._publisher.publish(path, save.warrant)

    def settle(self) -> None:
        for save in list(self._writing.values()):
            if save.watch is not None and not inodes.has_writers(save.watch):
                self._finish(save)
        if (now := clock.now()) >= self._next_review:
            self._next_review = now + _REVIEW_SECONDS
            for save in list(self.active.values()):
                if save.watch is None and now >= save.deadline:
                    self._close(save, "")

    def end(self, grants: Collection[str] | None, reason: str) -> None:
        """Close the saves under these grants, or all of them."""
        for save in list(self.active.values()):
            if grants is None or save.grant in grants:
                self._close(save, reason)

    def _site(self, save: Save, change: Change = Act.WRITE) -> Site:
        return self._sites.enter(save.path, save.warrant, change)

    def _permits(self, path: str, access: int) -> bool:
        """Not by the view's node: on its read-only mount the answer would always be no."""
        if self._layout.zone(path) is Zone.HOST:
            return self._host.permits(path, access)
        with opened(self._layout.private_root(path), path) as node:
            return os.access(reopening_path(node), access)

    def _for_content(self, call: Call, path: str) -> Save:
        save = self.active.get(path)
        if save and not save.has_content and (save.backup or save.pid == call.pid):
            return save
        return self._begin(call, path, replaces=True)

    def _begin(self, call: Call, path: str, *, replaces: bool) -> Save:
        obstacle = self._publisher.obstacle(path) if replaces else None
        if obstacle:
            self._gate.insist(call, path)
            cause = f"cannot save {quoted(path)}: {obstacle}"
            remedy = "a counted save replaces the file, so the user must be able to do that"
            self._gate.refuse(call, path, Denial("cannot-replace", cause, remedy))
        earlier = self.active.get(path)
        if replaces and earlier and earlier.watch is not None:
            self._gate.insist(call, path)
            self._finish(earlier, "another save of the same file began")
        permit, warrant = self._gate.spend(call, path)
        deadline = clock.now() + LEASE_SECONDS
        save = Save(path, permit.lease, permit.grant, warrant, call.pid, deadline)
        if not (earlier and (earlier.watch is not None or earlier.backup)):
            self.active[path] = save
        return save

    def _in_place(self, save: Save, site: Site, place: Place, flags: int) -> int | None:
        """Vim gives up if what it opened is not the inode that it read. It is swapped later."""
        if site.is_host:
            self._drafts.keeper.changing(save.path)
        with site.node() as node:
            if save.path in self._held.holds and inodes.inode_of(node) != place.inode:
                return None
            status = os.fstat(node)
            is_plain = stat.S_ISREG(status.st_mode) and not status.st_mode & (
                stat.S_ISUID | stat.S_ISGID
            )
            if not is_plain or status.st_nlink > 1 or status.st_uid != os.geteuid():
                return None
            with contextlib.ExitStack() as undo:
                watch = copying.reader(node)
                undo.callback(os.close, watch)
                if inodes.has_writers(watch):
                    return None
                handed = os.open(reopening_path(node), flags | os.O_NONBLOCK)
                fcntl.fcntl(handed, fcntl.F_SETFL, flags)
                undo.pop_all()
        self._filled(save, watch)
        return handed

    def _inherit(self, old: Place, handed: int, *, keep_content: bool) -> None:
        with open(reopening_path(handed), "wb", buffering=0) as fresh:
            if keep_content:
                with open(copying.reader(old.node), "rb", buffering=0) as source:
                    copying.copy_content(source.fileno(), fresh.fileno())
            copying.copy_attributes(old.node, fresh.fileno(), times=keep_content)

    def _filled(self, save: Save, watch: int | None) -> None:
        save.has_content, save.watch = True, watch
        self._held.put(save.path, None)  # what another sandbox held there is overwritten
        if watch is not None:
            self._writing[save.path] = save
        if save.backup:
            with contextlib.suppress(OSError), self._site(save) as site:
                leftovers.remove(site, save.backup, "file")
            self._log.drop(save.backup)
            save.backup = None

    def _finish(self, save: Save, cut_off: str = "") -> None:
        watch, save.watch = save.watch, None
        self._writing.pop(save.path, None)
        save.deadline = clock.now() + LEASE_SECONDS
        try:
            detail = self._seal(save, watch)
        except OSError as error:
            if watch is not None:
                handed = inodes.inode_of(watch)
                holders.end(self._layout, lambda _, inode: inode == handed)
            reason = f"the save could not be completed: {error.strerror}"
            self._gate.report("failed", save.path, save.lease, save.pid, reason=reason)
            return
        finally:
            if watch is not None:
                os.close(watch)
        if cut_off:
            detail["reason"] = f"{cut_off} while the file was still being written"
        self._gate.report(
            "cut-off" if cut_off else "saved", save.path, save.lease, save.pid, **detail
        )

    def _seal(self, save: Save, watch: int | None) -> dict[str, str | int]:
        with self._site(save) as site:
            if watch is not None:
                with site.node() as current:
                    if site.is_host and inodes.inode_of(current) != inodes.inode_of(watch):
                        raise OSError(errno.ESTALE, "something else replaced the file meanwhile")
                self._drafts.install(site, watch)
            if not site.is_host:
                self._publisher.publish(save.path, save.warrant)
            with site.node() as node:
                return inodes.fingerprint(node)

    def _close(self, save: Save, reason: str) -> None:
        if save.watch is not None:
            self._finish(save, reason if inodes.has_writers(save.watch) else "")
        if save.backup:
            try:
                leftovers.restore(lambda change: self._site(save, change), save.backup)
            except OSError as error:
                name = quoted(os.path.basename(save.backup))
                why = f"it was unlinked and could not be put back from {name}: {error.strerror}"
                self._gate.report("failed", save.path, save.lease, save.pid, reason=why)
            else:
                self._log.drop(save.backup)
                why = "it was unlinked but never replaced, and a counted grant does not delete"
                self._gate.report("restored", save.path, save.lease, save.pid, reason=why)
        del self.active[save.path]


def _needed_access(flags: int) -> int:
    return os.W_OK if flags & os.O_ACCMODE == os.O_WRONLY else os.R_OK | os.W_OK
