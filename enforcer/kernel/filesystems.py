"""What kind of file system a file is on, and which mount."""

import ctypes
import struct

from enforcer.kernel.libc import call

_PROC_SUPER_MAGIC = 0x9FA0


def mount_id(descriptor: int) -> int:
    with open(f"/proc/self/fdinfo/{descriptor}", "rb") as info:
        return int(info.read().partition(b"mnt_id:")[2].split()[0])


def is_procfs(descriptor: int) -> bool:
    return _file_system(descriptor) == _PROC_SUPER_MAGIC


def is_kernel_interface(descriptor: int) -> bool:
    """Whether the file is on procfs, sysfs or their like, where a write is a command."""
    return _file_system(descriptor) in _KERNEL_INTERFACES


def is_remote(descriptor: int) -> bool:
    """Whether a server or a FUSE process has to answer for the file."""
    return _file_system(descriptor) in _REMOTE


def can_hold_layers(descriptor: int) -> bool:
    """Whether an overlay's upper directory can lie there."""
    return _file_system(descriptor) not in (*_REMOTE, *_STACKED)


def _file_system(descriptor: int) -> int:
    result = ctypes.create_string_buffer(256)
    call("fstatfs", descriptor, result)
    return int(struct.unpack_from("I", result)[0])


_STACKED = (0x794C7630, 0xF15F)  # overlayfs, ecryptfs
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
