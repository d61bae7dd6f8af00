"""Acts on what the monitor says, for as long as it is there."""

from enforcer.authority.state import Grant
from enforcer.errors import EnforcerError
from enforcer.protocol import messages
from enforcer.protocol.messages import (
    Attach,
    Detach,
    Ended,
    Granted,
    Model,
    Ready,
    Serving,
    Sync,
    Unusable,
    Verdict,
)
from enforcer.protocol.planner import Resolve, Survey
from enforcer.protocol.wire import Channel
from enforcer.user.gateway.link import Link
from enforcer.user.gateway.monitor_client import Judge
from enforcer.user.gateway.publishing import Publisher
from enforcer.user.gateway.sandboxes import Sandbox
from enforcer.user.gateway.tasks import Tasks
from enforcer.user.gateway.web import Web
from enforcer.user.planner.live import Fitter

_FROM_MONITOR = messages.one_of(
    Verdict | Granted | Ended | Sync | Attach | Detach | Serving | Resolve | Survey
)


class Service:
    def __init__(self, monitor: Channel, web: Web, fitter: Fitter) -> None:
        self._monitor = Link(monitor, _FROM_MONITOR, self._receive)
        self.closed = self._monitor.closed
        self._web = web
        self._fitter = fitter
        self._errands = Tasks()
        self._judge = Judge(self._monitor.send)
        self._sandboxes: dict[str, Sandbox] = {}
        self._publisher = Publisher(self._judge, self._sandboxes)

    def _receive(self, message: Model) -> None:
        match message:
            case Verdict():
                self._judge.decide(message)
            case Granted():
                for grant in message.grants:
                    self._add(grant)
            case Ended():
                self._judge.end(message.grants)
                self._publisher.withdraw(message.grants)
            case Sync():
                self._monitor.send(Ready(id=message.id))
            case Attach():
                self._attach(message.holder)
            case Resolve() | Survey():
                self._fitter.answer(message, self._monitor.send)
            case Serving():
                take = self._monitor.channel.take_descriptor
                streams = [take() for _ in range(3)] if message.error is None else []
                self._judge.serving(message, streams)
            case Detach():
                self._errands.start(self._detach(message))

    def _add(self, grant: Grant) -> None:
        self._judge.add(grant)
        if grant.operation == "listen":
            try:
                self._publisher.publish(grant)
            except EnforcerError as error:
                self._monitor.send(Unusable(grant=grant.id, message=str(error)))

    def _attach(self, holder: str) -> None:
        broker = Channel.from_descriptor(self._monitor.channel.take_descriptor())
        self._sandboxes[holder] = Sandbox(
            holder, broker, self._judge, self._web, self._publisher.holder_of
        )

    async def _detach(self, message: Detach) -> None:
        if sandbox := self._sandboxes.pop(message.holder, None):
            await sandbox.drain()
        self._monitor.send(Ready(id=message.id))
