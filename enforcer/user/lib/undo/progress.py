"""What undo notes before it changes anything, so that running it again finishes the work."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from enforcer.journal.store import sync_directory
from enforcer.user.lib.undo.replay import Carried
from enforcer.user.lib.undo.store import FileState

_CARRIED = "carried.v1.json"
_UNDOING = "undoing.v1.json"


class Unfinished(NamedTuple):
    paths: frozenset[str] = frozenset()  # that may be half restored
    set_aside: tuple[str, ...] = ()  # directories that the user has not been told of


def carried(directory: Path) -> list[Carried] | None:
    rows = _read(directory / _CARRIED)
    return rows and [Carried(origin, path, FileState(*state)) for origin, path, state in rows]


def note_carried(directory: Path, rows: list[Carried]) -> None:
    if rows != carried(directory):
        _write(directory / _CARRIED, rows)


def unfinished(directory: Path) -> Unfinished:
    paths, set_aside = _read(directory / _UNDOING) or ((), ())
    return Unfinished(frozenset(paths), tuple(set_aside))


def note_unfinished(directory: Path, work: Unfinished) -> None:
    if work.paths:
        _write(directory / _UNDOING, [sorted(work.paths), work.set_aside])
    else:
        (directory / _UNDOING).unlink(missing_ok=True)


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None


def _write(path: Path, value: object) -> None:
    with open(draft := path.with_suffix(".new"), "w") as file:
        file.write(json.dumps(value, separators=(",", ":")))
        file.flush()
        os.fsync(file)
    draft.replace(path)
    sync_directory(path.parent)
