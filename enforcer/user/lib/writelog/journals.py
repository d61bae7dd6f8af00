"""Builds the write log from journals, for runs that kept none. They show grants, but not moves."""

import os
from datetime import datetime

from enforcer.journal import records, store
from enforcer.user.lib.writelog.summary import STILL_RUNNING, Note, Summary

# A monitor that was killed had journalled all but its last moments.
_UNRECORDED_NS = 60 * 10**9
# A grant is journalled before it is used, but files get their times from a clock that lags.
_LAG_NS = 10**7


def from_journals(state: str) -> Summary:
    directory = f"{state}/{store.RUNS}/{os.getuid()}"
    try:
        with os.scandir(directory) as entries:
            found = [f"{entry.path}/{store.JOURNAL}" for entry in entries if entry.is_dir()]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        found = []  # On a file system with no ACLs, only root ever reads a journal.
    summary = Summary(version=1, journals=found)
    merge_journals(summary, running=False)
    return summary


def merge_journals(summary: Summary, *, running: bool) -> None:
    """Add the listed journals whose runs have ended, and with `running` the others too."""
    for path in list(summary.journals):
        try:
            notes, end = _read(path)
        except FileNotFoundError:
            notes, end = [], 0
        if running or end != STILL_RUNNING:
            summary.journals.remove(path)
            for note in notes:
                summary.apply(note, end)


def _read(path: str) -> tuple[list[Note], int]:
    notes = []
    with open(path, "rb") as file:
        is_running = store.is_running(file.fileno())
        end = STILL_RUNNING if is_running else os.fstat(file.fileno()).st_mtime_ns + _UNRECORDED_NS
        for line in file:
            is_wanted = b'"event":"granted"' in line or b'"event":"finished"' in line
            record = records.parse(line.rstrip(b"\n")) if is_wanted else None
            if record is None:
                continue
            if record.event == "finished":
                end = _nanoseconds(record.time)
            elif record.text("operation") == "write" and record.destination.startswith("/"):
                start = _nanoseconds(record.time) - _LAG_NS
                notes.append(Note("", "writable", record.destination, start))
    return notes, end


def _nanoseconds(time: datetime) -> int:
    return round(time.timestamp() * 10**6) * 1000
