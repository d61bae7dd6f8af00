"""`enforcer journal`: read, search, verify and export what runs did."""

import argparse
import io
import json
import sys
from datetime import datetime
from pathlib import Path

from enforcer import locations
from enforcer.cli import journal_show
from enforcer.journal import filters, runs, store
from enforcer.journal.chain import JournalError
from enforcer.journal.verify import Verdict, verify
from enforcer.text import printable, quoted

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
            flag, metavar="TIME", type=_moment, help="2026-03-01T14:00, or 10m ago as 10m"
        )

    check = command("verify", _verify, "check a journal's chain and signatures")
    check.add_argument("--json", action="store_true", help="the verdict as one object")
    return parser


def _list(options: argparse.Namespace) -> int:
    outlines = runs.oldest_first(runs.every_run(_state()))[-(options.limit or 0) :]
    journal_show.list_runs(outlines, as_json=options.json)
    return 0


def _show(options: argparse.Namespace) -> int:
    if not options.all:
        journals = [_locate(options.run)[0]]
    elif options.run:
        raise JournalError("--all searches every run; leave out either it or the run")
    else:
        journals = [each.run.journal for each in runs.oldest_first(runs.every_run(_state()))]
    wanted = filters.Filter(
        options.event, options.operation, options.destination, options.since, options.until
    )
    shower = journal_show.Shower(wanted, as_json=options.json, many_runs=options.all)
    for journal in journals:
        shower.show(journal, follow=options.follow)
    return 1 if shower.damaged else 0


def _verify(options: argparse.Namespace) -> int:
    path, verdict = _verified(options)
    if options.json:
        print(json.dumps(verdict._asdict()))
    else:
        name = f"run {verdict.run}" if verdict.run else str(path)
        print(printable(f"{name}: {verdict.state}: {verdict.message}."))
    return {"intact": 0, "tampered": 1}.get(verdict.state, NOT_FINISHED)


def _verified(options: argparse.Namespace) -> tuple[Path, Verdict]:
    path, run = _locate(options.run)
    # Never a key that lies beside a copy: whoever forged the copy could have put it there.
    key = options.key or _state() / store.PUBLIC_KEY
    if not options.key and not key.exists():
        raise JournalError(
            f"there is no public key at {quoted(str(key))}; name the {store.PUBLIC_KEY} of the "
            "machine that wrote the journal with --key"
        )
    return path, verify(path, store.public_key(key), run)


def _locate(name: str | None) -> tuple[Path, str | None]:
    """The journal, and its run's id unless it was named by path."""
    if name and ("/" in name or "." in name):
        path = Path(name)
        path.stat()
        return (path / store.JOURNAL if path.is_dir() else path), None
    run = runs.find(_state(), "last" if name is None else name)
    return run.journal, run.id


def _state() -> Path:
    return Path(locations.state_directory())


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
