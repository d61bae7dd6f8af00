"""What a run changed, read from its undo logs, and what those logs may be missing."""

import contextlib
import functools
import os
from pathlib import Path

from enforcer.errors import EnforcerError
from enforcer.text import quoted
from enforcer.user.lib.undo import progress
from enforcer.user.lib.undo.log import logs_in
from enforcer.user.lib.undo.replay import Carried, Replay, Version
from enforcer.user.lib.undo.store import state_of

_MAX_NAMED = 5


class History(Replay):
    def __init__(
        self, directory: Path, ended: int = 0, *, is_finished: bool = True, with_later: bool = True
    ) -> None:
        """`ended` is the time of the run's last record. A killed broker's log stops earlier.
        `with_later`: what has since been put in a directory that moved counts as moved with it."""
        logs = logs_in(directory)
        if len(logs) < sum(name.endswith(".log") for name in os.listdir(directory)):
            raise EnforcerError("this run's undo data is from a newer enforcer")
        if any(log.is_open for log in logs):
            raise EnforcerError("that run is still changing files; let it end first")
        super().__init__(logs, os.open("/", os.O_PATH))
        self.directory = directory
        self.ended = max(self.ended, ended)
        self.is_damaged = any(log.is_damaged for log in logs)
        self.is_complete = not (self.has_gap or self.is_damaged)
        self.was_cut_short = (
            any(not (log.is_sealed or log.is_v1) for log in logs)
            or (any(log.is_v1 for log in logs) and not self.before.keys() <= self.after.keys())
            or not (logs or is_finished)
        )
        self.carried_along = [
            each
            for each in self._carried_along()
            if self.expected_carried is None
            or each.origin in self.expected_carried
            or (with_later and each.origin not in self.before)
        ]
        self.gone_from_moved = sorted(self._gone(self.carried_along))
        self.add(self.carried_along)

    @functools.cached_property
    def caveats(self) -> list[str]:
        """Sentences for the user on why the run may have changed more than is known."""
        gone, parted = self.gone_from_moved, self._unreachable_links()
        reasons = {
            "The run's list of changes has a gap; what it changed then is not shown.": self.has_gap,
            "The run's list of changes is damaged; some may not be shown.": self.is_damaged,
            "The run's list of changes was cut short; its last ones may not be shown.": (
                self.was_cut_short
            ),
            f"Of what was in directories that the run moved, {len(gone):,} cannot be found: "
            f"{_some(gone)}.": bool(gone),
            "The run wrote hard-linked files that were then moved or removed; their other names "
            f"keep the change: {_some(parted)}.": bool(parted),
        }
        return [reason for reason, holds in reasons.items() if holds]

    @property
    def overwritten(self) -> list[Version]:
        """What files held in the middle of the run, each content once."""
        first = {
            original.name for original in self.originals.values() if not original.prefix_digest
        }
        unique = {each.name or each.state.content: each for each in reversed(self.versions)}
        return [each for name, each in unique.items() if name not in first]

    def _carried_along(self) -> list[Carried]:
        """Prefers the list that an earlier undo saved, since that undo may have moved files."""
        if (noted := progress.carried(self.directory)) is None:
            return self.carried()
        if not (gone := self._gone(noted)):
            return noted
        origins = {each.origin for each in noted}
        return noted + [
            each
            for each in self.carried()
            if each.origin in gone and not (each.path in origins or self.before.get(each.path))
        ]

    def _gone(self, carried: list[Carried]) -> set[str]:
        absent = (self.expected_carried or set()) - {each.origin for each in carried}
        return {origin for origin in absent if not self.before.get(origin)}

    def _unreachable_links(self) -> list[str]:
        """Written hard-linked files whose other names undo cannot restore, because the inode is no
        longer at its path."""
        shared = {
            path: original.state.identity
            for path, original in self.originals.items()
            if original.state.identity in self.written_shared and self.unseen_names(original.state)
        }
        in_place = {
            inode
            for path, inode in shared.items()
            if (left := self.after.get(path, self.before[path])) and left.identity == inode
            if self._identity(path) == inode
        }
        return sorted(path for path, inode in shared.items() if inode not in in_place)

    def _identity(self, path: str) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            return (now := state_of(self.host, path)) and now.identity
        return None


def _some(paths: list[str]) -> str:
    return ", ".join([*map(quoted, paths[:_MAX_NAMED]), *["..."] * (len(paths) > _MAX_NAMED)])
