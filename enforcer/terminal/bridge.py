"""Joins the real terminal to the run's pty.

Alone on the terminal, we make it raw and the pty does all the work. In a pipeline we leave it as it
is and pass on whole lines, until the program asks its pty for single keys or for no echo.
"""

import os
import select
import termios

from enforcer.terminal.console import CHARACTERS, LFLAG, Console
from enforcer.terminal.streams import Layout

_LINE_MODE = termios.ICANON | termios.ECHO
_BACKLOG = 65536
# Neither `fg` on a running job nor a change to the pty's modes sends us any event.
_RECHECK_SECONDS = 0.05
_SIGNAL_KEYS = {termios.VINTR: 2, termios.VQUIT: 3}


class Bridge:
    def __init__(self, layout: Layout, pty: int) -> None:
        self.console = Console(layout)
        self.typed_signals: set[int] = set()
        self._exclusive = layout.exclusive
        self._pty = pty
        self._pty_open = True
        self._listening = False
        self._for_program = bytearray()
        self._echoed = b""
        os.set_blocking(pty, False)

    def prepare(self) -> tuple[dict[int, int], float | None]:
        """The descriptors and events to wait for, and for how long."""
        self._choose_mode()
        events = {}
        if self._pty_open:
            events[self._pty] = select.POLLIN | (select.POLLOUT if self._for_program else 0)
        if self._listening and len(self._for_program) < _BACKLOG:
            events[self.console.descriptor] = select.POLLIN
        settled = not self.console.has_keyboard or (self._exclusive and self.console.raw)
        return events, None if settled and self._pty_open else _RECHECK_SECONDS

    def advance(self, events: dict[int, int]) -> None:
        if self._pty in events or not self._pty_open:
            self._show_output()
        if self.console.descriptor in events:
            self._choose_mode()
            if self._listening:
                self._take_input()
        self._feed_program()

    def resize(self) -> None:
        self.console.copy_size_to(self._pty)

    def say(self, line: str) -> None:
        self.console.write(line.encode() + b"\r\n")

    def release(self) -> None:
        """Show what the program has written, and give the terminal back."""
        # A pty holds less than this. Processes that were not stopped may write for ever.
        for _ in range(64):
            if not self._show_output():
                break
        self.console.restore()

    def resume(self) -> None:
        if not self.console.still_raw():
            self.console.restore()

    def _choose_mode(self) -> None:
        console = self.console
        if not (console.has_keyboard and console.in_foreground()):
            console.restore()
            self._listening = False
            return
        wants_keys = termios.tcgetattr(self._pty)[LFLAG] & _LINE_MODE != _LINE_MODE
        if not (self._exclusive or wants_keys):
            console.restore()
        elif not console.raw:
            # Going raw would turn an end-of-file key that was typed ahead into a NUL.
            while console.flag(LFLAG, termios.ICANON) and self._take_input():
                pass
            console.make_raw(keep_newlines=not self._exclusive)
            self.resize()
        # If a pager beside us has asked for single keys, they are the pager's.
        self._listening = console.raw or console.flag(LFLAG, termios.ICANON)

    def _take_input(self) -> bool:
        data = self.console.read()
        if data is None:
            return False
        modes = termios.tcgetattr(self._pty)
        if self.console.raw:
            if modes[LFLAG] & termios.ISIG:
                keys = modes[CHARACTERS]
                self.typed_signals |= {n for key, n in _SIGNAL_KEYS.items() if keys[key] in data}
        else:
            if modes[LFLAG] & termios.ECHO and self.console.flag(LFLAG, termios.ECHO):
                self._echoed += data.replace(b"\n", b"\r\n")
            if not data.endswith(b"\n"):
                data += modes[CHARACTERS][termios.VEOF]
        self._for_program += data
        return True

    def _feed_program(self) -> None:
        if self._for_program:
            try:
                del self._for_program[: os.write(self._pty, self._for_program)]
            except BlockingIOError:
                return
            except OSError:
                self._for_program.clear()

    def _show_output(self) -> bool:
        try:
            data = os.read(self._pty, 65536)
        except BlockingIOError:
            self._pty_open = True
            return False
        except OSError:
            data = b""  # Nobody has the pty open just now, though /dev/tty can open it again.
        self._pty_open = bool(data)
        if self._echoed:
            # The real terminal has shown these lines already.
            if self._echoed.startswith(data):
                data, self._echoed = b"", self._echoed[len(data) :]
            else:
                data, self._echoed = data.replace(self._echoed, b"", 1), b""
        self.console.write(data)
        return self._pty_open
