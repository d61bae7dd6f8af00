"""What a broker has put on the host that must not outlive the run.

Each item is logged before it is made. Whoever survives sweeps the log, always as the user: the
broker, else its monitor, else that user's next run.
"""

import contextlib
import errno
import json
import os
from collections.abc import Sequence
from typing import Literal

from enforcer.errors import EnforcerError
from enforcer.kernel.files import RENAME_NOREPLACE, parent_of, renameat2
from enforcer.paths import lineage
from enforcer.sandbox.view import make_directories
from enforcer.text import quoted

Kind = Literal["file", "directory", "backup"]


class Leftovers:
    def __init__(self, log: int) -> None:
        self._log = log
        self._live: dict[str, tuple[Kind, str]] = {}

    def add(self, kind: Kind, path: str, target: str = "") -> None:
        """A file is removed, a directory only if empty, and a backup goes back to `target`."""
        self._write(path, (kind, target))
        self._live[path] = (kind, target)

    def drop(self, path: str) -> None:
        if self._live.pop(path, None) is None:
            return
        if not self._live:
            os.ftruncate(self._log, 0)
        else:
            with contextlib.suppress(OSError):
                self._write(path, None)

    def _write(self, path: str, item: tuple[Kind, str] | None) -> None:
        line = json.dumps([path, item]).encode()
        if os.write(self._log, b"\n" + line) <= len(line):
            raise OSError(errno.ENOSPC, "the state directory is full")


def make_trees(trees: Sequence[str], umask: int, log: Leftovers) -> list[str]:
    """A granted tree must exist to be mounted. Returns the directories that were missing."""
    os.umask(umask)
    host, made = os.open("/", os.O_PATH), []
    for tree in trees:
        for directory in lineage(tree):
            if not os.path.lexists(directory):
                log.add("directory", directory)
                made.append(directory)
        try:
            make_directories(host, tree)
        except OSError as error:
            raise EnforcerError(f"cannot create {quoted(tree)}: {error.strerror}") from error
    os.close(host)
    return made


def sweep(log: int) -> None:
    items = {}
    for line in os.pread(log, os.fstat(log).st_size, 0).splitlines():
        with contextlib.suppress(ValueError):
            path, item = json.loads(line)
            items[path] = item
    host = os.open("/", os.O_PATH)
    # Longest first, so that a directory is empty by its turn.
    for path in sorted(filter(items.get, items), key=len, reverse=True):
        with contextlib.suppress(OSError):
            remove(host, path, *items[path])
    os.close(host)
    os.ftruncate(log, 0)


def remove(root: int, path: str, kind: Kind, target: str = "") -> None:
    with parent_of(root, path) as (parent, name):
        if kind == "directory":
            os.rmdir(name, dir_fd=parent)
            return
        if kind == "backup":
            with contextlib.suppress(FileExistsError):
                renameat2(parent, name, parent, os.path.basename(target), RENAME_NOREPLACE)
                return
        os.unlink(name, dir_fd=parent)
