"""Hearing of new names in directories."""

import os
import struct
from collections.abc import Iterator

from enforcer.kernel.libc import call

_IN_MOVED_TO = 0x80
_IN_CREATE = 0x100
_IN_ONLYDIR = 0x1000000
_EVENT = struct.Struct("iIII")


def create() -> int:
    return call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)


def watch(descriptor: int, directory: str) -> None:
    mask = _IN_CREATE | _IN_MOVED_TO | _IN_ONLYDIR
    call("inotify_add_watch", descriptor, os.fsencode(directory), mask)


def names(descriptor: int) -> Iterator[str]:
    """From one read. An empty name means that events were lost, or a watch has ended."""
    try:
        data, position = os.read(descriptor, 65536), 0
    except BlockingIOError:
        return
    while position < len(data):
        start = position + _EVENT.size
        position = start + _EVENT.unpack_from(data, position)[3]
        yield os.fsdecode(data[start:position].rstrip(b"\0"))
