"""Keeps the gateway and the brokers abreast of the ledger."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from enforcer.authority.kinds.path import fixed_prefix
from enforcer.authority.state import Grant
from enforcer.protocol.messages import Detach, Ended, Granted, Model, Ready, Shown, Sync
from enforcer.protocol.plan import View
from enforcer.service.monitor.event_loop import Connection, EventLoop
from enforcer.text import quoted

# The rest of the 5 s that a revocation may take is for ending the run instead.
CUT_OFF_SECONDS = 4
_GRANTS_A_MESSAGE = 10
_IDS_A_MESSAGE = 5000
_PATHS_A_MESSAGE = 10

Item = TypeVar("Item")
How = Literal["expired", "revoked"]


@dataclass
class _Question:
    connections: set[Connection]  # those that have yet to answer
    then: Callable[[list[str]], None]
    is_cut_off: bool = False
    notices: list[str] = field(default_factory=list)


class Workers:
    def __init__(
        self,
        loop: EventLoop,
        gateway: Connection,
        origin: Callable[[Grant], str | None],
    ) -> None:
        self.gateway = gateway
        self.brokers: dict[str, Connection] = {}  # by holder
        self._loop = loop
        self._origin = origin
        # Deals with a worker that has not cut off in time, and says how. With None it gets longer.
        self.on_late: Callable[[Connection, How], str | None] = lambda *_: None
        self._ids = itertools.count()
        self._awaited: dict[int, _Question] = {}
        # Brokers with news that no Sync has followed. No other is asked, as it might be stuck.
        self._behind: set[str] = set()

    def announce(self, grants: Iterable[Grant]) -> None:
        real = [grant for grant in grants if not grant.selectors]
        for batch in _batches(real, _GRANTS_A_MESSAGE):
            self.gateway.send(Granted(grants=batch))
        for holder in self.brokers.keys() & {grant.holder for grant in real}:
            self.brief(holder, real)

    def brief(self, holder: str, grants: Iterable[Grant]) -> None:
        """Tell one broker which of these grants are its business."""
        for batch in _batches(_writes_of(holder, grants), _GRANTS_A_MESSAGE):
            self._behind.add(holder)
            origins = {grant.id: given for grant in batch if (given := self._origin(grant))}
            self.brokers[holder].send(Granted(grants=batch, origins=origins))

    def show(self, holder: str, added: View) -> None:
        connection = self.brokers[holder]
        self._behind.add(holder)
        # The parts of a directory become secrets before the whole ceases to be one.
        for batch in _batches(added.secrets, _PATHS_A_MESSAGE):
            connection.send(Shown(visible=[], secrets=batch))
        for batch in _batches(added.unhidden, _PATHS_A_MESSAGE):
            connection.send(Shown(visible=[], unhidden=batch))
        for batch in _batches(added.visible, _PATHS_A_MESSAGE):
            connection.send(Shown(visible=batch))
        for batch in _batches(added.missing_trees, _PATHS_A_MESSAGE):
            connection.send(Shown(visible=batch, made=batch))
        for batch in _batches(added.hidden, _PATHS_A_MESSAGE):
            connection.send(Shown(visible=[], hidden=batch))

    def cut_off(
        self, grants: Sequence[Grant], how: How, then: Callable[[list[str]], None] | None = None
    ) -> None:
        """`then` gets what the user should know, once this and every earlier cut-off is done."""
        if not (grants or then):
            return
        shares = {
            connection: _writes_of(holder, grants) for holder, connection in self.brokers.items()
        }
        shares[self.gateway] = list(grants)
        for connection, share in shares.items():
            for batch in _batches([grant.id for grant in share], _IDS_A_MESSAGE):
                connection.send(Ended(grants=batch, how=how))
        connections = {connection for connection, share in shares.items() if share}
        # One sandbox can move a file that another has open into a tree that the other never had.
        trees = {holder: _trees_of(holder, grants) for holder in self.brokers}
        for holder, connection in self.brokers.items():
            others = sorted(set().union(*trees.values()) - trees[holder])
            for batch in _batches(others, _PATHS_A_MESSAGE):
                connection.send(Ended(grants=[], how=how, others_trees=batch))
                connections.add(connection)
        if then:
            connections.update(
                *(each.connections for each in self._awaited.values() if each.is_cut_off)
            )
        number = next(self._ids)
        question = _Question(connections, then or (lambda _: None), is_cut_off=True)
        self._ask(number, Sync(id=number, after_cut_off=True), question)
        self._loop.later(CUT_OFF_SECONDS, lambda: self._press(number, how))

    def sync(self, then: Callable[[], None], holder: str | None = None) -> None:
        """Go on once the gateway and this broker, or all, have acted on what they were sent."""
        names = {holder} if holder else self._behind & self.brokers.keys()
        self._behind = self._behind - names if holder else set()
        connections, number = (
            {self.gateway, *(self.brokers[name] for name in names)},
            next(self._ids),
        )
        self._ask(number, Sync(id=number), _Question(connections, lambda _: then()))

    def detach(self, holder: str, then: Callable[[], None]) -> None:
        number, question = next(self._ids), _Question({self.gateway}, lambda _: then())
        self._ask(number, Detach(id=number, holder=holder), question)

    def ready(self, connection: Connection, reply: Ready) -> None:
        if question := self._awaited.get(reply.id):
            question.notices += map(_unfinished, reply.unfinished)
            question.connections.discard(connection)
            self._settle(reply.id)

    def gone(self, connection: Connection, notice: str | None = None) -> None:
        """A worker that has died can do nothing more, so nobody need wait for it."""
        for number, question in list(self._awaited.items()):
            if connection in question.connections:
                question.connections.remove(connection)
                question.notices += [notice] if notice else []
                self._settle(number)

    def _ask(self, number: int, message: Model, question: _Question) -> None:
        self._awaited[number] = question
        question.connections = {
            connection for connection in question.connections if connection.is_open
        }
        for connection in question.connections:
            connection.send(message)
        self._settle(number)

    def _settle(self, number: int) -> None:
        if (question := self._awaited.get(number)) and not question.connections:
            del self._awaited[number]
            question.then(question.notices)

    def _press(self, number: int, how: How) -> None:
        question = self._awaited.get(number)
        for connection in list(question.connections) if question else ():
            if connection.is_open and (notice := self.on_late(connection, how)):
                self.gone(connection, notice)
        if number in self._awaited:
            self._loop.later(CUT_OFF_SECONDS, lambda: self._press(number, how))


def _writes_of(holder: str, grants: Iterable[Grant]) -> list[Grant]:
    return [
        grant
        for grant in grants
        if grant.holder == holder and grant.operation == "write" and not grant.selectors
    ]


def _trees_of(holder: str, grants: Iterable[Grant]) -> set[str]:
    """Not loans: one ends with every call, and the grant that it came from goes on."""
    return {
        fixed_prefix(grant.patterns["path"])
        for grant in _writes_of(holder, grants)
        if grant.uses is None and grant.patterns["path"].endswith("/") and not grant.is_loan
    }


def _unfinished(path: str) -> str:
    return f"a killed process is stuck in the kernel, and may yet write once to {quoted(path)}"


def _batches(items: list[Item], size: int) -> Iterator[list[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
