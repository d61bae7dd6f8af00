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
from enforcer.broker import holders, inodes, leftovers, umasks
from enforcer.broker.caller import Call, fail
from enforcer.broker.gate import Gate
from enforcer.broker.inodes import Drafts
from enforcer.broker.layout import Layout, Zone
from enforcer.broker.leftovers import Leftovers
from enforcer.broker.publishing import Publisher
from enforcer.broker.resolve import Place
from enforcer.kernel import copying
from enforcer.kernel.files import opened, parent_of, reopening_path
from enforcer.text import quoted

_REVIEW_SECONDS = 0.1


@dataclass
class Save:
    path: str
    lease: str
    grant: str
    pid: int
    deadline: float  # until then, its next step or its own chmod may follow
    has_content: bool = False
    backup: str | None = None  # where the old file waits, after an unlink
    watch: int | None = None  # a read descriptor on the inode, while the sandbox can write it


class Saves:
    def __init__(self, layout: Layout, gate: Gate, drafts: Drafts, log: Leftovers) -> None:
        self.active: dict[str, Save] = {}
        self._writing: dict[str, Save] = {}  # those that have a watch
        self._next_review = 0.0
        self._layout = layout
        self._gate = gate
        self._drafts = drafts
        self._log = log
        self._publisher = Publisher(layout, drafts)

    def awaits_content(self, path: str) -> bool:
        save = self.active.get(path)
        return save is not None and save.backup is not None

    def is_being_written(self, inode: tuple[int, int] | None) -> bool:
        watches = (save.watch for save in self._writing.values() if save.watch is not None)
        return any(inodes.inode_of(watch) == inode for watch in watches)

    def write(self, call: Call, place: Place, flags: int, mode: int) -> int:
        """Returns the descriptor to hand over. It is on an inode with no other name."""
        root = self._layout.root(place.path)
        if place.status:
            # Not the view's node: on its read-only mount the answer would always be no.
            with opened(root, place.path) as node:
                if not os.access(reopening_path(node), _needed_access(flags)):
                    self._gate.insist(call, place.path)
                    fail(errno.EACCES)
        save = self._for_content(call, place.path)
        if place.status and not flags & os.O_TRUNC and (same := self._in_place(save, flags)):
            return same
        umasks.adopt(call)
        with contextlib.ExitStack() as undo, self._drafts.replacing(root, place.path) as draft:
            creating = flags & ~os.O_TRUNC | os.O_CREAT | os.O_EXCL
            handed = os.open(draft[1], creating, 0o600 if place.status else mode, dir_fd=draft[0])
            undo.callback(os.close, handed)
            if place.status:
                self._inherit(place, handed, keep_content=not flags & os.O_TRUNC)
            watch = copying.reader(handed)
            handed = os.dup(handed)
        self._filled(save, watch)
        return handed

    def replace(self, call: Call, path: str, make: Callable[[int, str], None]) -> None:
        """`make` puts a whole file or a link at the name that it is given."""
        save = self._for_content(call, path)
        root = self._layout.root(path)
        with self._drafts.replacing(root, path) as draft:
            make(*draft)
        with opened(root, path) as node:
            self._filled(
                save, copying.reader(node) if os.path.isfile(reopening_path(node)) else None
            )
            # Another name for the same inode would be a way to go on writing it.
            if save.watch is None or os.fstat(node).st_nlink > 1:
                self._finish(save)
        self.settle()

    def set_aside(self, call: Call, path: str) -> str:
        """An unlink. The file comes back unless something replaces it in time."""
        save = self._for_content(call, path)
        backup = self._drafts.name_beside(path)
        root = self._layout.root(path)
        if root == self._layout.host:
            self._drafts.keeper.changing(path)
            self._log.add("backup", backup, path)
        with parent_of(root, path) as (parent, name):
            os.rename(name, os.path.basename(backup), src_dir_fd=parent, dst_dir_fd=parent)
        save.backup = backup
        return backup

    def adjust(self, call: Call, path: str, change: Callable[[int], None]) -> None:
        """A chmod or the like: free for the process that is saving, otherwise a use."""
        save = self.active.get(path)
        if save is None or save.pid != call.pid:
            save = self._begin(call, path, replaces=False)
        if self._layout.zone(path) is Zone.HOST:
            self._drafts.keeper.changing(path)
        with opened(self._layout.root(path), path) as node:
            change(node)
        if save.watch is None and self._layout.zone(path) is not Zone.HOST:
            self._publisher.publish(path)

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
        permit = self._gate.spend(call, path)
        save = Save(path, permit.lease, permit.grant, call.pid, clock.now() + LEASE_SECONDS)
        if not (earlier and (earlier.watch is not None or earlier.backup)):
            self.active[path] = save
        return save

    def _in_place(self, save: Save, flags: int) -> int | None:
        """Vim gives up if what it opened is not the inode that it read. It is swapped later."""
        root = self._layout.root(save.path)
        if root == self._layout.host:
            self._drafts.keeper.changing(save.path)
        with opened(root, save.path) as node:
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
        if watch is not None:
            self._writing[save.path] = save
        if save.backup:
            with contextlib.suppress(OSError):
                leftovers.remove(self._layout.root(save.path), save.backup, "file")
            self._log.drop(save.backup)
            save.backup = None

    def _finish(self, save: Save, cut_off: str = "") -> None:
        watch, save.watch = save.watch, None
        self._writing.pop(save.path, None)
        save.deadline = clock.now() + LEASE_SECONDS
        try:
            detail = self._seal(save.path, watch)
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

    def _seal(self, path: str, watch: int | None) -> dict[str, str | int]:
        root = self._layout.root(path)
        if watch is not None:
            with opened(root, path) as current:
                if root == self._layout.host and inodes.inode_of(current) != inodes.inode_of(watch):
                    raise OSError(errno.ESTALE, "something else replaced the file meanwhile")
            self._drafts.install(root, path, watch)
        if root != self._layout.host:
            self._publisher.publish(path)
        with opened(self._layout.host, path) as node:
            if watch is None:
                return {"link": os.readlink("", dir_fd=node)}
            return inodes.fingerprint(node)

    def _close(self, save: Save, reason: str) -> None:
        if save.watch is not None:
            self._finish(save, reason if inodes.has_writers(save.watch) else "")
        if save.backup:
            with contextlib.suppress(OSError):
                leftovers.remove(self._layout.root(save.path), save.backup, "backup", save.path)
                self._log.drop(save.backup)
            why = "it was unlinked but never replaced, and a counted grant does not delete"
            self._gate.report("restored", save.path, save.lease, save.pid, reason=why)
        del self.active[save.path]


def _needed_access(flags: int) -> int:
    return os.W_OK if flags & os.O_ACCMODE == os.O_WRONLY else os.R_OK | os.W_OK
