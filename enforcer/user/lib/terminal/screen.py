"""Borrows the screen from the program, whatever state it left the terminal in, and returns it."""

from enforcer.user.lib.terminal.console import Console
from enforcer.user.lib.terminal.output_filter import END_STRING, OutputFilter

_PLAIN = "\x1b[m\x1b(B\x0f"
# Frozen drawing, margins, origin, wrapping, insertion, a locked keyboard, a hidden cursor.
_NEUTRAL = f"\x1b[?2026l\x1b[?69l\x1b[r\x1b[?6l\x1b[?7h\x1b[4l\x1b[2l\x1b[?25h{_PLAIN}"
_DEFAULT_COLOURS = "\x1b]110\x1b\\\x1b]111\x1b\\"
_CLEAR = "\x1b[H\x1b[2J"


class Screen:
    def __init__(self, console: Console, output: OutputFilter) -> None:
        self.borrowed = False
        self._console = console
        self._output = output
        self._page: str | None = None

    def add_line(self, line: str, *, before: str = "", after: str = "") -> None:
        """Prints a line among the program's output, without taking over the screen."""
        end_string = END_STRING if self._output.in_string else ""
        self._write(f"{end_string}{before}{_PLAIN}{line}{after}")

    def show_page(self, lines: list[str]) -> None:
        self._borrow()
        page = "\r\n".join([f"\x1b[7m{lines[0]}\x1b[m", *lines[1:]])
        if self._page is not None and page.startswith(self._page):
            self._write(page[len(self._page) :])
        else:
            self._write(_CLEAR + page)
        self._page = page

    def show_banner(self, lines: list[str]) -> None:
        self._borrow()
        rows = "\r\n".join(f"\x1b[2K\x1b[7m{line}\x1b[m\x1b[K" for line in lines)
        self._write(("\x1b[H" if self._page is None else _CLEAR) + rows)
        self._page = None

    def invalidate(self) -> None:
        if self._page is not None:
            self._page = "\0"

    def give_back(self) -> None:
        if not self.borrowed:
            return
        output = self._output
        modes = "".join(f"\x1b[?{mode}l" for mode in (7, 25) if mode not in output.modes)
        leave = "\x1b8" if output.on_alternate_screen else "\x1b[?1049l"
        clear = "" if self._page is None else _CLEAR
        self._write(clear + output.scroll_region + modes + leave)
        self.borrowed, self._page = False, None

    def _borrow(self) -> None:
        if self.borrowed:
            return
        self.borrowed = True
        output = self._output
        # The alternate screen keeps the main one intact. Both ways save the cursor and its style.
        enter = "\x1b7" if output.on_alternate_screen else "\x1b[?1049h"
        # Twice, since an ESC that the program left pending could take the first as its own.
        colours = _DEFAULT_COLOURS if output.recoloured else ""
        self._write(END_STRING * 2 + enter + _NEUTRAL + colours)

    def _write(self, text: str) -> None:
        self._console.write(text.encode())
