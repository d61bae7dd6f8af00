"""A run's own control socket, for `ps`, `watch`, `grant` and `revoke`. It outlives the daemon."""

import contextlib
import os
import socket
import time
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from enforcer import clock, locations
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import MAIN_HOLDER
from enforcer.errors import EnforcerError
from enforcer.kernel.files import reopening_path
from enforcer.privileged.launcher import peers
from enforcer.protocol.messages import Directory, Model, one_of
from enforcer.protocol.plan import Plan
from enforcer.protocol.wire import Channel, ChannelClosed, Message
from enforcer.service.monitor import listings
from enforcer.service.monitor.approvals import Answer, Approvals
from enforcer.service.monitor.event_loop import Line
from enforcer.service.monitor.granting import Granting, Result
from enforcer.service.monitor.sandbox_lifecycle import Run
from enforcer.text import quoted

MAX_CONNECTIONS = 64
_MAX_PROGRAM = 200


class Status(Model):
    type: Literal["status"]


class Listing(Model):
    type: Literal["grants", "leases", "refusals", "questions"]
    start: int = Field(default=0, ge=0)


class Give(Model):
    type: Literal["grant"]
    selection: str
    cwd: Directory


class Revoke(Model):
    type: Literal["revoke"]
    id: str | None = None


_COMMAND = one_of(Status | Listing | Give | Revoke | Answer)


def open_directory() -> int:
    """Before the view is planned, which masks only what exists."""
    path = locations.control_socket() + ".runs"
    try:
        os.makedirs(path, 0o755, exist_ok=True)
        directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        raise EnforcerError(f"cannot make {quoted(path)}: {error.strerror}") from error
    status = os.fstat(directory)
    if status.st_uid != 0 or status.st_mode & 0o022:
        raise EnforcerError(f"{quoted(path)} must be root's, and closed to others' changes")
    return directory


class Controls:
    def __init__(
        self, run: Run, plan: Plan, granting: Granting, approvals: Approvals, directory: int
    ) -> None:
        self._run = run
        self._plan = plan
        self._granting = granting
        self._approvals = approvals
        self._directory = directory
        self._name = f"{run.id}.{os.getpid()}"
        self._started = time.time()
        self._lines: set[Line] = set()
        self._listener = socket.socket(socket.AF_UNIX)

    def open(self) -> None:
        self._remove_stale()
        # By descriptor, since the whole path may be too long for a socket's address.
        self._listener.bind(f"{reopening_path(self._directory)}/{self._name}")
        os.chmod(self._name, 0o600, dir_fd=self._directory)
        self._listener.listen()
        self._listener.setblocking(False)
        os.chown(self._name, self._run.user.uid, -1, dir_fd=self._directory)

    def serve(self) -> None:
        """Until now, callers have waited for the command to start."""
        self._run.board.watch(self._listener.fileno(), self._accept)

    def close(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._name, dir_fd=self._directory)

    def _remove_stale(self) -> None:
        for name in os.listdir(self._directory):
            if not os.path.exists(f"/proc/{name.partition('.')[2]}"):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=self._directory)

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        channel = Channel(connection)
        try:
            caller = peers.identify(connection).uid
            if caller not in (0, self._run.user.uid):
                raise EnforcerError("this is another user's run")
            if len(self._lines) >= MAX_CONNECTIONS:
                raise EnforcerError(f"{MAX_CONNECTIONS} commands are already talking to this run")
        except EnforcerError as error:
            with contextlib.suppress(ChannelClosed):
                channel.send({"error": str(error)})
            channel.close()
            return
        line: Line = self._run.board.connect(
            channel,
            lambda message: self._obey(line, caller, message),
            lambda: self._lines.remove(line),
        )
        self._lines.add(line)

    def _obey(self, line: Line, caller: int, message: Message) -> None:
        command = _COMMAND.validate_python(message)
        by = f"by uid {caller} at {time.strftime('%H:%M:%S')}"

        def report(result: Result) -> None:
            described = listings.page(self._describe(result.grants))
            reply = {"grants": described, "count": len(result.grants), "notices": result.notices}
            line.send({"error": result.error} if result.error else reply)
            self._approvals.review()

        match command:
            case Status():
                line.send(self._status())
            case Listing():
                line.send({"items": listings.page(self._list(command))})
            case Give():
                witness = Witness(Source.USER, "command", by, command.selection)
                self._granting.grant(witness, command.cwd, report)
            case Revoke():
                self._granting.revoke(command.id, caller, report)
            case Answer():
                line.send({"accepted": self._approvals.answer(command, f"in watch {by}")})

    def _status(self) -> Message:
        state, plan = self._run.ledger.state, self._plan
        return {
            "run": self._run.id,
            "uid": self._run.user.uid,
            "started": self._started,
            "program": plan.command[0][:_MAX_PROGRAM],
            "cwd": plan.cwd,
            "ask": plan.ask,
            "grants": len(state.grants) - len(state.ended),
            "leases": len(state.leases),
            "refusals": self._run.ledger.recorder.refusal_count,
            "questions": len(self._approvals.questions),
            "holders": [
                {"holder": name, "program": holder.plan.command[0][:_MAX_PROGRAM]}
                | {"parent": holder.parent and holder.parent.name}
                for name, holder in self._run.holders.items()
                if name != MAIN_HOLDER
            ],
        }

    def _list(self, listing: Listing) -> Iterable[Message]:
        state = self._run.ledger.state
        if listing.type == "refusals":
            newest_first = list(reversed(self._run.ledger.recorder.recent_refusals))
            return (
                {**listings.refusal(record), "holder": record["holder"]}
                for record in newest_first[listing.start :]
            )
        if listing.type == "questions":
            return (
                {"id": each.id, "selection": each.text, "lines": each.lines}
                | {"seconds_left": round(each.deadline - clock.now(), 1)}
                for each in self._approvals.questions[listing.start :]
            )
        held = state.grants.values() if listing.type == "grants" else state.leases.values()
        live = listings.in_order(each for each in held if each.id not in state.ended)
        return self._describe(live[listing.start :])

    def _describe(self, held: Iterable[Any]) -> Iterable[Message]:
        state = self._run.ledger.state
        return (
            {**listings.describe(state, each, absolute=True), "holder": each.holder}
            for each in held
        )
