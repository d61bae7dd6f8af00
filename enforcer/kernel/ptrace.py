"""Access to another process's memory and descriptors, which needs the right to trace it."""

import ctypes
import os
import struct

from enforcer.kernel.libc import call, syscall

PIDFD_THREAD = os.O_EXCL
_IOVEC = struct.Struct("QQ")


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
