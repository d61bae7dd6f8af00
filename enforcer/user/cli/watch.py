"""`enforcer watch`: a live view of the caller's runs, in which their questions are answered."""

import argparse
import contextlib
import signal
import sys
import time

from rich.console import Console as Display
from rich.live import Live

from enforcer.errors import EnforcerError
from enforcer.protocol import client
from enforcer.text import printable
from enforcer.user.cli import live_runs
from enforcer.user.cli.watch_page import OpenQuestion, Snapshot, page
from enforcer.user.lib.terminal.approval_prompt import QUIET_SECONDS
from enforcer.user.lib.terminal.console import Console
from enforcer.user.lib.terminal.keys import Key, KeyDecoder
from enforcer.user.lib.terminal.output_filter import PASTE_OFF, PASTE_ON
from enforcer.user.lib.terminal.streams import StreamLayout

_POLL_SECONDS = 0.25
_TIMEOUT_SECONDS = 2
_CHOICES: dict[str, tuple[client.Choice, str]] = {
    "y": ("once", "allowed once"),
    "r": ("run", "allowed for the run"),
    "n": ("no", "refused"),
}


def main(arguments: list[str]) -> int:
    argparse.ArgumentParser(
        prog="enforcer watch",
        description="Follow your runs, their grants, leases and refusals, and answer what a run "
        "that was started with --ask asks.",
    ).parse_args(arguments)
    live_runs.sockets()
    layout, display = StreamLayout(), Display(highlight=False, markup=False, emoji=False)
    if not layout.exclusive or display.is_dumb_terminal:
        raise EnforcerError("watch needs a terminal; scripts can read `enforcer ps --json`")
    console = Console(layout)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    console.make_raw(keep_newlines=True)
    console.write(PASTE_ON.encode())
    try:
        with Live(console=display, screen=True, auto_refresh=False) as screen:
            Watch(console, screen).run()
    finally:
        console.write(PASTE_OFF.encode())
        console.restore()
    return 0


class Watch:
    def __init__(self, console: Console, screen: Live) -> None:
        self._console = console
        self._screen = screen
        self._keys = KeyDecoder()
        self._runs: dict[str, live_runs.LiveRun] = {}
        self._snapshots: list[Snapshot] = []
        self._asked: OpenQuestion | None = None
        self._fits = False
        self._ignore_keys_until = 0.0
        self._status_line = ""
        self._picture: object = None

    def run(self) -> None:
        next_poll = 0.0
        while not self._console.hung_up:
            if time.monotonic() >= next_poll and self._keys.deadline is None:
                self._poll()
                self._draw()
                next_poll = time.monotonic() + _POLL_SECONDS
            wake = self._keys.deadline or next_poll
            if data := self._console.read(max(wake - time.monotonic(), 0)):
                self._keys.feed(data, time.monotonic())
            for key in self._keys.settled(time.monotonic()):
                if key.kind == "cancel" or (key.typed and key.text == "q"):
                    return
                if self._press(key):
                    next_poll = 0

    def _poll(self) -> None:
        names = live_runs.sockets()
        for name in self._runs.keys() - names:
            self._runs.pop(name).close()
        self._snapshots = []
        for name in names:
            try:
                if name not in self._runs:
                    self._runs[name] = live_runs.LiveRun(name, _TIMEOUT_SECONDS)
                self._snapshots.append(_snapshot(name, self._runs[name]))
            except EnforcerError as error:
                if run := self._runs.pop(name, None):
                    run.close()
                if not isinstance(error, live_runs.RunEnded):
                    self._status_line = printable(str(error))
        self._snapshots.sort(key=lambda each: -each.status["started"])

    def _draw(self) -> None:
        waiting = [
            OpenQuestion(each, question) for each in self._snapshots for question in each.questions
        ]
        before = self._asked and self._asked.key, self._fits
        # The question on show stays until it is closed, whatever else arrives.
        waiting.sort(key=lambda each: (each.key != before[0], each.question["seconds_left"]))
        self._asked = waiting[0] if waiting else None
        shown, self._fits = page(self._screen.console, self._snapshots, waiting, self._status_line)
        picture = self._screen.console.render_lines(shown)
        if picture != self._picture:
            self._picture = picture
            self._screen.update(shown, refresh=True)
        if self._asked and (self._asked.key, self._fits) != before:
            # A key that was meant for the last question must not answer this one.
            self._ignore_keys_until = time.monotonic() + QUIET_SECONDS
            if self._asked.key != before[0]:
                self._screen.console.bell()

    def _press(self, key: Key) -> bool:
        if key.at < self._ignore_keys_until:
            self._ignore_keys_until = max(self._ignore_keys_until, key.at + QUIET_SECONDS)
            return False
        if not (self._asked and key.typed and key.text.lower() in _CHOICES):
            return False
        choice, done = _CHOICES[key.text.lower()]
        if choice != "no" and not self._fits:
            return False
        (name, number), accepted = self._asked.key, False
        with contextlib.suppress(EnforcerError):
            reply = self._runs[name].ask({"type": "answer", "id": number, "choice": choice})
            accepted = reply["accepted"]
        outcome = done if accepted else "no longer waiting"
        self._status_line = printable(f"{outcome}: {self._asked.question['selection']}")
        self._asked = None
        return True


def _snapshot(name: str, run: live_runs.LiveRun) -> Snapshot:
    """The first page of each list is more than a screen holds."""
    status = run.ask({"type": "status"})
    return Snapshot(
        name,
        status,
        run.ask({"type": "grants"})["items"] if status["grants"] else [],
        run.ask({"type": "leases"})["items"] if status["leases"] else [],
        run.ask({"type": "refusals"})["items"] if status["refusals"] else [],
        run.ask({"type": "questions"})["items"] if status["questions"] else [],
    )
