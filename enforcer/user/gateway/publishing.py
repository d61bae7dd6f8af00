"""`listen PORT`: a server inside a sandbox, reachable on the host's loopback."""

import asyncio
import contextlib
import socket
from collections.abc import Mapping

from enforcer.authority.kinds.endpoint import ports_of
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.protocol.gateway import Listen
from enforcer.protocol.messages import Unusable
from enforcer.user.gateway.monitor_client import Actor, Denied, MonitorClient
from enforcer.user.gateway.planner_client import PlannerClient
from enforcer.user.gateway.relay import relay
from enforcer.user.gateway.sandboxes import Sandbox
from enforcer.user.gateway.streams import MAX_STREAMS
from enforcer.user.gateway.tasks import Tasks, accept, reset


class Publisher:
    def __init__(
        self, monitor: MonitorClient, planner: PlannerClient, sandboxes: Mapping[str, Sandbox]
    ) -> None:
        self._monitor = monitor
        self._planner = planner
        self._sandboxes = sandboxes
        self._grants: dict[int, list[Grant]] = {}
        self._servers: dict[int, Tasks] = {}
        self._opening: set[asyncio.Task[None]] = set()

    @property
    def is_settled(self) -> bool:
        return not self._opening

    async def settled(self) -> None:
        """Returns once each port that was granted is open, or has been reported as unusable."""
        while self._opening:
            await asyncio.wait(self._opening)

    def holder_of(self, port: int) -> str | None:
        """The newest grant decides, so a port that is handed to a delegate leads there."""
        return self._grants[port][-1].holder if port in self._grants else None

    def publish(self, grant: Grant) -> None:
        for port in ports_of(grant.patterns["port"]):
            if port not in self._servers:
                self._servers[port] = Tasks()
                opening = self._servers[port].start(self._open(port))
                self._opening.add(opening)
                opening.add_done_callback(self._opening.discard)
            self._grants.setdefault(port, []).append(grant)

    def withdraw(self, ended: list[str]) -> None:
        for port, grants in list(self._grants.items()):
            grants[:] = [grant for grant in grants if grant.id not in ended]
            if not grants:
                del self._grants[port]
                self._servers.pop(port).cancel()

    async def _open(self, port: int) -> None:
        try:
            listeners = await self._planner.sockets(Listen(port=port))
        except OSError as error:
            del self._servers[port]
            for grant in self._grants.pop(port):
                self._monitor.send(Unusable(grant=grant.id, message=str(error.strerror)))
        else:
            for listener in listeners:
                self._servers[port].start(self._serve(listener, port))

    async def _serve(self, listener: socket.socket, port: int) -> None:
        with listener:
            while True:
                client = await accept(listener)
                sandbox = self._sandboxes.get(self.holder_of(port) or "")
                if sandbox and not sandbox.closed.done() and len(sandbox.streams) < MAX_STREAMS:
                    sandbox.streams.start(self._admit(client, sandbox, port))
                else:
                    reset(client)
                await asyncio.sleep(0)

    async def _admit(self, client: socket.socket, sandbox: Sandbox, port: int) -> None:
        actor = Actor(self._monitor, sandbox.holder)
        effects = [Effect("listen", {"port": str(port)})]
        try:
            with contextlib.suppress(Denied, OSError):
                reserved = await actor.check("reserve", effects)
                with actor.preparing(reserved):
                    inside = await sandbox.enter(port)
                with inside:
                    permits = await actor.check("use", effects, reserved)
                    with actor.acting(permits), sandbox.streams.delivering(effects[0]):
                        await relay(inside, client, sandbox.streams.departed)
        finally:
            reset(client)
