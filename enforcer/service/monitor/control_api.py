"""A run's own control socket, for `ps`, `watch`, `grant` and the like. It outlives the daemon."""

import contextlib
import os
import socket
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Literal

from pydantic import Field

from enforcer import clock
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import MAIN_HOLDER
from enforcer.errors import EnforcerError
from enforcer.protocol import control
from enforcer.protocol.launcher import CONTROL_SOCKET
from enforcer.protocol.messages import Directory, Model, one_of
from enforcer.protocol.plan import Plan
from enforcer.protocol.planner import CredentialTaken
from enforcer.protocol.wire import Channel, ChannelClosed, Message
from enforcer.service.monitor import listings
from enforcer.service.monitor.approvals import Answer, Approvals
from enforcer.service.monitor.event_loop import Connection
from enforcer.service.monitor.granting import Granting, Result
from enforcer.service.monitor.listings import ListGrants, ListRefusals
from enforcer.service.monitor.live_credentials import LiveCredentials
from enforcer.service.monitor.sandbox_lifecycle import Run

MAX_CONNECTIONS = 64
_MAX_PROGRAM = 200


class GetStatus(Model):
    type: Literal["status"]


class ListQuestions(Model):
    type: Literal["questions"]
    start: int = Field(default=0, ge=0)


class Grant(Model):
    type: Literal["grant"]
    selection: str
    cwd: Directory


class Revoke(Model):
    type: Literal["revoke"]
    id: str | None = None


class AddCredential(Model):
    type: Literal["credential"]


_REQUEST = one_of(
    GetStatus | ListGrants | ListRefusals | ListQuestions | Grant | Revoke | AddCredential | Answer
)


class ControlApi:
    def __init__(
        self,
        run: Run,
        plan: Plan,
        granting: Granting,
        approvals: Approvals,
        credentials: LiveCredentials,
        listener: int,
    ) -> None:
        self._run = run
        self._plan = plan
        self._granting = granting
        self._approvals = approvals
        self._credentials = credentials
        self._started = time.time()
        self._connections: set[Connection] = set()
        self._listener = socket.socket(fileno=listener)
        self._listener.setblocking(False)

    def serve(self) -> None:
        """Until now, callers have waited for the command to start."""
        self._run.loop.watch(self._listener.fileno(), self._accept)

    def close(self) -> None:
        with contextlib.suppress(KeyError):  # the command never started
            self._run.loop.unwatch(self._listener.fileno())
        self._listener.close()
        self._run.launcher.tell("remove", CONTROL_SOCKET)

    def _accept(self) -> None:
        try:
            channel = Channel(self._listener.accept()[0])
        except OSError:
            return
        try:
            (caller,), _ = self._run.launcher.ask("identify", descriptors=[channel.fileno()])
            if caller not in (0, self._run.caller.user.uid):
                raise EnforcerError("this is another user's run")
            if len(self._connections) >= MAX_CONNECTIONS:
                raise EnforcerError(f"{MAX_CONNECTIONS} commands are already talking to this run")
        except (EnforcerError, OSError) as error:
            with contextlib.suppress(ChannelClosed):
                channel.send(control.Error(error=str(error)))
            channel.close()
            return
        self._connections.add(connection := self._run.loop.connect(channel))
        connection.listen(
            partial(self._answer, connection, caller), partial(self._connections.remove, connection)
        )

    def _answer(self, connection: Connection, caller: int, message: Message) -> None:
        request = _REQUEST.validate_python(message)
        by = f"by uid {caller} at {time.strftime('%H:%M:%S')}"

        def report(result: Result) -> None:
            described = listings.page(self._describe(result.grants))
            reply = control.GrantsChanged(
                grants=described, count=len(result.grants), notices=[*result.notices]
            )
            connection.send(control.Error(error=result.error) if result.error else reply)
            self._approvals.review()

        match request:
            case GetStatus():
                connection.send(self._status())
            case ListGrants():
                connection.send(control.GrantPage(items=listings.page(self._grants(request))))
            case ListRefusals():
                connection.send(control.RefusalPage(items=listings.page(self._refusals(request))))
            case ListQuestions():
                connection.send(control.QuestionPage(items=listings.page(self._questions(request))))
            case Grant():
                witness = Witness(Source.USER, "command", by, request.selection)
                self._granting.grant(witness, request.cwd, report)
            case Revoke():
                self._granting.revoke(request.id, caller, report)
            case AddCredential():
                self._add_credential(connection, Witness(Source.USER, "command", by, ""))
            case Answer():
                accepted = self._approvals.answer(request, f"in watch {by}")
                connection.send(control.AnswerReply(accepted=accepted))

    def _add_credential(self, connection: Connection, witness: Witness) -> None:
        def report(taken: CredentialTaken) -> None:
            added = control.CredentialAdded(
                name=taken.name, origin=taken.origin, notices=taken.notices
            )
            connection.send(control.Error(error=taken.error) if taken.error else added)

        source = connection.channel.take_descriptor()
        try:
            self._credentials.add(source, witness, report)
        finally:
            os.close(source)

    def _status(self) -> control.Status:
        state, plan = self._run.ledger.state, self._plan
        return {
            "run": self._run.id,
            "uid": self._run.caller.user.uid,
            "started": self._started,
            "program": plan.command[0][:_MAX_PROGRAM],
            "cwd": plan.cwd,
            "ask": plan.ask,
            "grants": len(state.grants) - len(state.ended),
            "leases": len(state.leases),
            "refusals": self._run.ledger.recorder.refusal_count,
            "questions": len(self._approvals.questions),
            "holders": [
                {
                    "holder": name,
                    "program": holder.plan.command[0][:_MAX_PROGRAM],
                    "parent": holder.parent.name if holder.parent else None,
                }
                for name, holder in self._run.sandboxes.items()
                if name != MAIN_HOLDER
            ],
        }

    def _refusals(self, request: ListRefusals) -> Iterator[control.Refusal]:
        newest_first = list(reversed(self._run.ledger.recorder.recent_refusals))
        for record in newest_first[request.start :]:
            yield {**listings.refusal(record), "holder": record["holder"]}

    def _questions(self, request: ListQuestions) -> Iterator[control.Question]:
        for each in self._approvals.questions[request.start :]:
            left = round(each.deadline - clock.now(), 1)
            yield {"id": each.id, "selection": each.text, "lines": each.lines, "seconds_left": left}

    def _grants(self, request: ListGrants) -> Iterator[control.GrantInfo]:
        state = self._run.ledger.state
        held = state.grants.values() if request.type == "grants" else state.leases.values()
        live = listings.in_order(each for each in held if each.id not in state.ended)
        return self._describe(live[request.start :])

    def _describe(self, held: Iterable[listings.GrantOrLease]) -> Iterator[control.GrantInfo]:
        state = self._run.ledger.state
        for each in held:
            yield {**listings.describe(state, each, absolute=True), "holder": each.holder}
