"""When a sandbox last began to write each path, to tell its writes from the user's.

The broker does not see a write or a close. It can tell only that a file was last modified just
after the run opened it.
"""

import time

from enforcer.user.lib.undo.store import FileState

OWN_NANOSECONDS = 10**9
_CLOCK_LAG = 10**7  # files get their times from a coarser clock
_MAX_PATHS = 100_000


class WriteTimes:
    """Has only paths whose old content is already recorded. Forgetting one costs an extra copy."""

    def __init__(self) -> None:
        self._times: dict[str, dict[str, int]] = {}  # by directory and name
        self._count = 0

    def when(self, path: str) -> int | None:
        directory, _, name = path.rpartition("/")
        names = self._times.get(directory)
        return names.get(name) if names else None

    def is_own(self, path: str, state: FileState) -> bool:
        when = self.when(path)
        return when is not None and -_CLOCK_LAG <= state.modified - when <= OWN_NANOSECONDS

    def note(self, path: str) -> None:
        self.set(path, time.time_ns())

    def set(self, path: str, when: int | None) -> None:
        directory, _, name = path.rpartition("/")
        if when is None:
            self._times.get(directory, {}).pop(name, None)
            return
        if self._count >= _MAX_PATHS:
            self.clear()
        names = self._times.setdefault(directory, {})
        self._count += name not in names
        names[name] = when

    def move_directories(self, moves: tuple[tuple[str, str], ...]) -> None:
        ends = tuple(end + "/" for move in moves for end in move)
        taken = {
            directory: self._times.pop(directory)
            for directory in [each for each in self._times if (each + "/").startswith(ends)]
        }
        for old, new in moves:
            for directory, names in taken.items():
                if (directory + "/").startswith(old + "/"):
                    self._times[new + directory[len(old) :]] = names

    def clear(self) -> None:
        self._times.clear()
        self._count = 0
