"""Decides whether an effect may happen. It is pure: even the time is passed in.

After any sequence of calls:

- each field of an allowed effect came from the source that owns it;
- each field that the user owns lies within a lease, which lies within a live grant;
- a field that a selector or a follow-up filled equals a declared result of an allowed call;
- every workflow lists the operation, and its earlier steps were allowed before it;
- a lease was used only by its holder, before its expiry;
- no grant has spent more uses than it was given, and a spent use never comes back.
"""

from collections.abc import Mapping
from typing import NamedTuple

from enforcer.authority import denials, leases, observations
from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.operations import Effect, Field
from enforcer.authority.sources import Proof, Source
from enforcer.authority.state import Lease, State, add_to


class Allow(NamedTuple):
    state: State


class Attempt(NamedTuple):
    state: State  # with the use spent
    reserved: State  # with the lease held, and nothing spent
    lease: Lease
    proofs: Mapping[str, Proof]


def attempt(
    state: State, effect: Effect, lease_id: str | None, holder: str, now: float
) -> Attempt | Denial:
    """Find or mint a lease unless one is named, label the effect's values, and check."""
    if lease_id is None:
        found = leases.lease_for(state, effect, holder, now)
        if isinstance(found, Denial):
            # Where a workflow forbids it, a grant is no remedy.
            return denials.workflow_violation(state, effect.operation) or found
        state, lease = found
    elif problem := leases.schema_mismatch(state, effect):
        return problem
    elif lease_id in state.leases:
        lease = state.leases[lease_id]
    else:
        return denials.bad_lease("lease-spent", lease_id, "is spent, expired or unknown")
    proofs = proofs_for(effect, lease, state)
    verdict = check_and_consume(effect, lease.id, proofs, state, holder=holder, now=now)
    return verdict if isinstance(verdict, Denial) else Attempt(verdict.state, state, lease, proofs)


def proofs_for(effect: Effect, lease: Lease, state: State) -> dict[str, Proof]:
    """Label each value with its source. It counts as the user's only if the lease covers it."""
    proofs = {}
    for field in state.operations[effect.operation].fields:
        value = effect.fields.get(field.name)
        if value is None:
            continue
        if field.name in lease.patterns and _covers(lease, field, value):
            observation = dict(lease.chosen).get(field.name)
            proofs[field.name] = Proof(value, lease.witness.source, lease.witness, observation)
        elif field.owner is Source.SCHEMA and value == field.default:
            proofs[field.name] = Proof(value, Source.SCHEMA)
        else:
            proofs[field.name] = Proof(value, Source.RUNTIME)
    return proofs


def check_and_consume(
    effect: Effect,
    lease_id: str,
    proofs: Mapping[str, Proof],
    state: State,
    *,
    holder: str,
    now: float,
) -> Allow | Denial:
    # Looked up by id, so that a caller cannot pass in a forged lease.
    lease = state.leases.get(lease_id)
    if lease is None:
        return denials.bad_lease("lease-spent", lease_id, "is spent, expired or unknown")
    if lease.holder != holder:
        return denials.bad_lease("wrong-holder", lease_id, "belongs to another sandbox")
    if lease.operation != effect.operation:
        return denials.bad_lease("wrong-operation", lease_id, f"is for {lease.operation}")
    if problem := leases.schema_mismatch(state, effect) or _check_sources(
        effect, lease, proofs, state
    ):
        return problem
    grant = state.grants[lease.grant]
    if how := state.ending(grant, now):
        return denials.ended(state, denials.narrowest(state, effect), grant, how)
    if now >= lease.expires:
        return denials.bad_lease("lease-expired", lease_id, "has expired")
    if not leases.reaches_protected(state, grant, effect.protected_by):
        return denials.protected(state, denials.narrowest(state, effect))
    if state.workflows and (problem := denials.workflow_violation(state, effect.operation)):
        return problem
    if effect.operation in state.awaiting or state.operations[effect.operation].follow_up:
        state = observations.expect(state, effect, lease, now)
    if effect.operation not in state.done:
        state = state._replace(done=state.done | {effect.operation})
    if lease.uses == 1:
        remaining = state.leases.delete(lease_id)
    else:
        remaining = state.leases.set(lease_id, lease._replace(uses=lease.uses - 1))
    spent = add_to(state.spent, grant.accounts, 1)
    reserved = add_to(state.reserved, grant.accounts, -1)
    return Allow(state._replace(leases=remaining, spent=spent, reserved=reserved))


def _covers(lease: Lease, field: Field, value: str) -> bool:
    kind, pattern = KINDS[field.kind], lease.patterns[field.name]
    if lease.chosen and field.name in dict(lease.chosen):
        return kind.literal(value) == pattern
    return kind.covers(pattern, value)


def _check_sources(
    effect: Effect, lease: Lease, proofs: Mapping[str, Proof], state: State
) -> Denial | None:
    for field in state.operations[effect.operation].fields:
        value = effect.fields.get(field.name)
        if value is None:
            continue
        proof = proofs.get(field.name)
        if proof is None or proof.value != value:
            return denials.wrong_source(field.name, value, None, field.owner)
        if proof.source is not field.owner:
            return denials.wrong_source(field.name, value, proof.source, field.owner)
        # The caller made the proof, so check it against the lease or the schema.
        if field.owner is Source.USER:
            genuine = _covers(lease, field, value) and proof.witness == lease.witness
        else:
            genuine = field.owner is Source.RUNTIME or value == field.default
        if not genuine:
            return denials.wrong_source(field.name, value, Source.RUNTIME, field.owner)
    return None
