"""Removes the journals, undo data and caches that the policy no longer wants kept."""

import contextlib
import fcntl
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from enforcer import logs
from enforcer.config import policy_file
from enforcer.errors import EnforcerError
from enforcer.journal.store import JOURNAL, RUNS
from enforcer.kernel import locks
from enforcer.privileged.launcher import caches, state
from enforcer.privileged.processes import spawn_peer
from enforcer.privileged.programs import Programs

INTERVAL_SECONDS = 3600
STAMP = "cleared"


def clear(programs: Programs) -> None:
    os.nice(19)
    top, removed = state.top(), Counter(journals=0, undo=0, caches=0)
    try:
        limits = _ask_policy(programs)
        (top / STAMP).touch(0o600)
        for kind, path in list(_stale(top, limits)):
            with contextlib.suppress(FileNotFoundError):
                remove = caches.discard if kind == "caches" else caches.throw_away
                removed[kind] += bool(remove(path))
        for thrown in top.glob("trash/*"):
            caches.remove(thrown)
        # A run's estimate misses what its caches gained while something else freed as much.
        for uid in (int(user.name) for user in top.glob("caches/*")):
            with open(caches.measure(uid)) as sizes, open(caches.open_usage(uid), "rb") as usage:
                size = b"%020d" % sum(int(line.split()[0]) * 1024 for line in list(sizes)[:-1])
                fcntl.flock(usage, fcntl.LOCK_EX)
                os.pwrite(usage.fileno(), max(size, usage.read()), 0)
    except (EnforcerError, OSError) as error:
        logs.error("retention failed", cause=str(error))
    else:
        logs.info("retention applied", **removed)


def _ask_policy(programs: Programs) -> Mapping[str, float]:
    """For how many seconds each kind is kept. A child without privileges parses the file."""
    file, account = policy_file.open_checked(), programs.monitor_account
    pid, reader = spawn_peer(
        "enforcer-mon", account, lambda us: programs.retention_policy(us, file), file or 0
    )
    os.waitpid(pid, 0)
    if "message" in (reply := reader.receive()):
        raise EnforcerError(reply["message"])
    return reply


def _stale(top: Path, limits: Mapping[str, float]) -> Iterator[tuple[str, Path]]:
    now, ages, blind = time.time(), dict[tuple[str, ...], float](), set()
    for run in top.glob(f"{RUNS}/*/*/"):
        age = now - run.stat().st_mtime
        with contextlib.suppress(FileNotFoundError), (run / JOURNAL).open("rb") as file:
            age = now - os.fstat(file.fileno()).st_mtime
            if locks.is_locked(file.fileno()):
                age = 0
                if not top.joinpath("unclosed", *run.parts[-2:]).exists():
                    blind.add(run.parent.name)  # the first release's runs lock no cache
        ages[run.parts[-2:]] = age
        if age > limits["journals"]:
            yield "journals", run
    for path in top.glob("undo/*/*"):
        age = ages.get(path.parts[-2:], now - path.lstat().st_mtime)
        if age > min(limits["undo"], limits["journals"]):
            yield "undo", path
    for path in top.glob("caches/*/*/"):
        # Each run that takes a cache renews its ctime.
        if now - path.lstat().st_ctime > limits["caches"] and path.parent.name not in blind:
            yield "caches", path
