"""Follows each file that saves have open, until its last close or the end of their grants.

All saves of one inode end together, since nothing tells whose descriptor is still open.
"""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from enforcer import clock
from enforcer.authority.state import LEASE_SECONDS
from enforcer.broker import holders, inodes
from enforcer.broker.caller import Call
from enforcer.broker.collisions import Collisions
from enforcer.broker.gate import Gate
from enforcer.broker.jobs import QUICK_BYTES, Jobs, Steps, off_loop
from enforcer.broker.layout import Layout
from enforcer.broker.mirror import Mirror
from enforcer.broker.overlap import Overlap
from enforcer.broker.publishing import Publisher
from enforcer.broker.watches import Watches
from enforcer.daemon import protocol
from enforcer.guard.door import Warrant
from enforcer.guard.guard import Guard
from enforcer.guard.held import stamp_of
from enforcer.guard.names import OWN_PREFIX
from enforcer.kernel import copying
from enforcer.kernel.files import opened, reopening_path
from enforcer.kernel.statx import lstatx
from enforcer.text import quoted

# A file's times come from a clock that can be this far behind.
_TICK_NANOSECONDS = 20_000_000

Inode = tuple[int, int]


@dataclass
class Save:
    path: str
    lease: str
    grant: str
    warrant: Warrant
    pid: int
    deadline: float  # until then, its next step or its own chmod may follow
    has_content: bool = False
    is_open: bool = False
    tries: int = 0  # at keeping an edit from outside the run


@dataclass
class OpenFile:
    path: str
    watch: int  # a read descriptor, or O_PATH for a link
    stamp: str  # as the first of its saves found it
    began: int = field(default_factory=time.time_ns)
    saves: list[Save] = field(default_factory=list)
    is_private: bool = False  # it lies in scratch, and the host is yet to get a copy
    has_arrived: bool = False  # by a rename or a link
    is_rewritten: bool = False  # so hashing it costs no more than writing it did
    overlap: Overlap | None = None
    error: OSError | None = None

    @property
    def has_writers(self) -> bool:
        return stat.S_ISREG(os.fstat(self.watch).st_mode) and inodes.has_writers(self.watch)


class Endings:
    def __init__(
        self,
        layout: Layout,
        gate: Gate,
        guard: Guard,
        mirror: Mirror,
        publisher: Publisher,
        collisions: Collisions,
        watches: Watches,
    ) -> None:
        self.jobs = Jobs()
        # The run may have kept a descriptor of these, on a writable mount.
        self.exposed: set[Inode] = set()
        self._open: dict[Inode, OpenFile] = {}
        self._layout = layout
        self._gate = gate
        self._guard = guard
        self._mirror = mirror
        self._publisher = publisher
        self._collisions = collisions
        self._watches = watches
        self._read_only = os.open("/", os.O_PATH)

    def __bool__(self) -> bool:
        return bool(self._open or self.jobs)

    def is_open(self, inode: Inode | None) -> bool:
        return inode in self._open

    def add(self, save: Save, node: int, *, is_private: bool = False) -> OpenFile:
        """The save has this file as its content."""
        status, inode = os.fstat(node), inodes.inode_of(node)
        if inode not in self._open:
            watch = copying.reader(node) if stat.S_ISREG(status.st_mode) else os.dup(node)
            self._open[inode] = OpenFile(save.path, watch, stamp_of(status), is_private=is_private)
        file = self._open[inode]
        file.saves.append(save)
        save.has_content = save.is_open = True
        if is_private:
            self._mirror.unpublished.add(save.path)
            return file
        self.exposed.add(inode)
        self._collisions.opened(save.path, node)
        if file.overlap is None and file.has_writers:
            file.overlap = Overlap(self._watches, file.watch)
        if file.overlap:
            file.overlap.opened(fcntl.fcntl(node, fcntl.F_GETFL))
        return file

    def written_by(self, call: Call, inode: Inode) -> OpenFile | None:
        file = self._open.get(inode)
        return file if file and inodes.is_written_by(call.tid, inode) else None

    def settle(self) -> None:
        self.jobs.advance()
        for file in list(self._open.values()):
            if not self.jobs.is_busy(file.path) and not file.has_writers:
                self._finish(file)
            elif file.overlap:
                file.overlap.look()

    def cut_off(self, grants: Collection[str], reason: str) -> None:
        """These grants have ended. On return, nothing that they let the run open can be written."""
        self.settle()
        for file in list(self._open.values()):
            if any(save.grant in grants for save in file.saves) and not self._is_covered(file):
                self._cut_off(file, f"{reason} while the file was still being written")

    def finish(self) -> None:
        """The sandbox is gone, so any writer that is left is not one of its own."""
        self.jobs.finish()
        for file in list(self._open.values()):
            self._finish(file)
            self.jobs.finish()

    def _is_covered(self, file: OpenFile) -> bool:
        """Whether a live grant still lets the run write it. That one's end will cut it off."""
        if any(save.grant not in self._gate.ended for save in file.saves):
            return True
        naming = self._guard.rules.protection(file.path)
        return not file.is_private and self._gate.tree_over(file.path, naming) is not None

    def _cut_off(self, file: OpenFile, reason: str) -> None:
        """A copy takes the file's place if that is quick and hurts nobody. Else its writers die."""
        if not file.has_writers:
            self._finish(file)
            return
        status, inode = os.fstat(file.watch), inodes.inode_of(file.watch)
        is_swappable = status.st_size <= QUICK_BYTES and status.st_uid == os.geteuid()
        if is_swappable and file.is_private:
            self._finish(file, reason)
        elif is_swappable and self._swap(file):
            self._finish(file, reason, is_swapped=True)
        elif killed := holders.end(self._layout, lambda _, held: held == inode):
            self._finish(file, f"{reason}, which ended the {killed} process(es) that held it open")
        else:
            self._finish(file)

    def _swap(self, file: OpenFile) -> bool:
        try:
            inode = inodes.inode_of(file.watch)
            if not self._has_its_name(file) or inodes.is_written_outside(self._layout.view, inode):
                return False
            self.jobs.start(file.path, self._publish(file))
            return not self._has_its_name(file)
        except OSError:
            return False

    def _finish(self, file: OpenFile, cut_off: str = "", *, is_swapped: bool = False) -> None:
        del self._open[inodes.inode_of(file.watch)]
        self.jobs.start(file.path, self._complete(file, cut_off, is_swapped))

    def _complete(self, file: OpenFile, cut_off: str, is_swapped: bool) -> Steps[None]:
        event: protocol.OutcomeEvent = "cut-off" if cut_off else "saved"
        try:
            if file.overlap and file.overlap.end():
                yield from self._keep_overwritten(file.saves[-1], file.overlap.overwritten)
            if not is_swapped:
                yield from self._land(file)
            if cut_off:
                # Its writers may still be at work on an inode that the host no longer has.
                detail = self._as_it_stands(file.path) | {"reason": cut_off}
            else:
                detail = yield from self._fingerprint(file)
        except OSError as error:
            file.error, reason = error, f"the save could not be completed: {error.strerror}"
            with contextlib.suppress(OSError):
                if file.is_private and stat.S_ISREG(os.fstat(file.watch).st_mode):
                    copy = yield from self._collisions.keep(file.path, file.watch)
                    reason += f"; what the run wrote is in {quoted(copy)}"
            event, detail = "failed", {"reason": reason}
        finally:
            os.close(file.watch)
        for save in file.saves:
            save.is_open, save.deadline = False, clock.now() + LEASE_SECONDS
            self._gate.report(event, save.path, save.lease, save.pid, **detail)
        self._collisions.report_lost_edits(file.path)
        if not any(each.is_private and each.path == file.path for each in self._open.values()):
            self._mirror.unpublished.discard(file.path)
            self._mirror.follow([file.path])

    def _land(self, file: OpenFile) -> Steps[None]:
        status = os.fstat(file.watch)
        if file.is_private:
            if status.st_nlink:
                yield from self._publish(file)
            else:
                yield from self._keep(file)
        elif not self._has_its_name(file):
            if self._has_collided(file, status):
                yield from self._keep(file)
        elif file.has_arrived and status.st_nlink > 1:
            # Another name for the same inode would be a way to go on writing it.
            yield from self._publish(file)
        elif not file.has_writers:
            self._collisions.left(file.path)

    def _publish(self, file: OpenFile) -> Steps[None]:
        if not file.is_private:
            self._collisions.left(file.path)
        save = file.saves[-1]
        yield from self._publisher.publish(save.path, save.lease, save.warrant, file.watch)

    def _has_its_name(self, file: OpenFile) -> bool:
        status = self._guard.host.status(file.path)
        return status is not None and os.path.samestat(status, os.fstat(file.watch))

    def _has_collided(self, file: OpenFile, status: os.stat_result) -> bool:
        """Whether the run wrote something that the file's successor cannot have been made from."""
        if stamp_of(status) == file.stamp or not stat.S_ISREG(status.st_mode):
            return False
        # Losing its name set the ctime, unless a write has done so since.
        successor = lstatx(file.path)
        parted = min(status.st_ctime_ns, (successor and successor.born) or status.st_ctime_ns)
        return not file.began - _TICK_NANOSECONDS <= status.st_mtime_ns < parted

    def _keep(self, file: OpenFile) -> Steps[None]:
        where = os.readlink(reopening_path(file.watch))
        if where.endswith(" (deleted)") or os.path.basename(where).startswith(OWN_PREFIX):
            where = yield from self._collisions.keep(file.path, file.watch)
        elif os.path.basename(where) == os.path.basename(file.path):
            return  # its directory was moved, with the file in it
        what = "it was replaced or removed while the run was writing it"
        reason = f"{what}; that version is in {quoted(where)}"
        self._gate.report("collided", file.path, file.saves[-1].lease, reason=reason)

    def _keep_overwritten(self, save: Save, versions: list[bytes]) -> Steps[None]:
        self._collisions.edited(save.path)
        for content in versions:
            copy = yield from self._collisions.keep_content(save.path, content)
            what = "someone else changed it while the run was writing it"
            reason = f"{what}; the version that was overwritten is in {quoted(copy)}"
            self._gate.report("collided", save.path, save.lease, reason=reason)

    def _as_it_stands(self, path: str) -> dict[str, str | int]:
        with contextlib.suppress(OSError), opened(self._read_only, path) as node:
            size = os.fstat(node).st_size
            return inodes.fingerprint(node) if size <= QUICK_BYTES else {"size": size}
        return {}

    def _fingerprint(self, file: OpenFile) -> Steps[dict[str, str | int]]:
        size = os.fstat(file.watch).st_size
        if size > QUICK_BYTES and not file.is_rewritten:
            return {"size": size}
        return (yield from off_loop(size, lambda: inodes.fingerprint(file.watch)))
