"""A process's namespaces, privileges and descriptors."""

import ctypes
import errno
import resource
import struct
from collections.abc import Collection
from functools import partial
from itertools import pairwise

from enforcer.kernel.libc import call, syscall

CLONE_FS = 0x00000200
CLONE_NEWNS = 0x00020000
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

CAP_CHOWN = 1 << 0
CAP_DAC_OVERRIDE = 1 << 1
CAP_DAC_READ_SEARCH = 1 << 2
CAP_SYS_CHROOT = 1 << 18  # setns asks for it too
CAP_SYS_PTRACE = 1 << 19
CAP_SYS_ADMIN = 1 << 21
PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_CAPBSET_DROP = 24
PR_SET_SECUREBITS = 28
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
SECBITS_UID_0_IS_ORDINARY = 0b1111  # NOROOT and NO_SETUID_FIXUP, both locked
_LINUX_CAPABILITY_VERSION_3 = 0x20080522

unshare = partial(call, "unshare")
setns = partial(call, "setns")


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


def capset(mask: int, idle: int = 0) -> None:
    """Keep only these of the first 32 capabilities. The idle ones have no effect for now."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _LINUX_CAPABILITY_VERSION_3, 0))
    call("capset", header, struct.pack("6I", mask & ~idle, mask, 0, 0, 0, 0))


def allow_many_descriptors() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def close_all_but(keep: Collection[int]) -> None:
    """Standard input, output and error stay open too."""
    for below, above in pairwise(sorted({0, 1, 2, *keep, 2**31})):
        if above - below > 1:
            syscall("close_range", 436, below + 1, above - 1, 0)


def pidfd_open(pid: int, flags: int = 0) -> int:
    return syscall("pidfd_open", 434, pid, flags)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    syscall("pidfd_send_signal", 424, pidfd, number, None, 0)
