"""Turns the ledger's decisions into journal records."""

import os
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

from enforcer.authority.denials import Denial
from enforcer.authority.observations import Observation
from enforcer.authority.operations import Effect
from enforcer.authority.selections import spell
from enforcer.authority.sources import Proof, Source
from enforcer.authority.state import Call, Grant, Lease, State
from enforcer.authority.workflows import Workflow
from enforcer.protocol.findings import Finding
from enforcer.protocol.messages import Outcome, Tally
from enforcer.service.journal.writer import Journal, JournalError
from enforcer.service.monitor.aggregation import Branch, Fold, Sorter
from enforcer.service.monitor.lost_saves import OpenSaves
from enforcer.service.monitor.processes import INIT_NAME, describe
from enforcer.service.monitor.summary import Summary

# How many different destinations of a standing grant get a record each.
STANDING_RECORDS = 100
# How many answers that select nothing, and how many loans under a standing grant, get a record.
_IDLE_RECORDS = 100
_MAX_SERVERS = 10_000
_RECENT_REFUSALS = 200
_MAX_VALUE = 4096
_MAX_NAME = 256
_OURS = ("enforcer", INIT_NAME)


class Recorder:
    """`granted`, `issued`, `consumed` and `tally` raise JournalError: what they record must not
    happen unrecorded. The others record what is over and done, and only count what they lose."""

    def __init__(self, journal: Journal, uid: int = 0) -> None:
        self.journal = journal
        self._uid = uid
        self.summary = Summary(journal.run)
        self.open_saves = OpenSaves()
        self.recent_refusals: deque[dict[str, Any]] = deque(maxlen=_RECENT_REFUSALS)
        self.refusal_count = 0
        self.is_failing = False
        self._idle: Counter[str] = Counter()
        self._recorded_loans: set[str] = set()
        self._unrecorded_loans: set[str] = set()
        self._sorter = Sorter()
        self._servers: set[str] = set()
        self._seen: dict[str, set[tuple[str, ...]]] = {}
        self._standing: dict[str, Fold] = {}
        self._pending: dict[int, tuple[str, Fold]] = {}

    def process(self, pid: int | None) -> dict[str, Any] | None:
        """A worker names the pid, and root must not look into another user's process for it."""
        try:
            return describe(pid) if pid and os.stat(f"/proc/{pid}").st_uid == self._uid else None
        except OSError:
            return None

    def granted(self, state: State, grant: Grant, now: float) -> None:
        if grant.is_loan and self._is_routine_loan(grant):
            self._unrecorded_loans.add(grant.id)
            return
        ttl = None if grant.expires is None else round(grant.expires - now, 3)
        selection = grant.selection._replace(ttl=ttl)
        self._append(
            "granted",
            grant=grant.id,
            **_terms(grant, ttl),
            selection=spell(selection, state.operations[grant.operation]),
            parent=grant.parent,
            charges=list(grant.charges) or None,
            selectors=[selector.field for selector in grant.selectors] or None,
            loan=grant.is_loan or None,
        )

    def ended(self, grant: Grant, how: str, **why: object) -> None:
        if grant.id not in self._unrecorded_loans:
            self.note(how, grant=grant.id, operation=grant.operation, holder=grant.holder, **why)

    def workflow(self, workflow: Workflow) -> None:
        self._append(
            "workflow",
            witness=workflow.witness._asdict(),
            operations=workflow.operations,
            after=dict(workflow.after),
        )

    def observed(self, call: Call, proofs: Mapping[str, Proof], seen: Observation) -> None:
        if not seen.taken:
            self._idle["observed"] += 1
            if self._idle["observed"] > _IDLE_RECORDS:
                return
        self._append(
            "observed",
            observation=seen.id,
            lease=call.lease.id,
            grant=call.lease.grant,
            operation=call.effect.operation,
            fields={name: _field(proof, proof.source) for name, proof in proofs.items()},
            holder=call.lease.holder,
            results=dict(seen.taken),
            rejected=list(seen.rejected) or None,
        )

    def issued(self, lease: Lease, now: float, process: object) -> None:
        terms = _terms(lease, round(lease.expires - now, 3))
        self._append("issued", lease=lease.id, grant=lease.grant, **terms, process=process)

    def is_routine(self, state: State, lease: Lease) -> bool:
        """A use of a standing grant that the journal has seen the like of."""
        seen = self._seen.get(lease.grant, ())
        if lease.grant in self._unrecorded_loans:
            return not self.is_failing
        return (
            not (lease.requested or self.is_failing)
            and state.available(state.grants[lease.grant]) is None
            and (tuple(lease.patterns.values()) in seen or len(seen) >= STANDING_RECORDS)
        )

    def consumed(
        self, state: State, lease: Lease, proofs: Mapping[str, Proof], process: object
    ) -> None:
        counted = state.available(state.grants[lease.grant]) is not None
        self._append(
            "consumed",
            durable=counted,
            lease=lease.id,
            grant=lease.grant,
            operation=lease.operation,
            fields={name: _field(proof, proof.source) for name, proof in proofs.items()},
            holder=lease.holder,
            process=process,
        )
        if (
            not counted
            and len(seen := self._seen.setdefault(lease.grant, set())) < STANDING_RECORDS
        ):
            seen.add(tuple(lease.patterns.values()))
        if "path" in proofs:
            self.open_saves.used(state.grants[lease.grant], proofs["path"].value)
        if not state.grants[lease.grant].is_loan:
            self.summary.used(lease.grant)

    def routine(self, grant: Grant, destination: str, count: int = 1) -> None:
        self.open_saves.used(grant, destination)
        if grant.id in self._unrecorded_loans:
            return  # the call that it was lent for has been counted
        if grant.id not in self._standing:
            terms = _terms(grant, None)
            members = {key: terms[key] for key in ("operation", "fields", "holder")}
            self._standing[grant.id] = Fold({"grant": grant.id, **members})
        self._fold("consumed", self._standing[grant.id], destination, count)
        if not grant.is_loan:
            self.summary.used(grant.id, count)

    def tally(self, grant: Grant, tally: Tally) -> None:
        first, *others = tally.samples or [""]
        self.routine(grant, first, tally.count)
        for sample in others:
            self.routine(grant, sample, 0)

    def denied(
        self, state: State, effect: Effect, denial: Denial, holder: str, pid: int | None
    ) -> None:
        destination = _destination(state, effect)
        members = {
            "operation": effect.operation[:_MAX_NAME],
            "fields": _unproven(state, effect),
            **{key: value and value[:_MAX_VALUE] for key, value in denial._asdict().items()},
            "holder": holder,
        }
        self.recent_refusals.append(members)
        self.refusal_count += 1
        branch, is_new = self._file(state, effect, denial.code, destination)
        process = self.process(pid) if is_new else None
        self.summary.refused(denial, _program(process) if process else None)
        if is_new:
            self.note("denied", **members, process=process)
        else:
            branch.fold = branch.fold or Fold(members)
            self._fold("denied", branch.fold, destination)

    def outcome(self, state: State, outcome: Outcome) -> None:
        # Filed by the address reached, if any, so that a new host gets a record of its own.
        destination = str(outcome.detail.get("url") or _destination(state, outcome.effect))
        members: dict[str, Any] = {"operation": outcome.effect.operation, "lease": outcome.lease}
        members |= {"fields": _unproven(state, outcome.effect), "detail": outcome.detail or None}
        # Without a lease there is no budget to bound how often it happens.
        branch, is_new = self._file(state, outcome.effect, outcome.event, destination)
        if outcome.event == "downloaded" and len(self._servers) < _MAX_SERVERS:
            is_new |= destination not in self._servers  # however many its neighbours are
            self._servers.add(destination)
        # A collision takes the user's own edit, and its record names the other copy.
        if is_new or outcome.lease or outcome.event == "collided":
            process = self.process(outcome.pid) if outcome.event == "staged" else None
            self.note(outcome.event, **members, process=process)
        else:
            branch.fold = branch.fold or Fold(members)
            self._fold(outcome.event, branch.fold, destination)
        self.summary.outcome(state, outcome, destination)

    def found(self, state: State, finding: Finding) -> None:
        fields = _unproven(state, Effect("write", {"path": finding.path}))
        detail = {"reason": finding.reason[:_MAX_VALUE]}
        self.note(finding.event, operation="write", fields=fields, detail=detail)
        self.summary.findings.append(finding)

    def note(self, event: str, **members: Any) -> None:
        try:
            self._append(event, **members)
        except JournalError as error:
            self.lose(event, error, members.get("count", 1))

    def lose(self, event: str, error: JournalError, count: int = 1) -> None:
        if not self.journal.lost:
            self.summary.announce(f"records are being lost: {error}")
        self.journal.lose(event, count, str(error))

    def flush(self, *, everything: bool = False) -> None:
        """Write the folded records that are due. Unrecorded uses raise JournalError."""
        unrecorded = None
        for key, (event, fold) in list(self._pending.items()):
            if event == "consumed" or everything or fold.is_due:
                del self._pending[key]
                members = fold.take()
                try:
                    self._append(event, **members)
                except JournalError as error:
                    self.lose(event, error, members["count"])
                    unrecorded = error if event == "consumed" else unrecorded
        if unrecorded:
            raise unrecorded

    def close(self, status: int, reason: str | None) -> None:
        run, journal = self.journal.run, self.journal
        try:
            journal.close(status=status, reason=reason)
        except JournalError as error:
            self.summary.alerts.append(f"the journal of run {run} could not be closed: {error}")
        if journal.lost:
            self.summary.alerts.append(f"{journal.lost:,} record(s) are missing from the journal")

    def _is_routine_loan(self, loan: Grant) -> bool:
        """A counted loan is bounded by its budget. What a loan brings goes the way that it went."""
        if loan.parent in self._unrecorded_loans or loan.parent in self._recorded_loans:
            return loan.parent in self._unrecorded_loans
        self._idle[loan.parent or ""] += loan.uses is None
        if self._idle[loan.parent or ""] > _IDLE_RECORDS:
            return True
        self._recorded_loans.add(loan.id)
        return False

    def _file(
        self, state: State, effect: Effect, code: str, destination: str
    ) -> tuple[Branch, bool]:
        if effect.operation in state.operations:
            others = state.operations[effect.operation].user_fields[1:]
            values = (effect.fields.get(each.name, "")[:_MAX_NAME] for each in others)
            return self._sorter.file(effect.operation, code, destination, *values)
        # A run can invent any number of operations, so they share one corner.
        return self._sorter.file("", code, f"{effect.operation}/{destination}"[:_MAX_VALUE])

    def _fold(self, event: str, fold: Fold, destination: str, count: int = 1) -> None:
        fold.add(destination, count)
        self._pending[id(fold)] = event, fold

    def _append(self, event: str, **members: Any) -> None:
        self.is_failing = True
        self.journal.append(event, **members)
        self.is_failing = False


def _program(process: Mapping[str, Any]) -> str:
    """`enforcer mcp`, `hook` and `delegate` only speak for the program that started them."""
    names = (each["name"] for each in (process, *process["ancestors"]))
    return str(next((name for name in names if name not in _OURS), process["name"]))


def _terms(held: Grant | Lease, ttl: float | None) -> dict[str, Any]:
    source, witness, chosen = held.witness.source, held.witness, dict(held.chosen)
    return {
        "operation": held.operation,
        "fields": {
            name: _field(Proof(pattern, source, witness, chosen.get(name)), Source.USER)
            for name, pattern in held.patterns.items()
        },
        "uses": held.uses or "any",
        "ttl": ttl,
        "holder": held.holder,
        "depth": held.depth,
    }


def _unproven(state: State, effect: Effect) -> dict[str, Any]:
    """Fields as the sandbox gave them, with no witness."""
    operation = state.operations.get(effect.operation)
    owners = {field.name: field.owner for field in operation.fields} if operation else {}
    names = [name for name in {**owners, **effect.fields} if name in effect.fields]
    return {
        name: _field(Proof(effect.fields[name], Source.RUNTIME), owners.get(name, Source.USER))
        for name in names
    }


def _destination(state: State, effect: Effect) -> str:
    operation = state.operations.get(effect.operation)
    value = effect.fields.get(operation.destination.name) if operation else None
    return (value or next(iter(effect.fields.values()), ""))[:_MAX_VALUE]


def _field(proof: Proof, owner: Source) -> dict[str, Any]:
    witness = proof.witness and proof.witness._asdict()
    value = proof.value[:_MAX_VALUE]
    field = {"value": value, "source": proof.source, "owner": owner, "witness": witness}
    return field | {"observation": proof.observation} if proof.observation else field
