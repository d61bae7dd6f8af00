"""One approval, asked in the run's own terminal. No I/O.

The program can draw a perfect copy of this, or tell the user which key to press next. So no fixed
key allows anything: the user types a number that is drawn at random and shown only here, beside
what it would allow, while the program's output is held back.
"""

import os

from enforcer.text import printable
from enforcer.user.lib.terminal.keys import Key

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import client

QUIET_SECONDS = 0.5
_MAX_ENTRY = 8


class ApprovalPrompt:
    def __init__(self, lines: list[str], now: float) -> None:
        self._lines = [printable(line) for line in lines]
        self._shown_whole = False
        self._mistyped = False
        self._start(now)

    def _start(self, now: float) -> None:
        once, offset = divmod(int.from_bytes(os.urandom(8)) % (900 * 899), 899)
        self._once, self._run = str(100 + once), str(100 + (once + 1 + offset) % 900)
        self._entry = ""
        # Keys count only after a pause, so the rest of a sentence cannot land here.
        self.ignore_keys_until: float | None = now + QUIET_SECONDS

    def tick(self, now: float) -> None:
        if self.ignore_keys_until is not None and now >= self.ignore_keys_until:
            self.ignore_keys_until = None

    def press(self, key: Key) -> "client.Choice | None":
        """Returns the user's choice, if this key completed one."""
        if self.ignore_keys_until is not None and key.at < self.ignore_keys_until:
            self.ignore_keys_until = max(self.ignore_keys_until, key.at + QUIET_SECONDS)
        elif not key.typed:
            self._entry = ""
        elif key.kind == "cancel":
            return "no"
        elif key.kind == "text":
            self._entry = (self._entry + printable(key.text))[:_MAX_ENTRY]
        elif key.kind == "backspace":
            self._entry = self._entry[:-1]
        elif key.kind == "enter" and self._entry:
            choices: dict[str, client.Choice] = {"n": "no", "no": "no"}
            if self._shown_whole:
                choices |= {self._once: "once", self._run: "run"}
            if choice := choices.get(self._entry.strip().lower()):
                return choice
            self._mistyped = True
            self._start(key.at)
        return None

    def render(self, rows: int, columns: int, waiting: int) -> list[str]:
        """What to show. Nothing can be allowed that does not fit on the screen."""
        title = "enforcer: the run asks for approval" + (f" ({waiting} more)" if waiting else "")
        question = [title, "", *(f"  {line}" for line in self._lines), ""]
        options = [f"  {self._once}  allow once", f"  {self._run}  allow for this run"]
        hint = "Not a choice; the numbers are new." if self._mistyped else "Type one, then Enter."
        ending = ["  n    refuse", "", hint]
        height = sum(_rows(line, columns) for line in question + options + ending) + 1
        self._shown_whole = height <= rows
        if not self._shown_whole:
            question = [title, ""]
            options = ["It does not fit here: enlarge the window, or answer in `enforcer watch`."]
        return [*question, *options, *ending, "" if self.ignore_keys_until else f"> {self._entry}"]


def _rows(line: str, columns: int) -> int:
    """An upper bound: any non-ASCII letter may be two cells wide, and may wrap one cell early."""
    if line.isascii():
        return max(-(-len(line) // columns), 1)
    return -(-sum(1 if c.isascii() else 2 for c in line) // max(columns - 1, 1))
