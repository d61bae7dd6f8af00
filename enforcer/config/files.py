"""Looking at files that an adversary may have prepared."""

import errno
import os
import stat
from typing import NamedTuple

MAX_LINKS = 40  # the kernel's own limit


class Route(NamedTuple):
    real: str  # need not exist
    links: dict[str, str]  # each link on the way, path -> target


def follow(path: str, *, blindly: bool = False) -> Route:
    """Like `realpath`, but tells which links it took: whoever made them chose the result.

    Raises OSError where it cannot look. With `blindly`, it takes a name there for no link.
    """
    real, links, taken = "", {}, 0
    pending = path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            step = f"{real}/{name}"
            try:
                links[step] = target = os.readlink(step)
            except OSError as error:
                if not blindly and error.errno not in (errno.EINVAL, errno.ENOENT, errno.ENOTDIR):
                    raise
                real = step
                continue
            taken += 1
            if taken > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            if target.startswith("/"):
                real = ""
            pending += target.split("/")[::-1]
    return Route(real or "/", links)


def find(path: str) -> Route | None:
    """The route to something that exists and that this user can reach."""
    try:
        return follow(path) if os.path.exists(path) else None
    except OSError:
        return None


def read_start(path: str, size: int) -> bytes:
    """At most `size` bytes of a regular file. A FIFO or a device is refused."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)
    # Not blocking, in case it has just been swapped for a FIFO.
    with open(path, "rb", opener=_without_blocking) as file:
        return file.read(size) or b""


def peek(path: str, size: int = 4096) -> str:
    """The start of a file that gives a hint, or nothing if it cannot be read."""
    try:
        return os.fsdecode(read_start(path, size)).partition("\0")[0]
    except OSError:
        return ""


def _without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
