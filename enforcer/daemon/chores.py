"""Work on the user's files that the monitor needs done. A child does it, as the user."""

import os
import signal
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from enforcer.daemon import identity
from enforcer.daemon.identity import Identity
from enforcer.daemon.patience import Patience, Wait
from enforcer.daemon.switchboard import Switchboard
from enforcer.wire import Channel, Message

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

    def start(self, chore: Chore, then: Callable[[Result], None]) -> None:
        items: list[object] = []
        failure: str | None = "did not finish"

        def child() -> None:
            identity.become(self._user)
            for item in chore.work() or ():
                theirs.send({"item": item})
            theirs.send({"type": "done"})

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
            os.kill(pid, signal.SIGKILL)
            self.departed.append(pid)
            then(Result(items, failure))

        ours, theirs = Channel.pair()
        try:
            pid = identity.spawn(chore.process, child, chore.keep, report=theirs)
        except OSError as error:
            ours.close()
            then(Result([], f"could not be started: {error.strerror}"))
            return
        finally:
            theirs.close()
        line = self._board.connect(ours, hear, ended)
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
