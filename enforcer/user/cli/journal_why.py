"""Prints a decision's whole chain, from the user's words down to the content's hash."""

from collections.abc import Iterable, Iterator

from enforcer.journal import narrate
from enforcer.journal.narrate import shell_word
from enforcer.journal.records import Field, Record
from enforcer.journal.trail import GrantStatus, SelectorCall, Trail
from enforcer.journal.verify import Verdict
from enforcer.text import printable


def explain(trail: Trail, verdict: Verdict) -> None:
    subject = trail.subject
    headline, notes = narrate.describe(subject)
    when = f"{subject.time.astimezone():%Y-%m-%d %H:%M:%S %Z}"
    print(f"Record {subject.seq} of run {shell_word(subject.text('run'))}, {when}")
    print(shell_word(subject.event), headline, end="\n\n")
    witness = (trail.grants[0].witness if trail.grants else None) or subject.witness
    if subject.event == "denied":
        _section("refusal", notes)
        _section("before", _related(trail.context))
        _section("grants", _candidates(trail))
        _section("observed", _observed(trail.selector_calls))
    else:
        _section("origin", [narrate.attribution(witness)] if witness else [])
        _section("via", _related(trail.context))
        _section("observed", _observed(trail.selector_calls))
        _section("grant", map(_with_number, trail.grants))
        _section("lease", [_with_number(trail.lease)] if trail.lease else [])
        _section("detail", narrate.describe(subject, with_attribution=False).notes)
    _section("fields", map(_field, _record_with_proofs(trail).fields))
    _section(
        "workflow", map(_with_number, trail.workflows) if "operation" in subject.members else []
    )
    _section("process", _processes(subject if subject.processes else trail.lease or subject))
    _section("also", _related(trail.related))
    _section("run", [narrate.describe(trail.started).headline] if trail.started else [])
    _section("evidence", [_evidence(subject, verdict)])


def _section(label: str, lines: Iterable[str]) -> None:
    for line in lines:
        print(f"  {label:<10}{printable(line)}")
        label = ""


def _record_with_proofs(trail: Trail) -> Record:
    """An outcome only repeats what the worker said. The use has each field's proof."""
    if trail.subject.event in ("issued", "consumed", "denied", "observed"):
        return trail.subject
    uses = (record for record in trail.related if record.event == "consumed")
    return next(uses, trail.lease or trail.subject)


def _with_number(record: Record) -> str:
    return f"{narrate.describe(record).headline} (record {record.seq})"


def _field(field: Field) -> str:
    owner, source = shell_word(field.owner), shell_word(field.source)
    text = f"{shell_word(field.name)} = {shell_word(field.value)}: owned by the {owner}"
    if field.source != field.owner:
        return f"{text}, but came from the {source}"
    if field.witness and field.observation:
        place, seen = narrate.place(field.witness), shell_word(field.observation)
        return f"{text}, who selected it in {place}; it equals a result of {seen}"
    return text + (f", who named it in {narrate.place(field.witness)}" if field.witness else "")


def _observed(selector_calls: list[SelectorCall]) -> Iterator[str]:
    for observed, allowed_by in selector_calls:
        yield _with_number(observed)
        yield from (f"  {note}" for note in narrate.describe(observed).notes)
        if allowed_by:
            yield f"  that call was {narrate.attribution(allowed_by.witness)}"


def _processes(record: Record) -> Iterator[str]:
    for depth, process in enumerate(record.processes):
        program = f" {shell_word(process.exe)}" if process.exe else ""
        yield f"{'child of ' if depth else ''}{narrate.actor(process)}{program}"


def _related(related: list[Record]) -> Iterator[str]:
    for record in related:
        yield f"{shell_word(record.event)} {_with_number(record)}"
        if record.table("detail") or record.text("seen_in"):
            yield from (f"  {note}" for note in narrate.describe(record).notes)


def _candidates(trail: Trail) -> Iterator[str]:
    if not trail.candidates:
        yield f"none for {shell_word(trail.subject.text('operation'))}"
    yield from map(_grant_status, trail.candidates)
    if trail.more_candidates:
        yield f"and {trail.more_candidates:,} more"


def _grant_status(status: GrantStatus) -> str:
    return f"{_with_number(status.grant)}: {status.used:,} used" + (
        f", {status.ending}" if status.ending else ""
    )


def _evidence(subject: Record, verdict: Verdict) -> str:
    if verdict.fault:
        return f"THE JOURNAL DOES NOT VERIFY: {verdict.message}"
    covered = "a" if subject.seq <= verdict.signed else "NO"
    return f"{covered} signature covers this record (journal: {verdict.state})"
