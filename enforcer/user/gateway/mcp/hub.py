"""Routes each connection from `enforcer mcp NAME` to that server."""

import asyncio
import contextlib
import socket

from enforcer.authority.operations import BUILT_IN
from enforcer.protocol.gateway import Setup
from enforcer.text import quoted
from enforcer.user.gateway.context import Context
from enforcer.user.gateway.mcp import rpc
from enforcer.user.gateway.mcp.backend import Backend
from enforcer.user.gateway.mcp.calls import Reader
from enforcer.user.gateway.mcp.client import Client
from enforcer.user.gateway.mcp.pinned_tools import PinnedTools
from enforcer.user.gateway.mcp.pins import RemotePin
from enforcer.user.gateway.mcp.server_proxy import ServerProxy
from enforcer.user.gateway.monitor_client import Actor
from enforcer.user.gateway.tasks import set_no_delay

MAX_CLIENTS = 64


class Hub:
    def __init__(self, setup: Setup, context: Context) -> None:
        operations = BUILT_IN | {each.name: each for each in setup.server_operations}
        self._proxies: dict[str, ServerProxy] = {}
        for name, planned in setup.servers.items():
            tools = PinnedTools(name, RemotePin(name, planned, context.planner))
            backend = Backend(name, planned, context, tools.invalidate)
            reader = Reader(name, planned.server.tools, operations, context.planner)
            self._proxies[name] = ServerProxy(name, backend, tools, reader)
        self._clients = 0

    async def serve(self, stream: socket.socket, actor: Actor) -> None:
        set_no_delay(stream)
        reader, writer = await asyncio.open_connection(
            sock=socket.socket(fileno=stream.detach()), limit=rpc.MAX_MESSAGE
        )
        self._clients += 1
        try:
            with contextlib.suppress(OSError, ValueError, rpc.RpcError):
                await self._serve_client(reader, writer, actor)
            writer.close()
            await writer.wait_closed()
        finally:
            self._clients -= 1
            writer.transport.abort()

    async def _serve_client(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, actor: Actor
    ) -> None:
        if self._clients > MAX_CLIENTS:
            writer.write(rpc.encode({"refusal": f"{MAX_CLIENTS} MCP clients are already open"}))
            return
        name = str(rpc.decode(await reader.readline()).get("server"))
        if name not in self._proxies:
            known = ", ".join(self._proxies)
            refusal = f"there is no MCP server {quoted(name[:64])}; this run has {known}"
            writer.write(rpc.encode({"refusal": refusal}))
            return
        writer.write(rpc.encode({}))
        await Client(self._proxies[name], actor, writer).serve(reader)
