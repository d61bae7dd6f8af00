"""Work on the user's files that the monitor needs done. A child does it, as the user."""

import os
import signal
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from enforcer.privileged.launcher import identity
from enforcer.privileged.launcher.identity import Identity
from enforcer.protocol.wire import Channel, Message
from enforcer.service.monitor.event_loop import Line, Switchboard
from enforcer.service.monitor.watchdog import Patience, Wait

_LIMIT_SECONDS = 120
_MAX_ITEMS = 50_000


class Chore(NamedTuple):
    process: str  # its name
    subject: str  # what the user is told that it is
    work: Callable[[], Iterable[object] | None]
    keep: Collection[int] = ()  # descriptors


class Result(NamedTuple):
    items: list[object]
    failure: str | None  # words to follow the subject


class Chores:
    def __init__(self, user: Identity, board: Switchboard, patience: Patience) -> None:
        # Children that have exited or are about to, and that nobody will signal any more.
        self.departed: list[int] = []
        self._user = user
        self._board = board
        self._patience = patience

    def spawn(
        self,
        name: str,
        work: Callable[[Channel], None],
        keep: Collection[int],
        hear: Callable[[Message], None],
        ended: Callable[[], None],
    ) -> tuple[int, Line]:
        """A child that starts as root, and its line. Closing that gives the child up."""

        def closed() -> None:
            os.kill(pid, signal.SIGKILL)
            self.departed.append(pid)
            ended()

        ours, theirs = Channel.pair()
        try:
            pid = identity.spawn(name, lambda: work(theirs), keep, report=theirs)
        except OSError:
            ours.close()
            raise
        finally:
            theirs.close()
        return pid, self._board.connect(ours, hear, closed)

    def start(self, chore: Chore, then: Callable[[Result], None]) -> None:
        items: list[object] = []
        failure: str | None = "did not finish"

        def child(monitor: Channel) -> None:
            identity.become(self._user)
            for item in chore.work() or ():
                monitor.send({"item": item})
            monitor.send({"type": "done"})

        def hear(message: Message) -> None:
            nonlocal failure
            if "item" in message and len(items) < _MAX_ITEMS:
                items.append(message["item"])
                return
            if message.get("type") == "done":
                failure = None
            line.close()

        def give_up(why: str) -> None:
            nonlocal failure
            failure = why
            line.close()

        def ended() -> None:
            self._patience.end(wait)
            then(Result(items, failure))

        try:
            pid, line = self.spawn(chore.process, child, chore.keep, hear, ended)
        except OSError as error:
            then(Result([], f"could not be started: {error.strerror}"))
            return
        wait = self._patience.begin(Wait(pid, chore.subject, give_up, _LIMIT_SECONDS))

    def do(self, chore: Chore) -> Result:
        """The monitor's loop goes on meanwhile, so this is not for use from inside it."""
        results: list[Result] = []
        self.start(chore, results.append)
        self._board.run_until(lambda: bool(results))
        return results[0]

    def reap(self) -> bool:
        """True if none is left. One that is stuck in the kernel outlives a SIGKILL."""
        self.departed[:] = [pid for pid in self.departed if not os.waitpid(pid, os.WNOHANG)[0]]
        return not self.departed
