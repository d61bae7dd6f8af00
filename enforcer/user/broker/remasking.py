"""Masks a hidden file again when something outside the run replaces it, as editors do.

A mask is a mount on the file's name, and goes when that name does. Until it is back the run can
read the new file, so the user is told. With a rename the mask goes along, and the new path becomes
a secret too. The same inotify events refresh the single-file mounts.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Collection, Sequence

from enforcer import clock
from enforcer.errors import EnforcerError
from enforcer.kernel import inotify
from enforcer.kernel.files import opened, reopening_path
from enforcer.paths import lineage
from enforcer.protocol.mask_mounts import masked_paths
from enforcer.text import quoted
from enforcer.user.broker.file_mounts import FileMounts
from enforcer.user.broker.layout import Layout, Zone
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.broker.watches import Watches
from enforcer.user.lib.guard.held import HoldTable, stamp_of
from enforcer.user.lib.guard.refusal import Refusal

_POLL_SECONDS = 0.02
_ATTEMPTS = 5
_EVENTS = inotify.IN_CREATE | inotify.IN_MOVED_FROM | inotify.IN_MOVED_TO


class Remasker:
    def __init__(
        self,
        layout: Layout,
        monitor: MonitorClient,
        held: HoldTable,
        watches: Watches,
        file_mounts: FileMounts,
    ) -> None:
        self._polls = False  # an inotify watch failed, as when the user has none left
        self._watches = watches
        self._file_mounts = file_mounts
        self._layout = layout
        self._monitor = monitor
        self._held = held
        self._paths: set[str] = set()
        self._names = {""}
        self._has_host_paths = False
        self._next_poll = 0.0

    @property
    def descriptor(self) -> int | None:
        return self._watches.descriptor

    @property
    def needs_polling(self) -> bool:
        return self._polls or self._file_mounts.needs_polling or bool(self._watches.changed)

    def watch(self, paths: Sequence[str]) -> None:
        self._paths.update(paths)
        self._names.update(name for path in paths for name in path.split("/"))

    def on_changes(self) -> None:
        self._watches.read()
        changed, self._watches.changed = self._watches.changed, set()
        changed_names = set(map(os.path.basename, changed))
        if not self._names.isdisjoint(changed_names) or (
            self._polls and clock.now() >= self._next_poll
        ):
            self._restore_masks(changed_names)
        self._file_mounts.on_changes(changed)

    def refresh_all(self) -> None:
        self._restore_masks(())
        self._file_mounts.refresh_all()

    def follow_renames(self) -> None:
        """Raises OSError."""
        if not self._has_host_paths:
            return
        layout = self._layout
        for path in masked_paths(f"{reopening_path(layout.view)}/proc") - self._paths:
            # A later grant may have shown the file on top of its mask.
            if layout.zone(path) is Zone.HOST and not self._uncovered(path):
                layout.update_secrets([path], ())
                layout.hide([path])
                self.watch([path])

    def _restore_masks(self, changed_names: Collection[str]) -> None:
        """Raises EnforcerError, which ends the run, if a file cannot be hidden again."""
        zone, self._polls = self._layout.zone, False
        self._next_poll = clock.now() + _POLL_SECONDS
        with contextlib.suppress(OSError):  # the sandbox may be gone
            self.follow_renames()
        # The overlay on /etc does not follow the host's changes.
        paths = [p for p in self._paths if zone(p) is Zone.HIDDEN and not p.startswith("/etc/")]
        paths = [path for path in paths if zone(os.path.dirname(path)) is Zone.HOST]
        self._has_host_paths = bool(paths)
        for directory in {s for path in paths for s in lineage(path) if zone(s) is Zone.HOST}:
            self._watch(directory)
        for path in paths:
            try:
                if status := self._uncovered(path):
                    self._mask(path, status)
            except OSError as error:
                # The run has made a directory above it unreadable, or moved it, but may still be
                # inside.
                self._polls = True
                if isinstance(error, Refusal) or os.path.basename(path) in changed_names:
                    cause = f"the hidden {quoted(path)} was replaced, and could not be hidden again"
                    raise EnforcerError(cause) from error

    def _watch(self, directory: str) -> None:
        try:
            self._watches.add_directory(directory, _EVENTS)
        except OSError:
            self._polls = True

    def _uncovered(self, path: str) -> os.stat_result | None:
        directory, name = os.path.split(path)
        try:
            real = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISLNK(real.st_mode):
            return None  # a link has no mask; its target at launch has one
        with opened(self._layout.view, directory) as parent:
            if not os.path.samestat(os.fstat(parent), os.lstat(directory)):
                raise OSError(errno.ESTALE, "the run sees another directory there")
            return real if os.path.samestat(os.lstat(name, dir_fd=parent), real) else None

    def _mask(self, path: str, status: os.stat_result) -> None:
        hold = self._held.holds.get(path)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                self._monitor.mount_over(path, hold and hold.item, is_hidden=True, everywhere=False)
                break
            except Refusal:
                # An editor may take the name away, or replace the file again, meanwhile.
                if self._uncovered(path) is None:
                    break
                if not attempts_left:
                    raise
        if not (hold and hold.stamp == stamp_of(status)):
            milliseconds = max(time.time_ns() - status.st_ctime_ns, 0) // 10**6 + 1
            self._monitor.report("uncovered", path, milliseconds=milliseconds)
