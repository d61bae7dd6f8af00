"""Short-lived processes that work for the monitor, which has no right to the user's files."""

import os
import signal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from enforcer.protocol import cleanup
from enforcer.protocol.launcher import Name
from enforcer.protocol.mounts import LiveMount
from enforcer.protocol.wire import Message
from enforcer.service.monitor.event_loop import Connection, EventLoop
from enforcer.service.monitor.launcher_client import Launcher, LockFile
from enforcer.service.monitor.watchdog import Wait, Watchdog

_LIMIT_SECONDS = 120
_MAX_ITEMS = 50_000


class Job(NamedTuple):
    subject: str  # what the user is told that it is
    order: cleanup.Order
    descriptors: Sequence[int] = ()


class Result(NamedTuple):
    items: list[object]
    failure: str | None  # words to follow the subject


class Helper:
    """One order, and what comes of it. Closing its connection gives it up."""

    def __init__(self, launcher: Launcher, pid: int, connection: Connection) -> None:
        self.pid = pid
        self.connection = connection
        self.is_done = False
        self.error: str | None = None  # in the helper's own words
        self.on_item: Callable[[Any], None] = lambda _: None
        self.on_end: Callable[[], None] = lambda: None
        self._launcher = launcher
        connection.listen(self._hear, self._closed)

    def _hear(self, message: Message) -> None:
        if "item" in message:
            self.on_item(message["item"])
            return
        self.is_done = message.get("type") == "done"
        self.error = None if self.is_done else str(message.get("message"))
        self.connection.close()

    def _closed(self) -> None:
        if not self.is_done:
            self._launcher.tell("signal", self.pid, signal.SIGKILL)
        self.on_end()


class Helpers:
    def __init__(self, launcher: Launcher, loop: EventLoop, watchdog: Watchdog) -> None:
        self._launcher = launcher
        self._loop = loop
        self._watchdog = watchdog

    def spawn(
        self,
        request: tuple[Name, *tuple[int, ...]],
        order: cleanup.Order | LiveMount,
        descriptors: Sequence[int] = (),
    ) -> Helper:
        """`request` is what the launcher is asked. Raises OSError."""
        pid, channel = self._launcher.start(*request)
        helper = Helper(self._launcher, pid, self._loop.connect(channel, "worker"))
        helper.connection.send(order, descriptors)
        return helper

    def start(self, job: Job, then: Callable[[Result], None]) -> None:
        """Has the cleanup helper do it, under the watchdog's eye."""
        try:
            helper = self.spawn(("start-cleanup",), job.order, job.descriptors)
        except OSError as error:
            then(Result([], f"could not be started: {error.strerror}"))
            return
        items, failures = list[object](), ["did not finish"]

        def give_up(why: str) -> None:
            failures.append(why)
            helper.connection.close()

        wait = self._watchdog.begin(Wait(helper.pid, job.subject, give_up, _LIMIT_SECONDS))

        def take(item: object) -> None:
            items.append(item)
            if len(items) > _MAX_ITEMS:
                helper.connection.close()

        def ended() -> None:
            self._watchdog.end(wait)
            then(Result(items, None if helper.is_done else failures[-1]))

        helper.on_item, helper.on_end = take, ended

    def do(self, job: Job) -> Result:
        """The monitor's loop goes on meanwhile, so this is not for use from inside it."""
        results: list[Result] = []
        self.start(job, results.append)
        self._loop.run_until(lambda: bool(results))
        return results[0]


def sweeping(log: LockFile) -> Job | None:
    """None if the log lists nothing."""
    job = Job("the clearing up of unfinished saves", cleanup.Sweep(), [log.descriptor])
    return job if os.fstat(log.descriptor).st_size else None
