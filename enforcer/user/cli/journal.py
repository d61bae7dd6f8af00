"""`enforcer journal`: read, search, verify and export what runs did."""

import argparse
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from enforcer import rootless
from enforcer.journal import filters, narrate, records, runs, store, trail
from enforcer.journal.chain import JournalError
from enforcer.journal.records import Record
from enforcer.text import printable, quoted
from enforcer.user.cli import journal_show

# What only some commands need is imported in them, which halves the time of `show` and `list`.
if TYPE_CHECKING:
    from enforcer.journal.verify import Verdict

NOT_FINISHED = 3
_RUN_HELP = "an id, a unique prefix, `last` (the default), or the path of a journal"


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = options.act(options)
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{quoted(str(error.filename))}: " if error.filename else ""
        raise JournalError(f"{place}{error.strerror}") from error
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="enforcer journal", description="Read and verify what runs did.", allow_abbrev=False
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, act: object, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(act=act)
        if name != "list":
            sub.add_argument("run", metavar="RUN", nargs="?", help=_RUN_HELP)
        if name not in ("list", "show"):
            sub.add_argument(
                "--key", metavar="FILE", type=Path, help="the public key (default: this machine's)"
            )
        return sub

    listing = command("list", _list, "list runs, oldest first")
    listing.add_argument("--json", action="store_true", help="one object a line")
    listing.add_argument("--limit", metavar="N", type=_count, help="only the newest N")

    show = command("show", _show, "tell who did what, and on whose word")
    show.add_argument("--json", action="store_true", help="the records themselves, one a line")
    show.add_argument(
        "-v", "--verbose", action="store_true", help="every grant and lease too, all in order"
    )
    scope = show.add_mutually_exclusive_group()
    scope.add_argument("--all", action="store_true", help="search every run that you may read")
    scope.add_argument("-f", "--follow", action="store_true", help="go on until the run ends")
    for flag, meaning in (("--event", "such as denied"), ("--operation", "such as 'github.*'")):
        show.add_argument(
            flag, metavar="NAME,...", type=_names, action="extend", default=[], help=meaning
        )
    show.add_argument(
        "--destination",
        metavar="TEXT",
        action="append",
        default=[],
        help="a part of it, or the whole with * as a wildcard",
    )
    for flag in ("--since", "--until"):
        show.add_argument(
            flag, metavar="TIME", type=_moment, help="such as 2026-03-01T14:00, or an age: 10m"
        )

    check = command("verify", _verify, "check a journal's chain and signatures")
    check.add_argument("--json", action="store_true", help="the verdict as one object")

    why = command("why", _why, "trace a decision back to the user's words")
    why.add_argument(
        "seq", metavar="SEQ", nargs="?", type=_count, help="a record (default: the last decision)"
    )

    report = command("report", _report, "write a run as one self-contained HTML page")
    export = command("export", _export, "write a run as OCSF events, or as a draft profile")
    export.add_argument("--format", choices=("ocsf", "profile"), default="ocsf")
    for sub in (report, export):
        sub.add_argument(
            "-o", "--output", metavar="FILE", type=Path, help="in place of standard output"
        )
    return parser


def _list(options: argparse.Namespace) -> int:
    outlines = _every_run()[-(options.limit or 0) :]
    journal_show.list_runs(outlines, as_json=options.json)
    return 0


def _show(options: argparse.Namespace) -> int:
    if not options.all:
        journals = [_locate(options.run)[0]]
    elif options.run:
        raise JournalError("--all searches every run; leave out either it or the run")
    else:
        journals = [each.run.journal for each in _every_run()]
    wanted = filters.Filter(
        options.event, options.operation, options.destination, options.since, options.until
    )
    printer = journal_show.RecordPrinter(
        wanted, as_json=options.json, many_runs=options.all, verbose=options.verbose
    )
    for journal in journals:
        printer.show(journal, follow=options.follow)
    printer.finish()
    return 1 if printer.damaged else 0


def _verify(options: argparse.Namespace) -> int:
    path, verdict = _verified(options)
    if options.json:
        print(json.dumps(verdict.as_json()))
    else:
        name = f"run {verdict.run}" if verdict.run else str(path)
        print(printable(f"{name}: {verdict.state}: {verdict.message}."))
    return 1 if verdict.fault else 0 if verdict.state == "intact" else NOT_FINISHED


def _why(options: argparse.Namespace) -> int:
    from enforcer.user.cli import journal_why

    path, verdict = _verified(options)
    journal_why.explain(trail.trace(path, options.seq), verdict)
    return 1 if verdict.fault else 0


def _report(options: argparse.Namespace) -> int:
    from enforcer.user.cli import journal_report as report  # Jinja is slow to import
    from enforcer.user.cli.diff import changed_files

    if not options.output and sys.stdout.isatty():
        raise JournalError("the report is a web page; name a file for it with --output")
    path, verdict = _verified(options)
    files = changed_files(_locate(options.run)[1], report.MAX_FILES)
    _write(options.output, path, report.page(_verified_records(path, verdict), verdict, files))
    if verdict.fault:
        raise JournalError(f"the journal does not verify, and the page says so: {verdict.message}")
    return 0


def _export(options: argparse.Namespace) -> int:
    from enforcer.journal import draft, ocsf

    path, verdict = _verified(options)
    if verdict.fault:
        raise JournalError(f"nothing was exported; the journal does not verify: {verdict.message}")
    if options.format == "profile":
        lines = draft.profile(verdict.run, _verified_records(path, verdict))
    else:
        lines = map(json.dumps, ocsf.events(_verified_records(path, verdict)))
    _write(options.output, path, (line + "\n" for line in lines))
    if verdict.state != "intact":
        print(f"enforcer: {verdict.state}: {verdict.message}", file=sys.stderr)
    return 0


def _verified_records(path: Path, verdict: "Verdict") -> Iterator[Record]:
    """Leaves out what a live run wrote after the verdict."""
    return islice(records.read(path), None if verdict.fault else verdict.records)


def _write(output: Path | None, journal: Path, pieces: Iterable[str]) -> None:
    if output is None:
        sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
        return
    if output.exists() and output.samefile(journal):
        raise JournalError(f"{quoted(str(output))} is the journal itself; name another file")
    # As private as the journal that it is made from.
    with open(output, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.writelines(piece.encode() for piece in pieces)


def _verified(options: argparse.Namespace) -> tuple[Path, "Verdict"]:
    from enforcer.journal import keys
    from enforcer.journal.verify import verify

    path, run = _locate(options.run)
    state = _state_of(path)
    # Never a key that lies beside a copy: whoever forged the copy could have put it there.
    key = options.key or state / store.PUBLIC_KEY
    if not options.key and not key.exists():
        raise JournalError(
            f"there is no public key at {quoted(str(key))}; name the {store.PUBLIC_KEY} of the "
            "machine that wrote the journal with --key"
        )
    verdict = verify(path, keys.public_key(key), run)
    # Whoever holds that key can also leave `rootless` out of the first record.
    is_users_key = rootless.is_state_directory(key.parent)
    if not verdict.fault and (is_users_key or _says_rootless(path)):
        message = f"{verdict.message}; {narrate.ROOTLESS_SIGNATURE}"
        verdict = verdict._replace(message=message, rootless=True)
    return path, verdict


def _state_of(journal: Path) -> Path:
    """Whose key verifies it: the state directory that holds it or, for a copy, the service's."""
    states = runs.own_states()
    holding = (state for state in states if journal.resolve().is_relative_to(state))
    with_key = (state for state in states if (state / store.PUBLIC_KEY).exists())
    return next(holding, None) or next(with_key, states[0])


def _says_rootless(journal: Path) -> bool:
    first = next(iter(records.read(journal)), None)
    return first is not None and first.members.get("rootless") is True


def _locate(name: str | None) -> tuple[Path, str | None]:
    """The journal, and its run's id unless it was named by path."""
    if name and ("/" in name or "." in name):
        path = Path(name)
        path.stat()
        return (path / store.JOURNAL if path.is_dir() else path), None
    run = runs.find(runs.own_states(), "last" if name is None else name)
    return run.journal, run.id


def _every_run() -> list[runs.Outline]:
    return runs.oldest_first(runs.every_run(runs.own_states()))


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a number from 1 up")
    return int(text)


def _moment(text: str) -> datetime:
    try:
        return filters.moment(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{quoted(text)} is neither a time such as 2026-03-01T14:00 nor an age such as 10m"
        ) from None
