"""Keeps a flood of refusals from filling the journal, and from hiding a different one.

Refusals are sorted into a tree by operation, code, destination (coarsest part first) and the user's
other fields. Each level takes only so many branches, so a flood fills only its own subtree.
"""

import re
from dataclasses import dataclass, field

from enforcer.journal.events import Repeatable

BRANCHES = 32
# Past this many records, only a refusal that is new near the root still gets its own.
FINE_RECORDS = 2000
COARSE_RECORDS = 4000
ALL_RECORDS = 8000  # the rest are kept for new operations and codes
_COARSE_DEPTH = 6
_MAX_DEPTH = 64
_SAMPLES = 8
_DIGITS = re.compile(r"[0-9a-f]{6,}|[0-9]+")


@dataclass
class Aggregate:
    """Counts the repeats of an event that is already in the journal."""

    record: Repeatable
    count: int = 0
    written: int = 0
    samples: list[str] = field(default_factory=list)

    def add(self, destination: str, count: int = 1) -> None:
        self.count += count
        if len(self.samples) < _SAMPLES and destination not in self.samples:
            self.samples.append(destination)

    @property
    def is_due(self) -> bool:
        """Due once the count has doubled, so that N repeats need about log N records."""
        return self.count > 0 and self.count >= self.written

    def take(self) -> Repeatable:
        """The record for the repeats since the last one."""
        record = self.record.copy()
        record["count"], record["samples"] = self.count, self.samples
        self.written, self.count, self.samples = self.written + self.count, 0, []
        return record


@dataclass
class Node:
    children: dict[str, "Node"] = field(default_factory=dict)
    aggregate: Aggregate | None = None


class Classifier:
    def __init__(self) -> None:
        self._root = Node()
        self._records = 0

    def classify(self, operation: str, code: str, *values: str) -> tuple[Node, bool]:
        """This refusal's node, and whether it is new enough to get a record of its own."""
        destination, *others = values
        steps = [operation, code, *_steps(destination)]
        steps += [step for value in others for step in (_DIGITS.sub("#", value), value)]
        node, is_new = self._root, False
        for depth, step in enumerate(steps):
            if step not in node.children:
                if not is_new and not self._has_room(node, depth):
                    return node, False
                node.children[step], is_new = Node(), True
            node = node.children[step]
        self._records += is_new
        return node, is_new

    def _has_room(self, node: Node, depth: int) -> bool:
        if depth <= 1:
            return self._records < ALL_RECORDS
        limit = COARSE_RECORDS if depth < _COARSE_DEPTH else FINE_RECORDS
        return len(node.children) < BRANCHES and self._records < limit


def _steps(destination: str) -> list[str]:
    if "/" in destination:
        parts = destination.split("/", _MAX_DEPTH)
    else:
        parts = destination.rsplit(".", _MAX_DEPTH)[::-1]
    # A name's shape goes first, so that `f1` to `f999999` crowd out only each other.
    return [*(step for part in parts if part for step in (_DIGITS.sub("#", part), part)), ""]
