"""Grants, leases and the immutable ledger that holds them."""

from collections.abc import Mapping
from typing import NamedTuple

from immutables import Map

from enforcer.authority.kinds.base import Origin
from enforcer.authority.operations import Operation
from enforcer.authority.sources import Witness

# The sandbox that `enforcer run` starts. Delegates are holders too, with ids of their own.
MAIN_HOLDER = "main"
LEASE_SECONDS = 30.0
MAX_DELEGATION_DEPTH = 3


class Grant(NamedTuple):
    """An accepted selection: the ceiling for every lease under it."""

    id: str
    operation: str
    patterns: Mapping[str, str]
    uses: int | None  # None: standing
    expires: float | None
    witness: Witness
    holder: str = MAIN_HOLDER
    depth: int = MAX_DELEGATION_DEPTH  # how many more times it can be handed on
    parent: str | None = None  # it ends when this grant does
    charges: tuple[str, ...] = ()  # the grants above it whose budgets it also spends

    @property
    def accounts(self) -> tuple[str, ...]:
        return (self.id, *self.charges)


class Lease(NamedTuple):
    id: str
    grant: str
    operation: str
    patterns: Mapping[str, str]
    witness: Witness
    holder: str
    uses: int  # still reserved
    expires: float  # the effect must start by then
    depth: int
    requested: bool = False  # asked for ahead of time, so any effect that it covers may take it


class State(NamedTuple):
    operations: Mapping[str, Operation]
    origin: Origin
    grants: "Map[str, Grant]" = Map()
    # (holder, operation, key of the destination) -> grant ids; keeps a check flat in their number.
    filed: "Map[tuple[str, str, str], tuple[str, ...]]" = Map()
    leases: "Map[str, Lease]" = Map()
    spent: "Map[str, int]" = Map()
    reserved: "Map[str, int]" = Map()
    ended: "Map[str, str]" = Map()  # grant id -> "expired" or "revoked"
    minted: int = 0

    def available(self, grant: Grant) -> int | None:
        """Uses that are neither spent nor reserved. None: no limit."""
        limits = [
            uses - self.spent.get(account, 0) - self.reserved.get(account, 0)
            for account in grant.accounts
            if (uses := self.grants[account].uses) is not None
        ]
        return min(limits, default=None)

    def ending(self, grant: Grant, now: float) -> str | None:
        """Why the grant is over, or None while it is live."""
        if grant.id in self.ended:
            return self.ended[grant.id]
        return "expired" if grant.expires is not None and now >= grant.expires else None


def add_to(counts: "Map[str, int]", accounts: tuple[str, ...], amount: int) -> "Map[str, int]":
    for account in accounts:
        counts = counts.set(account, counts.get(account, 0) + amount)
    return counts
