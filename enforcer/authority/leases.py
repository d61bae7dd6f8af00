"""Finds the grant for an effect, and mints a lease that reserves its uses."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from enforcer.authority import denials
from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.operations import Effect
from enforcer.authority.selections import Selection
from enforcer.authority.state import LEASE_SECONDS, PENDING, Grant, Lease, State, add_to

MAX_OPEN_LEASES = 1024
_MAX_SAMPLED_GRANTS = 8


def lease_for(
    state: State, effect: Effect, holder: str, now: float
) -> tuple[State, Lease] | Denial:
    """The lease that the holder requested for this effect, or else the narrowest new one."""
    if problem := schema_mismatch(state, effect):
        return problem
    wanted = denials.narrowest(state, effect)
    for lease in state.leases.values():
        if (
            lease.requested
            and lease.holder == holder
            and now < lease.expires
            and not state.ending(grant := state.grants[lease.grant], now)
            and not field_outside(state, lease, wanted)
            and reaches_protected(state, grant, effect.protected_by)
        ):
            return state, lease
    destination = effect.fields[state.operations[effect.operation].destination.name]
    grant_or_denial = choose(state, wanted, destination, holder, now, effect.protected_by)
    if isinstance(grant_or_denial, Denial):
        return grant_or_denial
    return _mint(state, grant_or_denial, wanted, now, requested=False)


def request(
    state: State, wanted: Selection, holder: str, now: float
) -> tuple[State, Lease] | Denial:
    """A lease asked for from inside the run. It can only narrow a grant."""
    if len(state.leases) >= MAX_OPEN_LEASES:
        cause = f"{MAX_OPEN_LEASES} leases are already open"
        return Denial(
            "too-many-leases",
            cause,
            "use some, or let them expire; `enforcer lease list` shows them",
        )
    if wanted.selectors:
        cause = "a selector cannot be requested"
        return Denial("malformed", cause, "request the value that the call returned")
    if problem := denials.workflow_violation(state, wanted.operation, in_order=False):
        return problem
    wanted = wanted._replace(uses=wanted.uses or 1)
    destination = state.operations[wanted.operation].destination
    key = KINDS[destination.kind].key(wanted.patterns[destination.name])
    grant = choose(state, wanted, key, holder, now)
    return grant if isinstance(grant, Denial) else _mint(state, grant, wanted, now, requested=True)


def release(state: State, lease: Lease) -> State:
    reserved = add_to(state.reserved, state.grants[lease.grant].accounts, -lease.uses)
    return state._replace(leases=state.leases.delete(lease.id), reserved=reserved)


def schema_mismatch(state: State, effect: Effect) -> Denial | None:
    operation = state.operations.get(effect.operation)
    if operation is None:
        return denials.unknown_effect(f"there is no operation {effect.operation!a}")
    unknown = effect.fields.keys() - {field.name for field in operation.fields}
    missing = {field.name for field in operation.user_fields} - effect.fields.keys()
    if unknown or missing:
        kinds = (("does not take", unknown), ("needs", missing))
        problems = [
            f"{verb} {', '.join(map(ascii, sorted(names)))}" for verb, names in kinds if names
        ]
        return denials.unknown_effect(f"{operation.name} {' and '.join(problems)}")
    return None


def field_outside(state: State, limit: Grant | Lease, wanted: Selection) -> str | None:
    """The first field in which `wanted` goes beyond the grant or lease."""
    if limit.operation != wanted.operation:
        return "operation"
    selectors = limit.selectors if isinstance(limit, Grant) else ()
    if selectors != wanted.selectors:
        differing = {*selectors} ^ {*wanted.selectors}
        return min(differing, default=(*selectors, *wanted.selectors)[0]).field
    exact = [each[0] for each in (*selectors, *limit.chosen)]
    for field in state.operations[wanted.operation].user_fields:
        wide, narrow = limit.patterns[field.name], wanted.patterns[field.name]
        if not (
            wide == narrow if field.name in exact else KINDS[field.kind].includes(wide, narrow)
        ):
            return field.name
    return None


def original_destination(state: State, grant: Grant) -> str | None:
    """The destination as the user gave it, not a narrower copy made from inside the run."""
    while grant.parent and state.grants[grant.parent].operation == grant.operation:
        grant = state.grants[grant.parent]
    destination = state.operations[grant.operation].destination
    is_selected = any(selector.field == destination.name for selector in grant.selectors)
    return None if is_selected else grant.patterns[destination.name]


def reaches_protected(state: State, grant: Grant, protected_by: str | None) -> bool:
    """A protected path needs a grant in which the user named it, or something inside it."""
    if protected_by is None:
        return True
    given, kind = (
        original_destination(state, grant),
        state.operations[grant.operation].destination.kind,
    )
    return given is not None and KINDS[kind].includes(protected_by, given)


def choose(
    state: State,
    wanted: Selection,
    destination: str,
    holder: str,
    now: float,
    protected_by: str | None = None,
) -> Grant | Denial:
    """The grant to use, or else a denial that explains why the closest one does not apply."""
    covering, counted = [], None
    for grant in _candidates(state, wanted, destination, holder):
        if field_outside(state, grant, wanted):
            continue
        covering.append(grant)
        if reaches_protected(state, grant, protected_by) and not state.ending(grant, now):
            available = state.available(grant)
            # A standing grant goes first, so that no counted use is spent without need.
            if available is None:
                return grant
            if counted is None and available >= (wanted.uses or 1):
                counted = grant
    if counted:
        return counted
    if not covering:
        return _not_selected(state, wanted, holder, now) or denials.not_granted(
            state, wanted, _field_at_fault(state, wanted, destination, holder)
        )
    naming = [grant for grant in covering if reaches_protected(state, grant, protected_by)]
    if not naming:
        return denials.protected(state, wanted)
    live = [grant for grant in naming if not state.ending(grant, now)]
    if not live:
        return denials.ended(state, wanted, naming[0], state.ending(naming[0], now))
    return denials.exhausted(state, wanted, live[0])


def _candidates(state: State, wanted: Selection, destination: str, holder: str) -> Iterator[Grant]:
    if wanted.selectors:
        yield from _pending(state, wanted.operation, holder)
        return
    first, *others = state.operations[wanted.operation].user_fields
    inner: Iterable[str] = ("",)
    if others:
        kind = KINDS[others[0].kind]
        inner = tuple(kind.keys(kind.key(wanted.patterns[others[0].name])))
    for key in KINDS[first.kind].keys(destination):
        if bucket := state.grant_index.get((holder, wanted.operation, key)):
            for second in inner:
                yield from map(state.grants.__getitem__, bucket.get(second, ()))


def _pending(state: State, operation: str, holder: str) -> Iterator[Grant]:
    bucket = state.grant_index.get((holder, operation, PENDING))
    return map(state.grants.__getitem__, bucket[""] if bucket else ())


def _field_at_fault(state: State, wanted: Selection, destination: str, holder: str) -> str:
    """The destination, unless a grant covers that and fails on a later field. Tries only a few."""
    first = state.operations[wanted.operation].destination
    for key in KINDS[first.kind].keys(destination):
        bucket = state.grant_index.get((holder, wanted.operation, key))
        for name in islice(
            chain.from_iterable(bucket.values() if bucket else ()), _MAX_SAMPLED_GRANTS
        ):
            if (
                beyond := field_outside(state, state.grants[name], wanted)
            ) and beyond != first.name:
                return beyond
    return first.name


def _not_selected(state: State, wanted: Selection, holder: str, now: float) -> Denial | None:
    """A `not-selected` denial, if a grant would cover this had its selectors yielded the values."""
    for grant in () if wanted.selectors else _pending(state, wanted.operation, holder):
        values = {selector.field: wanted.patterns[selector.field] for selector in grant.selectors}
        filled = grant._replace(patterns={**grant.patterns, **values}, selectors=())
        if not state.ending(grant, now) and not field_outside(state, filled, wanted):
            return denials.not_selected(state, wanted, grant)
    return None


def _mint(
    state: State, grant: Grant, wanted: Selection, now: float, *, requested: bool
) -> tuple[State, Lease]:
    expires = now + (wanted.ttl or LEASE_SECONDS)
    lease = Lease(
        id=f"l{state.minted + 1}",
        grant=grant.id,
        operation=grant.operation,
        patterns=wanted.patterns,
        witness=grant.witness,
        holder=grant.holder,
        uses=wanted.uses or 1,
        expires=expires if grant.expires is None else min(expires, grant.expires),
        depth=grant.depth,
        requested=requested,
        chosen=grant.chosen,
    )
    reserved = add_to(state.reserved, grant.accounts, lease.uses)
    leases = state.leases.set(lease.id, lease)
    return state._replace(leases=leases, reserved=reserved, minted=state.minted + 1), lease
