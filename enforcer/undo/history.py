"""What a run's logs say: each path as the run found it, and as it left it."""

import fcntl
import heapq
import os
from pathlib import Path

from enforcer.errors import EnforcerError
from enforcer.undo import store
from enforcer.undo.store import State


class History:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.host = os.open("/", os.O_PATH)
        self.before: dict[str, State | None] = {}
        # A path is missing here if its sandbox's broker was killed.
        self.after: dict[str, State | None] = {}
        self.lost: set[str] = set()  # names of content
        self.is_complete = True
        logs = list(directory.glob("*" + store.LOG_SUFFIX))
        if len(logs) < len(list(directory.glob("*.log"))):
            raise EnforcerError("this run's undo data is from a newer enforcer")
        for log in logs:
            _require_closed(log)
        self.ended = max((log.stat().st_ctime_ns for log in logs), default=0)
        for entry in heapq.merge(*map(store.entries, logs), key=lambda entry: entry[0]):
            match entry[1:]:
                case ["before", path, state]:
                    self.before.setdefault(path, state and State(*state))
                case ["made", paths]:
                    for path in paths:
                        self.before.setdefault(path, None)
                case ["after", states]:
                    self.after |= {path: state and State(*state) for path, state in states.items()}
                case ["lost", content]:
                    self.lost.add(content)
                case _:
                    self.is_complete = False


def _require_closed(log: Path) -> None:
    with log.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EnforcerError("that run is still changing files; let it end first") from None
