"""Keeps a copy of the version that would be lost when the run and someone else change a file.

The copies go in the run's undo directory. Beside the file, they would be writes that nobody
granted.
"""

import contextlib
import errno
import hashlib
import os
import stat
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from enforcer.kernel import copying
from enforcer.kernel.files import link_descriptor, opened, reopening_path
from enforcer.text import quoted
from enforcer.user.broker.inodes import is_being_written
from enforcer.user.broker.jobs import QUICK_BYTES, Steps, off_loop, wait_for
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.lib.guard.held import HoldTable, inode_key, stamp_of
from enforcer.user.lib.guard.host import Host

_COPIES = "collided"
_MARKS = "saved"
# A path's mark is one of these two, or a prefix of the file's stamp when the run last saw it.
_ABSENT = "absent"
_EDITED = "edited"
# Journals share the disk, so this much stays free, or a tenth of a small disk.
_KEEP_FREE = 256 << 20
_NAME_CHARACTERS = 50
_MAX_BASES = 32


class _Edit(NamedTuple):
    copy: str
    lease: str
    stamp: str
    base: bytes  # the content before the edit; empty if unknown


class Collisions:
    def __init__(
        self, directory: int, view: int, host: Host, held: HoldTable, monitor: MonitorClient
    ) -> None:
        """`directory` is the run's undo directory, so all its sandboxes share the marks."""
        self._directory = directory
        self._view = view
        self._host = host
        self._held = held
        self._monitor = monitor
        self._read_only = os.open("/", os.O_PATH)
        self._bases: dict[str, bytes] = {}  # small files as the run last saw them, oldest first
        self._edits: dict[str, list[_Edit]] = {}

    def notice_edit(self, path: str) -> bool:
        """Whether an outside change, of which undo has no copy, is in the file. Marks it if so."""
        mark = self._mark(path)
        if mark is None or self._stamp(path).startswith(mark):
            return False
        self.mark_edited(path)
        return True

    def mark_edited(self, path: str) -> None:
        self._set_mark(path, _EDITED)

    def mark_opened(self, path: str, descriptor: int) -> None:
        """Until the run closes the file, any change to this inode may be the run's."""
        if self._mark(path) != _EDITED:
            self._set_mark(path, inode_key(os.fstat(descriptor)) + ":")

    def record_state(self, path: str, left_as: str | None = None) -> None:
        """Records the file's present state as the last one that the run has seen.

        If its stamp is no longer `left_as`, someone else has changed it already.
        """
        if self._mark(path) == _EDITED:
            return
        content, stamp = self._content(path), self._stamp(path)
        if left_as and stamp != f"{left_as}.":
            self.mark_edited(path)
            return
        self._set_mark(path, stamp)
        self._bases.pop(path, None)
        self._bases[path] = content or b""
        if len(self._bases) > _MAX_BASES:
            del self._bases[next(iter(self._bases))]

    def attributes_changed(self, path: str) -> None:
        if (mark := self._mark(path)) and not mark.endswith(":"):
            self.record_state(path)

    def keep_edit(self, path: str, lease: str) -> Steps[None]:
        """Copies an outside edit before the run overwrites the file.

        That is not yet a collision, since the run's new content may include the edit.
        """
        if not self.notice_edit(path):
            return
        stamp, status = self._stamp(path), self._host.status(path)
        if status and stat.S_ISREG(status.st_mode):
            with opened(self._read_only, path) as node:
                copy = yield from self.keep(path, node)
            reason = f"someone else changed it; that version is in {quoted(copy)}"
            self._monitor.report("staged", path, lease, reason=reason)
            edit = _Edit(copy, lease, stamp, self._bases.pop(path, b""))
            self._edits.setdefault(path, []).append(edit)
        self._set_mark(path, stamp)

    def report_lost_edits(self, path: str) -> None:
        """After the run has rewritten the file, reports each outside edit that it dropped."""
        for copy, lease, stamp, base in self._edits.pop(path, ()):
            if self._stamp(path) == stamp:
                continue  # it was not rewritten after all
            edited, now = self._content(copy), self._content(path)
            if edited is None or now is None or not _has_edit(now, base, edited):
                what = "the run rewrote it without someone else's change"
                reason = f"{what}; their version is in {quoted(copy)}"
                self._monitor.report("collided", path, lease, reason=reason)

    def has_change(self, path: str, base: bytes, changed: bytes | None) -> bool | None:
        """Whether the file includes the change from `base` to `changed`. None if unknown."""
        now = self._content(path)
        return None if now is None or changed is None else _has_edit(now, base, changed)

    def keep_displaced(self, path: str) -> None:
        """Keeps a held version that the run no longer sees, before the run changes that path.

        The held version's mount disappears when someone else replaces or removes the file beneath
        it.
        """
        hold = self._held.holds.get(path)
        if hold is None or hold.is_withheld or hold.stamp == stamp_of(self._host.status(path)):
            return
        with contextlib.suppress(FileNotFoundError), opened(self._view, path) as seen:
            if inode_key(os.fstat(seen)) == hold.inode:
                return
        with self._held.node(hold.item) as node:
            has_landed = self._held.content(hold.item).fingerprint == hold.host_fingerprint
            if not has_landed or is_being_written(node):
                # A link, since the run may still be writing it.
                link_descriptor(node, self._directory, name := self._name_for(path))
                copy = f"{os.readlink(reopening_path(self._directory))}/{name}"
                what = "it was replaced or removed while the run's version was held"
                self._monitor.report("collided", path, reason=f"{what}; that is in {quoted(copy)}")
        self._held.put(path, None)

    def keep_late_writes(self, path: str, source: int) -> None:
        """Keeps late writes to a file that was renamed to a held name, which has changed since."""
        copy = wait_for(self.keep(path, source))
        what = "it changed while the run was still writing it by its old name"
        self._monitor.report("collided", path, reason=f"{what}; that version is in {quoted(copy)}")

    def keep(self, path: str, node: int) -> Steps[str]:
        """Copies the file into the undo directory, and returns the copy's path."""
        size = os.fstat(node).st_size
        return self._store(path, size, lambda copy: _copy(node, copy))

    def keep_content(self, path: str, content: bytes) -> Steps[str]:
        return self._store(path, len(content), lambda copy: _write(content, copy))

    def _store(self, path: str, size: int, fill: Callable[[int], None]) -> Steps[str]:
        space = os.fstatvfs(self._directory)
        reserve = min(_KEEP_FREE, space.f_blocks * space.f_frsize // 10)
        if space.f_bavail * space.f_frsize - size < reserve:
            raise OSError(errno.ENOSPC, "the state directory has no room for the other version")
        name = self._name_for(path)
        copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=self._directory)
        try:
            os.fchmod(copy, 0o600)  # whatever umask was last adopted
            yield from off_loop(size, lambda: fill(copy))
            return os.readlink(reopening_path(copy))
        except OSError:
            os.unlink(name, dir_fd=self._directory)
            raise
        finally:
            os.close(copy)

    def _name_for(self, path: str) -> str:
        self._make_directory(_COPIES)
        return f"{_COPIES}/{os.urandom(4).hex()}-{os.path.basename(path)[-_NAME_CHARACTERS:]}"

    def _content(self, path: str) -> bytes | None:
        """None unless it is a small regular file."""
        with contextlib.suppress(OSError), opened(self._read_only, path) as node:
            status = os.fstat(node)
            if stat.S_ISREG(status.st_mode) and status.st_size <= QUICK_BYTES:
                with open(reopening_path(node), "rb") as file:
                    return file.read(QUICK_BYTES)
        return None

    def _stamp(self, path: str) -> str:
        return (stamp_of(self._host.status(path)) or _ABSENT) + "."

    def _mark(self, path: str) -> str | None:
        try:
            return os.readlink(_mark_name(path), dir_fd=self._directory)
        except FileNotFoundError:
            return None

    def _set_mark(self, path: str, mark: str) -> None:
        """On a full disk the old mark stays, so the file then counts as edited."""
        spare = f"{_MARKS}/{os.urandom(4).hex()}"
        with contextlib.suppress(OSError):
            self._make_directory(_MARKS)
            os.symlink(mark, spare, dir_fd=self._directory)
            os.rename(
                spare, _mark_name(path), src_dir_fd=self._directory, dst_dir_fd=self._directory
            )

    def _make_directory(self, name: str) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, dir_fd=self._directory)
            os.chmod(name, 0o700, dir_fd=self._directory)


def _has_edit(content: bytes, base: bytes, edited: bytes) -> bool:
    """Whether it has the lines that the edit added, and lacks those that the edit removed."""
    now, before, after = (Counter(text.splitlines()) for text in (content, base, edited))
    if before == after:
        return edited in (base, content)  # only the order can have changed
    has_added = all(now[line] >= after[line] for line in after - before)
    return has_added and all(now[line] < before[line] for line in before - after)


def _mark_name(path: str) -> str:
    return f"{_MARKS}/{hashlib.sha256(os.fsencode(path)).hexdigest()}"


def _copy(node: int, target: int) -> None:
    with open(copying.reader(node), "rb", buffering=0) as source:
        copying.copy_content(source.fileno(), target)
    os.fsync(target)


def _write(content: bytes, target: int) -> None:
    with open(target, "wb", closefd=False) as file:
        file.write(content)
    os.fsync(target)
