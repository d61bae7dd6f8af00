"""Acts on what the monitor says, for as long as it is there."""

from enforcer.authority.state import Grant
from enforcer.daemon import protocol
from enforcer.daemon.protocol import Attach, Ended, Failed, Granted, Ready, Sync, Verdict
from enforcer.errors import EnforcerError
from enforcer.gateway.judge import Judge
from enforcer.gateway.link import Link
from enforcer.gateway.publishing import Publisher
from enforcer.gateway.sandboxes import Sandbox
from enforcer.gateway.web import Web
from enforcer.wire import Channel


class Service:
    def __init__(self, monitor: Channel, web: Web) -> None:
        self._monitor = Link(monitor, protocol.FROM_MONITOR, self._receive)
        self.closed = self._monitor.closed
        self._web = web
        self._judge = Judge(self._monitor.send)
        self._sandboxes: dict[str, Sandbox] = {}
        self._publisher = Publisher(self._judge, self._sandboxes)

    def _receive(self, message: Verdict | Granted | Ended | Sync | Attach) -> None:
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

    def _add(self, grant: Grant) -> None:
        self._judge.add(grant)
        if grant.operation == "listen":
            try:
                self._publisher.publish(grant)
            except EnforcerError as error:
                self._monitor.send(Failed(message=str(error)))

    def _attach(self, holder: str) -> None:
        broker = Channel.from_descriptor(self._monitor.channel.take_descriptor())
        sandbox = Sandbox(holder, broker, self._judge, self._web, self._publisher.holder_of)
        self._sandboxes[holder] = sandbox
        sandbox.closed.add_done_callback(lambda _: self._sandboxes.pop(holder, None))
