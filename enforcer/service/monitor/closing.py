"""Has each run closed, by a child with the user's rights: at its end, or at the next launch.

A locked file, named after the run, stands for the work that is still to be done.
"""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from enforcer import locations
from enforcer.privileged.launcher import sandboxes
from enforcer.privileged.launcher.identity import Identity
from enforcer.protocol.findings import Finding
from enforcer.service.monitor.helpers import Chore, Chores, Result
from enforcer.service.monitor.ledger import Ledger
from enforcer.user.lib.closing import close as closing
from enforcer.user.lib.guard import waiting
from enforcer.user.lib.undo import store

_FINDING = TypeAdapter(Finding)


class Closing:
    def __init__(self, user: Identity, run: str, chores: Chores) -> None:
        self._user = user
        self._chores = chores
        self._state = Path(locations.state_directory())
        self._marks = sandboxes.private_directory(self._state / "unclosed" / str(user.uid))
        _, self._mark = sandboxes.new_log(self._marks, run)

    def catch_up(self, cwd: str) -> list[str]:
        """Close the runs whose monitors were killed. Returns what to tell the user."""
        lines: list[str] = []
        for mark in self._marks.iterdir():
            with contextlib.suppress(FileNotFoundError, BlockingIOError), mark.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                said, failure = self._ask(mark, lambda run: closing.close_abandoned(run, cwd))
                lines += [_unfinished(mark.name, failure)] if failure else map(str, said)
        return lines

    def close(self, ledger: Ledger) -> None:
        said, failure = self._ask(self._mark, closing.close)
        with contextlib.suppress(ValidationError):
            for finding in map(_FINDING.validate_python, said):
                ledger.recorder.found(ledger.state, finding)
        if failure:
            ledger.recorder.summary.alerts.append(_unfinished(self._mark.name, failure))

    def _ask(self, mark: Path, work: Callable[[Path], Iterable[object]]) -> Result:
        directory = store.location(self._state, self._user.uid, mark.name)
        result = Result([], None)
        if os.path.lexists(directory / waiting.DIRECTORY):
            chore = Chore("enforcer-close", _subject(mark.name), lambda: work(directory))
            result = self._chores.do(chore)
        if not result.failure:
            mark.unlink(missing_ok=True)
        return result


def _subject(run: str) -> str:
    return f"the check of what run {run} left"


def _unfinished(run: str, failure: str) -> str:
    return f"{_subject(run)} {failure}; to repeat it: enforcer accept {run}"
