"""Gathers the records that explain one decision: "who allowed this?" from the journal alone."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from enforcer.journal import records
from enforcer.journal.chain import JournalError
from enforcer.journal.records import Record

DECISIONS = frozenset({"consumed", "denied"})
ENDINGS = frozenset({"expired", "revoked", "released"})
MAX_RELATED = 20


class Held(NamedTuple):
    """A grant as it stood at the time of a refusal."""

    grant: Record
    used: int
    ending: str | None


class Trail(NamedTuple):
    subject: Record
    started: Record | None
    grants: list[Record]  # from the one that the user gave, down to the one that was drawn on
    lease: Record | None
    related: list[Record]  # what else befell the lease and the grants, a save's hash included
    held: list[Held]  # for a refusal, the grants for the same operation
    more_held: int


def trace(path: Path, seq: int | None) -> Trail:
    """With no `seq`, the run's latest decision."""
    subject = _subject(path, seq)
    lease_id = subject.text("lease")
    started = lease = None
    grants: dict[str, Record] = {}
    used: Counter[str] = Counter()
    ended: dict[str, Record] = {}
    related: list[Record] = []
    for record in records.read(path):
        grant_id = record.text("grant")
        if record.event == "started":
            started = started or record
        elif record.event == "granted":
            grants[grant_id] = record
        elif record.event in ENDINGS and not record.text("lease"):
            ended[grant_id] = record
        elif lease_id and record.text("lease") == lease_id:
            if record.event == "issued":
                lease = record
            elif len(related) < MAX_RELATED and _same_effect(record, subject):
                related.append(record)
        if record.event == "consumed" and record.seq < subject.seq:
            used[grant_id] += record.times
    line = lineage(grants, subject.text("grant") or (lease.text("grant") if lease else ""))
    related += [ended[each.text("grant")] for each in line if each.text("grant") in ended]
    related = sorted((each for each in related if each.seq != subject.seq), key=lambda r: r.seq)
    endings = {name: each.event for name, each in ended.items() if each.seq < subject.seq}
    held = [
        Held(grant, used[name], endings.get(name))
        for name, grant in grants.items()
        if subject.event == "denied"
        and grant.seq < subject.seq
        and all(grant.text(key) == subject.text(key) for key in ("operation", "holder"))
    ]
    # The grant for this very destination is the one that the reader is looking for.
    held.sort(key=lambda each: each.grant.destination != subject.destination)
    shown = held[:MAX_RELATED]
    return Trail(subject, started, line, lease, related, shown, len(held) - len(shown))


def lineage(grants: dict[str, Record], name: str) -> list[Record]:
    """A grant and those that it came from, the user's own first."""
    line: dict[str, Record] = {}
    while name in grants and name not in line:
        line[name] = grants[name]
        name = grants[name].text("parent")
    return list(reversed(line.values()))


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
