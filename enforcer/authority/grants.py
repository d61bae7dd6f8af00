"""How a selection becomes a grant, and how a grant ends."""

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import Selection
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import Grant, State

MAX_GRANTS = 50_000


def admit(
    state: State, selection: Selection, witness: Witness, now: float
) -> tuple[State, list[Grant]]:
    """Accept the user's selection. The grants after the first are what it brings along."""
    if witness.source is not Source.USER:
        raise Malformed(f"only the user can grant, and this came from the {witness.source}")
    require_canonical(state, selection)
    expires = None if selection.ttl is None else now + selection.ttl
    state, grant = file(
        state, Grant("", selection.operation, selection.patterns, selection.uses, expires, witness)
    )
    operation = state.operations[grant.operation]
    admitted = [grant]
    for name in operation.brings:
        destination, *others = state.operations[name].user_fields
        patterns = {field.name: field.default or "" for field in others}
        patterns[destination.name] = grant.patterns[operation.destination.name]
        lookup = grant._replace(operation=name, patterns=patterns, uses=None, parent=grant.id)
        state, lookup = file(state, lookup)
        admitted.append(lookup)
    return state, admitted


def require_canonical(state: State, selection: Selection) -> None:
    """A selection that crossed a process boundary must be one that `parse` could have made."""
    operation = state.operations.get(selection.operation)
    if operation is None or set(selection.patterns) != {f.name for f in operation.user_fields}:
        raise Malformed("a selection does not fit its operation")
    for field in operation.user_fields:
        pattern = selection.patterns[field.name]
        if not pattern or KINDS[field.kind].pattern(pattern, state.origin) != pattern:
            raise Malformed(f"the {field.name} of a selection is not in canonical form")
    if any(limit is not None and not limit > 0 for limit in (selection.uses, selection.ttl)):
        raise Malformed("a selection's uses and ttl must be above zero")


def file(state: State, grant: Grant) -> tuple[State, Grant]:
    """Number and index a grant whose authority the caller has established."""
    if len(state.grants) >= MAX_GRANTS:
        raise Malformed(f"a run can hold at most {MAX_GRANTS} grants")
    grant = grant._replace(id=f"g{len(state.grants) + 1}")
    destination = state.operations[grant.operation].destination
    key = KINDS[destination.kind].key(grant.patterns[destination.name])
    slot = (grant.holder, grant.operation, key)
    filed = state.filed.set(slot, (*state.filed.get(slot, ()), grant.id))
    return state._replace(grants=state.grants.set(grant.id, grant), filed=filed), grant


def end(state: State, ids: set[str], how: str) -> tuple[State, list[Grant]]:
    """Expire or revoke grants, and all that descend from them. Returns those newly ended."""
    doomed, ended = set(ids), []
    # A parent is always numbered before its children.
    for number in range(1, len(state.grants) + 1):
        grant = state.grants[f"g{number}"]
        if grant.id in doomed or grant.parent in doomed:
            doomed.add(grant.id)
            if grant.id not in state.ended:
                state = state._replace(ended=state.ended.set(grant.id, how))
                ended.append(grant)
    return state, ended
