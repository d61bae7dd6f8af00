"""Looks at the user's caches without taking them."""

import contextlib
import fcntl
import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from enforcer.service.monitor.launcher_client import Launcher

NAME = re.compile("[0-9a-f]{32}")


class Found(NamedTuple):
    used: float  # seconds since 1970
    label: dict[str, Any]  # the first release wrote none
    note: int
    directory: int

    def try_lock(self) -> bool:
        """False if a run has it. Otherwise no run can take it until the look is over."""
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(self.note, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False


def all_names(launcher: Launcher) -> list[int]:
    (directory,) = launcher.ask("list-caches").descriptors
    try:
        return [int(name, 16) for name in os.listdir(directory) if NAME.fullmatch(name)]
    finally:
        os.close(directory)


@contextlib.contextmanager
def look_at(launcher: Launcher, name: int) -> Iterator[Found | None]:
    """None if there is no such cache."""
    try:
        (taken,), (note, directory) = launcher.ask("look-at-cache", name)
    except FileNotFoundError:
        yield None
        return
    try:
        yield Found(taken / 1e9, read(note), note, directory)
    finally:
        os.close(note)
        os.close(directory)


def read(note: int) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        return dict(json.loads(os.pread(note, os.fstat(note).st_size, 0)))
    return {}
