"""A sandbox's open streams, which are drained once it has exited."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from enforcer.authority.operations import Effect
from enforcer.user.gateway.clients import BodyBudget
from enforcer.user.gateway.tasks import Tasks, settle

MAX_STREAMS = 1024
# A program may write and exit, and leave the rest to the kernel. Here the gateway must send it.
_SECONDS_TO_START = 2
_SECONDS_TO_DELIVER = 8


class Streams(Tasks):
    def __init__(self) -> None:
        super().__init__()
        self.body_budget = BodyBudget()
        self.departed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._delivering: dict[object, Effect] = {}

    @contextmanager
    def delivering(self, effect: Effect) -> Iterator[None]:
        """The current task has spent a use. It must end by itself once all is passed on."""
        task = asyncio.current_task()
        self._delivering[task] = effect
        try:
            yield
        finally:
            del self._delivering[task]

    async def drain(self, cut_off: Callable[[Effect], None]) -> None:
        settle(self.departed)
        for task in await self.unfinished_after(_SECONDS_TO_START):
            if task not in self._delivering:
                task.cancel()
        await self.unfinished_after(_SECONDS_TO_DELIVER)
        for effect in self._delivering.values():
            cut_off(effect)
        self.cancel()
        await self.unfinished_after(1)
