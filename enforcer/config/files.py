"""Resolves paths and reads files that an adversary may have prepared."""

import errno
import os
import stat
from typing import NamedTuple

MAX_LINKS = 40  # the kernel's own limit


class Resolution(NamedTuple):
    real: str  # need not exist
    links: dict[str, str]  # each link on the way, path -> target


def resolve_links(path: str, *, ignore_errors: bool = False) -> Resolution:
    """Like `realpath`, but also returns the links it followed, as their maker chose the result.

    Raises OSError if a name cannot be examined. With `ignore_errors`, that name counts as no link.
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
                if not ignore_errors and error.errno not in (
                    errno.EINVAL,
                    errno.ENOENT,
                    errno.ENOTDIR,
                ):
                    raise
                real = step
                continue
            taken += 1
            if taken > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            if target.startswith("/"):
                real = ""
            pending += target.split("/")[::-1]
    return Resolution(real or "/", links)


def resolve_existing(path: str) -> Resolution | None:
    """None unless the path exists and this user can reach it."""
    try:
        return resolve_links(path) if os.path.exists(path) else None
    except OSError:
        return None


def read_start(path: str, size: int) -> bytes:
    """At most `size` bytes of a regular file. A FIFO or a device is refused."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)
    # Not blocking, in case it has just been swapped for a FIFO.
    with open(path, "rb", opener=_open_nonblocking) as file:
        return file.read(size) or b""


def peek(path: str, size: int = 4096) -> str:
    """The start of a file as text, or "" if it cannot be read. For files that are only hints."""
    try:
        return os.fsdecode(read_start(path, size)).partition("\0")[0]
    except OSError:
        return ""


def _open_nonblocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
