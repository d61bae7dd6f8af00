"""File and socket calls that the standard library lacks."""

import ctypes
import fcntl
import os
import sys
import termios

from enforcer.kernel.files import AT_EMPTY_PATH
from enforcer.kernel.libc import call

AT_SYMLINK_NOFOLLOW = 0x100
AT_REMOVEDIR = 0x200
RESOLVE_NO_XDEV = 0x01
RESOLVE_NO_MAGICLINKS = 0x02
RESOLVE_BENEATH = 0x08
RESOLVE_IN_ROOT = 0x10
RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
_FALLOC_FL_KEEP_SIZE = 1
_MFD_CLOEXEC = 1


def memfd_create(name: str) -> int:
    return call("memfd_create", name.encode(), _MFD_CLOEXEC)


def renameat2(old_directory: int, old: str, new_directory: int, new: str, flags: int = 0) -> None:
    call("renameat2", old_directory, os.fsencode(old), new_directory, os.fsencode(new), flags)


def utimensat(descriptor: int, times: bytes | None) -> None:
    """Takes two raw timespecs, so that UTIME_NOW and UTIME_OMIT keep their meaning."""
    call("utimensat", descriptor, b"", times, AT_EMPTY_PATH)


def fchown(descriptor: int, uid: int, gid: int) -> None:
    """Works on an O_PATH descriptor too."""
    call("fchownat", descriptor, b"", ctypes.c_uint(uid), ctypes.c_uint(gid), AT_EMPTY_PATH)


def allocate(descriptor: int, offset: int, length: int) -> None:
    """Take disk space for a file, and leave its size as it is."""
    span = ctypes.c_int64(offset), ctypes.c_int64(length)
    call("fallocate", descriptor, _FALLOC_FL_KEEP_SIZE, *span)


def sync_file_system(descriptor: int) -> None:
    call("syncfs", descriptor)


def connect(descriptor: int, address: bytes) -> None:
    """Takes a raw sockaddr, and leaves the socket's blocking mode alone."""
    call("connect", descriptor, address, len(address))


def bind(descriptor: int, address: bytes) -> None:
    call("bind", descriptor, address, len(address))


def has_writer_or_data(fifo: int) -> bool:
    """Takes nothing out of the FIFO. tee(2) gives 0 only if it is empty and has no writer."""
    reading, writing = os.pipe()
    try:
        return call("tee", fifo, writing, ctypes.c_size_t(1), os.SPLICE_F_NONBLOCK) > 0
    except BlockingIOError:
        return True
    finally:
        os.close(reading)
        os.close(writing)


def unread_bytes(connection: int) -> int:
    """What we sent on a Unix socket that its peer has neither read nor thrown away by closing."""
    return int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
