"""statx, for what `os.stat` cannot do."""

import ctypes
import os
import struct
from typing import NamedTuple

from enforcer.kernel.file_calls import AT_SYMLINK_NOFOLLOW
from enforcer.kernel.files import AT_FDCWD
from enforcer.kernel.libc import call

_STATX_BASIC_STATS = 0x7FF
_STATX_BTIME = 0x800
# stx_mask, stx_nlink, stx_uid, stx_mode, stx_ino, stx_btime, stx_ctime
_STATX = struct.Struct("I12xII4xH2xQ40xqI4xqI")
_STATX_SIZE = 256
_STATX_INO = 0x100
_AT_STATX_DONT_SYNC = 0x4000
# stx_ino, stx_dev_major, stx_dev_minor
_INODE = struct.Struct("32xQ96xII")


class Status(NamedTuple):
    """The two times are those that no call can set, in nanoseconds since 1970."""

    links: int
    uid: int
    mode: int
    inode: int
    born: int | None  # some file systems do not keep it
    changed: int

    @property
    def identity(self) -> int | None:
        """Stays the same over a rename or a reboot, and differs if the inode number is reused."""
        return self.born and self.born << 64 | self.inode


def lstatx(path: str) -> Status | None:
    """None only if nothing is there."""
    result, wanted = ctypes.create_string_buffer(_STATX_SIZE), _STATX_BASIC_STATS | _STATX_BTIME
    try:
        call("statx", AT_FDCWD, os.fsencode(path), AT_SYMLINK_NOFOLLOW, wanted, result)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise OSError(error.errno, os.strerror(error.errno or 0), path) from None
    mask, links, uid, mode, inode, born, born_ns, changed, changed_ns = _STATX.unpack_from(result)
    birth = born * 10**9 + born_ns if mask & _STATX_BTIME else None
    return Status(links, uid, mode, inode, birth, changed * 10**9 + changed_ns)


def cached_inode(path: str) -> tuple[int, int]:
    """The device and inode numbers, without asking the file system's server."""
    result = ctypes.create_string_buffer(_STATX_SIZE)
    call("statx", AT_FDCWD, os.fsencode(path), _AT_STATX_DONT_SYNC, _STATX_INO, result)
    inode, major, minor = _INODE.unpack_from(result)
    return os.makedev(major, minor), inode
