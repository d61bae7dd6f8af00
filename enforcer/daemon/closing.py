"""Has each run closed, by a child with the user's rights: at its end, or at the next launch.

A locked file, named after the run, stands for the work that is still to be done.
"""

import contextlib
import fcntl
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from enforcer import clock, locations
from enforcer.daemon import identity, sandboxes
from enforcer.daemon.identity import Identity
from enforcer.daemon.ledger import Ledger
from enforcer.guard import closing, waiting
from enforcer.guard.findings import Finding
from enforcer.undo import store
from enforcer.wire import Channel, ChannelClosed, Message

_PATIENCE_SECONDS = 120
_MAX_FINDINGS = 50_000
_FINDING = TypeAdapter(Finding)


class Closing:
    def __init__(self, user: Identity, run: str) -> None:
        self._user = user
        self._state = Path(locations.state_directory())
        self._marks = sandboxes.private_directory(self._state / "unclosed" / str(user.uid))
        _, self._mark = sandboxes.new_log(self._marks, run)

    def catch_up(self, cwd: str) -> list[str]:
        """Close the runs whose monitors were killed. Returns what to tell the user."""
        lines: list[str] = []
        for mark in self._marks.iterdir():
            with contextlib.suppress(FileNotFoundError, BlockingIOError), mark.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                said, is_done = self._ask(mark, lambda run: closing.close_abandoned(run, cwd))
                lines += map(str, said) if is_done else [_unfinished(mark.name)]
        return lines

    def close(self, ledger: Ledger) -> None:
        said, is_done = self._ask(self._mark, closing.close)
        with contextlib.suppress(ValidationError):
            for finding in map(_FINDING.validate_python, said):
                ledger.recorder.found(ledger.state, finding)
        if not is_done:
            ledger.recorder.summary.alerts.append(_unfinished(self._mark.name))

    def _ask(
        self, mark: Path, work: Callable[[Path], Iterable[object]]
    ) -> tuple[list[object], bool]:
        directory = store.location(self._state, self._user.uid, mark.name)
        said: list[object] = []
        is_done = not os.path.lexists(directory / waiting.DIRECTORY)

        def child() -> None:
            identity.become(self._user)
            for item in work(directory):
                theirs.send({"item": item})
            theirs.send({"type": "done"})

        if not is_done:
            ours, theirs = Channel.pair()
            pid = identity.spawn("enforcer-close", child, keep=[], report=theirs)
            theirs.close()
            for message in _messages(ours):
                is_done = message.get("type") == "done"
                if "item" not in message or len(said) >= _MAX_FINDINGS:
                    break
                said.append(message["item"])
            ours.close()
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, os.WNOHANG)
        if is_done:
            mark.unlink(missing_ok=True)
        return said, is_done


def _messages(channel: Channel) -> Iterator[Message]:
    """Not for ever: the user can stop the process, and its file system can hang."""
    deadline = clock.now() + _PATIENCE_SECONDS
    with contextlib.suppress(ChannelClosed):
        while (left := deadline - clock.now()) > 0:
            channel.socket.settimeout(left)
            yield channel.receive()


def _unfinished(run: str) -> str:
    return f"the check of what run {run} left did not finish; to repeat it: enforcer accept {run}"
