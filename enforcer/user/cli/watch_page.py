"""What `enforcer watch` shows. All that a run chose goes through `printable`, never as markup."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.text import Text

from enforcer.protocol import control
from enforcer.text import printable
from enforcer.user.lib.terminal.grant_rows import age, remaining

_KEYS = (("y", "allow once"), ("r", "allow for this run"), ("n", "refuse"))


class Snapshot(NamedTuple):
    socket: str
    status: control.Status
    grants: list[control.GrantInfo]
    leases: list[control.GrantInfo]
    refusals: list[control.Refusal]  # newest first
    questions: list[control.Question]


class OpenQuestion(NamedTuple):
    run: Snapshot
    question: control.Question

    @property
    def key(self) -> tuple[str, int]:
        return self.run.socket, self.question["id"]


def page(
    console: Console, runs: Sequence[Snapshot], waiting: Sequence[OpenQuestion], status_line: str
) -> tuple[RenderableType, bool]:
    """Returns the page, and whether the first question fits on it in full."""
    count = f"{len(runs)} run{'s' * (len(runs) != 1)}"
    top: list[RenderableType] = [
        _line(("enforcer watch", "bold"), (f"  {count}  (q quits)  ", "dim"), (status_line, "cyan"))
    ]
    room, fits = console.height - 1, False
    for whole in (True, False) if waiting else ():
        panel = _question(waiting[0], len(waiting) - 1, whole=whole)
        height = len(console.render_lines(panel, pad=False))
        if height <= room or not whole:
            top.append(panel)
            room, fits = room - height, whole
            break
    if not runs:
        top += [Text(), Text("No runs are running. Those that start will appear here.")]
    share = max(room // max(len(runs), 1), 2)
    return Group(*top, *(line for run in runs for line in _run(run, share))), fits


def _question(asked: OpenQuestion, others: int, *, whole: bool) -> Panel:
    status, question = asked.run.status, asked.question
    lines = [f"run {status['run']}: {_command(status)} in {status['cwd']}", "", *question["lines"]]
    if not whole:
        lines = ["This request does not fit: enlarge the window to allow it."]
    keys = Text()
    for key, meaning in _KEYS if whole else _KEYS[-1:]:
        keys.append(f" {key} ", "bold reverse").append(f" {meaning}   ")
    left = f"refused in {max(question['seconds_left'], 0):.0f} s"
    return Panel(
        Group(*(Text(printable(line), overflow="fold") for line in lines), Text(), keys),
        title="asks for approval",
        subtitle=left + (f", {others} more waiting" if others else ""),
        border_style="yellow",
    )


def _run(run: Snapshot, height: int) -> list[Text]:
    status = run.status
    facts = f"  {age(time.time() - status['started'])}, {status['refusals']:,} refused  "
    if os.geteuid() == 0:
        facts = f"  uid {status['uid']},{facts[1:]}"
    heading = _line(
        (f"{status['run']}  {_command(status)}", "bold"), (facts + status["cwd"], "dim")
    )
    held = [
        _line((f"  {each['holder']:<4} ", "cyan"), (f"runs {each['program']}", ""))
        for each in status["holders"]
    ]
    held += [
        _line(
            (f"  {each['id']:<4} ", style), (each["selection"], ""), (f"  {remaining(each)}", "dim")
        )
        for items, style in ((run.leases, "yellow"), (run.grants, "green"))
        for each in items
    ]
    refused = [
        _line(("  no   ", "red"), (f"{times}x " * (times > 1), "dim"), (cause, ""))
        for cause, times in Counter(refusal["cause"] for refusal in run.refusals).items()
    ]
    room = height - 2
    refused = refused[: max(room // 2, room - len(held))]
    if len(held) > (left := room - len(refused)):
        more = _line((f"  ...  more in `enforcer ps {status['run']}`", "dim"))
        held = [*held[: left - 1], more] if left else []
    return [Text(), heading, *held, *refused]


def _command(status: control.Status) -> str:
    return os.path.basename(status["program"])


def _line(*parts: tuple[str, str]) -> Text:
    safe = ((printable(text), style) for text, style in parts)
    return Text.assemble(*safe, no_wrap=True, overflow="ellipsis")
