"""What a process inside the run may ask the monitor. It can narrow and look, never grant."""

import socket
from typing import Any, Literal

from pydantic import ValidationError

from enforcer import clock
from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import Selection, parse, spell
from enforcer.authority.state import Grant, Lease
from enforcer.daemon.ledger import Ledger
from enforcer.daemon.protocol import Model, one_of
from enforcer.daemon.switchboard import Line, OutOfTurn, Switchboard
from enforcer.wire import Channel, Message

MAX_CONNECTIONS = 64
MAX_MESSAGE = 64 * 1024
# Each one leaves records in the journal.
MAX_REQUESTS = 10_000
_PAGE = 20


class LeaseRequest(Model):
    type: Literal["lease-request"]
    selection: str
    cwd: str


class Listing(Model):
    """Answered a page at a time, as the monitor never waits for the sandbox to read."""

    type: Literal["grants", "leases", "refusals"]
    start: int = 0


_INQUIRY = one_of(LeaseRequest | Listing)


class Inquiries:
    def __init__(self, board: Switchboard, ledger: Ledger, holder: str, listener: int) -> None:
        self._board = board
        self._ledger = ledger
        self._holder = holder
        self._lines: list[Line] = []
        self._requests = 0
        self._listener = socket.socket(fileno=listener)
        self._listener.setblocking(False)
        # The broker makes the connection, so SO_PEERCRED would name it and not the caller.
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        board.watch(listener, self._accept)

    def close(self) -> None:
        self._board.unwatch(self._listener.fileno())
        self._listener.close()
        for line in list(self._lines):
            line.close()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        if len(self._lines) >= MAX_CONNECTIONS:
            self._lines[0].close()
        line: Line = self._board.connect(
            Channel(connection, MAX_MESSAGE),
            lambda message: self._answer(line, message),
            lambda: self._lines.remove(line),
        )
        self._lines.append(line)

    def _answer(self, line: Line, message: Message) -> None:
        try:
            inquiry = _INQUIRY.validate_python(message)
        except ValidationError as error:
            raise OutOfTurn from error
        if isinstance(inquiry, LeaseRequest):
            line.send(self._request(inquiry, line.channel.sender_pid))
        else:
            line.send({"items": self._page(inquiry)})

    def _request(self, request: LeaseRequest, pid: int | None) -> Message:
        state = self._ledger.state
        result: Lease | Denial
        try:
            origin = state.origin._replace(cwd="/" + request.cwd.lstrip("/"))
            wanted = parse(request.selection, state.operations, origin)
        except Malformed as error:
            return {"denied": Denial("malformed", str(error), "correct the selection")._asdict()}
        if self._requests >= MAX_REQUESTS:
            cause = f"this run has requested {MAX_REQUESTS} leases"
            result = Denial("too-many-leases", cause, "just act: an effect needs no request")
        else:
            result = self._ledger.request(wanted, self._holder, pid)
        if isinstance(result, Denial):
            return {"denied": result._asdict()}
        self._requests += 1
        return {"lease": self._describe(result)}

    def _page(self, listing: Listing) -> list[dict[str, Any]]:
        state, page = self._ledger.state, slice(listing.start, listing.start + _PAGE)
        if listing.type == "refusals":
            refusals = self._ledger.recorder.recent_refusals
            own = [refusal for refusal in refusals if refusal["holder"] == self._holder]
            keys = ("operation", "code", "cause", "remedy", "selection")
            return [{key: refusal[key] for key in keys} for refusal in own[page]]
        everything = state.grants.values() if listing.type == "grants" else state.leases.values()
        held: list[Grant | Lease] = [each for each in everything if each.holder == self._holder]
        held.sort(key=lambda each: int(each.id[1:]))
        return [self._describe(each) for each in held[page]]

    def _describe(self, held: Grant | Lease) -> dict[str, Any]:
        state, now = self._ledger.state, clock.now()
        selection = Selection(held.operation, held.patterns, held.uses)
        is_grant = isinstance(held, Grant)
        return {
            "id": held.id,
            "selection": spell(selection, state.operations[held.operation], state.origin),
            "grant": None if isinstance(held, Grant) else held.grant,
            "uses_left": state.available(held) if isinstance(held, Grant) else held.uses,
            "seconds_left": held.expires and max(round(held.expires - now, 1), 0),
            "ended": state.ended.get(held.id) if is_grant else None,
        }
