"""The user's real terminal: its modes, its size, and reading and writing it."""

import fcntl
import os
import select
import termios

from enforcer.user.lib.terminal.stream_copy import wait_ready, write_all
from enforcer.user.lib.terminal.streams import StreamLayout, in_foreground

# Importing `typing` would add several milliseconds to every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

IFLAG, OFLAG, LFLAG, CHARACTERS = 0, 1, 3, 6
_INPUT_PROCESSING = (
    termios.BRKINT | termios.ICRNL | termios.IGNCR | termios.INLCR | termios.ISTRIP | termios.IXON
)
_LINE_DISCIPLINE = termios.ECHO | termios.ECHONL | termios.ICANON | termios.IEXTEN | termios.ISIG


class Console:
    def __init__(self, layout: StreamLayout) -> None:
        self.descriptor = layout.on_terminal[0]
        self.has_keyboard = self.descriptor == 0
        self.hung_up = False
        self._screen = _writable(layout.on_terminal)
        self._saved: list[Any] | None = None
        self._applied: list[object] = []

    @property
    def raw(self) -> bool:
        return self._saved is not None

    def in_foreground(self) -> bool:
        return not self.hung_up and in_foreground(self.descriptor)

    def flag(self, field: int, bits: int) -> bool:
        try:
            return bool(termios.tcgetattr(self.descriptor)[field] & bits == bits)
        except termios.error:
            return False

    def make_raw(self, *, keep_newlines: bool) -> None:
        try:
            modes = termios.tcgetattr(self.descriptor)
            saved = termios.tcgetattr(self.descriptor)
            modes[IFLAG] &= ~_INPUT_PROCESSING
            modes[LFLAG] &= ~_LINE_DISCIPLINE
            if not keep_newlines:
                modes[OFLAG] &= ~termios.OPOST
            modes[CHARACTERS][termios.VMIN] = 1
            modes[CHARACTERS][termios.VTIME] = 0
            termios.tcsetattr(self.descriptor, termios.TCSANOW, modes)
            self._saved, self._applied = saved, termios.tcgetattr(self.descriptor)
        except termios.error:
            self.hung_up = True

    def still_raw(self) -> bool:
        """False once another program, such as the shell that stopped us, has set its own modes."""
        try:
            return self.raw and termios.tcgetattr(self.descriptor) == self._applied
        except termios.error:
            return False

    def restore(self) -> None:
        try:
            if self._saved and self.in_foreground() and self.still_raw():
                termios.tcsetattr(self.descriptor, termios.TCSANOW, self._saved)
        except termios.error:
            self.hung_up = True
        self._saved = None

    def size(self) -> tuple[int, int]:
        """Rows and columns. A serial line may not know them."""
        try:
            rows, columns = termios.tcgetwinsize(self.descriptor)
        except termios.error:
            rows = columns = 0
        return rows or 24, columns or 80

    def copy_size_to(self, pty: int) -> None:
        try:
            size = fcntl.ioctl(self.descriptor, termios.TIOCGWINSZ, bytes(8))
        except OSError:
            self.hung_up = True
        else:
            fcntl.ioctl(pty, termios.TIOCSWINSZ, size)

    def read(self, seconds: float = 0) -> bytes | None:
        """None if nothing came. Empty for the end-of-file key, outside raw mode."""
        if not wait_ready(self.descriptor, select.POLLIN, seconds):
            return None
        try:
            data = os.read(self.descriptor, 65536)
        except BlockingIOError:
            return None
        except OSError:
            data = b""
        if not data and not os.isatty(self.descriptor):
            self.hung_up = True
            return None
        return data

    def write(self, data: bytes) -> None:
        if b"\r\n" in data and self.flag(OFLAG, termios.OPOST | termios.ONLCR):
            data = data.replace(b"\r\n", b"\n")  # The terminal puts the return back.
        try:
            write_all(self._screen, data)
        except OSError:
            self.hung_up = True


def _writable(descriptors: list[int]) -> int:
    for descriptor in descriptors:
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
            return descriptor
    try:
        # As after `< /dev/tty`.
        return os.open(f"/proc/self/fd/{descriptors[0]}", os.O_WRONLY | os.O_NOCTTY)
    except OSError:
        return os.open(os.devnull, os.O_WRONLY)
