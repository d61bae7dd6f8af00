"""Locks on byte ranges that belong to an open file, and need it open for writing."""

import fcntl
import os
import struct

_FLOCK = struct.Struct("hhqqi4x")


def try_lock(descriptor: int, start: int, length: int) -> bool:
    """A length of 0 locks to the end of the file."""
    wanted = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, wanted)
    except BlockingIOError:
        return False
    return True


def is_locked(descriptor: int) -> bool:
    """Whether a writer holds the first byte."""
    probe = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 1, 0)
    return bool(
        _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, probe))[0] != fcntl.F_UNLCK
    )
