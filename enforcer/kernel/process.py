"""Namespaces, privileges, and reaching into another process."""

import ctypes
import errno
import os
import struct

from enforcer.kernel.libc import call, syscall

CLONE_NEWTIME = 0x00000080
CLONE_FS = 0x00000200
CLONE_NEWNS = 0x00020000
CLONE_NEWCGROUP = 0x02000000
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

CAP_CHOWN = 1 << 0
PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_CAPBSET_DROP = 24
PR_SET_SECUREBITS = 28
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
SECBIT_NOROOT = 1
SECBIT_NOROOT_LOCKED = 2
PIDFD_THREAD = os.O_EXCL

_LINUX_CAPABILITY_VERSION_3 = 0x20080522
_NR_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SCHED_FLAG_KEEP_POLICY = 8
_SCHED_ATTR = struct.Struct("IIQiIQ16x")
_IOVEC = struct.Struct("QQ")


def unshare(flags: int) -> None:
    call("unshare", flags)


def setns(descriptor: int, kind: int) -> None:
    call("setns", descriptor, kind)


def prctl(option: int, value: int | bytes) -> None:
    word = value if isinstance(value, bytes) else ctypes.c_ulong(value)
    call("prctl", option, word, *[ctypes.c_ulong(0)] * 3)


def empty_bounding_set() -> None:
    for capability in range(64):
        try:
            prctl(PR_CAPBSET_DROP, capability)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return  # past the last capability that this kernel has


def capset(mask: int) -> None:
    """Keep only these of the first 32 capabilities, as effective and permitted."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _LINUX_CAPABILITY_VERSION_3, 0))
    call("capset", header, struct.pack("6I", mask, mask, 0, 0, 0, 0))


def set_time_slice(nanoseconds: int) -> None:
    """A short slice gets the processor sooner, but no more of it. Ignored before Linux 6.12."""
    nice = os.getpriority(os.PRIO_PROCESS, 0)
    settings = _SCHED_ATTR.pack(_SCHED_ATTR.size, 0, _SCHED_FLAG_KEEP_POLICY, nice, 0, nanoseconds)
    syscall("sched_setattr", _NR_SCHED_SETATTR[os.uname().machine], 0, settings, 0)


def sched_getcpu() -> int:
    return call("sched_getcpu")


def pidfd_getfd(pidfd: int, descriptor: int) -> int:
    return syscall("pidfd_getfd", 438, pidfd, descriptor, 0)


class MemoryReader:
    """process_vm_readv into one reused buffer. Not thread-safe."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._buffer = ctypes.create_string_buffer(capacity)
        self._view = memoryview(self._buffer)
        self._local = _IOVEC.pack(ctypes.addressof(self._buffer), capacity)

    def read(self, pid: int, address: int, size: int) -> bytes:
        """May return less than `size`, where the next page is not mapped."""
        remote = _IOVEC.pack(address, min(size, self._capacity))
        count = call("process_vm_readv", pid, self._local, _ONE, remote, _ONE, _ZERO)
        return self._view[:count].tobytes()


_ZERO, _ONE = ctypes.c_ulong(0), ctypes.c_ulong(1)
