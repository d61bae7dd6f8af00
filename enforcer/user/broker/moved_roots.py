"""Notices when a directory that the run sees has been renamed or replaced on the host.

The run's mount stays with the directory, but grants, protected names and undo all go by path. So
nothing can be changed in the old directory, and nothing must be in the new one.
"""

import os
import stat
from collections.abc import Iterable

from enforcer.paths import is_within
from enforcer.text import quoted
from enforcer.user.broker.layout import PRIVATE, Layout
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.lib.guard.refusal import Refusal

_REMEDY = "from outside the sandbox, move it back or start a new run where it is now"


class MovedRoots:
    def __init__(self, layout: Layout, monitor: MonitorClient) -> None:
        self._layout = layout
        self._monitor = monitor
        self._mounted: dict[str, tuple[int, int]] = {}
        self._reported: set[str] = set()

    def track_mounted(self, shown: Iterable[str]) -> None:
        """Records new mounts.

        A nested one is skipped, since it follows the host's changes by itself.
        """
        for path in shown:
            try:
                status = os.lstat(path[1:], dir_fd=self._layout.view)
            except (FileNotFoundError, NotADirectoryError):
                continue
            if stat.S_ISDIR(status.st_mode) and self._layout.zone(os.path.dirname(path)) in PRIVATE:
                for covered in [other for other in self._mounted if is_within(other, path)]:
                    del self._mounted[covered]
                self._mounted[path] = status.st_dev, status.st_ino

    def require_unmoved(self, path: str) -> None:
        """Call this after opening the directory: a later move then takes the descriptor along."""
        top = path
        while top and top not in self._mounted:
            top = top.rpartition("/")[0]
        if not top or self._is_in_place(top):
            return
        cause = f"{quoted(top)} was renamed or replaced outside the run"
        if top not in self._reported:
            self._reported.add(top)
            self._monitor.report("failed", path, reason=f"{cause}; {_REMEDY}")
        raise Refusal(path, "moved", cause, _REMEDY)

    def _is_in_place(self, directory: str) -> bool:
        try:
            status = os.lstat(directory)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return (status.st_dev, status.st_ino) == self._mounted[directory]
