"""One run's undo data: a log for each of its sandboxes, and the old content of files.

A log line is `[time_ns, kind, ...]`:

    "before", path, state or null     the run is about to change this path
    "made", [path, ...]               it created these
    "lost", content name              that content is about to change, and was not kept
    "after", {path: state or null}    how it left them; written when the sandbox has ended
    "full"                            nothing further was logged
"""

import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

LOG_SUFFIX = ".v1.log"


class State(NamedTuple):
    mode: int
    size: int
    modified: int
    device: int
    inode: int
    target: str = ""  # of a link

    @property
    def content(self) -> str:
        """The name that its content is kept under. A rename does not change it."""
        return f"{self.device:x}-{self.inode:x}-{self.modified:x}-{self.size:x}"

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_regular(self) -> bool:
        return stat.S_ISREG(self.mode)


def state_of(path: str) -> State | None:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    target = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
    return State(
        status.st_mode, status.st_size, status.st_mtime_ns, status.st_dev, status.st_ino, target
    )


def location(state: Path, uid: int, run: str) -> Path:
    return state / "undo" / str(uid) / run


def create(directory: Path, uid: int, gid: int) -> int:
    """As root. Only the run's own directory is the user's, so nothing above it can be swapped."""
    for above in (directory.parent.parent, directory.parent):
        above.mkdir(0o711, exist_ok=True)
    directory.mkdir(0o700, exist_ok=True)
    os.chown(directory, uid, gid)
    return os.open(directory, os.O_RDONLY | os.O_DIRECTORY)


def entries(log: str | Path) -> Iterator[list[Any]]:
    with open(log, "rb") as file:
        for line in file:
            if line.endswith(b"\n"):  # a killed broker can leave half a line
                yield json.loads(line)
