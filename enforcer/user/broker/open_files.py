"""Tracks each file that a counted save has open, until its last close or the end of its grants.

All saves of one inode end together, since the kernel does not say whose descriptor is still open.
"""

import contextlib
import fcntl
import functools
import os
import stat
import time
from dataclasses import dataclass, field

from enforcer import clock
from enforcer.authority.state import LEASE_SECONDS
from enforcer.kernel import copying
from enforcer.kernel.files import opened, reopening_path
from enforcer.kernel.statx import lstatx
from enforcer.protocol.findings import OutcomeEvent
from enforcer.text import quoted
from enforcer.user.broker import inodes, kill_writers
from enforcer.user.broker.collisions import Collisions
from enforcer.user.broker.copy_out import CopyOut
from enforcer.user.broker.file_mounts import FileMounts
from enforcer.user.broker.jobs import QUICK_BYTES, Jobs, Steps, off_loop, wait_for
from enforcer.user.broker.layout import Layout
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.broker.outside_writes import OutsideWrites, why_unwatched
from enforcer.user.broker.trapped_call import Call
from enforcer.user.broker.watches import Watches
from enforcer.user.lib.guard.door import Authorization
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.held import stamp_of
from enforcer.user.lib.guard.names import OWN_PREFIX

# File timestamps come from a coarse clock, which can be this far behind.
_TICK_NANOSECONDS = 20_000_000

Inode = tuple[int, int]


@dataclass
class Save:
    """One use of a counted grant, by one process on one path."""

    path: str
    lease: str
    grant: str
    auth: Authorization
    pid: int
    deadline: float  # until then, the process's next step or chmod is part of it
    has_content: bool = False
    is_open: bool = False
    tries: int = 0  # attempts to copy an outside edit


@dataclass
class OpenFile:
    """An inode that one or more saves are writing."""

    path: str
    inode: Inode
    is_regular: bool
    fd: int  # a read descriptor, or O_PATH for a link
    stamp: str  # when its first save opened it
    base: bytes | None = None  # its content then, if it was small
    began: int = field(default_factory=time.time_ns)
    saves: list[Save] = field(default_factory=list)
    grants: set[str] = field(default_factory=set)  # of its saves, and of trees that opened it too
    is_mappable: bool = False  # so it can change while its mtime does not
    is_superseded: bool = False  # the run itself has replaced or unlinked it
    is_private: bool = False  # it lies in scratch, and the host is yet to get a copy
    was_moved_in: bool = False  # by a rename or a link
    is_rewritten: bool = False  # written from empty, so hashing costs no more than writing did
    outside_writes: OutsideWrites | None = None
    error: OSError | None = None

    @property
    def has_writers(self) -> bool:
        """Does not contact the file system, which may have stopped responding."""
        return self.is_regular and inodes.has_writers(self.fd)

    def note_open(self, grant: str, flags: int) -> None:
        self.grants.add(grant)
        self.is_mappable |= flags & os.O_ACCMODE == os.O_RDWR
        if self.outside_writes:
            self.outside_writes.note_open(flags)


class OpenFiles:
    def __init__(
        self,
        layout: Layout,
        monitor: MonitorClient,
        guard: Guard,
        file_mounts: FileMounts,
        copy_out: CopyOut,
        collisions: Collisions,
        watches: Watches,
    ) -> None:
        self.jobs = Jobs()
        # The run may still have a descriptor for these, on a writable mount.
        self.writable_inodes: set[Inode] = set()
        self._open: dict[Inode, OpenFile] = {}
        self._layout = layout
        self._monitor = monitor
        self._guard = guard
        self._file_mounts = file_mounts
        self._copy_out = copy_out
        self._collisions = collisions
        self._watches = watches
        self._unwatched: set[str] = set()  # the user has been told of these
        self._read_only = os.open("/", os.O_PATH)

    def __bool__(self) -> bool:
        return bool(self._open or self.jobs)

    def is_open(self, inode: Inode | None) -> bool:
        return inode in self._open

    def file(self, inode: Inode | None) -> OpenFile | None:
        return self._open.get(inode) if inode else None

    def add(self, save: Save, node: int, *, is_private: bool = False) -> OpenFile:
        """Starts tracking the file as this save's content."""
        status, inode = os.fstat(node), inodes.inode_of(node)
        if inode not in self._open:
            is_regular = stat.S_ISREG(status.st_mode)
            fd = copying.reader(node) if is_regular else os.dup(node)
            self._open[inode] = file = OpenFile(
                save.path, inode, is_regular, fd, stamp_of(status), is_private=is_private
            )
            file.base = inodes.small_content(fd)
            file.grants.update(self._monitor.expired_over(save.path))
        file = self._open[inode]
        file.saves.append(save)
        save.has_content = save.is_open = True
        if is_private:
            self._file_mounts.pending_copy_out.add(save.path)
        else:
            self.writable_inodes.add(inode)
            self._collisions.mark_opened(save.path, node)
            if file.outside_writes is None and file.has_writers:
                self._watch(file)
        file.note_open(save.grant, fcntl.fcntl(node, fcntl.F_GETFL))
        return file

    def written_by(self, call: Call, inode: Inode | None) -> OpenFile | None:
        file = self.file(inode)
        return file if file and inodes.is_written_by(f"/proc/{call.tid}", file.inode) else None

    def finish_released(self, path: str) -> None:
        """Finishes the saves of this path that the run has closed, before it opens the file again.

        They look open while someone else writes the file, or where file leases do not work, and
        must not be extended by the new open.
        """
        for file in self._on_host_at(path):
            if not self.jobs.is_busy(path) and kill_writers.is_closed_by_all(
                self._layout, file.inode
            ):
                self._finish(file)

    def notice_edits(self, path: str) -> None:
        """Before the run overwrites a file that it has open, keeps what others wrote there."""
        for file in self._on_host_at(path):
            if file.outside_writes and self._has_its_name(file):
                is_still_open = functools.partial(kill_writers.is_writing, self._layout, file.inode)
                wait_for(self._keep_overwritten(file, file.outside_writes.collect(is_still_open)))

    def supersede(self, path: str) -> None:
        """The run is about to replace or unlink the file."""
        for file in self._on_host_at(path):
            file.is_superseded |= self._has_its_name(file)

    def process_pending(self) -> None:
        self.jobs.advance()
        for file in list(self._open.values()):
            if not self.jobs.is_busy(file.path) and not file.has_writers:
                self._finish(file)
            elif file.outside_writes:
                file.outside_writes.sample()

    def cut_off(self, reason: str) -> None:
        """Called when grants end. On return, a live grant allows every file that is still open."""
        self.process_pending()
        for file in list(self._open.values()):
            if not self._is_covered(file):
                self._cut_off(file, f"{reason} while the file was still being written")

    def finish(self) -> None:
        """Called when the sandbox is gone, so any remaining writer is outside it."""
        self.jobs.finish()
        for file in list(self._open.values()):
            self._finish(file)
            self.jobs.finish()

    def _watch(self, file: OpenFile) -> None:
        try:
            file.outside_writes = OutsideWrites(self._watches, file.fd, file.path)
        except OSError as error:
            if file.path not in self._unwatched:
                self._unwatched.add(file.path)
                self._monitor.report("not-kept", file.path, reason=why_unwatched(error))

    def _on_host_at(self, path: str) -> list[OpenFile]:
        return [file for file in self._open.values() if file.path == path and not file.is_private]

    def _is_covered(self, file: OpenFile) -> bool:
        """Whether the run may go on writing it. This is asked again whenever a grant ends."""
        if file.grants.isdisjoint(self._monitor.ended):
            return True
        explicit_for = self._guard.rules.protection(file.path)
        if not file.is_private and self._monitor.tree_over(file.path, explicit_for):
            return True
        # The live grant's own descriptor may be closed by now, so it covers the others only while
        # it has a use left.
        is_shared = any(save.grant not in self._monitor.ended for save in file.saves)
        return is_shared and not self._monitor.preview(file.path)

    def _cut_off(self, file: OpenFile, reason: str) -> None:
        """Swaps the file for a copy if that is quick and harmless, or else kills its writers."""
        if not file.has_writers:
            self._finish(file)
            return
        status, inode = os.fstat(file.fd), file.inode
        is_swappable = status.st_size <= QUICK_BYTES and status.st_uid == os.geteuid()
        if is_swappable and file.is_private:
            self._finish(file, reason)
        elif is_swappable and status.st_nlink == 1 and self._swap_for_copy(file):
            self._finish(file, reason, is_swapped=True)
        elif killed := kill_writers.kill_matching(self._layout, lambda _, other: other == inode):
            self._finish(file, f"{reason}, which ended the {killed} process(es) that held it open")
        else:
            self._finish(file)

    def _swap_for_copy(self, file: OpenFile) -> bool:
        try:
            view = self._layout.view
            if not self._has_its_name(file) or inodes.is_written_outside(view, file.inode):
                return False
            self.jobs.start(file.path, self._copy_to_host(file))
            return not self._has_its_name(file)
        except OSError:
            return False

    def _finish(self, file: OpenFile, cut_off: str = "", *, is_swapped: bool = False) -> None:
        del self._open[file.inode]
        self.jobs.start(file.path, self._complete(file, cut_off, is_swapped))

    def _complete(self, file: OpenFile, cut_off: str, is_swapped: bool) -> Steps[None]:
        event: OutcomeEvent = "cut-off" if cut_off else "saved"
        try:
            status = os.fstat(file.fd)  # first, so that no edit falls between the two checks
            if file.outside_writes:
                yield from self._keep_overwritten(file, file.outside_writes.end())
            if not is_swapped:
                yield from self._commit(file, stamp_of(status))
            if cut_off:
                # Its writers may still be writing an inode that the host no longer has.
                detail = self._host_fingerprint(file.path) | {"reason": cut_off}
            else:
                detail = yield from self._fingerprint(file)
        except OSError as error:
            file.error, reason = error, f"the save could not be completed: {error.strerror}"
            with contextlib.suppress(OSError):
                if file.is_private and file.is_regular:
                    copy = yield from self._collisions.keep(file.path, file.fd)
                    reason += f"; what the run wrote is in {quoted(copy)}"
            event, detail = "failed", {"reason": reason}
        finally:
            os.close(file.fd)
        for save in file.saves:
            save.is_open, save.deadline = False, clock.now() + LEASE_SECONDS
            self._monitor.report(event, save.path, save.lease, save.pid, **detail)
        self._collisions.report_lost_edits(file.path)
        if not any(each.is_private and each.path == file.path for each in self._open.values()):
            self._file_mounts.pending_copy_out.discard(file.path)
            self._file_mounts.try_refresh([file.path])

    def _commit(self, file: OpenFile, stamp: str) -> Steps[None]:
        """Gives the host the save's result, or keeps a copy if the file has lost its name."""
        status = os.fstat(file.fd)
        if file.is_private:
            if status.st_nlink:
                yield from self._copy_to_host(file)
            else:
                yield from self._keep_lost_version(file)
        elif not self._has_its_name(file):
            if self._has_collided(file, status):
                yield from self._keep_lost_version(file)
        elif file.was_moved_in and status.st_nlink > 1:
            # Another name for the same inode would be a way to go on writing it.
            yield from self._copy_to_host(file)
        else:
            self._collisions.record_state(file.path, stamp)

    def _copy_to_host(self, file: OpenFile) -> Steps[None]:
        if not file.is_private:
            self._collisions.record_state(file.path)
        save = file.saves[-1]
        yield from self._copy_out.copy(save.path, save.lease, save.auth, file.fd)

    def _has_its_name(self, file: OpenFile) -> bool:
        status = self._guard.host.status(file.path)
        return status is not None and os.path.samestat(status, os.fstat(file.fd))

    def _has_collided(self, file: OpenFile, status: os.stat_result) -> bool:
        """Whether the run wrote something that the file now at the path cannot include."""
        if not file.is_regular:
            return False
        if not (status.st_nlink or file.is_superseded) and self._is_missing_from_successor(file):
            return True
        if stamp_of(status) == file.stamp:
            return False
        # Losing its name set the ctime, unless a write has done so since.
        successor = lstatx(file.path)
        parted = min(status.st_ctime_ns, (successor and successor.born) or status.st_ctime_ns)
        return not file.began - _TICK_NANOSECONDS <= status.st_mtime_ns < parted

    def _is_missing_from_successor(self, file: OpenFile) -> bool:
        """Compares content: timestamps miss mmap writes, and successors made from older data."""
        content = inodes.small_content(file.fd)
        if content is not None and content == file.base:
            return False
        has_change = self._collisions.has_change(file.path, file.base or b"", content)
        return file.is_mappable if has_change is None else not has_change

    def _keep_lost_version(self, file: OpenFile) -> Steps[None]:
        where = os.readlink(reopening_path(file.fd))
        if where.endswith(" (deleted)") or os.path.basename(where).startswith(OWN_PREFIX):
            where = yield from self._collisions.keep(file.path, file.fd)
        elif os.path.basename(where) == os.path.basename(file.path):
            return  # its directory was moved, with the file in it
        what = "it was replaced or removed while the run was writing it"
        reason = f"{what}; that version is in {quoted(where)}"
        self._monitor.report("collided", file.path, file.saves[-1].lease, reason=reason)

    def _keep_overwritten(self, file: OpenFile, versions: list[bytes] | None) -> Steps[None]:
        if versions is None:
            return
        save = file.saves[-1]
        self._collisions.mark_edited(save.path)
        for content in versions:
            copy = yield from self._collisions.keep_content(save.path, content)
            what = "someone else changed it while the run was writing it"
            reason = f"{what}; the version that was overwritten is in {quoted(copy)}"
            self._monitor.report("collided", save.path, save.lease, reason=reason)

    def _host_fingerprint(self, path: str) -> dict[str, str | int]:
        with contextlib.suppress(OSError), opened(self._read_only, path) as node:
            size = os.fstat(node).st_size
            return inodes.fingerprint(node) if size <= QUICK_BYTES else {"size": size}
        return {}

    def _fingerprint(self, file: OpenFile) -> Steps[dict[str, str | int]]:
        size = os.fstat(file.fd).st_size
        if size > (inodes.MAX_HASHED_BYTES if file.is_rewritten else QUICK_BYTES):
            return {"size": size}
        return (yield from off_loop(size, lambda: inodes.fingerprint(file.fd)))
