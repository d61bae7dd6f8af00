"""Turns the ledger's decisions into journal records."""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, cast

from enforcer.authority.codes import Code
from enforcer.authority.denials import Denial, RemedyKind
from enforcer.authority.observations import Observation
from enforcer.authority.operations import Effect
from enforcer.authority.selections import spell
from enforcer.authority.sources import Proof, Source, Witness
from enforcer.authority.state import MAIN_HOLDER, Call, Ending, Grant, Lease, State
from enforcer.authority.workflows import Workflow
from enforcer.journal import events
from enforcer.journal.chain import JournalError
from enforcer.journal.events import INIT_NAME
from enforcer.protocol.findings import Finding
from enforcer.protocol.messages import Outcome, Tally
from enforcer.protocol.processes import ProcessInfo
from enforcer.service.monitor.aggregation import Aggregate, Classifier, Node
from enforcer.service.monitor.lost_saves import OpenSaves
from enforcer.service.monitor.summary import Summary

# How many different destinations of a standing grant get a record each.
STANDING_RECORDS = 100
# How many answers that select nothing, and how many loans under a standing grant, get a record.
_IDLE_RECORDS = 100
_MAX_SERVERS = 10_000
_RECENT_REFUSALS = 200
_MAX_VALUE = 4096
_MAX_NAME = 256
_OUR_PROGRAMS = ("enforcer", INIT_NAME)


class Journal(Protocol):
    """One run's journal. Members are JSON values, and those that are None are left out.

    `append`, `checkpoint` and `close` raise JournalError.
    """

    @property
    def run(self) -> str: ...

    @property
    def lost(self) -> int:
        """The sum of the counts that `lose` was given."""

    def append(self, event: str, *, durable: bool, **members: object) -> object:
        """With `durable`, the record is on disk when this returns."""

    def lose(self, event: str, count: int, reason: str) -> None:
        """Count events that could not be appended, for a later `gap` record."""

    def checkpoint(self) -> None: ...

    def close(self, **members: object) -> None: ...


class RecentRefusal(events.Denied):
    """A `denied` record, and what hooks need to word the remedy their own way."""

    remedy_kind: RemedyKind
    to_delete: str | None
    is_protected: bool
    is_strict: bool  # of a protected file that no tree grant reaches


class Recorder:
    """Writes one record for each event, or an aggregate for many similar ones.

    `started`, `workflow`, `granted`, `observed`, `issued`, `consumed` and `flush` raise
    JournalError, because what they record must not happen unrecorded. The other methods record
    what has already happened, so they only count a record that is lost.
    """

    def __init__(
        self, journal: Journal, describe: Callable[[int | None], ProcessInfo | None]
    ) -> None:
        """Workers choose the pids, so `describe` must answer only for the user's own processes."""
        self.journal = journal
        self._describe = describe
        self.summary = Summary(journal.run)
        self.open_saves = OpenSaves()
        self.recent_refusals: deque[RecentRefusal] = deque(maxlen=_RECENT_REFUSALS)
        self.refusal_count = 0
        self.is_failing = False
        self._idle: Counter[str] = Counter()
        self._recorded_loans: set[str] = set()
        self._unrecorded_loans: set[str] = set()
        self._classifier = Classifier()
        self._servers: set[str] = set()
        self._reached: set[tuple[str, str]] = set()  # each grant, with a server used under it
        self._seen: dict[str, set[tuple[str, ...]]] = {}
        self._standing: dict[str, Aggregate] = {}
        self._pending: dict[int, Aggregate] = {}

    def process(self, pid: int | None) -> ProcessInfo | None:
        return self._describe(pid) if pid else None

    def started(
        self,
        *,
        uid: int,
        user: str | None,
        program: str,
        cwd: str,
        project: str | None,
        profiles: Sequence[str],
    ) -> None:
        """The first record. It must come before a Ledger is made."""
        self._append(
            events.Started(
                event="started",
                uid=uid,
                user=user,
                program=program[:_MAX_VALUE],
                cwd=cwd,
                project=project,
                profiles=list(profiles),
            )
        )

    def granted(self, state: State, grant: Grant, now: float) -> None:
        if grant.is_loan and self._is_routine_loan(grant):
            self._unrecorded_loans.add(grant.id)
            return
        ttl = None if grant.expires is None else round(grant.expires - now, 3)
        selection = grant.selection._replace(ttl=ttl)
        record: events.Granted = {
            "event": "granted",
            "grant": grant.id,
            **_terms(grant, ttl),
            "selection": spell(selection, state.operations[grant.operation]),
            "parent": grant.parent,
            "charges": list(grant.charges) or None,
            "selectors": [selector.field for selector in grant.selectors] or None,
            "loan": grant.is_loan or None,
        }
        self._append(record)

    def grant_ended(self, grant: Grant, how: Ending, uid: int | None, reason: str | None) -> None:
        if grant.id not in self._unrecorded_loans:
            self._append_or_count(
                events.GrantEnded(
                    event=how,
                    grant=grant.id,
                    operation=grant.operation,
                    holder=grant.holder,
                    uid=uid,
                    reason=reason,
                )
            )

    def lease_ended(self, lease: Lease, how: Ending, uid: int | None, reason: str | None) -> None:
        self._append_or_count(
            events.LeaseEnded(
                event=how,
                lease=lease.id,
                grant=lease.grant,
                operation=lease.operation,
                uid=uid,
                reason=reason,
            )
        )

    def workflow(self, workflow: Workflow) -> None:
        self._append(
            events.Workflow(
                event="workflow",
                witness=events.witness(workflow.witness),
                operations=None if workflow.operations is None else list(workflow.operations),
                after={name: list(earlier) for name, earlier in workflow.after.items()},
            )
        )

    def observed(self, call: Call, proofs: Mapping[str, Proof], seen: Observation) -> None:
        if not seen.taken:
            self._idle["observed"] += 1
            if self._idle["observed"] > _IDLE_RECORDS:
                return
        self._append(
            events.Observed(
                event="observed",
                observation=seen.id,
                lease=call.lease.id,
                grant=call.lease.grant,
                operation=call.effect.operation,
                fields=_proven_fields(proofs),
                holder=call.lease.holder,
                results={name: list(values) for name, values in seen.taken.items()},
                rejected=list(seen.rejected) or None,
            )
        )

    def issued(self, lease: Lease, now: float, process: ProcessInfo | None) -> None:
        record: events.Issued = {
            "event": "issued",
            "lease": lease.id,
            "grant": lease.grant,
            **_terms(lease, round(lease.expires - now, 3)),
            "process": process,
        }
        self._append(record)

    def is_routine(self, state: State, lease: Lease) -> bool:
        """Whether this use of a standing grant is only counted, with no record of its own."""
        seen = self._seen.get(lease.grant, ())
        if lease.grant in self._unrecorded_loans:
            return not self.is_failing
        return (
            not (lease.requested or self.is_failing)
            and state.available(state.grants[lease.grant]) is None
            and (tuple(lease.patterns.values()) in seen or len(seen) >= STANDING_RECORDS)
            and not self._new_server(state, lease)
        )

    def _new_server(self, state: State, lease: Lease) -> tuple[str, str] | None:
        """Under a wide grant each server gets a record, however many pages came before."""
        field = state.operations[lease.operation].destination
        if field.kind not in ("endpoint", "url") or len(self._reached) >= _MAX_SERVERS:
            return None
        value = lease.patterns[field.name]
        server = lease.grant, "/".join(value.split("/", 3)[:3]) if field.kind == "url" else value
        return None if server in self._reached else server

    def consumed(
        self, state: State, lease: Lease, proofs: Mapping[str, Proof], process: ProcessInfo | None
    ) -> None:
        counted = state.available(state.grants[lease.grant]) is not None
        record = events.Consumed(
            event="consumed",
            lease=lease.id,
            grant=lease.grant,
            operation=lease.operation,
            fields=_proven_fields(proofs),
            holder=lease.holder,
            process=process,
        )
        self._append(record, durable=counted)
        if (
            not counted
            and len(seen := self._seen.setdefault(lease.grant, set())) < STANDING_RECORDS
        ):
            seen.add(tuple(lease.patterns.values()))
        if not counted and (server := self._new_server(state, lease)):
            self._reached.add(server)
        if "path" in proofs:
            self.open_saves.used(state.grants[lease.grant], proofs["path"].value)
        if not state.grants[lease.grant].is_loan:
            self.summary.used(lease.grant)

    def routine_use(self, grant: Grant, destination: str, count: int = 1) -> None:
        self.open_saves.used(grant, destination)
        if grant.id in self._unrecorded_loans:
            return  # the call that it was lent for has been counted
        if grant.id not in self._standing:
            record = events.Consumed(
                event="consumed",
                grant=grant.id,
                operation=grant.operation,
                fields=_terms(grant, None)["fields"],
                holder=grant.holder,
            )
            self._standing[grant.id] = Aggregate(record)
        self._add_repeat(self._standing[grant.id], destination, count)
        if not grant.is_loan:
            self.summary.used(grant.id, count)

    def tally(self, grant: Grant, tally: Tally) -> None:
        first, *others = tally.samples or [""]
        self.routine_use(grant, first, tally.count)
        for sample in others:
            self.routine_use(grant, sample, 0)

    def denied(
        self, state: State, effect: Effect, denial: Denial, holder: str, pid: int | None
    ) -> None:
        destination = _destination(state, effect)
        record = events.Denied(
            event="denied",
            operation=effect.operation[:_MAX_NAME],
            fields=_unproven_fields(state, effect),
            code=cast(Code, denial.code[:_MAX_VALUE]),  # a worker can send any text
            cause=denial.cause[:_MAX_VALUE],
            remedy=denial.remedy[:_MAX_VALUE],
            selection=denial.selection and denial.selection[:_MAX_VALUE],
            field=denial.field and denial.field[:_MAX_VALUE],
            holder=holder,
        )
        self.recent_refusals.append(_recent_refusal(record, denial, effect))
        self.refusal_count += 1
        node, is_new = self._classify(state, effect, denial.code, destination)
        process = self.process(pid) if is_new else None
        program = _program(process) if process else None
        self.summary.refused(denial, effect, program)
        if is_new:
            record["process"] = process
            self._append_or_count(record)
        else:
            node.aggregate = node.aggregate or Aggregate(record)
            self._add_repeat(node.aggregate, destination)

    def outcome(self, state: State, outcome: Outcome) -> None:
        # Classified by the address reached, if any, so that a new host gets a record of its own.
        destination = str(outcome.detail.get("url") or _destination(state, outcome.effect))
        record = events.Outcome(
            event=outcome.event,
            operation=outcome.effect.operation,
            lease=outcome.lease,
            fields=_unproven_fields(state, outcome.effect),
            detail=outcome.detail or None,
        )
        # Without a lease there is no budget to bound how often it happens.
        node, is_new = self._classify(state, outcome.effect, outcome.event, destination)
        if outcome.event == "downloaded" and len(self._servers) < _MAX_SERVERS:
            is_new |= destination not in self._servers  # even if its node is full
            self._servers.add(destination)
        # A collision involves the user's own edit, and only its record names the other copy.
        if is_new or outcome.lease or outcome.event == "collided":
            record["process"] = self.process(outcome.pid) if outcome.event == "staged" else None
            self._append_or_count(record)
        else:
            node.aggregate = node.aggregate or Aggregate(record)
            self._add_repeat(node.aggregate, destination)
        self.summary.outcome(state, outcome, destination)

    def found(self, state: State, finding: Finding) -> None:
        fields = _unproven_fields(state, Effect("write", {"path": finding.path}))
        detail = {"reason": finding.reason[:_MAX_VALUE]}
        self._append_or_count(
            events.Found(event=finding.event, operation="write", fields=fields, detail=detail)
        )
        self.summary.findings.append(finding)

    def asked(
        self,
        question: int,
        operation: str,
        selection: str,
        process: ProcessInfo | None,
        seen_in: str | None,
    ) -> None:
        self._append_or_count(
            events.Asked(
                event="asked",
                question=question,
                operation=operation,
                selection=selection,
                holder=MAIN_HOLDER,
                process=process,
                seen_in=seen_in,
            )
        )

    def answered(
        self, question: int, selection: str, answer: events.Answer, place: str | None
    ) -> None:
        self._append_or_count(
            events.Answered(
                event="answered", question=question, selection=selection, answer=answer, place=place
            )
        )

    def credential(self, name: str, origin: str, ttl: float | None, witness: Witness) -> None:
        """The user has added one. Raises JournalError."""
        record = events.Credential(
            event="credential",
            credential=name[:_MAX_NAME],
            origin=origin[:_MAX_VALUE],
            ttl=ttl,
            witness=events.witness(witness._replace(span=witness.span[:_MAX_VALUE])),
        )
        self._append(record, durable=True)

    def delegated(
        self, holder: str, program: str, parent: str | None = None, pid: int | None = None
    ) -> None:
        """A delegate or an MCP server has started. A server has no parent and no caller's pid."""
        self._append_or_count(
            events.Delegated(
                event="delegated",
                holder=holder,
                parent=parent,
                program=program[:_MAX_VALUE],
                process=self.process(pid),
            )
        )

    def returned(self, holder: str, status: int | None, reason: str | None) -> None:
        self._append_or_count(
            events.Returned(event="returned", holder=holder, status=status, reason=reason)
        )

    def lose(self, event: str, error: JournalError, count: int = 1) -> None:
        if not self.journal.lost:
            self.summary.announce(f"records are being lost: {error}")
        self.journal.lose(event, count, str(error))

    def flush(self, *, everything: bool = False) -> None:
        """Write the aggregates that are due. Raises JournalError if uses went unrecorded."""
        unrecorded = None
        for key, aggregate in list(self._pending.items()):
            is_use = aggregate.record["event"] == "consumed"
            if is_use or everything or aggregate.is_due:
                del self._pending[key]
                record = aggregate.take()
                try:
                    self._append(record)
                except JournalError as error:
                    self.lose(record["event"], error, record["count"])
                    unrecorded = error if is_use else unrecorded
        if unrecorded:
            raise unrecorded

    def close(self, status: int, reason: str | None) -> None:
        run, journal = self.journal.run, self.journal
        record = events.Finished(event="finished", status=status, reason=reason)
        try:
            journal.close(**events.members(record))
        except JournalError as error:
            self.summary.alerts.append(f"the journal of run {run} could not be closed: {error}")
        if journal.lost:
            self.summary.alerts.append(f"{journal.lost:,} record(s) are missing from the journal")

    def _is_routine_loan(self, loan: Grant) -> bool:
        """Only loans of standing grants are limited. A loan's look-ups are recorded if it was."""
        if loan.parent in self._unrecorded_loans or loan.parent in self._recorded_loans:
            return loan.parent in self._unrecorded_loans
        self._idle[loan.parent or ""] += loan.uses is None
        if self._idle[loan.parent or ""] > _IDLE_RECORDS:
            return True
        self._recorded_loans.add(loan.id)
        return False

    def _classify(
        self, state: State, effect: Effect, code: str, destination: str
    ) -> tuple[Node, bool]:
        if effect.operation in state.operations:
            others = state.operations[effect.operation].user_fields[1:]
            values = (effect.fields.get(each.name, "")[:_MAX_NAME] for each in others)
            return self._classifier.classify(effect.operation, code, destination, *values)
        # A run can invent any number of operations, so they share one subtree.
        return self._classifier.classify("", code, f"{effect.operation}/{destination}"[:_MAX_VALUE])

    def _add_repeat(self, aggregate: Aggregate, destination: str, count: int = 1) -> None:
        aggregate.add(destination, count)
        self._pending[id(aggregate)] = aggregate

    def _append_or_count(self, record: events.Appendable) -> None:
        try:
            self._append(record)
        except JournalError as error:
            self.lose(record["event"], error)

    def _append(self, record: events.Appendable, *, durable: bool = False) -> None:
        self.is_failing = True
        self.journal.append(record["event"], durable=durable, **events.members(record))
        self.is_failing = False


def _recent_refusal(record: events.Denied, denial: Denial, effect: Effect) -> RecentRefusal:
    # A selection that was cut short could name a wider tree, so none is offered for typing.
    if max(len(denial.selection or ""), len(denial.to_delete or "")) > _MAX_VALUE:
        denial = denial._replace(remedy_kind="other", to_delete=None)
    kind, to_delete = denial.remedy_kind, denial.to_delete
    return {
        **record,
        "remedy_kind": kind,
        "to_delete": to_delete,
        "is_protected": effect.protected_by is not None,
        "is_strict": effect.is_strict,
    }


def _program(process: ProcessInfo) -> str:
    """The name to show. `enforcer mcp`, `hook` and `delegate` act for whatever started them."""
    names = (each["name"] for each in (process, *process["ancestors"]))
    return next((name for name in names if name not in _OUR_PROGRAMS), process["name"])


def _terms(item: Grant | Lease, ttl: float | None) -> events.Terms:
    source, witness, chosen = item.witness.source, item.witness, dict(item.chosen)
    return {
        "operation": item.operation,
        "fields": {
            name: _field(Proof(pattern, source, witness, chosen.get(name)), Source.USER)
            for name, pattern in item.patterns.items()
        },
        "uses": item.uses or "any",
        "ttl": ttl,
        "holder": item.holder,
        "depth": item.depth,
    }


def _proven_fields(proofs: Mapping[str, Proof]) -> events.Fields:
    """Fields of an allowed effect, in which each value's source is the field's owner."""
    return {name: _field(proof, proof.source) for name, proof in proofs.items()}


def _unproven_fields(state: State, effect: Effect) -> events.Fields:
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


def _field(proof: Proof, owner: Source) -> events.Field:
    field: events.Field = {
        "value": proof.value[:_MAX_VALUE],
        "source": proof.source,
        "owner": owner,
        "witness": events.witness(proof.witness) if proof.witness else None,
    }
    if proof.observation:
        field["observation"] = proof.observation
    return field
