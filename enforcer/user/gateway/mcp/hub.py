"""A run's MCP servers, and the way to them from `enforcer mcp NAME`."""

import asyncio
import contextlib
import socket
from collections.abc import Sequence

from enforcer.authority.operations import BUILT_IN
from enforcer.config.mcp_operations import completed
from enforcer.config.profile import Profile
from enforcer.protocol.plan import Launch, Plan
from enforcer.text import quoted
from enforcer.user.gateway.mcp import rpc
from enforcer.user.gateway.mcp.backend import Backend
from enforcer.user.gateway.mcp.calls import Reader
from enforcer.user.gateway.mcp.client import Client
from enforcer.user.gateway.mcp.guard import Guard
from enforcer.user.gateway.mcp.pins import Pin
from enforcer.user.gateway.mcp.toolbox import Toolbox
from enforcer.user.gateway.monitor_client import Actor
from enforcer.user.gateway.tasks import send_at_once
from enforcer.user.gateway.web import Web
from enforcer.user.lib.planning.hiding import Hiding
from enforcer.user.lib.planning.mcp_servers import Planner

MAX_CLIENTS = 64


def attach(
    launch: Launch, profile: Profile, plan: Plan, web: Web, forbidden: Sequence[str], hiding: Hiding
) -> Plan:
    """Has the gateway serve the profile's servers, and adds their sandboxes to the plan."""
    operations = BUILT_IN | {operation.name: operation for operation in plan.operations}
    planner = Planner(launch, plan, profile.view, operations, forbidden, hiding)
    guards, sandboxes = {}, {}
    for name, declared in profile.mcp.items():
        server, start = completed(declared), None
        if server.command:
            start = planner.start(name, server)
            sandboxes[name] = planner.sandbox(name, server, start)
        toolbox = Toolbox(name, Pin(plan.home, name, server))
        backend = Backend(name, server, start, web, toolbox.outdate, planner.recheck)
        guards[name] = Guard(name, backend, toolbox, Reader(name, server.tools, operations, plan))
    web.mcp = Hub(guards).serve
    protected = [*plan.protected_paths, *planner.code]
    changes = {"protected_paths": protected, "notices": [*plan.notices, *planner.notices]}
    return plan.model_copy(update={"servers": sandboxes, **changes})


class Hub:
    def __init__(self, guards: dict[str, Guard]) -> None:
        self._guards = guards
        self._clients = 0

    async def serve(self, stream: socket.socket, actor: Actor) -> None:
        send_at_once(stream)
        reader, writer = await asyncio.open_connection(
            sock=socket.socket(fileno=stream.detach()), limit=rpc.MAX_MESSAGE
        )
        self._clients += 1
        try:
            with contextlib.suppress(OSError, ValueError, rpc.Fault):
                await self._converse(reader, writer, actor)
            writer.close()
            await writer.wait_closed()
        finally:
            self._clients -= 1
            writer.transport.abort()

    async def _converse(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, actor: Actor
    ) -> None:
        if self._clients > MAX_CLIENTS:
            writer.write(rpc.encode({"refusal": f"{MAX_CLIENTS} MCP clients are already open"}))
            return
        name = str(rpc.decode(await reader.readline()).get("server"))
        if name not in self._guards:
            known = ", ".join(self._guards)
            refusal = f"there is no MCP server {quoted(name[:64])}; this run has {known}"
            writer.write(rpc.encode({"refusal": refusal}))
            return
        writer.write(rpc.encode({}))
        await Client(self._guards[name], actor, writer).serve(reader)
