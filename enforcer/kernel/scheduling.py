"""The scheduler's calls that the standard library lacks."""

import os
import struct

from enforcer.kernel.libc import call, syscall

_NR_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SCHED_FLAG_KEEP_POLICY = 8
_SCHED_ATTR = struct.Struct("IIQiIQ16x")


def set_time_slice(nanoseconds: int) -> None:
    """A short slice gets the processor sooner, but no more of it. Ignored before Linux 6.12."""
    nice = os.getpriority(os.PRIO_PROCESS, 0)
    settings = _SCHED_ATTR.pack(_SCHED_ATTR.size, 0, _SCHED_FLAG_KEEP_POLICY, nice, 0, nanoseconds)
    syscall("sched_setattr", _NR_SCHED_SETATTR[os.uname().machine], 0, settings, 0)


def sched_getcpu() -> int:
    return call("sched_getcpu")
