"""Loading filters and answering their notifications, which libseccomp only half covers."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from typing import NamedTuple

from enforcer.kernel.libc import syscall

SECCOMP_FILTER_FLAG_SPEC_ALLOW = 4
SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV = 32

_NR_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SECCOMP_SET_MODE_FILTER = 1
_IOCTL_NOTIF_RECV = 0xC0502100
_IOCTL_NOTIF_SEND = 0xC0182101
_IOCTL_NOTIF_ID_VALID = 0x40082102
_IOCTL_NOTIF_ADDFD = 0x40182103
_IOCTL_NOTIF_SET_FLAGS = 0x40082104
_USER_NOTIF_FLAG_CONTINUE = 1
_USER_NOTIF_FD_SYNC_WAKE_UP = 1

_NOTIFICATION = struct.Struct("QI4xi12x6Q")
_RESPONSE = struct.Struct("QqiI")
_ADDFD = struct.Struct("QIIII")
NOTIFICATION_BYTES = _NOTIFICATION.size
_EMPTY = bytes(NOTIFICATION_BYTES)


class Notification(NamedTuple):
    id: int
    tid: int
    number: int
    arguments: tuple[int, ...]


def parse_notification(raw: bytes) -> Notification:
    values = _NOTIFICATION.unpack(raw)
    return Notification(values[0], values[1], values[2], values[3:])


def load_filter(program: bytes, flags: int = 0) -> int:
    instructions = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    number = _NR_SECCOMP[os.uname().machine]
    return syscall("seccomp", number, _SECCOMP_SET_MODE_FILTER, flags, header)


class Listener:
    """ENOENT from the kernel means that the caller is gone, which needs no answer."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        # Linux 6.6: switch straight between caller and broker. Older kernels are only slower.
        with contextlib.suppress(OSError):
            fcntl.ioctl(descriptor, _IOCTL_NOTIF_SET_FLAGS, _USER_NOTIF_FD_SYNC_WAKE_UP)

    def receive(self) -> Notification | None:
        raw = self.receive_raw()
        return parse_notification(raw) if raw else None

    def receive_raw(self) -> bytes | None:
        """Waits for a call. None if it was withdrawn first."""
        try:
            return fcntl.ioctl(self.descriptor, _IOCTL_NOTIF_RECV, _EMPTY)
        except (FileNotFoundError, InterruptedError):
            return None

    def require_waiting(self, call: int) -> None:
        """While a call waits, its thread id cannot have passed to another process."""
        fcntl.ioctl(self.descriptor, _IOCTL_NOTIF_ID_VALID, call.to_bytes(8, "little"))

    def succeed(self, call: int, value: int = 0) -> None:
        self._send(_RESPONSE.pack(call, value, 0, 0))

    def fail(self, call: int, code: int) -> None:
        self._send(_RESPONSE.pack(call, 0, -code, 0))

    def resume(self, call: int) -> None:
        """The kernel reads the arguments again: only for calls that are safe whatever they say."""
        self._send(_RESPONSE.pack(call, 0, 0, _USER_NOTIF_FLAG_CONTINUE))

    def add_descriptor(self, call: int, descriptor: int, close_on_exec: bool) -> int:
        """Returns the descriptor's number in the caller, which goes on waiting.

        ADDFD_FLAG_SEND would save a round trip, but the caller would wake while we still hold our
        copy, and an exec of the file in that moment would get ETXTBSY.
        """
        request = _ADDFD.pack(call, 0, descriptor, 0, os.O_CLOEXEC if close_on_exec else 0)
        number: int = fcntl.ioctl(self.descriptor, _IOCTL_NOTIF_ADDFD, bytearray(request))
        return number

    def _send(self, response: bytes) -> None:
        try:
            fcntl.ioctl(self.descriptor, _IOCTL_NOTIF_SEND, response)
        except OSError as error:
            if error.errno != errno.ENOENT:
                raise
