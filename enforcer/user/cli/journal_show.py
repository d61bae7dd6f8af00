"""Lays out runs and records on a terminal. It prints as it reads, so memory stays flat."""

import json
import os
import sys
from collections.abc import Iterable
from datetime import date
from itertools import islice
from pathlib import Path

from enforcer.journal import narrate, records
from enforcer.journal.filters import Filter
from enforcer.journal.records import Record
from enforcer.journal.runs import Outline
from enforcer.journal.trail import ENDINGS
from enforcer.text import printable, quoted

_MAX_WARNINGS = 10
_MAX_NAMES = 100
_MAX_COLUMN = 40
_RED, _GREEN, _DIM = "31", "32", "2"


class RecordPrinter:
    def __init__(self, wanted: Filter, *, as_json: bool, many_runs: bool, verbose: bool) -> None:
        self._wanted, self._as_json, self._many_runs = wanted, as_json, many_runs
        self._hides_bookkeeping = not (verbose or as_json or wanted.events)
        self._hidden = 0
        self._day: date | None = None
        self._colour = (
            sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"
        )
        self.damaged = 0
        self._events: set[str] = set()
        self._operations: set[str] = set()

    def show(self, path: Path, *, follow: bool) -> None:
        waiting = sys.stdout.flush if follow else None
        # A search, or a run that is being followed, is printed in order.
        grants_last = self._hides_bookkeeping and not (
            follow or self._many_runs or any(self._wanted)
        )
        count = lost = 0
        for record in records.read(
            path, lambda line: self._warn_of_damage(path, line), waiting=waiting
        ):
            count, lost = count + 1, lost + record.lost
            if len(self._events) < _MAX_NAMES:
                self._events.add(record.event)
            if self._wanted.operations and len(self._operations) < _MAX_NAMES:
                self._operations.add(record.text("operation"))
            if not self._wanted.accepts(record):
                continue
            if self._as_json:
                sys.stdout.write(record.line.decode().strip() + "\n")
            elif self._hides_bookkeeping and _is_bookkeeping(record):
                self._hidden += 1
            elif grants_last and _is_grant_or_workflow(record):
                continue
            elif record.event != "checkpoint" or self._wanted.events:
                self._print(record)
        if grants_last:
            self._print_grants(filter(_is_grant_or_workflow, islice(records.read(path), count)))
        if lost:
            # Whatever the filter, or a search that finds nothing would pass for proof.
            _warn(f"{lost:,} record(s) could not be written to {quoted(str(path))}")

    def finish(self) -> None:
        if self._hidden:
            note = f"{self._hidden:,} bookkeeping record(s) are folded away; --verbose shows them"
            print("\n" + self._paint(note, _DIM))
        self._warn_of_absent_names()

    def _print_grants(self, grants: Iterable[Record]) -> None:
        for number, record in enumerate(grants):
            if not number:
                print("\nWhat the run was allowed:")
            self._print(record)

    def _warn_of_absent_names(self) -> None:
        """A mistyped name must not look like a clean run."""
        for kind, seen, is_wanted in (
            ("event", self._events, self._wanted.accepts_event),
            ("operation", self._operations - {""}, self._wanted.accepts_operation),
        ):
            if 0 < len(seen) < _MAX_NAMES - 1 and not any(map(is_wanted, seen)):
                names = ", ".join(map(narrate.shell_word, sorted(seen)))
                _warn(f"no record is of that {kind}; there are only {names}")

    def _print(self, record: Record) -> None:
        local = record.time.astimezone()
        if local.date() != self._day:
            self._day = local.date()
            print(self._paint(f"{local:%A %Y-%m-%d (%Z)}", _DIM))
        run = narrate.shell_word(record.text("run")) + " " if self._many_runs else ""
        margin = f"{run}{record.seq:>4}  {local:%H:%M:%S}  "
        event = f"{narrate.shell_word(record.event):<10}"
        colour = (
            _RED
            if record.event in narrate.PROBLEM_EVENTS
            else _GREEN * (record.event == "consumed")
        )
        headline, notes = narrate.describe(record)
        print(f"{self._paint(margin, _DIM)}{self._paint(event, colour)} {headline}")
        for note in notes:
            print(" " * (len(margin) + len(event)), self._paint(note, _DIM))

    def _paint(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._colour and code else text

    def _warn_of_damage(self, path: Path, line: int) -> None:
        self.damaged += 1
        if self.damaged <= _MAX_WARNINGS:
            _warn(
                f"line {line} of {quoted(str(path))} is not a record; see `enforcer journal verify`"
            )


def _is_bookkeeping(record: Record) -> bool:
    """A lease's start and end, and grants that only follow from another."""
    if record.event in ENDINGS:
        return record.event == "released" or bool(record.text("lease"))
    return record.event in ("issued", "staged") or (
        record.event == "granted" and bool(record.text("parent"))
    )


def _is_grant_or_workflow(record: Record) -> bool:
    return record.event in ("granted", "workflow") and not _is_bookkeeping(record)


def _warn(message: str) -> None:
    sys.stdout.flush()
    print("enforcer:", message, file=sys.stderr)


def list_runs(outlines: list[Outline], *, as_json: bool) -> None:
    if as_json:
        for outline in outlines:
            print(json.dumps(_as_json(outline)))
        return
    if not outlines:
        print("enforcer: there are no runs yet", file=sys.stderr)
        return
    rows = [["RUN", "STARTED", "USER", "STATE", "PROGRAM", "DIRECTORY"], *map(_row, outlines)]
    widths = [min(max(map(len, column)), _MAX_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _as_json(outline: Outline) -> dict[str, object]:
    first = outline.first.members if outline.first else {}
    return {
        "run": outline.run.id,
        "uid": outline.run.uid,
        **{name: first.get(name) for name in ("time", "user", "program", "cwd")},
        "state": outline.state,
        "status": _status(outline),
        "records": outline.last.seq if outline.last else 0,
        "journal": str(outline.run.journal),
    }


def _row(outline: Outline) -> list[str]:
    first, status = outline.first, _status(outline)
    user, program, cwd = (first.text(name) if first else "" for name in ("user", "program", "cwd"))
    has_gaps = outline.end and outline.end.number("lost")
    return [
        printable(outline.run.id),
        f"{outline.started.astimezone():%Y-%m-%d %H:%M:%S}",
        narrate.shell_word(user or str(outline.run.uid)),
        (outline.state if status is None else f"exit {status}") + ", gaps" * bool(has_gaps),
        narrate.shell_word(program or "-"),
        narrate.shell_word(cwd or "-"),
    ]


def _status(outline: Outline) -> int | None:
    return outline.end.number("status") if outline.end and outline.state == "finished" else None
