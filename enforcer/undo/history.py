"""What a run changed, from its logs and the directories that it moved, and what may be missing."""

import os
from pathlib import Path

from enforcer.errors import EnforcerError
from enforcer.undo import progress
from enforcer.undo.log import logs_in
from enforcer.undo.replay import Carried, Replay, Version


class History(Replay):
    def __init__(self, directory: Path, ended: int = 0, *, is_finished: bool = True) -> None:
        """`ended` is the time of the run's last record. A killed broker's log stops earlier."""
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
        self.carried_along = self._carried_along()
        self.add(self.carried_along)

    @property
    def doubts(self) -> list[str]:
        """Why the run may have changed more than is known."""
        gone = self.gone_from_moved
        reasons = {
            "The run's list of changes has a gap; what it changed then is not shown.": self.has_gap,
            "The run's list of changes is damaged; some may not be shown.": self.is_damaged,
            "The run's list of changes was cut short; its last ones may not be shown.": (
                self.was_cut_short
            ),
            f"Of what was in directories that the run moved, {gone:,} cannot be found.": gone > 0,
        }
        return [reason for reason, holds in reasons.items() if holds]

    @property
    def gone_from_moved(self) -> int:
        """How many fewer entries the moved directories have now. It is negative for more."""
        return 0 if self.expected_carried is None else self._count_gone(self.carried_along)

    @property
    def overwritten(self) -> list[Version]:
        """What files held in the middle of the run, each content once."""
        first = {original.name for original in self.originals.values() if not original.prefix}
        unique = {each.name or each.state.content: each for each in reversed(self.versions)}
        return [each for name, each in unique.items() if name not in first]

    def _carried_along(self) -> list[Carried]:
        """Once undo has begun, those directories no longer show what the run moved."""
        if (noted := progress.carried(self.directory)) is None:
            return self.carried()
        if self._count_gone(noted) <= 0:
            return noted
        origins = {each.origin for each in noted}
        return noted + [
            each
            for each in self.carried()
            if not (each.origin in origins or each.path in origins or self.before.get(each.path))
        ]

    def _count_gone(self, carried: list[Carried]) -> int:
        return (self.expected_carried or 0) - self.carried_count(carried)
