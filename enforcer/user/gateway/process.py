"""The gateway's process. It confines itself before it reads anything, and then serves the run."""

import asyncio
import contextlib
import signal
from collections.abc import Sequence

from enforcer import locations
from enforcer.protocol import messages
from enforcer.protocol.gateway import MAX_MESSAGE, Hello, Setup
from enforcer.protocol.trust_stores import read_system_roots
from enforcer.protocol.wire import LARGE, Channel, ChannelClosed
from enforcer.user.gateway import confinement
from enforcer.user.gateway.certificates import CertificateAuthority
from enforcer.user.gateway.context import Context
from enforcer.user.gateway.mcp.hub import Hub
from enforcer.user.gateway.planner_client import PlannerClient
from enforcer.user.gateway.service import Service


def warm_up() -> None:
    """Do once, before forking, what every run would otherwise do for itself."""
    confinement.prepare()


def main(monitor: Channel, planner: Channel) -> None:
    """Returns when either channel closes. The caller must then end the process with `os._exit`."""
    planner.limit, monitor.limit = MAX_MESSAGE, LARGE
    authority, roots = CertificateAuthority(), read_system_roots()
    real = locations.own_paths()
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # splice has no MSG_NOSIGNAL
    confinement.run(_serve(monitor, planner, authority, roots, real))


async def _serve(
    monitor: Channel,
    planner: Channel,
    authority: CertificateAuthority,
    roots: bytes,
    forbidden: Sequence[str],
) -> None:
    try:
        messages.send(planner, Hello(certificate=authority.certificate.decode()))
        setup = Setup.model_validate(planner.receive())
    except ChannelClosed:
        _await_close(monitor)  # or our exit could reach it before the planner's reason
        return
    client = PlannerClient(planner)
    context = Context(setup, client, authority, roots, [*forbidden, *setup.forbidden])
    if setup.servers:
        context.mcp = Hub(setup, context).serve
    service = Service(monitor, context)
    await asyncio.wait([service.closed, client.closed], return_when=asyncio.FIRST_COMPLETED)


def _await_close(channel: Channel) -> None:
    with contextlib.suppress(ChannelClosed):
        while True:
            channel.receive()
