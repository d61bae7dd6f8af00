"""The monitor may not open the user's paths, so it asks the planner to."""

import itertools
from collections.abc import Callable, Iterable

from enforcer.authority.sources import Witness
from enforcer.protocol.plan import Offer, View
from enforcer.protocol.planner import Fitted, Resolve, Survey
from enforcer.service.monitor.event_loop import Line, Switchboard
from enforcer.service.monitor.watchdog import while_waiting

PATIENCE_SECONDS = 30


class Errands:
    def __init__(self, board: Switchboard, planner: Line, pid: int) -> None:
        """`pid` is the planner's."""
        self._pid = pid
        self._board = board
        self._planner = planner
        self._ids = itertools.count(1)
        self._waiting: dict[int, Callable[[Fitted], None]] = {}

    def resolve(
        self,
        witness: Witness,
        cwd: str,
        view: View,
        writable: list[str],
        then: Callable[[Fitted], None],
    ) -> None:
        number, shown = next(self._ids), [*view.visible, *view.missing_trees]
        errand = Resolve(
            id=number,
            witness=witness,
            cwd=cwd,
            visible=shown,
            hidden=view.hidden,
            secrets=view.secrets,
            writable=writable,
        )
        self._send(errand, then)

    def survey(self, offers: Iterable[Offer], then: Callable[[Fitted], None]) -> None:
        self._send(Survey(id=next(self._ids), offers=[(*offer,) for offer in offers]), then)

    def finish(self, reply: Fitted) -> None:
        if then := self._waiting.pop(reply.id, None):
            then(reply)

    def _send(self, errand: Resolve | Survey, then: Callable[[Fitted], None]) -> None:
        self._waiting[errand.id] = then
        self._planner.send(errand.model_dump())
        self._board.later(PATIENCE_SECONDS, lambda: self._give_up(errand.id))

    def _give_up(self, number: int) -> None:
        if number in self._waiting:
            error = f"its path could not be looked up in time{while_waiting(self._pid)}"
            self.finish(Fitted(id=number, error=error))
