"""Opening files relative to a descriptor, without following symbolic links."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate

from enforcer.kernel.libc import call

AT_FDCWD = -100
AT_SYMLINK_FOLLOW = 0x400
AT_EMPTY_PATH = 0x1000
RESOLVE_NO_SYMLINKS = 0x04
OPEN_HOW = struct.Struct("QQQ")
_OPEN_HOW_SIZE = ctypes.c_size_t(OPEN_HOW.size)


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


def make_directories(root: int, path: str) -> None:
    for directory in accumulate(f"/{name}" for name in path.split("/") if name):
        with suppress(FileExistsError), parent_of(root, directory) as (parent, name):
            os.mkdir(name, 0o777, dir_fd=parent)


def link_descriptor(descriptor: int, directory: int, name: str) -> None:
    source = os.fsencode(reopening_path(descriptor))
    call("linkat", AT_FDCWD, source, directory, os.fsencode(name), AT_SYMLINK_FOLLOW)


def reopening_path(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"
