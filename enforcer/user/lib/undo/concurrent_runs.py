"""What other runs, going at the same time as this one, did to the same paths."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from enforcer.journal.store import RUNS
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.log import LogReader, logs_in
from enforcer.user.lib.undo.replay import Replay
from enforcer.user.lib.undo.store import FileState

_CLOCK_SLACK = 2 * 10**9  # some file systems round times down


class Overlap(NamedTuple):
    """Another run changed the path after this one first had."""

    run: str
    found: FileState | None  # what that run found there
    is_later: bool  # it found what this run had made of the path


def overlaps(history: History) -> dict[str, list[Overlap]]:
    found: dict[str, list[Overlap]] = {}
    for directory, logs in _simultaneous(history) if history.change_times else ():
        other = Replay(logs, history.host)
        for path in other.change_times.keys() & history.change_times.keys() & other.before.keys():
            (first, last), own_first = other.change_times[path], history.change_times[path][0]
            if last > own_first and first <= history.ended:
                overlap = Overlap(directory.name, other.before[path], first > own_first)
                found.setdefault(path, []).append(overlap)
    return found


def other_directories(history: History) -> list[Path]:
    """The undo directories of the user's other runs. Some may have expired."""
    # The user cannot list the directory of all runs' undo data, but can that of their journals.
    uid = history.directory.parent
    try:
        names = {
            each.name for each in (uid.parent.parent / RUNS / uid.name).iterdir() if each.is_dir()
        }
    except (FileNotFoundError, PermissionError):
        return []
    return [uid / name for name in sorted(names - {history.directory.name})]


def kept_by_others(history: History) -> dict[str, str]:
    """The paths of what the user's other runs have in their stores, by name."""
    found: dict[str, str] = {}
    for directory in other_directories(history):
        with contextlib.suppress(OSError):  # it has expired
            found |= {name: f"{directory}/{name}" for name in os.listdir(directory)}
    return found


def _simultaneous(history: History) -> Iterator[tuple[Path, list[LogReader]]]:
    for directory in other_directories(history):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            logs = logs_in(directory)
            if any(_is_during(log, history) for log in logs):
                yield directory, logs


def _is_during(log: LogReader, history: History) -> bool:
    if log.path.stat().st_mtime_ns < history.began - _CLOCK_SLACK:
        return False
    return next((entry[0] <= history.ended for entry in log), False)
