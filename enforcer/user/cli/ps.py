"""`enforcer ps [RUN]`."""

import argparse
import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from enforcer.errors import EnforcerError
from enforcer.protocol import control
from enforcer.text import printable
from enforcer.user.cli import live_runs
from enforcer.user.lib.terminal.grant_rows import age, row

_TIMEOUT_SECONDS = 10


class _Details(NamedTuple):
    grants: list[control.GrantInfo]
    leases: list[control.GrantInfo]
    questions: list[control.Question]


class _Found(NamedTuple):
    status: control.Status
    details: _Details | None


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
            status = run.ask_and_drop_root({"type": "status"})
            found, errors = [_Found(status, _details(run))], list[str]()
    else:
        found, errors = _look_at_all(in_full=options.json)
    for message in errors:
        print("enforcer:", printable(message), file=sys.stderr)
    found.sort(key=lambda each: each.status["started"])
    if options.json:
        for each in found:
            print(json.dumps(_as_json(each)))
    elif found:
        _print_table(found, with_uid=is_root)
        if details := found[0].details:
            _print_details(found[0].status, details)
    elif not errors:
        print("No runs are running.")
    return 1 if errors else 0


def _look_at_all(*, in_full: bool) -> tuple[list[_Found], list[str]]:
    runs, found, errors = [], [], []

    @contextlib.contextmanager
    def collecting_errors() -> Iterator[None]:
        try:
            yield
        except live_runs.RunEnded:
            pass
        except EnforcerError as error:
            errors.append(str(error))

    for name in live_runs.sockets():
        with collecting_errors():
            runs.append(live_runs.LiveRun(name, _TIMEOUT_SECONDS))
            runs[-1].request_status()
    live_runs.drop_root(runs, _TIMEOUT_SECONDS)
    for run in runs:
        with collecting_errors(), run:
            found.append(_Found(run.receive_status(), _details(run) if in_full else None))
    return found, errors


def _details(run: live_runs.LiveRun) -> _Details:
    return _Details(run.all_grants("grants"), run.all_grants("leases"), run.all_questions())


def _as_json(run: _Found) -> Mapping[str, object]:
    """The status, with each list in place of its count."""
    lists = {
        kind: [{k: v for k, v in item.items() if k not in ("lines", "ended")} for item in items]
        for kind, items in (run.details._asdict() if run.details else {}).items()
    }
    started = datetime.fromtimestamp(run.status["started"], UTC).isoformat(timespec="seconds")
    return {**run.status, **lists, "started": started}


def _print_table(found: list[_Found], *, with_uid: bool) -> None:
    rows = [["RUN", "UID", "AGE", "GRANTS", "REFUSED", "WAITING", "COMMAND", "DIRECTORY"]]
    for run, details in found:
        grants = len(details.grants) if details else run["grants"]
        waiting = len(details.questions) if details else run["questions"]
        cells = [run["run"], run["uid"], age(time.time() - run["started"]), grants]
        cells += [run["refusals"], waiting, os.path.basename(run["program"]), run["cwd"]]
        rows.append([printable(str(cell)) for cell in cells])
    if not with_uid:
        rows = [[first, *rest] for first, _, *rest in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for texts in rows:
        print("  ".join(map(str.ljust, texts, widths)).rstrip())


def _print_details(run: control.Status, details: _Details) -> None:
    lines = [row(held) for held in (*details.grants, *details.leases)] or ["It holds no grants."]
    for each in run["holders"]:
        lines.append(f"{each['holder']:<4} {each['program']}  (started by {each['parent']})")
    for question in details.questions:
        lines.append(f"waits for your answer in `enforcer watch`: {question['selection']}")
    print("", *map(printable, lines), sep="\n")
