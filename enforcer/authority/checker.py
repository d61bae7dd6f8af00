"""The one transition that lets an effect happen. It is pure: even the clock is passed in.

After any sequence of calls:

- each field of an allowed effect came from the source that owns it;
- each field that the user owns lies within a lease, which lies within a live grant;
- a lease was used only by its holder, before its expiry;
- no grant has spent more uses than it was given, and a spent use never comes back.
"""

from collections.abc import Mapping
from typing import NamedTuple

from enforcer.authority import denials, leases
from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.operations import Effect
from enforcer.authority.sources import Proof, Source
from enforcer.authority.state import Lease, State, add_to


class Allow(NamedTuple):
    state: State


def proofs_for(effect: Effect, lease: Lease, state: State) -> dict[str, Proof]:
    """Label an effect's values. A value is the user's only as a copy of what the user wrote."""
    proofs = {}
    for field in state.operations[effect.operation].fields:
        value = effect.fields.get(field.name)
        pattern = lease.patterns.get(field.name)
        if value is None:
            continue
        if pattern is not None and KINDS[field.kind].covers(pattern, value):
            proofs[field.name] = Proof(value, lease.witness.source, lease.witness)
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
    # Looked up, not passed in: a lease is only what the ledger says it is.
    lease = state.leases.get(lease_id)
    if lease is None:
        return denials.bad_lease("lease-spent", lease_id, "is spent, expired or unknown")
    if lease.holder != holder:
        return denials.bad_lease("wrong-holder", lease_id, "belongs to another holder")
    if lease.operation != effect.operation:
        return denials.bad_lease("wrong-operation", lease_id, f"is for {lease.operation}")
    if problem := leases.misfit(state, effect) or _misowned(effect, lease, proofs, state):
        return problem
    grant = state.grants[lease.grant]
    if how := state.ending(grant, now):
        return denials.ended(state, denials.narrowest(state, effect), grant, how)
    if now >= lease.expires:
        return denials.bad_lease("lease-expired", lease_id, "was not used in time")
    if not leases.names_protected(state, grant, effect.protected_by):
        return denials.protected(state, denials.narrowest(state, effect))
    if lease.uses == 1:
        remaining = state.leases.delete(lease_id)
    else:
        remaining = state.leases.set(lease_id, lease._replace(uses=lease.uses - 1))
    spent = add_to(state.spent, grant.accounts, 1)
    reserved = add_to(state.reserved, grant.accounts, -1)
    return Allow(state._replace(leases=remaining, spent=spent, reserved=reserved))


def _misowned(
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
        # A proof is a claim. Check it against what its source really said.
        if field.owner is Source.USER:
            covered = KINDS[field.kind].covers(lease.patterns[field.name], value)
            genuine = covered and proof.witness == lease.witness
        else:
            genuine = field.owner is Source.RUNTIME or value == field.default
        if not genuine:
            return denials.wrong_source(field.name, value, Source.RUNTIME, field.owner)
    return None
