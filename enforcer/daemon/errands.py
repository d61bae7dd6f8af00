"""Root opens no path of the user's. Where a running run needs that, the gateway is sent."""

import itertools
from collections.abc import Callable, Iterable
from typing import Literal

from enforcer.authority.sources import Witness
from enforcer.daemon.launch import Offer, View
from enforcer.daemon.protocol import Model, Resolve, Survey


class Fitted(Model):
    """The gateway's reply to Resolve and to Survey."""

    type: Literal["fitted"] = "fitted"
    id: int
    error: str | None = None
    offers: list[Offer] = []
    view: View = View()  # for Resolve, only what is to be added
    notices: list[str] = []


class Errands:
    def __init__(self, send: Callable[[Model], None]) -> None:
        self._send = send
        self._ids = itertools.count(1)
        self._waiting: dict[int, Callable[[Fitted], None]] = {}

    def resolve(
        self, witness: Witness, cwd: str, view: View, then: Callable[[Fitted], None]
    ) -> None:
        number, shown = self._expect(then), [*view.visible, *view.missing_trees]
        self._send(Resolve(id=number, witness=witness, cwd=cwd, visible=shown, hidden=view.hidden))

    def survey(self, offers: Iterable[Offer], then: Callable[[Fitted], None]) -> None:
        self._send(Survey(id=self._expect(then), offers=[(*offer,) for offer in offers]))

    def finish(self, reply: Fitted) -> None:
        if then := self._waiting.pop(reply.id, None):
            then(reply)

    def _expect(self, then: Callable[[Fitted], None]) -> int:
        number = next(self._ids)
        self._waiting[number] = then
        return number
