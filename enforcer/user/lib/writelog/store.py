"""The write log on disk: a summary, then one note a line. It is the user's; no run can reach it.

Each writer holds a lock on a file named after it. If it dies, whoever notices first notes its end.
The service's state directory and the rootless one each have a log. A run writes to its own, and
readers take the two together.
"""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter

from enforcer import locations, rootless, user_state
from enforcer.errors import EnforcerError
from enforcer.journal.store import sync_directory
from enforcer.kernel.files import reopening_path
from enforcer.kernel.statx import lstatx
from enforcer.text import quoted
from enforcer.user.lib.writelog import journals
from enforcer.user.lib.writelog.summary import STILL_RUNNING, Note, Summary

MAX_NOTES = 128  # before a launch folds them into the summary
_CLOCK_REALTIME_COARSE = 5
_NOTE = TypeAdapter(Note)


_user_directory: str | None = None
_home: str | None = None


def path(state: str | None = None) -> str:
    """With no `state`, the log of the launcher that started this process."""
    directory = (not state and _user_directory) or user_state.directory(os.getuid(), state)
    return f"{directory}/writelog/log.jsonl"


def states() -> list[str]:
    """The state directories whose logs count."""
    return rootless.state_directories(_home)


def log_paths() -> list[str]:
    """A launch asks for these many times, and resolving them would be a quarter of its work."""
    home = _home or os.environ.get("HOME")
    return _log_paths(os.getuid(), home, locations.state_directory())


@lru_cache(maxsize=1)
def _log_paths(*_: object) -> list[str]:
    return [path(state) for state in states()]


def kept_logs() -> list[str]:
    """Those of them in which this user has had a run."""
    return [each for each in states() if os.path.isdir(user_state.directory(os.getuid(), each))]


def use_home(home: str) -> None:
    """For a process that has the user's ids, but not the user's environment."""
    global _home
    _home = home


def reach_through(user_directory: int) -> None:
    """Finds the log through this descriptor from now on, since a broker cannot write by path."""
    global _user_directory
    _user_directory = reopening_path(user_directory)


def file_time() -> int:
    """The clock that stamps files: no file that changes from now on gets an earlier time."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def load() -> Summary:
    """Reads the logs, including the runs that are still going."""
    whole = Summary(version=1)
    for state in states():
        with _explained(state):
            summary, _ = _read(state)
            journals.merge_journals(summary, running=True)
        for writer in list(summary.pending):
            summary.add(Note(writer, "end", number=STILL_RUNNING))
        whole.include(summary)
    return whole


def tidy(state: str | None = None) -> None:
    """Note the end of each writer that has died, and keep the log short."""
    with _explained(state), _locked(state) as directory:
        _tidy(state or locations.state_directory(), directory)


def _tidy(state: str, directory: str) -> None:
    summary, notes = _read(state)
    names = {name for name in os.listdir(directory) if name.endswith(".lock")}
    dead = [name for name in {*names, *summary.pending} if not _is_held(f"{directory}/{name}")]
    for name in dead:
        summary.add(Note(name, "end", number=time.time_ns()))
    followed = len(summary.journals)
    journals.merge_journals(summary, running=False)
    if dead or notes > MAX_NOTES or len(summary.journals) < followed:
        _replace(summary, state)
    for name in names.intersection(dead):
        os.unlink(f"{directory}/{name}")


def vouch(paths: Sequence[str]) -> None:
    """Marks these paths as the user's own, as they are now."""
    notes = [Note("", "trusted", each, time.time_ns()) for each in paths]
    # Files are stamped by a coarser clock. Until it has caught up, a change would seem earlier.
    while notes and file_time() < (notes[-1].number or 0):
        time.sleep(0.001)
    for state in kept_logs():
        with _explained(state), _locked(state):
            _append(notes, durable=True, state=state)


class Writer:
    """Appends one process's notes. It creates no file until the first note."""

    def __init__(self) -> None:
        self.name = f"{os.urandom(8).hex()}.lock"
        self._lock: int | None = None

    def write(self, notes: Sequence[Note], *, durable: bool) -> None:
        with _explained(), _locked() as directory:
            if self._lock is None:
                self._lock = os.open(f"{directory}/{self.name}", os.O_RDWR | os.O_CREAT, 0o600)
                os.fchmod(self._lock, 0o600)  # a broker has the umask of its last caller
                fcntl.flock(self._lock, fcntl.LOCK_EX)
            _append(notes, durable)

    def close(self) -> None:
        """Notes this writer's end. If that fails, a later launch does it."""
        if self._lock is not None:
            with contextlib.suppress(OSError), _locked() as directory:
                _append([Note(self.name, "end", number=time.time_ns())], durable=False)
                os.unlink(f"{directory}/{self.name}")
            os.close(self._lock)
            self._lock = None


def _read(state: str) -> tuple[Summary, int]:
    try:
        with open(path(state), "rb") as file:
            first, *lines = file.read().split(b"\n")
    except (FileNotFoundError, NotADirectoryError):
        return journals.from_journals(state), 0
    try:
        summary = Summary.model_validate(json.loads(first))
    except ValueError:
        raise EnforcerError(
            f"{quoted(path(state))} is damaged, or of a later version; if you remove it, "
            "it is made afresh from your journals"
        ) from None
    for line in lines:
        # A crash can leave half a note. What it announced has then not happened.
        with contextlib.suppress(ValueError):
            summary.add(_NOTE.validate_python(json.loads(line)))
    return summary, len(lines)


def _append(notes: Sequence[Note], durable: bool, state: str | None = None) -> None:
    with open(path(state), "a") as file:
        file.write("".join("\n" + json.dumps(note) for note in notes))
        if durable:
            file.flush()
            os.fdatasync(file)


def _replace(summary: Summary, state: str | None) -> None:
    summary.shrink()
    with open(draft := path(state) + ".new", "w") as file:
        json.dump(summary.model_dump(), file, separators=(",", ":"))
        file.flush()
        os.fsync(file)
    os.replace(draft, path(state))
    sync_directory(Path(draft).parent)


@contextlib.contextmanager
def _locked(state: str | None = None) -> Iterator[str]:
    directory = os.path.dirname(path(state))
    with contextlib.suppress(FileExistsError):
        os.mkdir(directory, 0o700)
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if lstatx(path(state)) is None:
            _replace(journals.from_journals(state or locations.state_directory()), state)
        yield directory
    finally:
        os.close(descriptor)


def _is_held(lock: str) -> bool:
    try:
        with open(lock, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@contextlib.contextmanager
def _explained(state: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnforcerError(
            f"cannot use {quoted(path(state))}, the log of where runs could write: {error.strerror}"
        ) from error
