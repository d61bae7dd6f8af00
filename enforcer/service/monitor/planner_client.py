"""The monitor may not look at the user's files or processes, so it asks the planner to."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable
from typing import cast

from enforcer.authority.sources import Witness
from enforcer.protocol.plan import Offer, View
from enforcer.protocol.planner import (
    FROM_PLANNER,
    CredentialTaken,
    Fitted,
    Resolve,
    Survey,
    TakeCredential,
)
from enforcer.protocol.processes import Describe, Described, ProcessInfo
from enforcer.protocol.wire import Channel, ChannelClosed, Message
from enforcer.service.monitor.event_loop import Connection, EventLoop, is_readable
from enforcer.service.monitor.launcher_client import Launcher
from enforcer.service.monitor.stalls import while_waiting

ANSWER_SECONDS = 30
_DESCRIBING_SECONDS = 2


class PlannerClient:
    def __init__(self, launcher: Launcher, loop: EventLoop, pid: int, planner: Connection) -> None:
        self.pid = pid
        self.connection = planner
        self._launcher = launcher
        self._loop = loop
        self._ids = itertools.count(1)
        self._waiting: dict[int, Callable[[Fitted], None]] = {}
        self._taking: dict[int, Callable[[CredentialTaken], None]] = {}

    def resolve(
        self,
        witness: Witness,
        cwd: str,
        view: View,
        writable: list[str],
        then: Callable[[Fitted], None],
    ) -> None:
        number, shown = next(self._ids), [*view.visible, *view.missing_trees]
        request = Resolve(
            id=number,
            witness=witness,
            cwd=cwd,
            visible=shown,
            hidden=view.hidden,
            secrets=view.secrets,
            writable=writable,
        )
        self._send(request, then)

    def survey(self, offers: Iterable[Offer], then: Callable[[Fitted], None]) -> None:
        self._send(Survey(id=next(self._ids), offers=[(*offer,) for offer in offers]), then)

    def take_credential(self, source: int | str, then: Callable[[CredentialTaken], None]) -> None:
        """`source` is the socket of `enforcer credential`, or the scope whose login is meant."""
        number = next(self._ids)
        self._taking[number] = then
        if isinstance(source, str):
            self.connection.send(TakeCredential(id=number, login=source))
        else:
            self.connection.send(TakeCredential(id=number, login=None), [source])
        late = CredentialTaken(id=number, error="the credential could not be read in time")
        self._loop.later(ANSWER_SECONDS, lambda: self._finish(late))

    def hear(self, message: Message) -> None:
        self._finish(FROM_PLANNER.validate_python(message))

    def _finish(self, reply: Fitted | CredentialTaken) -> None:
        if isinstance(reply, CredentialTaken):
            if taken := self._taking.pop(reply.id, None):
                taken(reply)
        elif then := self._waiting.pop(reply.id, None):
            then(reply)

    def _send(self, request: Resolve | Survey, then: Callable[[Fitted], None]) -> None:
        self._waiting[request.id] = then
        self.connection.send(request)
        self._loop.later(ANSWER_SECONDS, lambda: self._give_up(request.id))

    def _give_up(self, number: int) -> None:
        if number in self._waiting:
            error = (
                f"its path could not be looked up in time{while_waiting(self._launcher, self.pid)}"
            )
            self._finish(Fitted(id=number, error=error))


class Processes:
    """Who acted. It must be known before the verdict lets that process go on, so this waits."""

    def __init__(self, planner: Channel) -> None:
        self._planner = planner
        self._is_late = False

    def describe(self, pid: int | None) -> ProcessInfo | None:
        with contextlib.suppress(ChannelClosed):
            # A planner that has been stopped makes us wait only once.
            if self._is_late and self._has_replied(0):
                self._planner.receive()
            if pid and not self._is_late:
                self._planner.send(Describe(pid=pid))
                if self._has_replied(_DESCRIBING_SECONDS):
                    return cast(Described, self._planner.receive())["process"]
        return None

    def _has_replied(self, seconds: float) -> bool:
        self._is_late = not is_readable(self._planner.fileno(), seconds)
        return not self._is_late


def is_alive(pid: int) -> bool:
    """Not by /proc, where hidepid can keep other accounts' processes from us."""
    try:
        os.getpgid(pid)
    except (ProcessLookupError, OverflowError):
        return False
    return True
