"""Grants, leases and refusals as JSON, for the run itself and for its user."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from enforcer import clock
from enforcer.authority.selections import Selection, spell
from enforcer.authority.state import Grant, Lease, State
from enforcer.protocol.wire import Message

# The monitor never waits for a reader, so a reply must fit in the socket's buffer.
_PAGE_BYTES = 32 * 1024

Held = TypeVar("Held", bound=Grant | Lease)


def page(items: Iterable[Any]) -> list[Any]:
    taken, size = [], 0
    for item in items:
        taken.append(item)
        if (size := size + len(json.dumps(item))) > _PAGE_BYTES:
            break
    return taken


def in_order(held: Iterable[Held]) -> list[Held]:
    return sorted(held, key=lambda each: int(each.id[1:]))


def _selection_of(held: Grant | Lease) -> Selection:
    if isinstance(held, Grant):
        return held.selection
    return Selection(held.operation, held.patterns, held.uses)


def describe(state: State, held: Grant | Lease, *, absolute: bool = False) -> Message:
    """`absolute`: for a reader whose working directory is not the run's."""
    operation, selection = state.operations[held.operation], _selection_of(held)
    text = spell(selection, operation) if absolute else spell(selection, operation, state.origin)
    return {
        "id": held.id,
        "selection": text,
        "grant": None if isinstance(held, Grant) else held.grant,
        "uses_left": state.available(held) if isinstance(held, Grant) else held.uses,
        "seconds_left": held.expires and max(round(held.expires - clock.now(), 1), 0),
        "ended": state.ended.get(held.id) if isinstance(held, Grant) else None,
    }


def refusal(record: Mapping[str, Any]) -> Message:
    return {key: record[key] for key in ("operation", "code", "cause", "remedy", "selection")}
