"""Tells the user of a long wait for one of the run's processes, and ends a hopeless one.

They work with the user's rights on the user's files. They can be stopped, and those can hang.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from enforcer import clock
from enforcer.service.monitor import stalls
from enforcer.service.monitor.event_loop import EventLoop
from enforcer.service.monitor.launcher_client import Launcher
from enforcer.text import quoted

# How long they may all do nothing.
USUAL_SECONDS = 10.0
HURRIED_SECONDS = 3.0
_SPENT_SECONDS = 1.0  # once one has been given up, since the next is likely to meet the same
_TELL_SECONDS = 2.0
_TELL_ANYWAY_SECONDS = 10.0  # with no cause to name, as on a machine that is merely busy
_SEARCHING_NANOSECONDS = 10**9
_REVIEW_SECONDS = 0.25


@dataclass(eq=False)
class Wait:
    pid: int
    subject: str  # such as "the launch"
    give_up: Callable[[str], object]  # given why, as words to follow the subject
    limit: float = float("inf")  # in seconds, however busy it is
    may_idle: bool = False  # only `limit` and the user end it
    began: float = field(default_factory=clock.now)
    is_told: bool = False


class Watchdog:
    def __init__(self, launcher: Launcher, loop: EventLoop, say: Callable[[str], None]) -> None:
        self._launcher = launcher
        self.say = say
        self._loop = loop
        self._waits: set[Wait] = set()
        self._idle_seconds = USUAL_SECONDS
        self._progress, self._progress_at = 0, 0.0
        self._is_reviewing = False

    def begin(self, wait: Wait) -> Wait:
        self._waits.add(wait)
        self._progress_at = clock.now()
        if not self._is_reviewing:
            self._is_reviewing = True
            self._loop.later(_REVIEW_SECONDS, self._review)
        return wait

    def end(self, wait: Wait | None) -> None:
        if wait:
            self._waits.discard(wait)

    def hurry(self) -> None:
        self._idle_seconds = min(self._idle_seconds, HURRIED_SECONDS)

    def expect_the_worst(self) -> None:
        self._idle_seconds = _SPENT_SECONDS

    def interrupt(self) -> None:
        """Only what the user knows of is given up: a Ctrl-C may have been meant for the command."""
        self.hurry()
        for wait in [each for each in self._waits if each.is_told]:
            self.expect_the_worst()
            self._give_up(wait, "was interrupted")

    def _review(self) -> None:
        self._is_reviewing = bool(self._waits)
        if not self._waits:
            return
        self._loop.later(_REVIEW_SECONDS, self._review)
        now, waits = clock.now(), sorted(self._waits, key=lambda wait: wait.began)
        # Together, since one may wait for another's turn.
        progress = sum(stalls.processor_time(each.pid) for each in waits if not each.may_idle)
        if progress != self._progress:
            self._progress, self._progress_at = progress, now
        for wait in waits:
            if now >= wait.began + wait.limit:
                self._give_up(wait, "took too long")
            elif now >= self._progress_at + self._idle_seconds and not wait.may_idle:
                self._give_up(wait, "was stuck")
            elif now >= wait.began + _TELL_SECONDS and not wait.is_told:
                self._tell(wait, now - wait.began)

    def _tell(self, wait: Wait, seconds: float) -> None:
        is_busy = stalls.processor_time(wait.pid) >= _SEARCHING_NANOSECONDS
        if obstacle := stalls.obstacle(self._launcher, wait.pid):
            doing = f"waits for {obstacle}"
        elif is_busy and (directory := stalls.open_directory(self._launcher, wait.pid)):
            doing = f"is looking through many files, now in {quoted(directory)}"
        elif seconds >= _TELL_ANYWAY_SECONDS:
            doing = "is taking long"
        else:
            return
        wait.is_told = True
        self.say(f"{wait.subject} {doing}; Ctrl-C gives up")

    def _give_up(self, wait: Wait, why: str) -> None:
        if wait in self._waits:
            self._waits.remove(wait)
            wait.give_up(why + stalls.while_waiting(self._launcher, wait.pid))
