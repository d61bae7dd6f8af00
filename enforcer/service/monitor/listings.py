"""Grants, leases and refusals as JSON, for the run itself and for its user."""

import json
from collections.abc import Iterable
from typing import Literal, TypeVar

from pydantic import Field

from enforcer import clock
from enforcer.authority.denials import Denial
from enforcer.authority.selections import Selection, spell
from enforcer.authority.state import Grant, Lease, State
from enforcer.protocol import sandbox
from enforcer.protocol.messages import Model
from enforcer.service.monitor.recorder import RecentRefusal

# The monitor never waits for a reader, so a reply must fit in the socket's buffer.
_PAGE_BYTES = 32 * 1024

GrantOrLease = Grant | Lease
Item = TypeVar("Item", bound=GrantOrLease)
Row = TypeVar("Row")


class ListGrants(Model):
    type: Literal["grants", "leases"]
    start: int = Field(default=0, ge=0)


class ListRefusals(Model):
    type: Literal["refusals"]
    start: int = Field(default=0, ge=0)


def page(items: Iterable[Row]) -> list[Row]:
    """The first items, as many as fit in one reply."""
    taken, size = [], 0
    for item in items:
        taken.append(item)
        if (size := size + len(json.dumps(item))) > _PAGE_BYTES:
            break
    return taken


def in_order(items: Iterable[Item]) -> list[Item]:
    return sorted(items, key=lambda each: int(each.id[1:]))


def _selection_of(item: GrantOrLease) -> Selection:
    if isinstance(item, Grant):
        return item.selection
    return Selection(item.operation, item.patterns, item.uses)


def describe(state: State, item: GrantOrLease, *, absolute: bool = False) -> sandbox.GrantInfo:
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


def denial(denied: Denial) -> sandbox.Denial:
    """The public members, as `enforcer lease --json` prints them."""
    return {
        "code": denied.code,
        "cause": denied.cause,
        "remedy": denied.remedy,
        "selection": denied.selection,
        "field": denied.field,
    }


def refusal(record: RecentRefusal) -> sandbox.Refusal:
    return {
        "operation": record["operation"],
        "code": record["code"],
        "cause": record["cause"],
        "remedy": record["remedy"],
        "selection": record["selection"],
    }


def refusal_for_hook(record: RecentRefusal, seen_in: str | None) -> sandbox.RecentRefusal:
    return {
        **refusal(record),
        "remedy_kind": record["remedy_kind"],
        "to_delete": record["to_delete"],
        "seen_in": seen_in,
    }
