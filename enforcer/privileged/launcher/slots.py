"""Counts a user's runs by locks, which outlive the listener and die with their monitor."""

import contextlib
import fcntl
import os
from pathlib import Path

from enforcer.errors import EnforcerError
from enforcer.text import quoted


def take(state: Path, uid: int, most: int) -> int:
    """Held until the returned descriptor is closed, or this process ends. No child has it."""
    directory = state / "slots"
    try:
        directory.mkdir(0o700, exist_ok=True)
        file = os.open(directory / str(uid), os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError as error:
        place = quoted(str(directory))
        raise EnforcerError(f"cannot count runs in {place}: {error.strerror}") from error
    for slot in range(most):
        with contextlib.suppress(BlockingIOError):
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, slot)
            return file
    raise EnforcerError(
        f"you already have as many runs as this machine allows ({most}); see `enforcer ps`"
    )
