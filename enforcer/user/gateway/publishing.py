"""`listen PORT`: a server inside a sandbox, reachable on the host's loopback."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Mapping

from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.errors import EnforcerError
from enforcer.user.gateway.monitor_client import Actor, Denied, Judge
from enforcer.user.gateway.relay import relay
from enforcer.user.gateway.sandboxes import Sandbox
from enforcer.user.gateway.streams import MAX_STREAMS
from enforcer.user.gateway.tasks import Tasks, accept, reset

_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)


class Publisher:
    def __init__(self, judge: Judge, sandboxes: Mapping[str, Sandbox]) -> None:
        self._judge = judge
        self._sandboxes = sandboxes
        self._grants: dict[int, list[Grant]] = {}
        self._servers: dict[int, Tasks] = {}

    def holder_of(self, port: int) -> str | None:
        """The newest grant decides, so a port that is handed to a delegate leads there."""
        return self._grants[port][-1].holder if port in self._grants else None

    def publish(self, grant: Grant) -> None:
        port = int(grant.patterns["port"])
        if port not in self._servers:
            listeners = _listen(port)
            self._servers[port] = Tasks()
            for listener in listeners:
                self._servers[port].start(self._serve(listener, port))
        self._grants.setdefault(port, []).append(grant)

    def withdraw(self, ended: list[str]) -> None:
        for port, grants in list(self._grants.items()):
            grants[:] = [grant for grant in grants if grant.id not in ended]
            if not grants:
                del self._grants[port]
                self._servers.pop(port).cancel()

    async def _serve(self, listener: socket.socket, port: int) -> None:
        with listener:
            while True:
                visitor = await accept(listener)
                sandbox = self._sandboxes.get(self.holder_of(port) or "")
                if sandbox and not sandbox.closed.done() and len(sandbox.streams) < MAX_STREAMS:
                    sandbox.streams.start(self._admit(visitor, sandbox, port))
                else:
                    reset(visitor)
                await asyncio.sleep(0)

    async def _admit(self, visitor: socket.socket, sandbox: Sandbox, port: int) -> None:
        actor = Actor(self._judge, sandbox.holder)
        effects = [Effect("listen", {"port": str(port)})]
        try:
            with contextlib.suppress(Denied, OSError):
                reserved = await actor.check("reserve", effects)
                with actor.preparing(reserved):
                    inside = await sandbox.enter(port)
                with inside:
                    permits = await actor.check("use", effects, reserved)
                    with actor.acting(permits), sandbox.streams.delivering(effects[0]):
                        await relay(inside, visitor, sandbox.streams.departed)
        finally:
            reset(visitor)


def _listen(port: int) -> list[socket.socket]:
    listeners: list[socket.socket] = []
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            listeners.append(socket.create_server((address, port), family=family, backlog=128))
        except OSError as error:
            if listeners and error.errno in _NO_IPV6:
                continue
            for listener in listeners:
                listener.close()
            why = {
                errno.EADDRINUSE: "another program on the host has that port",
                errno.EACCES: "only root may use a port that low",
            }.get(error.errno or 0, str(error.strerror))
            raise EnforcerError(f"cannot listen on {port}: {why}; choose another") from error
        listeners[-1].setblocking(False)
    return listeners
