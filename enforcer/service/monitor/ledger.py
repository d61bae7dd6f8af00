"""A run's current grants and leases. A change takes effect only once it is in the journal."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from enforcer import clock
from enforcer.authority import delegation, grants, leases, observations, tool_calls, workflows
from enforcer.authority.checker import attempt, proofs_for
from enforcer.authority.denials import (
    Denial,
    for_holder,
    for_removal,
    narrowest,
    with_client,
    with_guess,
)
from enforcer.authority.operations import Effect
from enforcer.authority.selections import Selection
from enforcer.authority.sources import Proof, Witness
from enforcer.authority.state import MAIN_HOLDER, Ending, Grant, Lease, State
from enforcer.journal.chain import JournalError
from enforcer.protocol.messages import Check, Permit, Verdict
from enforcer.service.monitor.recorder import Recorder

MAX_REQUESTS = 10_000  # each one leaves records in the journal
_TOO_MANY_REQUESTS = Denial(
    "too-many-leases",
    f"this run has requested {MAX_REQUESTS} leases",
    "go ahead without a request: a granted action needs none",
)
_TOO_MANY_CALLS = Denial(
    "too-many-grants", "this run has made too many tool calls", "start a new run"
)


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
        self._requests = 0
        for workflow in state.workflows:
            workflows.validate(workflow, state.operations)
            recorder.workflow(workflow)

    def admit(
        self, selection: Selection, witness: Witness, holder: str = MAIN_HOLDER
    ) -> list[Grant]:
        now = clock.now()
        return self._commit(*grants.admit(self.state, selection, witness, now, holder), now)

    def delegate(
        self, parent: str, child: str, wanted: Sequence[Selection], pid: int | None
    ) -> list[Grant] | Denial:
        now = clock.now()
        result = delegation.delegate(self.state, parent, child, wanted, now)
        if not isinstance(result, Denial):
            return self._commit(*result, now)
        failing = (
            each
            for each in wanted
            if isinstance(delegation.delegate(self.state, parent, child, [each], now), Denial)
        )
        culprit = next(failing, None)
        effect = Effect(culprit.operation, culprit.patterns) if culprit else Effect("delegate", {})
        self.recorder.denied(self.state, effect, result, parent, pid)
        return result

    def observe(self, lease: str, records: Sequence[observations.Record]) -> list[Grant]:
        """Returns the grants that the answer has filled in."""
        now, call = clock.now(), self.state.calls.get(lease)
        if call is None:
            return []
        seen = observations.observe(self.state, lease, records, now)
        try:
            self.recorder.observed(call, proofs_for(call.effect, call.lease, self.state), seen)
            return self._commit(seen.state, list(seen.grants), now)
        except JournalError as error:
            self.recorder.lose("observed", error)
            self.state = observations.observe(self.state, lease, [], now).state
            return []

    def check(self, check: Check) -> Verdict:
        now, state, steps = clock.now(), self.state, []
        for index, effect in enumerate(check.effects):
            named = check.leases[index] if index < len(check.leases) else None
            result = attempt(state, effect, named, check.holder, now)
            if isinstance(result, Denial):
                return self._deny(check, index, result)
            steps.append(
                _Step(effect, result.lease, result.proofs, result.state.minted > state.minted)
            )
            state = result.reserved if check.step == "reserve" else result.state
            if state.done is not self.state.done:
                # Effects that go out together are in no order, so none is another's earlier step.
                state = state._replace(done=self.state.done)
        loans: list[Grant] = []
        if check.step == "use":
            state = state._replace(done=state.done.union(e.operation for e in check.effects))
            if check.lend_to and grants.is_near_limit(state):
                return self._deny(check, 0, _TOO_MANY_CALLS)
            if check.lend_to:
                state, loans = _lend(state, steps, check.lend_to)
        try:
            if check.step != "preview":
                self._record(state, steps, check, now)
                self._commit(state, loans, now)
            elif self.recorder.is_failing:
                raise JournalError("the journal cannot be written")
        except JournalError as error:
            return self._deny(check, 0, _journal_failed(error))
        permits = []
        for lease in (step.lease for step in steps):
            call = state.calls.get(lease.id) if check.step == "use" else None
            wanted = list(call.wanted) if call else []
            permits.append(Permit(lease=lease.id, grant=lease.grant, observe=wanted))
        return Verdict(id=check.id, permits=permits, loans=[loan.id for loan in loans])

    def request(self, wanted: Selection, holder: str, pid: int | None) -> Lease | Denial:
        if self._requests >= MAX_REQUESTS:
            return _TOO_MANY_REQUESTS
        now = clock.now()
        result = leases.request(self.state, wanted, holder, now)
        if isinstance(result, Denial):
            effect, result = Effect(wanted.operation, wanted.patterns), for_holder(result, holder)
            self.recorder.denied(self.state, effect, result, holder, pid)
            return result
        try:
            self.recorder.issued(result[1], now, self.recorder.process(pid))
        except JournalError as error:
            return _journal_failed(error)
        self.state, lease = result
        self._requests += 1
        return lease

    def release(self, ids: Iterable[str]) -> None:
        for lease in map(self.state.leases.get, ids):
            if lease and not lease.requested:
                self.drop(lease, "released")

    def end(
        self, ids: set[str], how: Ending, *, uid: int | None = None, reason: str | None = None
    ) -> list[Grant]:
        """Ends grants and their leases. `uid` is who revoked them, or `reason` why we did."""
        self.state, ended = grants.end(self.state, ids, how)
        for grant in ended:
            self.recorder.grant_ended(grant, how, uid, reason)
        for lease in list(self.state.leases.values()):
            if lease.grant in self.state.ended:
                self.drop(lease, how, uid=uid, reason=reason)
        return ended

    def expire(self) -> list[Grant]:
        """Returns the grants whose time is up."""
        now, due = clock.now(), set()
        while self._expiries and self._expiries[0][0] <= now:
            due.add(heapq.heappop(self._expiries)[1])
        for lease in [lease for lease in self.state.leases.values() if lease.expires <= now]:
            self.drop(lease, "expired")
        return self.end(due, "expired") if due else []

    @property
    def next_expiry(self) -> float:
        times = [lease.expires for lease in self.state.leases.values()]
        return min(times + [when for when, _ in self._expiries[:1]], default=float("inf"))

    def drop(
        self, lease: Lease, how: Ending, *, uid: int | None = None, reason: str | None = None
    ) -> None:
        if not self.recorder.is_routine(self.state, lease):
            self.recorder.lease_ended(lease, how, uid, reason)
        self.state = leases.release(self.state, lease)

    def _commit(self, state: State, new: list[Grant], now: float) -> list[Grant]:
        for grant in new:
            self.recorder.granted(state, grant, now)
        for grant in new:
            if grant.expires is not None:
                heapq.heappush(self._expiries, (grant.expires, grant.id))
        self.state = state
        return new

    def _record(self, state: State, steps: list[_Step], check: Check, now: float) -> None:
        recorder, process = self.recorder, None
        for effect, lease, proofs, is_minted in steps:
            if recorder.is_routine(state, lease):
                if check.step == "use":
                    destination = state.operations[effect.operation].destination.name
                    recorder.routine_use(state.grants[lease.grant], effect.fields[destination])
                continue
            process = process or recorder.process(check.pid)
            if is_minted:
                recorder.issued(lease, now, process)
            if check.step == "use":
                recorder.consumed(state, lease, proofs, process)

    def _deny(self, check: Check, index: int, denial: Denial) -> Verdict:
        if tool_calls.offers_whole_tool(check.effects[index], denial, check.leads_to):
            denial = tool_calls.with_whole_tool(self.state, denial, check.effects[index])
        elif check.leads_to and denial.code == "not-granted":
            if not self.state.operations[check.effects[index].operation].is_download:
                denial = with_guess(denial, check.leads_to)
            elif check.holder == MAIN_HOLDER:  # a client's name means nothing to `delegate`
                denial = with_client(denial, check.leads_to)
        if check.unlinks and denial.code in ("not-granted", "budget-spent", "protected"):
            denial = for_removal(self.state, denial, check.effects[index])
        denial = for_holder(denial, check.holder)
        if check.step != "preview":
            self.recorder.denied(self.state, check.effects[index], denial, check.holder, check.pid)
        return Verdict(id=check.id, denial=denial, denied_effect=index)


def _lend(state: State, steps: list[_Step], holder: str) -> tuple[State, list[Grant]]:
    loans = []
    for step in steps:
        # The server performs the call's effects, not the call itself.
        if not step.effect.operation.startswith("mcp."):
            wanted = narrowest(state, step.effect)
            state, lent = grants.lend(state, state.grants[step.lease.grant], wanted, holder)
            loans += lent
    return state, loans


def _journal_failed(error: JournalError) -> Denial:
    return Denial("journal-failed", str(error), "free some space for the state directory")
