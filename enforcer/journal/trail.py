"""Gathers the records that explain one decision: "who allowed this?" from the journal alone."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from enforcer.authority.state import MAIN_HOLDER
from enforcer.journal import events, narrate, records
from enforcer.journal.chain import JournalError
from enforcer.journal.records import Record

DECISIONS = frozenset({"consumed", "denied"})
ENDINGS = frozenset({"expired", "revoked", "released"})
MAX_RELATED = 20


class GrantStatus(NamedTuple):
    """A grant as it stood at the time of a refusal."""

    grant: Record
    used: int
    ending: str | None


class SelectorCall(NamedTuple):
    """A call whose answer a selector drew on."""

    observed: Record
    allowed_by: Record | None  # the user's own grant for that call


class Trail(NamedTuple):
    subject: Record
    started: Record | None
    grants: list[Record]  # from the one that the user gave, down to the one that was drawn on
    lease: Record | None
    related: list[Record]  # other records of the lease and the grants, such as a save's hash
    candidates: list[GrantStatus]  # for a refusal, the grants for the same operation
    more_candidates: int
    selector_calls: list[SelectorCall]  # the earliest first
    context: list[Record]  # the questions, answers and delegations that led to it
    workflows: list[Record]


def trace(path: Path, seq: int | None) -> Trail:
    """With no `seq`, the run's latest decision."""
    subject = _subject(path, seq)
    lease_id = subject.text("lease")
    started = lease = None
    grants: dict[str, Record] = {}
    used: Counter[str] = Counter()
    ended: dict[str, Record] = {}
    related: list[Record] = []
    observed: dict[str, Record] = {}
    workflows: list[Record] = []
    for record in records.read(path):
        grant_id = record.text("grant")
        if record.event == "started":
            started = started or record
        elif record.event == "granted":
            grants[grant_id] = record
        elif record.event == "observed":
            observed[record.text("observation")] = record
        elif record.event == "workflow" and len(workflows) < MAX_RELATED:
            workflows.append(record)
        elif record.event in ENDINGS and not record.text("lease"):
            ended[grant_id] = record
        elif record.event in narrate.FILE_EVENTS:
            if record.destination == subject.destination and len(related) < MAX_RELATED:
                related.append(record)
        elif lease_id and record.text("lease") == lease_id:
            if record.event == "issued":
                lease = record
            elif len(related) < MAX_RELATED and _same_effect(record, subject):
                related.append(record)
        if record.event == "consumed" and record.seq < subject.seq:
            used.update(dict.fromkeys(accounts(grants, grant_id), record.times))
    chain = lineage(grants, subject.text("grant") or (lease.text("grant") if lease else ""))
    related += [ended[each.text("grant")] for each in chain if each.text("grant") in ended]
    related = sorted((each for each in related if each.seq != subject.seq), key=lambda r: r.seq)
    endings = {name: each.event for name, each in ended.items() if each.seq < subject.seq}
    candidates = [
        GrantStatus(grant, used[name], endings.get(name))
        for name, grant in grants.items()
        if subject.event == "denied"
        and grant.seq < subject.seq
        and all(grant.text(key) == subject.text(key) for key in ("operation", "holder"))
    ]
    # The grant for this very destination is the one that the reader is looking for.
    candidates.sort(key=lambda each: each.grant.destination != subject.destination)
    shown = candidates[:MAX_RELATED]
    awaited = [each.grant for each in shown if each.grant.texts("selectors")]
    selector_calls = (
        _selector_calls([subject, *chain], observed, grants)
        or [
            SelectorCall(record, next(iter(lineage(grants, record.text("grant"))), None))
            for record in observed.values()
            if record.seq < subject.seq and any(_selects_from(each, record) for each in awaited)
        ][-MAX_RELATED:]
    )
    context = _context(path, subject, chain)
    more = len(candidates) - len(shown)
    return Trail(
        subject, started, chain, lease, related, shown, more, selector_calls, context, workflows
    )


def accounts(grants: dict[str, Record], name: str) -> list[str]:
    """The grants whose budgets a use of this one spends."""
    return [name, *(grants[name].texts("charges") if name in grants else ())]


def lineage(grants: dict[str, Record], name: str) -> list[Record]:
    """A grant and those that it came from, the user's own first."""
    chain: dict[str, Record] = {}
    while name in grants and name not in chain:
        chain[name] = grants[name]
        name = grants[name].text("parent")
    return list(reversed(chain.values()))


def _selector_calls(
    pending: list[Record], observed: dict[str, Record], grants: dict[str, Record]
) -> list[SelectorCall]:
    """A call that filled a field may itself have been allowed by a selector."""
    found: dict[str, SelectorCall] = {}
    while pending and len(found) < MAX_RELATED:
        for field in pending.pop().fields:
            if field.observation not in found and (record := observed.get(field.observation)):
                chain = lineage(grants, record.text("grant"))
                found[field.observation] = SelectorCall(record, next(iter(chain), None))
                pending.append(record)
    return sorted(found.values(), key=lambda each: each.observed.seq)


def _selects_from(grant: Record, observed: Record) -> bool:
    call = f"@{observed.text('operation')}"
    selectors = (field.value for field in grant.fields if field.name in grant.texts("selectors"))
    return any(text.startswith((f"{call}.", f"{call}(", f"{call}[")) for text in selectors)


def _context(path: Path, subject: Record, chain: list[Record]) -> list[Record]:
    witness = chain[0].witness if chain else None
    place = witness.place if witness and witness.channel == "approval" else ""
    question = events.approval_question(place) or subject.text("question")
    holders = {record.text("holder") for record in (subject, *chain)} - {"", MAIN_HOLDER}
    refused = subject.event == "denied"
    if not (question or holders or refused):
        return []
    # The latest of each counts: a server can be started again, and a question asked again.
    latest: dict[tuple[str, str], Record] = {}
    for record in records.read(path):
        if record.event == "delegated" and record.seq < subject.seq:
            if record.text("holder") in holders:
                latest[record.event, record.text("holder")] = record
        elif record.event in ("asked", "answered") and record.seq != subject.seq:
            is_ours = question and record.text("question") == question
            if is_ours or (refused and record.seq < subject.seq and _is_about(record, subject)):
                latest[record.event, ""] = record
    return sorted(latest.values(), key=lambda record: record.seq)


def _is_about(question: Record, refusal: Record) -> bool:
    """Whether both name one effect. A question's path is absolute; a remedy's may be relative."""
    asked = question.text("selection").rsplit(" uses=", 1)[0]
    remedy = refusal.text("selection").rsplit(" uses=", 1)[0]
    whole = f"{refusal.text('operation')} {refusal.destination}"
    return asked == remedy or asked.replace('"', "") == whole


def _subject(path: Path, seq: int | None) -> Record:
    latest, highest = None, 0
    for record in records.read(path):
        if record.seq == seq:
            return record
        highest = record.seq
        if record.event in DECISIONS:
            latest = record
    if seq is not None:
        raise JournalError(f"there is no record {seq}; the journal ends at record {highest}")
    if latest is None:
        raise JournalError("nothing was used or refused in that run, so there is no decision")
    return latest


def _same_effect(record: Record, subject: Record) -> bool:
    """A lease with several uses can serve several destinations."""
    if subject.event == "issued" or not (record.destination and subject.destination):
        return True
    return record.destination == subject.destination
