"""Acts on what the monitor says, for as long as it is there."""

from enforcer.authority.state import Grant
from enforcer.protocol import messages
from enforcer.protocol.messages import (
    Attach,
    CredentialAdded,
    Detach,
    Ended,
    Granted,
    Model,
    Ready,
    Serving,
    Sync,
    Verdict,
)
from enforcer.protocol.wire import Channel
from enforcer.user.gateway.async_channel import AsyncChannel
from enforcer.user.gateway.context import Context
from enforcer.user.gateway.monitor_client import MonitorClient
from enforcer.user.gateway.publishing import Publisher
from enforcer.user.gateway.sandboxes import Sandbox
from enforcer.user.gateway.tasks import Tasks

_FROM_MONITOR = messages.one_of(
    Verdict | Granted | CredentialAdded | Ended | Sync | Attach | Detach | Serving
)


class Service:
    def __init__(self, monitor: Channel, context: Context) -> None:
        self._channel = AsyncChannel(monitor, _FROM_MONITOR, self._receive)
        self.closed = self._channel.closed
        self._context = context
        self._tasks = Tasks()
        self._monitor = MonitorClient(self._channel.send)
        self._sandboxes: dict[str, Sandbox] = {}
        self._publisher = Publisher(self._monitor, context.planner, self._sandboxes)

    def _receive(self, message: Model) -> None:
        match message:
            case Verdict():
                self._monitor.decide(message)
            case Granted():
                for grant in message.grants:
                    self._add(grant)
            case CredentialAdded():
                self._context.credentials.add(message)
            case Ended():
                self._monitor.end(message.grants)
                self._publisher.withdraw(message.grants)
            case Sync() if self._publisher.is_settled:
                self._channel.send(Ready(id=message.id))
            case Sync():
                self._tasks.start(self._sync_later(message))
            case Attach():
                self._attach(message.holder)
            case Serving():
                take = self._channel.channel.take_descriptor
                streams = [take() for _ in range(3)] if message.error is None else []
                self._monitor.serving(message, streams)
            case Detach():
                self._tasks.start(self._detach(message))

    def _add(self, grant: Grant) -> None:
        self._monitor.add(grant)
        self._context.dialler.guard.note(grant)
        if grant.operation == "listen":
            self._publisher.publish(grant)

    async def _sync_later(self, message: Sync) -> None:
        await self._publisher.settled()
        self._channel.send(Ready(id=message.id))

    def _attach(self, holder: str) -> None:
        broker = Channel.from_descriptor(self._channel.channel.take_descriptor())
        self._sandboxes[holder] = Sandbox(
            holder, broker, self._monitor, self._context, self._publisher.holder_of
        )

    async def _detach(self, message: Detach) -> None:
        if sandbox := self._sandboxes.pop(message.holder, None):
            await sandbox.drain()
        self._channel.send(Ready(id=message.id))
