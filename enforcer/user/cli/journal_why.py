"""Prints a decision's whole chain, from the user's words down to the content's hash."""

from collections.abc import Iterable, Iterator

from enforcer.journal import narrate
from enforcer.journal.narrate import word
from enforcer.journal.records import Field, Record
from enforcer.journal.trail import Filling, Held, Trail
from enforcer.journal.verify import Verdict
from enforcer.text import printable


def explain(trail: Trail, verdict: Verdict) -> None:
    subject = trail.subject
    headline, notes = narrate.tell(subject)
    when = f"{subject.time.astimezone():%Y-%m-%d %H:%M:%S %Z}"
    print(f"Record {subject.seq} of run {word(subject.text('run'))}, {when}")
    print(word(subject.event), headline, end="\n\n")
    witness = (trail.grants[0].witness if trail.grants else None) or subject.witness
    if subject.event == "denied":
        _section("refusal", notes)
        _section("before", _related(trail.circumstances))
        _section("grants", _held(trail))
        _section("observed", _observed(trail.fillings))
    else:
        _section("word", [narrate.authority(witness)] if witness else [])
        _section("via", _related(trail.circumstances))
        _section("observed", _observed(trail.fillings))
        _section("grant", map(_cited, trail.grants))
        _section("lease", [_cited(trail.lease)] if trail.lease else [])
        _section("detail", (note for note in notes if note != narrate.authority(subject.witness)))
    _section("fields", map(_field, _judged(trail).fields))
    _section("workflow", map(_cited, trail.workflows) if "operation" in subject.members else [])
    _section("process", _processes(subject if subject.processes else trail.lease or subject))
    _section("also", _related(trail.related))
    _section("run", [narrate.tell(trail.started).headline] if trail.started else [])
    _section("evidence", [_evidence(subject, verdict)])


def _section(label: str, lines: Iterable[str]) -> None:
    for line in lines:
        print(f"  {label:<10}{printable(line)}")
        label = ""


def _judged(trail: Trail) -> Record:
    """An outcome only repeats what the worker said. The use has each field's proof."""
    if trail.subject.event in ("issued", "consumed", "denied", "observed"):
        return trail.subject
    uses = (record for record in trail.related if record.event == "consumed")
    return next(uses, trail.lease or trail.subject)


def _cited(record: Record) -> str:
    return f"{narrate.tell(record).headline} (record {record.seq})"


def _field(field: Field) -> str:
    owner, source = word(field.owner), word(field.source)
    told = f"{word(field.name)} = {word(field.value)}: owned by the {owner}"
    if field.source != field.owner:
        return f"{told}, but came from the {source}"
    if field.witness and field.observation:
        place, seen = narrate.place(field.witness), word(field.observation)
        return f"{told}, who selected it in {place}; it equals a result of {seen}"
    return told + (f", who named it in {narrate.place(field.witness)}" if field.witness else "")


def _observed(fillings: list[Filling]) -> Iterator[str]:
    for observed, allowed_by in fillings:
        yield _cited(observed)
        yield from (f"  {note}" for note in narrate.tell(observed).notes)
        if allowed_by:
            yield f"  that call was allowed {narrate.authority(allowed_by.witness)}"


def _processes(record: Record) -> Iterator[str]:
    for depth, process in enumerate(record.processes):
        program = f" {word(process.exe)}" if process.exe else ""
        yield f"{'child of ' if depth else ''}{narrate.actor(process)}{program}"


def _related(related: list[Record]) -> Iterator[str]:
    for record in related:
        yield f"{word(record.event)} {_cited(record)}"
        if record.table("detail") or record.text("seen_in"):
            yield from (f"  {note}" for note in narrate.tell(record).notes)


def _held(trail: Trail) -> Iterator[str]:
    if not trail.held:
        yield f"none for {word(trail.subject.text('operation'))}"
    yield from map(_standing, trail.held)
    if trail.more_held:
        yield f"and {trail.more_held:,} more"


def _standing(held: Held) -> str:
    return f"{_cited(held.grant)}: {held.used:,} used" + (f", {held.ending}" if held.ending else "")


def _evidence(subject: Record, verdict: Verdict) -> str:
    if verdict.fault:
        return f"THE JOURNAL DOES NOT VERIFY: {verdict.message}"
    covered = "a" if subject.seq <= verdict.signed else "NO"
    return f"{covered} signature covers this record (journal: {verdict.state})"
