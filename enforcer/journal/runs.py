"""Finds the runs that the calling user may read. It needs no daemon."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from enforcer import locations, rootless
from enforcer.journal import chain, records, store
from enforcer.journal.chain import JournalError
from enforcer.journal.records import Record
from enforcer.text import quoted


class Run(NamedTuple):
    id: str
    uid: int
    directory: Path

    @property
    def journal(self) -> Path:
        return self.directory / store.JOURNAL

    @property
    def state(self) -> Path:
        """The state directory that holds it."""
        return self.directory.parents[2]


class Outline(NamedTuple):
    """A summary from a journal's first and last records. It is not verified."""

    run: Run
    started: datetime
    first: Record | None
    last: Record | None
    state: str  # "running", "finished" or "unfinished"
    end: Record | None  # the last that the run itself wrote, before any file was accepted


def own_states() -> list[Path]:
    return [Path(directory) for directory in rootless.state_directories()]


def find(states: Sequence[Path], name: str) -> Run:
    """By id, unique prefix or `last`."""
    _require_outside()
    if name == "last":
        return _last(states)
    prefix = name.strip().lower()
    matching = [run for run in every_run(states) if prefix and run.id.startswith(prefix)]
    if len(matching) == 1:
        return matching[0]
    if not matching:
        raise JournalError(f"there is no run {quoted(name)}{_whose()}; see `enforcer journal list`")
    some = ", ".join(sorted(run.id for run in matching)[:5]) + (", ..." if matching[5:] else "")
    raise JournalError(f"{quoted(name)} begins {len(matching)} runs ({some}); type more of the id")


def every_run(states: Sequence[Path]) -> Iterator[Run]:
    _require_outside()
    for state, uid in _visible(states):
        yield from _runs_of(state, uid)


def oldest_first(runs: Iterator[Run]) -> list[Outline]:
    return sorted(filter(None, map(outline, runs)), key=lambda each: each.started)


def outline(run: Run) -> Outline | None:
    """None if there is no journal to read: it is being made, or was just removed."""
    if not os.access(run.journal, os.R_OK, effective_ids=True):
        return None
    with records.open_journal(run.journal) as file:
        running = store.is_running(file.fileno())
        status = os.fstat(file.fileno())
        first = records.parse(file.readline(chain.MAX_RECORD_BYTES))
        tail = (records.parse(line) for _, line in records.lines_backwards(file))
        last = end = next(tail, None)
        while end and end.event == chain.ACCEPTED:
            end = next(tail, None)
    finished = end is not None and end.event == "finished"
    state = "finished" if finished else "running" if running else "unfinished"
    started = first.time if first else datetime.fromtimestamp(status.st_mtime, UTC)
    return Outline(run, started, first, last, state, end)


def _require_outside() -> None:
    """Inside a run the journals are hidden, which would look as if there were none."""
    if os.path.exists(locations.RUN_SOCKET):
        raise JournalError(
            "journals cannot be read inside a run; use `enforcer lease why` here, "
            "or this command outside"
        )


def _whose() -> str:
    if os.geteuid() != 0:
        return " of yours"
    return " (sudo sees no rootless run)" if os.environ.get("SUDO_UID") else ""


def _last(states: Sequence[Path]) -> Run:
    caller = os.environ.get("SUDO_UID", "")
    if os.geteuid() == 0 and caller.isdecimal() and (own := _latest_of(states[0], int(caller))):
        return own.run
    latest = [each for state, uid in _visible(states) if (each := _latest_of(state, uid))]
    if not latest:
        places = " or ".join(quoted(str(state)) for state in states)
        raise JournalError(f"there are no runs{_whose()} in {places} yet")
    return max(latest, key=lambda each: each.started).run


def _visible(states: Sequence[Path]) -> list[tuple[Path, int]]:
    return [(state, uid) for state in states for uid in _visible_users(state)]


def _latest_of(state: Path, uid: int) -> Outline | None:
    directory = state / store.RUNS / str(uid)
    # This file is only a hint: the run that it names may have been removed.
    with contextlib.suppress(OSError, ValueError):
        name = (directory / store.LAST).read_text()
        if found := outline(Run(name, uid, directory / name)):
            return found
    return next(reversed(oldest_first(_runs_of(state, uid))), None)


def _visible_users(state: Path) -> list[int]:
    if os.geteuid() != 0:
        return [os.geteuid()]
    return [int(name) for name in _directories(state / store.RUNS) if name.isdecimal()]


def _runs_of(state: Path, uid: int) -> Iterator[Run]:
    directory = state / store.RUNS / str(uid)
    return (Run(name, uid, directory / name) for name in _directories(directory))


def _directories(path: Path) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError as error:
        why = (
            "its file system has no ACLs, or they were removed"
            if os.path.exists(path)
            else "a directory above it is closed to you"
        )
        raise JournalError(
            f"only root can read the journals in {quoted(str(path))}: {why}; use sudo"
        ) from error
    except OSError as error:
        raise JournalError(f"cannot read {quoted(str(path))}: {error.strerror}") from error
