"""Keeps the gateway and the brokers abreast of the ledger."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, TypeVar

from enforcer.authority.state import Grant
from enforcer.daemon.launch import View
from enforcer.daemon.protocol import Detach, Ended, Granted, Model, Shown, Sync
from enforcer.daemon.switchboard import Line

_GRANTS_A_MESSAGE = 10
_IDS_A_MESSAGE = 5000
_PATHS_A_MESSAGE = 10

Item = TypeVar("Item")


class Workers:
    def __init__(self, gateway: Line, origin: Callable[[Grant], str | None]) -> None:
        self._origin = origin
        self.gateway = gateway
        self.brokers: dict[str, Line] = {}  # by holder
        self._ids = itertools.count()
        self._awaited: dict[int, tuple[set[Line], Callable[[], None]]] = {}

    def announce(self, grants: Iterable[Grant]) -> None:
        real = [grant for grant in grants if not grant.selectors]
        for batch in _batches(real, _GRANTS_A_MESSAGE):
            self.gateway.send(Granted(grants=batch).model_dump())
        for holder in self.brokers.keys() & {grant.holder for grant in real}:
            self.brief(holder, real)

    def brief(self, holder: str, grants: Iterable[Grant]) -> None:
        """Tell one broker which of these grants are its own."""
        own = [grant for grant in grants if grant.holder == holder and not grant.selectors]
        for batch in _batches(own, _GRANTS_A_MESSAGE):
            origins = {grant.id: given for grant in batch if (given := self._origin(grant))}
            self.brokers[holder].send(Granted(grants=batch, origins=origins).model_dump())

    def show(self, holder: str, added: View) -> None:
        line = self.brokers[holder]
        # The parts of a directory become secrets before the whole ceases to be one.
        for batch in _batches(added.secrets, _PATHS_A_MESSAGE):
            line.send(Shown(visible=[], secrets=batch).model_dump())
        for batch in _batches(added.unhidden, _PATHS_A_MESSAGE):
            line.send(Shown(visible=[], unhidden=batch).model_dump())
        for batch in _batches(added.visible, _PATHS_A_MESSAGE):
            line.send(Shown(visible=batch).model_dump())
        for batch in _batches(added.missing_trees, _PATHS_A_MESSAGE):
            line.send(Shown(visible=batch, made=batch).model_dump())
        for batch in _batches(added.hidden, _PATHS_A_MESSAGE):
            line.send(Shown(visible=[], hidden=batch).model_dump())

    def cut_off(self, grants: Sequence[Grant], how: Literal["expired", "revoked"]) -> None:
        for batch in _batches([grant.id for grant in grants], _IDS_A_MESSAGE):
            for line in (self.gateway, *self.brokers.values()):
                line.send(Ended(grants=batch, how=how).model_dump())

    def sync(self, then: Callable[[], None], holder: str | None = None) -> None:
        """Go on once the gateway and this broker, or all, have acted on what they were sent."""
        brokers = [line for name, line in self.brokers.items() if holder in (None, name)]
        self._ask([self.gateway, *brokers], Sync(id=(number := next(self._ids))), number, then)

    def detach(self, holder: str, then: Callable[[], None]) -> None:
        number = next(self._ids)
        self._ask([self.gateway], Detach(id=number, holder=holder), number, then)

    def ready(self, line: Line, number: int) -> None:
        if number in self._awaited:
            lines, then = self._awaited[number]
            lines.discard(line)
            if not lines:
                del self._awaited[number]
                then()

    def gone(self, line: Line) -> None:
        """A worker that has died can do nothing more, so nobody need wait for it."""
        for number in list(self._awaited):
            self.ready(line, number)

    def _ask(
        self, lines: list[Line], question: Model, number: int, then: Callable[[], None]
    ) -> None:
        self._awaited[number] = set(lines), then
        for line in lines:
            line.send(question.model_dump())
            if not line.is_open:
                self.ready(line, number)


def _batches(items: list[Item], size: int) -> Iterator[list[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
