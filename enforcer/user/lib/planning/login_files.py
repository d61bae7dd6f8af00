"""Locks and rewrites a file of tokens that an agent outside uses too."""

import contextlib
import errno
import fcntl
import json
import os
import time
from collections.abc import Iterator

from enforcer.errors import EnforcerError
from enforcer.user.lib.writelog import lookup, store

_STALE_LOCK_SECONDS = 60


@contextlib.contextmanager
def locked_directory(path: str, *, wait: bool = False) -> Iterator[None]:
    """Against other runs. Raises BlockingIOError."""
    directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(directory)


@contextlib.contextmanager
def lock_by_mkdir(path: str) -> Iterator[None]:
    """Raises BlockingIOError."""
    try:
        os.mkdir(path)
    except FileExistsError:
        with contextlib.suppress(OSError):
            if time.time() - os.stat(path).st_mtime > _STALE_LOCK_SECONDS:
                os.rmdir(path)
        raise BlockingIOError(errno.EAGAIN, "the agent outside is refreshing it") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.rmdir(path)


def overwrite(path: str, document: object) -> None:
    is_users = False
    with contextlib.suppress(EnforcerError, OSError):
        is_users = not lookup.current().changed(path)
    # In place and in one write: a rename would drop the mask that hides it from runs.
    with open(path, "r+b") as file:
        content = json.dumps(document).encode()
        file.write(content.ljust(os.fstat(file.fileno()).st_size))
        file.flush()
        os.fsync(file.fileno())
    if is_users:  # or a later launch would put our change down to a run that could write there
        with contextlib.suppress(EnforcerError):
            store.vouch([path])
