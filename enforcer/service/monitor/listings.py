"""Grants, leases and refusals as JSON, for the run itself and for its user."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from enforcer import clock
from enforcer.authority.selections import Selection, spell
from enforcer.authority.state import Grant, Lease, State
from enforcer.protocol.wire import Message
from enforcer.service.monitor.recorder import RecentRefusal

# The monitor never waits for a reader, so a reply must fit in the socket's buffer.
_PAGE_BYTES = 32 * 1024

Item = TypeVar("Item", bound=Grant | Lease)


def page(items: Iterable[Any]) -> list[Any]:
    """The first items, as many as fit in one reply."""
    taken, size = [], 0
    for item in items:
        taken.append(item)
        if (size := size + len(json.dumps(item))) > _PAGE_BYTES:
            break
    return taken


def in_order(items: Iterable[Item]) -> list[Item]:
    return sorted(items, key=lambda each: int(each.id[1:]))


def _selection_of(item: Grant | Lease) -> Selection:
    if isinstance(item, Grant):
        return item.selection
    return Selection(item.operation, item.patterns, item.uses)


def describe(state: State, item: Grant | Lease, *, absolute: bool = False) -> Message:
    """Use `absolute` paths for a reader whose working directory is not the run's."""
    operation, selection = state.operations[item.operation], _selection_of(item)
    text = spell(selection, operation) if absolute else spell(selection, operation, state.origin)
    return {
        "id": item.id,
        "selection": text,
        "grant": None if isinstance(item, Grant) else item.grant,
        "uses_left": state.available(item) if isinstance(item, Grant) else item.uses,
        "seconds_left": item.expires and max(round(item.expires - clock.now(), 1), 0),
        "ended": state.ended.get(item.id) if isinstance(item, Grant) else None,
    }


def refusal(record: Mapping[str, Any]) -> Message:
    return {key: record[key] for key in ("operation", "code", "cause", "remedy", "selection")}


def refusal_for_hook(record: RecentRefusal) -> Message:
    remedy = {"remedy_kind": record["remedy_kind"], "to_delete": record["to_delete"]}
    return refusal(record) | remedy
