"""What a run's logs say: each path as the run found it, and as it left it."""

import fcntl
import heapq
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from enforcer.errors import EnforcerError
from enforcer.undo import store
from enforcer.undo.store import State


class History:
    def __init__(self, directory: Path, ended: int = 0) -> None:
        """`ended` is the time of the run's last record. A killed broker's log stops earlier."""
        self.directory = directory
        self.host = os.open("/", os.O_PATH)
        self.before: dict[str, State | None] = {}
        # A path is missing here if its sandbox's broker was killed.
        self.after: dict[str, State | None] = {}
        self.moved: dict[str, str] = {}  # path -> the name of the content that was moved there
        self.lost: set[str] = set()  # names of content
        self.is_complete = True
        self.began, self.ended, self.last_change = 0, ended, 0
        self._linked: dict[tuple[int, int], tuple[State, int]] = {}  # with its names not yet seen
        logs = list(directory.glob("*" + store.LOG_SUFFIX))
        if len(logs) < len(list(directory.glob("*.log"))):
            raise EnforcerError("this run's undo data is from a newer enforcer")
        for log in logs:
            _require_closed(log)
        for entry in heapq.merge(*map(self._entries, logs), key=lambda entry: entry[0]):
            self.began = self.began or entry[0]
            self.last_change = self.last_change if entry[1] == "after" else entry[0]
            match entry[1:]:
                case ["before", path, state]:
                    if path not in self.before:
                        self.before[path] = state and self._as_first_seen(State(*state))
                case ["made", paths]:
                    for path in paths:
                        self.before.setdefault(path, None)
                case ["after", states]:
                    self.after |= {path: state and State(*state) for path, state in states.items()}
                case ["moved", contents]:
                    self.moved |= contents
                case ["lost", content]:
                    self.lost.add(content)
                case _:
                    self.is_complete = False

    @property
    def was_cut_short(self) -> bool:
        return not self.before.keys() <= self.after.keys()

    def _entries(self, log: Path) -> Iterator[list[Any]]:
        for entry in store.entries(log):
            # What the user did between the run and an accept must not pass for the run's work.
            if not log.name.startswith(store.ACCEPT_PREFIX):
                self.ended = max(self.ended, entry[0])
            yield entry

    def _as_first_seen(self, state: State) -> State:
        """The run may already have changed this file, under another of its names."""
        first, names = self._linked.pop(state.identity, (state, state.links))
        if first.is_regular and names > 1:
            self._linked[state.identity] = first, names - 1
        return first if state.is_regular else state


def _require_closed(log: Path) -> None:
    with log.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EnforcerError("that run is still changing files; let it end first") from None
