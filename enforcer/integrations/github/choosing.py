"""Chooses the operations that describe one request. Only the checker allows them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from enforcer.authority.operations import Effect
from enforcer.integrations.common.reader import GrantIndex
from enforcer.protocol.http import Unreadable

Given = Mapping[str, Any]


class Part(NamedTuple):
    """An operation's share of a request that can change several things, such as title and state."""

    keys: frozenset[str]
    read: Callable[[Given], list[Effect]]  # raises Unreadable


def split(parts: Sequence[Part], given: Given) -> list[Effect]:
    """An effect for each share. Empty unless every key falls to some operation."""
    effects, left = [], dict(given)
    for part in parts:
        if share := {key: left[key] for key in part.keys & left.keys()}:
            try:
                effects += part.read(share)
            except Unreadable:
                continue
            left = {key: value for key, value in left.items() if key not in share}
    return [] if left else effects


def cheapest(granted: GrantIndex, readings: Sequence[list[Effect]]) -> list[Effect]:
    """Of several true readings, one that costs no use, else a granted one, else the first."""

    def cost(effects: list[Effect]) -> int:
        covers = [granted.covering(effect) for effect in effects]
        if not all(covers):
            return 2
        return not all(any(grant.uses is None for grant in each) for each in covers)

    # A follow-up comes with the use that made its item, so a refusal should not suggest one.
    return min(readings, key=lambda each: (cost(each), granted.is_follow_up(each[0].operation)))
