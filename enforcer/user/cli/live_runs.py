"""Finds the caller's running runs, and talks to each on its own control socket."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Self

from enforcer import locations
from enforcer.errors import EnforcerError
from enforcer.journal import runs
from enforcer.kernel.files import reopening_path
from enforcer.protocol.wire import LARGE, Channel, ChannelClosed, Message
from enforcer.text import quoted
from enforcer.user.cli import sudo

_PATIENCE_SECONDS = 90


class Gone(EnforcerError):
    """The run has ended."""


class LiveRun:
    def __init__(self, name: str, patience: float = _PATIENCE_SECONDS) -> None:
        """`name` is one of `sockets()`."""
        self.id = name.partition(".")[0]
        try:
            directory = os.open(_directory(), os.O_PATH)
            try:
                # By descriptor, since the whole path may be too long for a socket's address.
                self.channel = Channel.connect(f"{reopening_path(directory)}/{name}", LARGE)
            finally:
                os.close(directory)
        except (FileNotFoundError, ConnectionRefusedError):
            raise Gone(f"run {self.id} has ended") from None
        except OSError as error:
            raise EnforcerError(f"cannot reach run {self.id}: {error.strerror}") from error
        self.channel.socket.settimeout(patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.channel.close()

    def ask(self, kind: str, **members: object) -> Message:
        self.send(kind, **members)
        return self.reply()

    def ask_last(self, kind: str, **members: object) -> Message:
        """For a command that will reach no further run, and so needs root no longer."""
        self.send(kind, **members)
        drop_root([self])
        return self.reply()

    def send(self, kind: str, **members: object) -> None:
        # A refusal comes unasked, and can still be read once the monitor has hung up.
        with contextlib.suppress(ChannelClosed):
            self.channel.send({"type": kind, **members})

    def reply(self) -> Message:
        try:
            reply = self.channel.receive()
        except ChannelClosed as error:
            if isinstance(error.__cause__, TimeoutError):
                raise EnforcerError(f"run {self.id} does not answer") from None
            raise Gone(f"run {self.id} has ended") from None
        if "error" in reply:
            raise EnforcerError(reply["error"])
        return reply

    def fetch(self, kind: str) -> Iterator[Message]:
        count = 0
        while page := self.ask(kind, start=count)["items"]:
            count += len(page)
            yield from page


def drop_root(asked: Sequence[LiveRun], patience: float = _PATIENCE_SECONDS) -> None:
    """Under sudo, before the replies are read: they hold words that a run chose."""
    if (uid := sudo.caller()) is not None:
        sudo.drop_root(uid, [run.channel for run in asked], patience)


def sockets() -> list[str]:
    """Of the caller's runs, or of all for root. A monitor that was killed leaves a dead one."""
    if os.path.exists(locations.RUN_SOCKET):
        raise EnforcerError(
            "only the user can do this, from outside the run; in here, see `enforcer lease`"
        )
    try:
        names = os.listdir(_directory())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise EnforcerError(f"cannot read {quoted(_directory())}: {error.strerror}") from error
    return sorted(name for name in names if os.access(f"{_directory()}/{name}", os.W_OK))


def find(name: str) -> LiveRun:
    """By id, unique prefix or `last`, which never falls back to an older run."""
    live, prefix = sockets(), name.strip().lower()
    matching = [each for each in live if prefix and each.partition(".")[0].startswith(prefix)]
    if len(matching) != 1:
        run = runs.find(locations.state_directory(), prefix).id
        matching = [each for each in live if each.startswith(f"{run}.")]
        if not matching:
            others = "; `enforcer ps` lists those that are running" if live else ""
            raise Gone(f"run {run} has ended{others}")
    return LiveRun(matching[0])


def _directory() -> str:
    return locations.control_socket() + ".runs"
