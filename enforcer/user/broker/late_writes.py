"""Carries late writes over to a held copy, for a file renamed to a held name while still open.

Such a rename makes a copy, and a program may rename a file first and flush it afterwards.
"""

import os
from typing import NamedTuple

from enforcer.kernel import copying
from enforcer.kernel.files import reopening_path
from enforcer.user.broker import inodes
from enforcer.user.broker.collisions import Collisions
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.lib.guard.held import Hold, HoldTable, inode_key, stamp_of


class _Copy(NamedTuple):
    path: str
    source: int
    source_stamp: str
    item_stamp: str


class LateWrites:
    def __init__(self, monitor: MonitorClient, held: HoldTable, collisions: Collisions) -> None:
        self.copies: dict[str, _Copy] = {}  # by the item's inode
        self._monitor = monitor
        self._held = held
        self._collisions = collisions

    def add(self, path: str, hold: Hold, source: int) -> None:
        with self._held.node(hold.item) as node:
            status, item_stamp = os.fstat(source), stamp_of(os.fstat(node))
        if earlier := self.copies.get(inode_key(status)):
            kept = os.dup(earlier.source)
            self.copies[hold.inode] = _Copy(path, kept, earlier.source_stamp, item_stamp)
        elif inodes.is_being_written(source):
            kept = copying.reader(source)
            self.copies[hold.inode] = _Copy(path, kept, stamp_of(status), item_stamp)

    def process_pending(self, is_last: bool) -> list[str]:
        """Recopies each source that has been closed.

        Returns the inodes of items that may differ.
        """
        changed = []
        for inode, copy in list(self.copies.items()):
            is_open, path = inodes.has_writers(copy.source), self._held.path_of(inode)
            if is_open and not is_last:
                continue
            if is_open and path:
                reason = "another sandbox still writes it by its old name, and that will be lost"
                self._monitor.report("failed", path, reason=reason)
            del self.copies[inode]
            try:
                if stamp_of(os.fstat(copy.source)) != copy.source_stamp:
                    changed.append(inode)
                    self._catch_up(path, copy)
            except OSError as error:
                reason = f"what was written after it was renamed is lost: {error.strerror}"
                self._monitor.report("failed", path or copy.path, reason=reason)
            finally:
                os.close(copy.source)
        return changed

    def _catch_up(self, path: str | None, copy: _Copy) -> None:
        if path:
            with self._held.node(self._held.holds[path].item) as node:
                if stamp_of(os.fstat(node)) == copy.item_stamp:
                    with open(reopening_path(node), "wb", buffering=0) as item:
                        copying.copy_content(copy.source, item.fileno())
                    return
        elif any(os.path.sameopenfile(copy.source, each.source) for each in self.copies.values()):
            return  # it was renamed again, and is tracked under that name
        self._collisions.keep_late_writes(path or copy.path, copy.source)
