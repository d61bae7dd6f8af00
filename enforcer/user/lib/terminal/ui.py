"""enforcer's own interface in a run's terminal: typed selections, notices and approvals."""

import time
from collections.abc import Callable

from enforcer.text import printable
from enforcer.user.lib.terminal.approval_prompt import ApprovalPrompt
from enforcer.user.lib.terminal.console import Console
from enforcer.user.lib.terminal.keys import Key, KeyDecoder
from enforcer.user.lib.terminal.output_filter import OutputFilter
from enforcer.user.lib.terminal.screen import Screen
from enforcer.user.lib.terminal.typed_selections import InputLine, TypedSelection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import client

BANNER_SECONDS = 1.5
# Enter waits for the monitor, so that the grant is in force before the program acts on the line.
ANSWER_SECONDS = 3.0
MAX_SELECTION = 8192
_MAX_REJECTIONS_SHOWN = 3


class TerminalUi:
    def __init__(
        self,
        console: Console,
        output: OutputFilter,
        send: Callable[["client.ToMonitor"], None],
        redraw: Callable[[], None],
    ) -> None:
        self.keys = KeyDecoder()
        self._console = console
        self._output = output
        self._send = send
        self._redraw = redraw
        self._screen = Screen(console, output)
        self._line = InputLine()
        self._unanswered = 0
        self._answer_by: float | None = None
        self._banner: list[str] = []
        self._banner_until: float | None = None
        self._asks: dict[int, list[str]] = {}
        self._prompt: ApprovalPrompt | None = None
        # From a prompt's start until the program has the screen again.
        self._owns_keys = False

    @property
    def holds_output(self) -> bool:
        return self._screen.borrowed

    @property
    def holds_input(self) -> bool:
        return self._answer_by is not None or self.keys.enter_pending

    def deadlines(self) -> list[float | None]:
        ignore_keys_until = self._prompt.ignore_keys_until if self._prompt else None
        return [self.keys.deadline, self._answer_by, self._banner_until, ignore_keys_until]

    def take_input(self, data: bytes, now: float, *, untrusted: bool = False) -> bool:
        """Returns whether the program may have this input too."""
        self.keys.feed(data, now, untrusted=untrusted)
        return not self._owns_keys

    def handle(self, message: "client.ForUser", now: float) -> None:
        match message["type"]:
            case "granted" | "not-granted":
                self._tell(message["text"], now, after_typing=self._answer_by is not None)
                self._unanswered = max(self._unanswered - 1, 0)
                if not self._unanswered:
                    self._answer_by = None
            case "notice":
                self._tell(message["text"], now, is_unprompted=True)
            case "ask":
                self._asks[message["id"]] = message["lines"]
            case "ask-closed":
                if self._prompt and message["id"] == next(iter(self._asks)):
                    self._prompt = None
                    # Keys stay ours a little longer: the user may be half-way through an answer.
                    self._tell("that request was answered elsewhere or timed out", now)
                self._asks.pop(message["id"], None)

    def advance(self, now: float, *, attended: bool) -> None:
        """Does what is due. `attended` means that the terminal is raw and ours alone."""
        for key in self.keys.settled(now):
            if attended:
                self._press(key, now)
        if self._answer_by is not None and now >= self._answer_by:
            self._answer_by = None
            self._tell("the selection is not confirmed yet", now, after_typing=True)
        if self._banner_until is not None and now >= self._banner_until:
            self._banner, self._banner_until = [], None
        if attended and self._asks and not self._prompt and self._banner_until is None:
            self._open_prompt(now)
        if self._prompt:
            self._prompt.tick(now)
            self._screen.show_page(self._prompt.render(*self._console.size(), len(self._asks) - 1))
        elif self._banner:
            if self._banner_until is None:
                self._show_banner(now)
        elif self._screen.borrowed:
            damaged = self._owns_keys or self._output.on_alternate_screen
            self.withdraw()
            if damaged:
                self._redraw()

    def resized(self) -> None:
        self._screen.invalidate()

    def withdraw(self) -> None:
        """Gives the screen and keyboard back. An open request is shown again when we resume."""
        if self._owns_keys:
            self._discard_input()
        self._screen.give_back()
        self._prompt, self._owns_keys = None, False
        self._banner, self._banner_until = [], None

    def forget_line(self, now: float) -> None:
        """Invalidates the line so far, since keys may have been pressed that we did not see."""
        self._line.press(Key("edit", "", False, now))

    def _press(self, key: Key, now: float) -> None:
        if self._prompt:
            if choice := self._prompt.press(key):
                identifier = next(iter(self._asks))
                del self._asks[identifier]
                self._prompt = None
                self._send({"type": "answer", "id": identifier, "choice": choice})
        elif not self._owns_keys:
            if key.typed and self._banner_until is not None:
                self._banner, self._banner_until = [], None  # The user has moved on.
            self._submit(self._line.press(key), now)

    def _submit(self, selections: list[TypedSelection], now: float) -> None:
        rejected = [found for found in selections if found.rejection]
        for found in rejected[:_MAX_REJECTIONS_SHOWN]:
            self._tell(
                f"not granted: [[{found.selection}]]: {found.rejection}", now, after_typing=True
            )
        for found in selections:
            if found.rejection:
                continue
            if len(found.selection) > MAX_SELECTION:
                complaint = f"not granted: a selection is longer than {MAX_SELECTION} characters"
                self._tell(complaint, now, after_typing=True)
                continue
            place = f"typed at {time.strftime('%H:%M:%S')}, characters {found.first}-{found.last}"
            self._send(
                {
                    "type": "grant",
                    "channel": "terminal",
                    "selection": found.selection,
                    "place": place,
                }
            )
            self._unanswered += 1
            self._answer_by = now + ANSWER_SECONDS

    def _tell(
        self, text: str, now: float, *, after_typing: bool = False, is_unprompted: bool = False
    ) -> None:
        line = f"enforcer: {printable(text)}"
        output = self._output
        # A program that repaints would wipe out a line of ours, and lose count of its own.
        repaints = (after_typing or is_unprompted) and (output.repaints or 25 not in output.modes)
        if self._console.raw and (self._screen.borrowed or output.on_alternate_screen or repaints):
            self._banner = [*self._banner[-7:], line]
            if not self._prompt:
                self._show_banner(now)
        elif after_typing:
            self._screen.add_line(line, before="\r\n")  # The echo of Enter ends it.
        else:
            self._screen.add_line(line, after="\r\n")

    def _show_banner(self, now: float) -> None:
        self._screen.show_banner(self._banner)
        self._banner_until = self._banner_until or now + BANNER_SECONDS

    def _open_prompt(self, now: float) -> None:
        self._discard_input()
        self.forget_line(now)
        self._owns_keys = True
        self._screen.invalidate()
        self._prompt = ApprovalPrompt(next(iter(self._asks.values())), now)

    def _discard_input(self) -> None:
        # Read, not flushed: the decoder must see where a paste or a reply begins.
        for _ in range(256):
            if not (data := self._console.read()):
                break
            self.keys.feed(data, time.monotonic(), untrusted=True)
        self.keys.settled(float("inf"))
