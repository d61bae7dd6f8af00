"""`enforcer ps [RUN]`."""

import argparse
import contextlib
import json
import os
import sys
import time
from datetime import UTC, datetime

from enforcer.cli import live
from enforcer.cli.held import age, row
from enforcer.errors import EnforcerError
from enforcer.text import printable
from enforcer.wire import Message

_PATIENCE_SECONDS = 10


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="enforcer ps", description="List your running runs, or all that one of them holds."
    )
    parser.add_argument("run", metavar="RUN", nargs="?", help="an id, a unique prefix, or `last`")
    parser.add_argument("--json", action="store_true", help="one JSON object a run, in full")
    options = parser.parse_args(arguments)
    found, status = [], 0
    if options.run is not None:
        with live.find(options.run) as run:
            found.append(_look_at(run, in_full=True))
    for name in live.sockets() if options.run is None else ():
        try:
            with contextlib.suppress(live.Gone), live.LiveRun(name, _PATIENCE_SECONDS) as run:
                found.append(_look_at(run, in_full=options.json))
        except EnforcerError as error:
            print("enforcer:", printable(str(error)), file=sys.stderr)
            status = 1
    found.sort(key=lambda each: each["started"])
    if options.json:
        for each in found:
            started = datetime.fromtimestamp(each["started"], UTC).isoformat(timespec="seconds")
            print(json.dumps({**each, "started": started}))
    elif found:
        _print_table(found)
        if options.run is not None:
            _print_details(found[0])
    elif not status:
        print("No runs are running.")
    return status


def _look_at(run: live.LiveRun, *, in_full: bool) -> Message:
    status = run.ask("status")
    for kind in ("grants", "leases", "questions") if in_full else ():
        status[kind] = [
            {key: value for key, value in item.items() if key not in ("lines", "ended")}
            for item in run.fetch(kind)
        ]
    return status


def _print_table(found: list[Message]) -> None:
    rows = [["RUN", "UID", "AGE", "GRANTS", "REFUSED", "WAITING", "COMMAND", "DIRECTORY"]]
    for run in found:
        grants, waiting = (
            len(value) if isinstance(value, list) else value
            for value in (run["grants"], run["questions"])
        )
        cells = [run["run"], run["uid"], age(time.time() - run["started"]), grants]
        cells += [run["refusals"], waiting, os.path.basename(run["program"]), run["cwd"]]
        rows.append([printable(str(cell)) for cell in cells])
    if os.geteuid() != 0:
        rows = [[first, *rest] for first, _, *rest in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for texts in rows:
        print("  ".join(map(str.ljust, texts, widths)).rstrip())


def _print_details(run: Message) -> None:
    lines = [row(held) for held in (*run["grants"], *run["leases"])] or ["It holds no grants."]
    for each in run["holders"]:
        lines.append(f"{each['holder']:<4} {each['program']}  (started by {each['parent']})")
    for question in run["questions"]:
        lines.append(f"waits for your answer in `enforcer watch`: {question['selection']}")
    print("", *map(printable, lines), sep="\n")
