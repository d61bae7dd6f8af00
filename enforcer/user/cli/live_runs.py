"""Finds the caller's running runs, and talks to each on its own control socket."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any, Literal, Self, overload

from enforcer import locations, rootless
from enforcer.errors import EnforcerError
from enforcer.journal import runs
from enforcer.kernel.files import reopening_path
from enforcer.protocol import client, control
from enforcer.protocol.connecting import connect
from enforcer.protocol.wire import Channel, ChannelClosed
from enforcer.text import quoted
from enforcer.user.cli import sudo

_TIMEOUT_SECONDS = 90


class RunEnded(EnforcerError):
    """The run has ended."""


class LiveRun:
    def __init__(self, path: str, timeout: float = _TIMEOUT_SECONDS) -> None:
        """`path` is one of `sockets()`."""
        place, name = os.path.split(path)
        self.id = _run_id(path)
        try:
            directory = os.open(place, os.O_PATH)
            try:
                # By descriptor, since the whole path may be too long for a socket's address.
                self.channel = connect(f"{reopening_path(directory)}/{name}")
            finally:
                os.close(directory)
        except (FileNotFoundError, ConnectionRefusedError):
            raise RunEnded(f"run {self.id} has ended") from None
        except OSError as error:
            raise EnforcerError(f"cannot reach run {self.id}: {error.strerror}") from error
        self.channel.socket.settimeout(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.channel.close()

    @overload
    def ask(self, request: control.GetStatus) -> control.Status: ...
    @overload
    def ask(self, request: control.ListGrants) -> control.GrantPage: ...
    @overload
    def ask(self, request: control.ListRefusals) -> control.RefusalPage: ...
    @overload
    def ask(self, request: control.ListQuestions) -> control.QuestionPage: ...
    @overload
    def ask(self, request: client.Answer) -> control.AnswerReply: ...
    def ask(self, request: control.Request) -> Any:
        self._send(request)
        return self._receive()

    @overload
    def ask_and_drop_root(self, request: control.GetStatus) -> control.Status: ...
    @overload
    def ask_and_drop_root(
        self, request: control.Grant | control.Revoke
    ) -> control.GrantsChanged: ...
    def ask_and_drop_root(self, request: control.Request) -> Any:
        """For a command that will connect to no other run, and so no longer needs root."""
        self._send(request)
        drop_root([self])
        return self._receive()

    def add_credential(self, source: control.CredentialSource) -> control.CredentialAdded:
        ours, theirs = Channel.pair()
        with contextlib.suppress(ChannelClosed), ours.socket:
            with theirs.socket:
                self.channel.send(control.AddCredential(type="credential"), [theirs.fileno()])
            ours.socket.settimeout(_TIMEOUT_SECONDS)
            ours.send(source)
        try:
            added: control.CredentialAdded = self._receive()
        except RunEnded as error:
            raise RunEnded(f"{error}, or was started by a release that cannot do this") from None
        return added

    def request_status(self) -> None:
        """Call `receive_status` next. In between, the caller can ask other runs and drop root."""
        self._send({"type": "status"})

    def receive_status(self) -> control.Status:
        status: control.Status = self._receive()
        return status

    def all_grants(self, kind: Literal["grants", "leases"]) -> list[control.GrantInfo]:
        items: list[control.GrantInfo] = []
        while page := self.ask({"type": kind, "start": len(items)})["items"]:
            items += page
        return items

    def all_questions(self) -> list[control.Question]:
        items: list[control.Question] = []
        while page := self.ask({"type": "questions", "start": len(items)})["items"]:
            items += page
        return items

    def _send(self, request: control.Request) -> None:
        # A monitor that refuses us says why and hangs up. Its reason can still be read.
        with contextlib.suppress(ChannelClosed):
            self.channel.send(request)

    def _receive(self) -> Any:
        """Raises EnforcerError if the reply is a `control.Error`."""
        try:
            reply = self.channel.receive()
        except ChannelClosed as error:
            if isinstance(error.__cause__, TimeoutError):
                raise EnforcerError(f"run {self.id} does not answer") from None
            raise RunEnded(f"run {self.id} has ended") from None
        if "error" in reply:
            raise EnforcerError(reply["error"])
        return reply


def drop_root(asked: Sequence[LiveRun], timeout: float = _TIMEOUT_SECONDS) -> None:
    """Under sudo, call it before reading any reply, since replies hold text that a run chose."""
    if (uid := sudo.caller()) is not None:
        sudo.drop_root(uid, [run.channel for run in asked], timeout)


def sockets() -> list[str]:
    """The control sockets of the caller's runs, or for root of all but rootless runs. A monitor
    that was killed leaves a dead socket behind."""
    if os.path.exists(locations.RUN_SOCKET):
        raise EnforcerError(
            "only the user can do this, from outside the run; in here, see `enforcer lease`"
        )
    beside = [locations.control_socket(), *([rootless.control_socket()] if os.getuid() else [])]
    return [path for socket in dict.fromkeys(beside) for path in _sockets_in(f"{socket}.runs")]


def find(name: str) -> LiveRun:
    """By id, unique prefix or `last`, which never falls back to an older run."""
    live, prefix = sockets(), name.strip().lower()
    matching = [each for each in live if prefix and _run_id(each).startswith(prefix)]
    if len(matching) != 1:
        run = runs.find(runs.own_states(), prefix).id
        matching = [each for each in live if _run_id(each) == run]
        if not matching:
            others = "; `enforcer ps` lists those that are running" if live else ""
            raise RunEnded(f"run {run} has ended{others}")
    return LiveRun(matching[0])


def _run_id(socket: str) -> str:
    return os.path.basename(socket).partition(".")[0]


def _sockets_in(directory: str) -> list[str]:
    try:
        paths = [f"{directory}/{name}" for name in os.listdir(directory)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise EnforcerError(f"cannot read {quoted(directory)}: {error.strerror}") from error
    return sorted(path for path in paths if os.access(path, os.W_OK))
