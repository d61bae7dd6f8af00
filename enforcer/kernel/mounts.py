"""The descriptor-based mount calls. Their numbers are the same on x86-64 and arm64."""

import ctypes
import os
import struct

from enforcer.kernel.files import AT_EMPTY_PATH, AT_FDCWD
from enforcer.kernel.libc import call, syscall
from enforcer.kernel.process import CLONE_NEWNS

MOUNT_ATTR_RDONLY = 1
MOUNT_ATTR_NOSUID = 2
MOUNT_ATTR_NODEV = 4
MOUNT_ATTR_NOEXEC = 8
MS_REC = 0x4000
MS_PRIVATE = 0x40000
MNT_DETACH = 2

_AT_RECURSIVE = 0x8000
_OPEN_TREE_CLONE = 1
_MOVE_MOUNT_BOTH_EMPTY_PATH = 0x4 | 0x40
_FSCONFIG_SET_FLAG, _FSCONFIG_SET_STRING, _FSCONFIG_CMD_CREATE = 0, 1, 6
_CLOEXEC = 1


def enter_private_namespace() -> None:
    call("unshare", CLONE_NEWNS)
    call("mount", None, b"/", None, ctypes.c_ulong(MS_REC | MS_PRIVATE), None)


def fsmount(kind: str, attributes: int, **options: str) -> int:
    """A new file system, not yet attached anywhere."""
    context = syscall("fsopen", 430, kind.encode(), _CLOEXEC)
    try:
        for key, value in options.items():
            how = _FSCONFIG_SET_STRING if value else _FSCONFIG_SET_FLAG
            syscall("fsconfig", 431, context, how, key.encode(), value.encode() or None, 0)
        syscall("fsconfig", 431, context, _FSCONFIG_CMD_CREATE, None, None, 0)
        return syscall("fsmount", 432, context, _CLOEXEC, attributes)
    finally:
        os.close(context)


def open_tree(source: int, *, recursive: bool = True) -> int:
    """A detached bind mount of what the descriptor names."""
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC | AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0)
    return syscall("open_tree", 428, source, b"", flags)


def mount_setattr(mount: int, attributes: int, *, recursive: bool = True) -> None:
    """Add attributes, and stop mount events from travelling in or out."""
    settings = struct.pack("4Q", attributes, 0, MS_PRIVATE, 0)
    flags = AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0)
    syscall("mount_setattr", 442, mount, b"", flags, settings, len(settings))


def move_mount(mount: int, target: int | str) -> None:
    where = (target, b"") if isinstance(target, int) else (AT_FDCWD, os.fsencode(target))
    syscall("move_mount", 429, mount, b"", *where, _MOVE_MOUNT_BOTH_EMPTY_PATH)


def pivot_root(new_root: int) -> None:
    """Make this the root, and let go of the old one."""
    os.fchdir(new_root)
    call("pivot_root", b".", b".")
    call("umount2", b".", MNT_DETACH)
    os.chdir("/")
