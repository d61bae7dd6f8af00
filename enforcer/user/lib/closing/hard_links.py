"""Finds the files that a run changed in place, and that have another name outside the project."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator

from enforcer.protocol.findings import Finding
from enforcer.user.lib.closing.audit import RunChanges

_REASON = "it was changed in place, and so was its hard link outside the project"
# A local clone links these, and git sets their times.
_GIT_OBJECT = re.compile(r"/objects/([0-9a-f]{2}/[0-9a-f]{38,}|pack/pack-[0-9a-f]+\.\w+)\Z")


def findings(changes: RunChanges, project: str | None) -> Iterator[Finding]:
    history = changes.history
    changed = {
        path: original.state
        for path, original in history.originals.items()
        if history.unseen_names(original.state)
        and (
            original.state.identity in history.written_shared
            or (original.is_adjusted and not _GIT_OBJECT.search(path))
        )
        and not _is_intact(changes, path, original.state.identity)
    }
    missing = Counter({state.identity: history.unseen_names(state) for state in changed.values()})
    for identity in _untouched_names(changes, project, missing) if project and missing else ():
        missing[identity] -= 1
        if missing[identity] <= 0:
            del missing[identity]
        if not missing:
            break
    for path, state in sorted(changed.items()):
        if state.identity in missing:
            yield Finding("flagged", path, _REASON, topic="hard-link")


def _is_intact(changes: RunChanges, path: str, identity: tuple[int, int]) -> bool:
    """It may only have been opened. A run can set the other times back, but not the ctime."""
    with contextlib.suppress(OSError):
        if now := changes.host.status(path):
            return (now.st_dev, now.st_ino) == identity and not changes.is_recent(path)
    return False


def _untouched_names(
    changes: RunChanges, project: str, wanted: Counter[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """A name that cannot be reached counts as outside, so that the user is told."""
    pending, numbers = [project], {number for _, number in wanted}
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif entry.inode() in numbers and entry.path not in changes.history.before:
                    status = entry.stat(follow_symlinks=False)
                    yield status.st_dev, status.st_ino
