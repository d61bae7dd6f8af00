"""Removes the journals, undo data and caches that the policy no longer wants kept."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import structlog

from enforcer.admin import policy
from enforcer.config.limits import in_seconds
from enforcer.errors import EnforcerError
from enforcer.journal import runs, store
from enforcer.privileged.launcher import trash
from enforcer.privileged.launcher.caches import Caches

INTERVAL_SECONDS = 3600
_STAMP = "cleared"

log = structlog.get_logger()


def clear_if_due(state: Path) -> None:
    """For a machine on which no daemon keeps the time."""
    with contextlib.suppress(FileNotFoundError):
        if 0 <= time.time() - (state / _STAMP).stat().st_mtime < 24 * INTERVAL_SECONDS:
            return
    clear(state)


def clear(state: Path) -> None:
    try:
        keep = policy.current().retention
        thrown = trash.directory(state)
        (state / _STAMP).touch(0o600)
        removed = dict.fromkeys(("journals", "undo", "caches"), 0)
        for kind, path in list(_stale(state, keep)):
            with contextlib.suppress(FileNotFoundError):
                if kind == "caches":
                    removed[kind] += bool(Caches(state, int(path.parent.name)).discard(path.name))
                else:
                    trash.put(state, path)
                    removed[kind] += 1
        if doomed := os.listdir(thrown):
            trash.remove(state, doomed)
        # A run's estimate misses what its caches gained while something else freed as much.
        for user in state.glob("caches/*"):
            Caches(state, int(user.name)).measure()
    except (EnforcerError, OSError, subprocess.CalledProcessError) as error:
        log.error("retention failed", cause=str(error))
    else:
        log.info("retention applied", **removed)


def _stale(state: Path, keep: policy.Retention) -> Iterator[tuple[str, Path]]:
    now = time.time()
    ended: dict[tuple[str, str], float] = {}
    busy_since: dict[str, float] = {}
    for run in runs.every_run(state):
        user, last_sign = str(run.uid), run.directory.stat().st_mtime
        with contextlib.suppress(FileNotFoundError), run.journal.open("rb") as file:
            last_sign = os.fstat(file.fileno()).st_mtime
            if store.is_running(file.fileno()) and (live := runs.outline(run)):
                last_sign = float("inf")
                busy_since[user] = min(busy_since.get(user, now), live.started.timestamp())
        ended[user, run.id] = last_sign

    def is_past(when: float, duration: str | None) -> bool:
        return duration is not None and now - when > in_seconds(duration)

    for (user, name), when in ended.items():
        if is_past(when, keep.journals):
            yield "journals", state / store.RUNS / user / name
    for path in state.glob("undo/*/*"):
        when = ended.get((path.parent.name, path.name), path.lstat().st_mtime)
        if is_past(when, keep.undo) or is_past(when, keep.journals):
            yield "undo", path
    for path in state.glob("caches/*/*/"):
        # Each run that takes a cache renews its ctime, after the run's journal has begun.
        taken = path.lstat().st_ctime
        if is_past(taken, keep.caches) and taken + 1 < busy_since.get(path.parent.name, now + 1):
            yield "caches", path
