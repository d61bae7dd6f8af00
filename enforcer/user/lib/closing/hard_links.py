"""Finds the files that a run changed in place, and the other names that they have."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator

from enforcer.protocol.findings import Finding
from enforcer.user.lib.guard.host import Host
from enforcer.user.lib.undo.history import History

_REASON = "it was changed in place, and so was its hard link outside the project"
# A local clone links these, and git sets their times.
_GIT_OBJECT = re.compile(r"/objects/([0-9a-f]{2}/[0-9a-f]{38,}|pack/pack-[0-9a-f]+\.\w+)\Z")


class HardLinks:
    def __init__(self, history: History, host: Host, project: str | None, began: int) -> None:
        self._history, self._host, self._began = history, host, began
        self._changed = {
            path: state
            for path, state in ((path, each.state) for path, each in history.originals.items())
            if history.unseen_names(state)
            and (
                state.identity in history.written_shared
                or (state.identity in history.adjusted_shared and not _GIT_OBJECT.search(path))
            )
            and not self._is_intact(path, state.identity)
        }
        # By inode, how many names have not been found.
        self._missing = Counter(
            {state.identity: history.unseen_names(state) for state in self._changed.values()}
        )
        self.inodes = frozenset(self._missing)
        self.other_names: set[str] = set()  # in the project, and not used by the run
        for path, identity in self._untouched_names(project) if project and self.inodes else ():
            self.other_names.add(path)
            self._missing[identity] -= 1
            if self._missing[identity] <= 0:
                del self._missing[identity]
            if not self._missing:
                break

    def findings(self) -> Iterator[Finding]:
        """The changed files that have a name outside the project."""
        for path, state in sorted(self._changed.items()):
            if state.identity in self._missing:
                yield Finding("flagged", path, _REASON, topic="hard-link")

    def _is_intact(self, path: str, identity: tuple[int, int]) -> bool:
        """It may only have been opened. A run can set the other times back, but not the ctime."""
        with contextlib.suppress(OSError):
            if now := self._host.status(path):
                is_recent = now.st_ctime_ns >= self._began > 0
                return (now.st_dev, now.st_ino) == identity and not is_recent
        return False

    def _untouched_names(self, project: str) -> Iterator[tuple[str, tuple[int, int]]]:
        """A name that cannot be reached counts as outside, so that the user is told."""
        pending, numbers = [project], {number for _, number in self.inodes}
        while pending:
            with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    elif entry.inode() in numbers and entry.path not in self._history.before:
                        status = entry.stat(follow_symlinks=False)
                        if (identity := (status.st_dev, status.st_ino)) in self.inodes:
                            yield entry.path, identity
