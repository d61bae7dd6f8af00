"""A run's authority as it changes. A new state counts only once the journal has its record."""

import heapq
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from enforcer import clock
from enforcer.authority import grants, leases
from enforcer.authority.checker import check_and_consume, proofs_for
from enforcer.authority.denials import Denial, bad_lease
from enforcer.authority.operations import Effect
from enforcer.authority.selections import Selection
from enforcer.authority.sources import Proof, Witness
from enforcer.authority.state import Grant, Lease, State
from enforcer.daemon.protocol import Check, Permit, Verdict
from enforcer.daemon.recorder import Recorder
from enforcer.journal.processes import describe
from enforcer.journal.writer import JournalError


class _Step(NamedTuple):
    effect: Effect
    lease: Lease
    proofs: Mapping[str, Proof]
    is_minted: bool


class Ledger:
    def __init__(self, state: State, recorder: Recorder) -> None:
        self.state = state
        self.recorder = recorder
        self._expiries: list[tuple[float, str]] = []

    def admit(self, selection: Selection, witness: Witness) -> list[Grant]:
        now = clock.now()
        state, admitted = grants.admit(self.state, selection, witness, now)
        for grant in admitted:
            self.recorder.granted(state, grant, now)
            if grant.expires is not None:
                heapq.heappush(self._expiries, (grant.expires, grant.id))
        self.state = state
        return admitted

    def check(self, check: Check) -> Verdict:
        now, state, steps = clock.now(), self.state, []
        for index, effect in enumerate(check.effects):
            named = check.leases[index] if index < len(check.leases) else None
            result = _attempt(state, effect, named, check, now)
            if isinstance(result, Denial):
                return self._deny(check, index, result)
            state, step = result
            steps.append(step)
        try:
            if check.step != "preview":
                self._record(state, steps, check, now)
                self.state = state
            elif self.recorder.is_failing:
                raise JournalError("the journal cannot be written")
        except JournalError as error:
            return self._deny(check, 0, _unrecordable(error))
        permits = [Permit(lease=step.lease.id, grant=step.lease.grant) for step in steps]
        return Verdict(id=check.id, permits=permits)

    def request(self, wanted: Selection, holder: str, pid: int | None) -> Lease | Denial:
        now = clock.now()
        result = leases.request(self.state, wanted, holder, now)
        if isinstance(result, Denial):
            effect = Effect(wanted.operation, wanted.patterns)
            self.recorder.denied(self.state, effect, result, holder, pid)
            return result
        try:
            self.recorder.issued(result[1], now, describe(pid))
        except JournalError as error:
            return _unrecordable(error)
        self.state, lease = result
        return lease

    def release(self, ids: Iterable[str]) -> None:
        for lease in map(self.state.leases.get, ids):
            if lease and not lease.requested:
                self._drop(lease, "released")

    def end(self, ids: set[str], how: str) -> list[Grant]:
        self.state, ended = grants.end(self.state, ids, how)
        for grant in ended:
            self.recorder.note(how, grant=grant.id, operation=grant.operation, holder=grant.holder)
        for lease in list(self.state.leases.values()):
            if lease.grant in self.state.ended:
                self._drop(lease, how)
        return ended

    def expire(self) -> list[Grant]:
        """Returns the grants whose time is up."""
        now, due = clock.now(), set()
        while self._expiries and self._expiries[0][0] <= now:
            due.add(heapq.heappop(self._expiries)[1])
        for lease in [lease for lease in self.state.leases.values() if lease.expires <= now]:
            self._drop(lease, "expired")
        return self.end(due, "expired") if due else []

    @property
    def next_expiry(self) -> float:
        times = [lease.expires for lease in self.state.leases.values()]
        return min(*times, *(when for when, _ in self._expiries[:1]), float("inf"), float("inf"))

    def _drop(self, lease: Lease, event: str) -> None:
        if not self.recorder.is_routine(self.state, lease):
            self.recorder.note(event, lease=lease.id, grant=lease.grant, operation=lease.operation)
        self.state = leases.release(self.state, lease)

    def _record(self, state: State, steps: list[_Step], check: Check, now: float) -> None:
        recorder, process = self.recorder, None
        for effect, lease, proofs, is_minted in steps:
            if recorder.is_routine(state, lease):
                if check.step == "use":
                    destination = state.operations[effect.operation].destination.name
                    recorder.routine(state.grants[lease.grant], effect.fields[destination])
                continue
            process = process or describe(check.pid)
            if is_minted:
                recorder.issued(lease, now, process)
            if check.step == "use":
                recorder.consumed(state, lease, proofs, process)

    def _deny(self, check: Check, index: int, denial: Denial) -> Verdict:
        if check.step != "preview":
            self.recorder.denied(self.state, check.effects[index], denial, check.holder, check.pid)
        return Verdict(id=check.id, denial=denial, denied_effect=index)


def _attempt(
    state: State, effect: Effect, named: str | None, check: Check, now: float
) -> tuple[State, _Step] | Denial:
    before = state.minted
    if named is None:
        found = leases.lease_for(state, effect, check.holder, now)
        if isinstance(found, Denial):
            return found
        state, lease = found
    elif problem := leases.misfit(state, effect):
        return problem
    elif named in state.leases:
        lease = state.leases[named]
    else:
        return bad_lease("lease-spent", named, "is spent, expired or unknown")
    proofs = proofs_for(effect, lease, state)
    verdict = check_and_consume(effect, lease.id, proofs, state, holder=check.holder, now=now)
    if isinstance(verdict, Denial):
        return verdict
    step = _Step(effect, lease, proofs, state.minted > before)
    return (state if check.step == "reserve" else verdict.state), step


def _unrecordable(error: JournalError) -> Denial:
    return Denial("journal-failed", str(error), "free some space for the state directory")
