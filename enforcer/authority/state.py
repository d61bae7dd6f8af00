"""Grants, leases and the immutable state that holds them."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from immutables import Map

from enforcer.authority.kinds.base import Origin
from enforcer.authority.operations import Effect, Operation
from enforcer.authority.selections import Selection
from enforcer.authority.selectors import Selector
from enforcer.authority.sources import Witness
from enforcer.authority.workflows import Workflow

# A holder is a sandbox that has grants: the one that `enforcer run` starts, a delegate or a server.
MAIN_HOLDER = "main"
SERVER_PREFIX = "mcp:"  # before its name, for a stdio MCP server
LEASE_SECONDS = 30.0
MAX_DELEGATION_DEPTH = 3
# The key of grants that wait for an observation. No destination can hold this character.
PENDING = "\0"

Ending = Literal["expired", "revoked", "released"]


class Grant(NamedTuple):
    """An accepted selection. Every lease under it lies within it."""

    id: str
    operation: str
    patterns: Mapping[str, str]
    uses: int | None  # None: any number, which makes it a standing grant
    expires: float | None
    witness: Witness
    holder: str = MAIN_HOLDER
    depth: int = MAX_DELEGATION_DEPTH  # how many more times it can be delegated
    parent: str | None = None  # it ends when this grant does
    charges: tuple[str, ...] = ()  # the grants above it whose budgets it also spends
    selectors: tuple[Selector, ...] = ()  # if set, it allows nothing until a call fills them
    # Fields that a selector filled, each with the observation. They cover one value exactly.
    chosen: tuple[tuple[str, str], ...] = ()
    is_loan: bool = False  # lent to an MCP server for one call, whose use is already spent

    @property
    def selection(self) -> Selection:
        return Selection(self.operation, self.patterns, self.uses, None, self.selectors)

    @property
    def accounts(self) -> tuple[str, ...]:
        """The grants that each use of this one counts against."""
        return (self.id, *self.charges)


class Lease(NamedTuple):
    """Uses that are reserved under a grant, for effects that are about to happen."""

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
    chosen: tuple[tuple[str, str], ...] = ()


class Call(NamedTuple):
    """An allowed effect whose answer a selector or a follow-up awaits."""

    effect: Effect
    lease: Lease
    awaited_by: tuple[str, ...]  # grant ids
    wanted: tuple[str, ...]  # the names of the results that they need


class State(NamedTuple):
    operations: Mapping[str, Operation]
    origin: Origin
    grants: "Map[str, Grant]" = Map()
    # (holder, operation, key of the destination) -> key of the next field -> grant ids.
    # With it, the cost of a check does not grow with the number of grants.
    grant_index: "Map[tuple[str, str, str], Map[str, tuple[str, ...]]]" = Map()
    leases: "Map[str, Lease]" = Map()
    spent: "Map[str, int]" = Map()
    reserved: "Map[str, int]" = Map()
    ended: "Map[str, Ending]" = Map()  # by grant id
    minted: int = 0  # how many leases there have been
    children: "Map[str, Map[str, None]]" = Map()  # grant -> the grants that end with it
    workflows: tuple[Workflow, ...] = ()
    done: frozenset[str] = frozenset()  # operations that have been allowed
    awaiting: "Map[str, tuple[str, ...]]" = Map()  # operation -> grants with a selector on it
    calls: "Map[str, Call]" = Map()  # by lease
    # What each group of a grant's selectors has yielded: field -> (pattern, observation).
    choices: "Map[tuple[str, int], tuple[dict[str, tuple[str, str]], ...]]" = Map()
    observed: int = 0  # how many observations there have been
    # A selected path lies within the project, and within none of the forbidden ones.
    project: str | None = None
    forbidden: tuple[str, ...] = ()
    # The administrator's ceiling. It is pure, and raises Malformed for a selection that exceeds it.
    check_ceiling: Callable[["State", Selection], None] = lambda state, selection: None

    def available(self, grant: Grant) -> int | None:
        """Uses that are neither spent nor reserved. None: no limit."""
        limits = [
            uses - self.spent.get(account, 0) - self.reserved.get(account, 0)
            for account in grant.accounts
            if (uses := self.grants[account].uses) is not None
        ]
        return min(limits, default=None)

    def ending(self, grant: Grant, now: float) -> Ending | None:
        """Why the grant is over, or None while it is live."""
        if grant.id in self.ended:
            return self.ended[grant.id]
        return "expired" if grant.expires is not None and now >= grant.expires else None


def add_to(counts: "Map[str, int]", accounts: tuple[str, ...], amount: int) -> "Map[str, int]":
    for account in accounts:
        counts = counts.set(account, counts.get(account, 0) + amount)
    return counts
