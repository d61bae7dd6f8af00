"""A run's changes as a list of files, for `diff --stat` and the HTML report."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from enforcer.text import counted
from enforcer.user.lib.diff.changes import Change, Changes
from enforcer.user.lib.diff.comparison import Comparison


class Row(NamedTuple):
    kind: str
    name: str
    detail: str


class Listing(NamedTuple):
    rows: list[Row]
    remarks: list[str]
    total: int = 0


def listing(changes: Changes, limit: int) -> Listing:
    each = iter(changes)
    host = changes.history.host
    rows = [row(changes, Comparison(host, change)) for change in itertools.islice(each, limit)]
    more = sum(1 for _ in each)
    left_out = [f"{more:,} more are left out. `enforcer diff --stat` has them all."] * bool(more)
    return Listing(rows, [*left_out, *remarks(changes)], len(rows) + more)


def row(changes: Changes, compared: Comparison) -> Row:
    kind = compared.change.kind
    notes = (note.removeprefix(f"{kind}, but ") for note in compared.notes())
    details = [compared.size_summary, *(note.removeprefix(f"{kind} ") for note in notes)]
    return Row(kind, label(changes, compared.change), "; ".join(filter(None, details)))


def label(changes: Changes, change: Change) -> str:
    return " -> ".join(dict.fromkeys(changes.name(side.path) for side in change.sides))


def remarks(changes: Changes) -> Iterator[str]:
    """What the list leaves out. Call it after going through the changes."""
    for git, count in changes.in_git.items():
        yield f"{changes.name(git)}/: {counted(count, 'file')} of git's own, not shown unless named"
    for path in changes.unreachable:
        yield f"{changes.name(path)}: not shown: it cannot be reached"
    yield from changes.history.caveats
