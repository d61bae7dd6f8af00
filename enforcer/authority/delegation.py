"""Delegation: passing part of one sandbox's grants to another.

A delegated grant lies within the grant that it came from, ends no later, spends that grant's
budget as well as its own, and can be delegated one time fewer.
"""

from collections.abc import Sequence

from enforcer.authority import grants, leases
from enforcer.authority.codes import Code
from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.selections import Selection, spell
from enforcer.authority.state import MAX_DELEGATION_DEPTH, Grant, State
from enforcer.text import quoted

TOO_DEEP = Denial(
    "too-deep",
    f"delegates can be nested only {MAX_DELEGATION_DEPTH} deep",
    "do the work in this sandbox",
)


def delegate(
    state: State, parent: str, child: str, wanted: Sequence[Selection], now: float
) -> tuple[State, list[Grant]] | Denial:
    """Delegates all or nothing. No uses are reserved: parent and child share them."""
    delegated = []
    for selection in wanted:
        source = _source_grant(state, parent, selection, now)
        if isinstance(source, Denial):
            return source
        state, grant = grants.register(state, _narrowed(source, selection, child, now))
        delegated.append(grant)
        beside = _implied_with(state, source, now)
        # Each comes from the parent's own, so that one which was revoked does not come back.
        for implied in grants.implied(state, grant):
            own = beside.get(implied.operation)
            if own and own.depth > 0 and not leases.field_outside(state, own, implied):
                source = own
            else:
                source = _source_grant(state, parent, implied, now)
            if not isinstance(source, Denial):
                below = _narrowed(source, implied._replace(ttl=selection.ttl), child, now)
                if implied.operation in state.operations[grant.operation].members:
                    charges = tuple(dict.fromkeys((*grant.accounts, *below.charges)))
                    below = below._replace(charges=charges)
                state, below = grants.register(state, below._replace(parent=grant.id))
                delegated.append(below)
    return state, delegated


def _implied_with(state: State, source: Grant, now: float) -> dict[str, Grant]:
    """By operation, what came with this grant. Another may end sooner, or have its own budget."""
    above = state.grants[source.parent] if source.parent else None
    # A bundle's member, and a selector's value, rely on what came with the grant above them.
    roots = [above, source] if above and above.holder == source.holder else [source]
    return {
        below.operation: below
        for root in roots
        for below in map(state.grants.__getitem__, state.children.get(root.id, ()))
        if (below.parent, below.holder) == (root.id, root.holder) and not state.ending(below, now)
        if below.operation in state.operations[root.operation].brings
        or (root is source and below.operation in state.operations[root.operation].members)
    }


def _source_grant(state: State, holder: str, wanted: Selection, now: float) -> Grant | Denial:
    destination = state.operations[wanted.operation].destination
    pattern = wanted.patterns[destination.name]
    key = KINDS[destination.kind].key(pattern)
    # A grant of this very destination goes first, since only that one reaches a protected name.
    source = leases.choose(state, wanted, key, holder, now, pattern)
    if isinstance(source, Denial) or not _suffices(state, source, wanted):
        source = leases.choose(state, wanted, key, holder, now)
    if isinstance(source, Denial):
        return _beyond_parent(
            state, wanted, _SHORTFALLS.get(source.code, "has no grant that covers it")
        )
    if not _suffices(state, source, wanted):
        return _beyond_parent(state, wanted, f"has only uses={state.available(source)} of it")
    return source if source.depth > 0 else TOO_DEEP


_SHORTFALLS: dict[Code, str] = {
    "budget-spent": "has fewer uses left",
    "grant-expired": "had it under a grant that has expired",
    "grant-revoked": "had it under a grant that was revoked",
}


def _suffices(state: State, source: Grant, wanted: Selection) -> bool:
    return wanted.uses is not None or state.available(source) is None


def _narrowed(source: Grant, wanted: Selection, holder: str, now: float) -> Grant:
    ends = (source.expires, None if wanted.ttl is None else now + wanted.ttl)
    return source._replace(
        patterns=wanted.patterns,
        uses=wanted.uses,
        expires=min((end for end in ends if end is not None), default=None),
        holder=holder,
        depth=source.depth - 1,
        parent=source.id,
        charges=source.accounts,
    )


def _beyond_parent(state: State, wanted: Selection, shortfall: str) -> Denial:
    text = spell(wanted, state.operations[wanted.operation], state.origin)
    cause = f"cannot delegate {quoted(text)}: this sandbox {shortfall}"
    return Denial("beyond-parent", cause, "delegate only part of what `enforcer lease list` shows")
