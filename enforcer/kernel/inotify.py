"""inotify: watching directories and files for changes."""

import os
import struct
from collections.abc import Iterator

from enforcer.kernel.libc import call

IN_CLOSE_WRITE = 0x8
IN_MOVED_FROM = 0x40
IN_MOVED_TO = 0x80
IN_CREATE = 0x100
IN_DELETE = 0x200
IN_ONLYDIR = 0x1000000
OVERFLOW = -1  # in place of a watch's number: events were lost

_IN_MASK_ADD = 0x20000000
_EVENT = struct.Struct("iIII")


def create() -> int:
    return call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)


def watch(descriptor: int, path: str, mask: int) -> int:
    """Adds to what is already asked of that inode. Returns the watch's number."""
    return call("inotify_add_watch", descriptor, os.fsencode(path), mask | _IN_MASK_ADD)


def unwatch(descriptor: int, number: int) -> None:
    call("inotify_rm_watch", descriptor, number)


def events(descriptor: int) -> Iterator[tuple[int, int, str]]:
    """From one read: each watch's number, the event, and the name in its directory if any."""
    try:
        data, position = os.read(descriptor, 65536), 0
    except BlockingIOError:
        return
    while position < len(data):
        number, mask, _, length = _EVENT.unpack_from(data, position)
        start = position + _EVENT.size
        position = start + length
        yield number, mask, os.fsdecode(data[start:position].rstrip(b"\0"))
