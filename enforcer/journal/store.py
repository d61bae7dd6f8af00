"""The names in the state directory, and the locks on a journal."""

import os
from pathlib import Path

from enforcer.kernel import locks

PRIVATE_KEY = "journal.key"
PUBLIC_KEY = "journal.pub"
RUNS = "runs"
JOURNAL = "journal.jsonl"
HEAD = "head.json"
LAST = "last-run"


def mark_running(descriptor: int) -> bool:
    # Not flock, which any reader could take to make a dead run look alive.
    return locks.try_lock(descriptor, 0, 0)


def lock_ended(descriptor: int) -> bool:
    """Keeps other writers out. It spares the first byte, so the run does not look alive."""
    return locks.try_lock(descriptor, 1, 0)


def is_running(descriptor: int) -> bool:
    """Whether a run still writes the journal that is open here."""
    return locks.is_locked(descriptor)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
