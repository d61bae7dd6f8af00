"""A server's pin, which the planner keeps."""

from enforcer.protocol.gateway import Done, Listing, McpServer, Pinned, ReadPin, WritePin
from enforcer.user.gateway.mcp.rpc import RpcError
from enforcer.user.gateway.planner_client import PlannerClient


class RemotePin:
    def __init__(self, name: str, server: McpServer, planner: PlannerClient) -> None:
        self.path = server.pin_path
        self.offered_path = server.offered_path
        self._name = name
        self._planner = planner

    async def read(self) -> Listing | None:
        return (await self._planner.ask(ReadPin(server=self._name), Pinned)).listing

    async def write(self, listing: Listing, *, accepted: bool) -> None:
        request = WritePin(server=self._name, listing=listing, accepted=accepted)
        try:
            await self._planner.ask(request, Done)
        except OSError as error:
            raise RpcError(str(error.strerror)) from error
