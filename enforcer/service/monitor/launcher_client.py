"""The monitor's requests to its launcher, which answers each at once."""

import contextlib
import errno
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from enforcer.errors import EnforcerError
from enforcer.kernel.process import pidfd_open
from enforcer.protocol.launcher import Name, Refusal, Reply, Request
from enforcer.protocol.wire import Channel, ChannelClosed
from enforcer.service.monitor.event_loop import hang_up, is_readable

_DYING_SECONDS = 1


class Answer(NamedTuple):
    values: list[Any]
    descriptors: list[int]


class LockFile(NamedTuple):
    """Stands for work that is still to be done. If we die, the user's next run finds it."""

    number: int  # the launcher's
    kind: str  # "leftovers": a log to sweep; "unclosed": a run to close
    name: str
    descriptor: int


class Forked(NamedTuple):
    """A sandbox's broker and init, which wait to be told what to build."""

    pid: int  # the broker's
    broker: int
    for_gateway: int  # the other end of the broker's channel to the gateway
    init: int


class Launcher:
    def __init__(self, channel: Channel, seconds: float | None = None) -> None:
        """A launcher that takes longer than `seconds` to answer counts as dead."""
        self._channel = channel
        channel.socket.settimeout(seconds)

    def ask(self, name: Name, *numbers: int, descriptors: Sequence[int] = ()) -> Answer:
        """Raises OSError, or EnforcerError for a refusal that the user should read."""
        self.send(name, *numbers, descriptors=descriptors)
        return self.receive()

    def send(self, name: Name, *numbers: int, descriptors: Sequence[int] = ()) -> None:
        """The first half of `ask`."""
        try:
            self._channel.send(Request(name=name, numbers=[*numbers]), descriptors)
        except ChannelClosed:
            hang_up(self._channel)

    def receive(self) -> Answer:
        try:
            reply = cast(Reply | Refusal, self._channel.receive())
        except ChannelClosed as error:
            hang_up(self._channel)
            raise OSError(errno.ESRCH, "its launcher has died") from error
        if "values" in reply:
            values, count = cast(Reply, reply)["values"], cast(Reply, reply)["descriptors"]
            return Answer(values, [self._channel.take_descriptor() for _ in range(count)])
        if reply["errno"] is None:
            raise EnforcerError(reply["message"])
        raise OSError(reply["errno"], reply["message"])

    def tell(self, name: Name, *numbers: int) -> None:
        """For what has no remedy if it fails, such as signalling a process that has ended."""
        with contextlib.suppress(OSError):
            self.ask(name, *numbers)

    def who_died(self, child: str) -> str:
        """The planner and the gateway also die with the launcher."""
        return f"its {'launcher' if is_readable(self._channel.fileno()) else child} died"

    def start(self, name: Name, *numbers: int) -> tuple[int, Channel]:
        """Returns a new helper's pid, and the channel to it."""
        (pid,), (descriptor,) = self.ask(name, *numbers)
        return pid, Channel.from_descriptor(descriptor)

    def fork_sandbox(self) -> Forked:
        values, descriptors = self.ask("fork-sandbox")
        return Forked(*values, *descriptors)

    def new_log(self) -> LockFile:
        values, descriptors = self.ask("new-log")
        return LockFile(*values, *descriptors)

    def abandoned(self) -> list[LockFile]:
        """From this user's runs that were killed."""
        found = []
        while (answer := self.ask("adopt-abandoned")).values:
            found.append(LockFile(*answer.values, *answer.descriptors))
        return found

    def release(self, file: LockFile, *, is_done: bool) -> None:
        if is_done:
            self.tell("remove", file.number)
        os.close(file.descriptor)


def await_exit(pid: int) -> None:
    """Not for long: a process that is stuck in the kernel outlives a SIGKILL."""
    with contextlib.suppress(ProcessLookupError):
        is_readable(pidfd := pidfd_open(pid), _DYING_SECONDS)
        os.close(pidfd)
