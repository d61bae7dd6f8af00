"""Joins the real terminal to the run's pty.

If we have the terminal to ourselves, we make it raw and the pty does the line editing. In a
pipeline we leave its modes alone and pass on whole lines, until the program turns off line mode or
echo on its pty.
"""

import os
import select
import termios
import time
from collections.abc import Callable

from enforcer.user.lib.terminal.console import CHARACTERS, LFLAG, Console
from enforcer.user.lib.terminal.output_filter import PASTE_OFF, PASTE_ON, OutputFilter
from enforcer.user.lib.terminal.paste_markers import PasteMarkerFilter
from enforcer.user.lib.terminal.streams import StreamLayout
from enforcer.user.lib.terminal.ui import TerminalUi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import client

_LINE_MODE = termios.ICANON | termios.ECHO
_BACKLOG = 1 << 20
# Neither `fg` on a running job nor a change to the pty's modes sends us any event.
_RECHECK_SECONDS = 0.05
_REDRAW_SECONDS = 0.1
_REPLY_SECONDS = 1.0


class PtyBridge:
    def __init__(
        self,
        layout: StreamLayout,
        pty: int,
        send: Callable[["client.ToMonitor"], None],
        *,
        nested: bool,
    ) -> None:
        self.console = Console(layout)
        self.interrupt_typed = False
        self._exclusive = layout.exclusive
        self._reads_typed_keys = layout.exclusive and not nested
        self._keep_newlines = layout.piped or not layout.exclusive
        self._pty = pty
        self._pty_open = True
        self._listening = False
        self._for_program = bytearray()
        self._echoed = b""
        self._true_size_at: float | None = None
        self._output = OutputFilter()
        self._markers = PasteMarkerFilter()
        self._ui = TerminalUi(self.console, self._output, send, self._redraw)
        os.set_blocking(pty, False)

    def prepare(self) -> tuple[dict[int, int], float | None]:
        """Do what is due. Returns the descriptors and events to wait for, and for how long."""
        self._choose_mode()
        if self._listening and len(self._for_program) < _BACKLOG:
            self._take_input()
        now = time.monotonic()
        self._ui.advance(now, attended=self._reads_typed_keys and self.console.raw)
        self._for_program += self._markers.overdue(now)
        self._feed_program()
        if self._true_size_at is not None and now >= self._true_size_at:
            self.resize()

        events = {}
        reading = 0 if self._ui.holds_output else select.POLLIN
        writing = select.POLLOUT if self._for_program and not self._ui.holds_input else 0
        if self._pty_open and reading:
            events[self._pty] = reading | writing
        if self._listening and len(self._for_program) < _BACKLOG:
            events[self.console.descriptor] = select.POLLIN
        steady = not self.console.has_keyboard or (self._exclusive and self.console.raw)
        recheck = None if steady and self._pty_open else now + _RECHECK_SECONDS
        times = [recheck, self._true_size_at, self._markers.deadline, *self._ui.deadlines()]
        return events, min((max(at - now, 0) for at in times if at is not None), default=None)

    def advance(self, events: dict[int, int]) -> None:
        if (self._pty in events or not self._pty_open) and not self._ui.holds_output:
            self._show_output()

    def handle(self, message: "client.ForUser") -> None:
        self._ui.handle(message, time.monotonic())

    def resize(self) -> None:
        self._true_size_at = None
        self.console.copy_size_to(self._pty)
        self._ui.resized()

    def release(self, *, for_good: bool) -> None:
        """Show what the program has written, and give the terminal back."""
        self._ui.withdraw()
        # A pty holds less than this. Processes that were not stopped may write for ever.
        for _ in range(256):
            if not self._show_output():
                break
        if for_good and self.console.in_foreground():
            self.console.write(self._output.reset_sequence().encode())
        self._leave_raw()

    def resume(self) -> None:
        if not self.console.still_raw():
            self._output.may_reply = False  # Whoever had the terminal meanwhile read the replies.
            self._leave_raw()
        self.resize()

    def _choose_mode(self) -> None:
        console = self.console
        ours = console.has_keyboard and console.in_foreground()
        if ours and not self._exclusive:
            # Keys that a pager or a password prompt beside us has asked for are not the run's.
            ours = console.still_raw() or console.flag(LFLAG, _LINE_MODE)
        if not (ours and (self._exclusive or self._program_wants_keys())):
            self._leave_raw()
        elif not console.raw:
            self._enter_raw()
        self._listening = ours

    def _program_wants_keys(self) -> bool:
        return bool(termios.tcgetattr(self._pty)[LFLAG] & _LINE_MODE != _LINE_MODE)

    def _enter_raw(self) -> None:
        console = self.console
        # Going raw would turn an end-of-file key that was typed ahead into a NUL.
        while console.flag(LFLAG, termios.ICANON) and self._take_input():
            pass
        echoed = console.flag(LFLAG, termios.ECHO)
        console.make_raw(keep_newlines=self._keep_newlines)
        if typed_ahead := console.read():
            self._ui.take_input(typed_ahead, time.monotonic(), untrusted=True)
            self._pass_on(typed_ahead, echoed=echoed)
        self.resize()
        self._output.allow_queries = True
        if self._exclusive and os.environ.get("TERM", "dumb") != "dumb":
            self._output.keep_paste_on = True
            console.write(PASTE_ON.encode())

    def _leave_raw(self) -> None:
        if not self.console.raw:
            return
        self._ui.withdraw()
        self._ui.forget_line(time.monotonic())
        if self.console.in_foreground():
            if self._output.keep_paste_on:
                self.console.write(PASTE_OFF.encode())
            if self._output.may_reply:
                self._swallow_replies()
        self._output.keep_paste_on = self._output.allow_queries = False
        self.console.restore()

    def _swallow_replies(self) -> None:
        """Discards replies to the program's queries, which would otherwise be typed into the shell.
        Terminals answer in order, so send one more query and read up to its answer."""
        keys, output = self._ui.keys, self._output
        self.console.write(b"\x1b\\\x1b[5n")
        expected = max(output.status_queries, keys.status_replies) + 1
        give_up = time.monotonic() + 3 * _REPLY_SECONDS
        while time.monotonic() < give_up:
            answered = keys.status_replies >= expected
            if not (data := self.console.read(0.01 if answered else _REPLY_SECONDS)):
                break
            keys.feed(data, time.monotonic(), untrusted=True)
            keys.settled(float("inf"))
        output.may_reply, output.status_queries, keys.status_replies = False, 0, 0

    def _redraw(self) -> None:
        # Many programs ignore a SIGWINCH that leaves the size as it was.
        rows, columns = self.console.size()
        termios.tcsetwinsize(self._pty, (rows, max(columns - 1, 1)))
        self._true_size_at = time.monotonic() + _REDRAW_SECONDS

    def _take_input(self) -> bool:
        data = self.console.read()
        if data is None:
            return False
        now = time.monotonic()
        modes = termios.tcgetattr(self._pty)
        if not self.console.raw:
            self._pass_on(data, echoed=self.console.flag(LFLAG, termios.ECHO))
            if not data.endswith(b"\n"):
                self._for_program += modes[CHARACTERS][termios.VEOF]
        elif self._ui.take_input(data, now):
            if modes[LFLAG] & termios.ISIG and modes[CHARACTERS][termios.VINTR] in data:
                self.interrupt_typed = True
            elif b"\r" in data:
                self.interrupt_typed = False  # The program lived on, and took another line.
            wanted = self._output.wants_paste_markers or not self._output.keep_paste_on
            self._for_program += self._markers.feed(data, now, wanted=wanted)
        return True

    def _pass_on(self, data: bytes, *, echoed: bool) -> None:
        if echoed and not self._program_wants_keys():
            self._echoed += data.replace(b"\n", b"\r\n")
        self._for_program += data

    def _feed_program(self) -> None:
        if not self._for_program or self._ui.holds_input:
            return
        try:
            count = os.write(self._pty, self._for_program)
        except BlockingIOError:
            return
        except OSError:
            count = len(self._for_program)
        if b"\r" in self._for_program[:count]:
            self._output.repaints = False
        del self._for_program[:count]

    def _show_output(self) -> bool:
        try:
            data = os.read(self._pty, 65536)
        except BlockingIOError:
            self._pty_open = True
            return False
        except OSError:
            data = b""  # Nobody has the pty open just now, though /dev/tty can open it again.
        self._pty_open = bool(data)
        # The real terminal has shown these lines already.
        if self._echoed.startswith(data):
            data, self._echoed = b"", self._echoed[len(data) :]
        elif self._echoed:
            data, self._echoed = data.replace(self._echoed, b"", 1), b""
        if b"\x1b" in data and not self.console.raw:
            self._choose_mode()  # A program asks for single keys just before it sends a query.
        self.console.write(self._output.feed(data))
        return self._pty_open
