"""`enforcer ps [RUN]`."""

import argparse
import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from enforcer.errors import EnforcerError
from enforcer.protocol.wire import Message
from enforcer.text import printable
from enforcer.user.cli import live_runs
from enforcer.user.lib.terminal.grant_rows import age, row

_PATIENCE_SECONDS = 10


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="enforcer ps", description="List your running runs, or all that one of them holds."
    )
    parser.add_argument("run", metavar="RUN", nargs="?", help="an id, a unique prefix, or `last`")
    parser.add_argument("--json", action="store_true", help="one JSON object a run, in full")
    options = parser.parse_args(arguments)
    is_root = os.geteuid() == 0
    if options.run is not None:
        with live_runs.find(options.run) as run:
            found, troubles = [_in_full(run, run.ask_last("status"))], list[str]()
    else:
        found, troubles = _look_at_all(in_full=options.json)
    for trouble in troubles:
        print("enforcer:", printable(trouble), file=sys.stderr)
    found.sort(key=lambda each: each["started"])
    if options.json:
        for each in found:
            started = datetime.fromtimestamp(each["started"], UTC).isoformat(timespec="seconds")
            print(json.dumps({**each, "started": started}))
    elif found:
        _print_table(found, with_uid=is_root)
        if options.run is not None:
            _print_details(found[0])
    elif not troubles:
        print("No runs are running.")
    return 1 if troubles else 0


def _look_at_all(*, in_full: bool) -> tuple[list[Message], list[str]]:
    runs, found, troubles = [], [], []

    @contextlib.contextmanager
    def noting_trouble() -> Iterator[None]:
        try:
            yield
        except live_runs.Gone:
            pass
        except EnforcerError as error:
            troubles.append(str(error))

    for name in live_runs.sockets():
        with noting_trouble():
            runs.append(live_runs.LiveRun(name, _PATIENCE_SECONDS))
            runs[-1].send("status")
    live_runs.drop_root(runs, _PATIENCE_SECONDS)
    for run in runs:
        with noting_trouble(), run:
            status = run.reply()
            found.append(_in_full(run, status) if in_full else status)
    return found, troubles


def _in_full(run: live_runs.LiveRun, status: Message) -> Message:
    for kind in ("grants", "leases", "questions"):
        status[kind] = [
            {key: value for key, value in item.items() if key not in ("lines", "ended")}
            for item in run.fetch(kind)
        ]
    return status


def _print_table(found: list[Message], *, with_uid: bool) -> None:
    rows = [["RUN", "UID", "AGE", "GRANTS", "REFUSED", "WAITING", "COMMAND", "DIRECTORY"]]
    for run in found:
        grants, waiting = (
            len(value) if isinstance(value, list) else value
            for value in (run["grants"], run["questions"])
        )
        cells = [run["run"], run["uid"], age(time.time() - run["started"]), grants]
        cells += [run["refusals"], waiting, os.path.basename(run["program"]), run["cwd"]]
        rows.append([printable(str(cell)) for cell in cells])
    if not with_uid:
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
