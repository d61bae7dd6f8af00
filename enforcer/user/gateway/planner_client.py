"""The gateway's side of the planner, which does for it all that needs a path."""

import asyncio
import errno
import itertools
import socket
from typing import TypeVar

from enforcer.protocol.gateway import (
    REPLIES,
    Addresses,
    ConnectSocket,
    Error,
    FindIndexes,
    Indexes,
    Listen,
    LookUpHost,
    Reply,
    Request,
    Sockets,
)
from enforcer.protocol.http import OwnIndexes
from enforcer.protocol.wire import Channel
from enforcer.user.gateway.async_channel import AsyncChannel

_R = TypeVar("_R", bound=Reply)
_Answer = tuple[Reply, list[socket.socket]]


class PlannerClient:
    """Its methods raise OSError where the planner refuses or fails."""

    def __init__(self, channel: Channel) -> None:
        self._channel = AsyncChannel(channel, REPLIES, self._receive)
        self.closed = self._channel.closed
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[_Answer]] = {}

    async def ask(self, request: Request, expected: type[_R]) -> _R:
        reply, _ = await self._exchange(request)
        if not isinstance(reply, expected):
            raise OSError(errno.EPROTO, "the planner gave the wrong kind of reply")
        return reply

    def tell(self, request: Request) -> None:
        """Its reply is dropped."""
        self._channel.send(request)

    async def sockets(self, request: ConnectSocket | Listen) -> list[socket.socket]:
        return (await self._exchange(request))[1]

    async def look_up(self, name: str) -> list[str]:
        return (await self.ask(LookUpHost(name=name), Addresses)).addresses

    async def own_indexes(self, pid: int | None) -> OwnIndexes | None:
        """None if the process is no package client, or if that cannot be told."""
        try:
            return (await self.ask(FindIndexes(pid=pid), Indexes)).own if pid else None
        except OSError:
            return None

    async def _exchange(self, request: Request) -> _Answer:
        number = next(self._ids)
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._channel.send(request.model_copy(update={"id": number}))
        reply, sockets = await answer
        if isinstance(reply, Error):
            raise OSError(reply.errno, reply.message)
        return reply, sockets

    def _receive(self, reply: Reply) -> None:
        count = reply.count if isinstance(reply, Sockets) else 0
        sockets = [self._channel.take_socket() for _ in range(count)]
        answer = self._waiting.pop(reply.id, None)
        if answer and not answer.cancelled():
            answer.set_result((reply, sockets))
        else:
            for each in sockets:
                each.close()
