"""Probes a file system before the lock is taken, so that a hung one blocks only its callers."""

import contextlib
import os

from enforcer import clock
from enforcer.kernel.files import opened, reopening_path
from enforcer.kernel.filesystems import is_remote
from enforcer.user.broker.layout import Layout, Zone
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.broker.resolve import ResolvedPath

_FRESH_SECONDS = 0.02
# Removing it takes a capability that the broker lacks. The kernel finds that out only after it has
# waited for a frozen file system to thaw, and for the directory's lock.
_UNREMOVABLE = "trusted.enforcer"


class FilesystemProbe:
    def __init__(self, root: int, layout: Layout, monitor: MonitorClient) -> None:
        """`root` must be writable: a read-only mount refuses without waiting."""
        self._root = root
        self._layout = layout
        self._monitor = monitor
        self._directories: dict[str, bool] = {}
        self._devices: dict[int, bool] = {}
        self._stale_at = 0.0

    def wait_until_responsive(self, resolved: ResolvedPath) -> None:
        """Blocks for as long as a change at this path would."""
        path = resolved.path
        directory = path if resolved.is_directory else path.rpartition("/")[0]
        # Outside the host zone, only a granted path refers to a file of the host's.
        is_unseen = not self.is_local(directory) and self._layout.zone(directory) is not Zone.HOST
        if is_unseen and self._monitor.was_granted(path):
            self._probe(directory)

    def is_local(self, directory: str) -> bool:
        """Whether it is a host directory on a local file system, reached by no link. May block."""
        if (now := clock.now()) >= self._stale_at:
            self._directories, self._devices, self._stale_at = {}, {}, now + _FRESH_SECONDS
        if (is_local := self._directories.get(directory)) is None:
            is_local = self._layout.zone(directory) is Zone.HOST and self._probe(directory)
            self._directories[directory] = is_local
        return is_local

    def _probe(self, directory: str) -> bool:
        try:
            with opened(self._root, directory, os.O_PATH | os.O_DIRECTORY) as node:
                device = os.fstat(node).st_dev
                if (is_local := self._devices.get(device)) is None:
                    with contextlib.suppress(OSError):
                        os.removexattr(reopening_path(node), _UNREMOVABLE)
                    # This asks the server, whatever the kernel has cached.
                    is_local = self._devices[device] = not is_remote(node)
                return is_local
        except OSError:
            return False  # it did respond, and the call itself will get the same error
