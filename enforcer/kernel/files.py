"""File calls that the standard library lacks."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from enforcer.kernel.libc import call

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_REMOVEDIR = 0x200
AT_SYMLINK_FOLLOW = 0x400
AT_EMPTY_PATH = 0x1000
RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
RESOLVE_NO_XDEV = 0x01
RESOLVE_NO_MAGICLINKS = 0x02
RESOLVE_NO_SYMLINKS = 0x04
RESOLVE_BENEATH = 0x08
RESOLVE_IN_ROOT = 0x10

OPEN_HOW = struct.Struct("QQQ")
_OPEN_HOW_SIZE = ctypes.c_size_t(OPEN_HOW.size)
_PROC_SUPER_MAGIC = 0x9FA0
_FALLOC_FL_KEEP_SIZE = 1


def openat2(directory: int, path: str, flags: int, mode: int, resolve: int) -> int:
    how = OPEN_HOW.pack(flags | os.O_CLOEXEC, mode, resolve)
    return call("syscall", 437, directory, os.fsencode(path), how, _OPEN_HOW_SIZE)


def open_unlinked(root: int, path: str, flags: int = os.O_PATH, mode: int = 0) -> int:
    """openat2 of an absolute path below `root`. A link anywhere on the way gives ELOOP."""
    return openat2(root, path.lstrip("/") or ".", flags, mode, RESOLVE_NO_SYMLINKS)


@contextmanager
def opened(root: int, path: str, flags: int = os.O_PATH | os.O_NOFOLLOW) -> Iterator[int]:
    descriptor = open_unlinked(root, path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def parent_of(root: int, path: str) -> Iterator[tuple[int, str]]:
    directory, _, name = path.rpartition("/")
    with opened(root, directory, os.O_PATH | os.O_DIRECTORY) as descriptor:
        yield descriptor, name


def renameat2(old_directory: int, old: str, new_directory: int, new: str, flags: int = 0) -> None:
    call("renameat2", old_directory, os.fsencode(old), new_directory, os.fsencode(new), flags)


def utimensat(descriptor: int, times: bytes | None) -> None:
    """Takes two raw timespecs, so that UTIME_NOW and UTIME_OMIT keep their meaning."""
    call("utimensat", descriptor, b"", times, AT_EMPTY_PATH)


def fchown(descriptor: int, uid: int, gid: int) -> None:
    """Works on an O_PATH descriptor too."""
    call("fchownat", descriptor, b"", ctypes.c_uint(uid), ctypes.c_uint(gid), AT_EMPTY_PATH)


def link_descriptor(descriptor: int, directory: int, name: str) -> None:
    source = os.fsencode(reopening_path(descriptor))
    call("linkat", AT_FDCWD, source, directory, os.fsencode(name), AT_SYMLINK_FOLLOW)


def allocate(descriptor: int, offset: int, length: int) -> None:
    """Take disk space for a file, and leave its size as it is."""
    span = ctypes.c_int64(offset), ctypes.c_int64(length)
    call("fallocate", descriptor, _FALLOC_FL_KEEP_SIZE, *span)


def sync_file_system(descriptor: int) -> None:
    call("syncfs", descriptor)


def reopening_path(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def connect(descriptor: int, address: bytes) -> None:
    """Takes a raw sockaddr, and leaves the socket's blocking mode alone."""
    call("connect", descriptor, address, len(address))


def bind(descriptor: int, address: bytes) -> None:
    call("bind", descriptor, address, len(address))


def mount_id(descriptor: int) -> int:
    with open(f"/proc/self/fdinfo/{descriptor}", "rb") as info:
        return int(info.read().partition(b"mnt_id:")[2].split()[0])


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


def is_procfs(descriptor: int) -> bool:
    return _file_system(descriptor) == _PROC_SUPER_MAGIC


def is_kernel_interface(descriptor: int) -> bool:
    """Whether the file is on procfs, sysfs or their like, where a write is a command."""
    return _file_system(descriptor) in _KERNEL_INTERFACES


def is_remote(descriptor: int) -> bool:
    """Whether a server or a FUSE process has to answer for the file."""
    return _file_system(descriptor) in _REMOTE


def _file_system(descriptor: int) -> int:
    result = ctypes.create_string_buffer(256)
    call("fstatfs", descriptor, result)
    return int(struct.unpack_from("I", result)[0])


# fuse and virtiofs, nfs, cifs, smb2, 9p, ceph, afs, lustre
_REMOTE = frozenset(
    (0x65735546, 0x6969, 0xFF534D42, 0xFE534D42, 0x01021997, 0x00C36400, 0x6B414653, 0x0BD00BD0)
)
# proc, sysfs, cgroup, cgroup2, debugfs, tracefs, securityfs, configfs, binfmt_misc, efivarfs
_KERNEL_INTERFACES = frozenset(
    (
        _PROC_SUPER_MAGIC,
        0x62656572,
        0x27E0EB,
        0x63677270,
        0x64626720,
        0x74726163,
        0x73636673,
        0x62656570,
        0x42494E4D,
        0xDE5E81E4,
    )
)
