"""The interface that the stdio and HTTP transports share."""

from collections.abc import Callable
from typing import Protocol

from enforcer.user.gateway.mcp.rpc import Json

# Takes each message that is not an awaited answer, and may return a reply to it.
Listener = Callable[[Json], Json | None]


class Transport(Protocol):
    version: str | None  # the revision in use, once it is known

    @property
    def is_open(self) -> bool: ...

    async def prepare(self) -> None:
        """Do what could fail before the next request is sent. Raises ServerLost."""

    async def request(self, message: Json, schema: Json) -> Json:
        """The answer with this message's id. `schema` is that of a call's arguments."""

    async def notify(self, message: Json) -> None: ...

    def cancel(self, identifier: int) -> None:
        """Tell the server that nobody awaits this request any more."""

    def close(self) -> None: ...
