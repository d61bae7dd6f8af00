"""Compares two lists of lines, in time that is linear in their length."""

import difflib
import io
from collections.abc import Iterator
from typing import NamedTuple

_STEPS_PER_LINE = 100


class Hunk(NamedTuple):
    header: str
    parts: list[tuple[str, list[bytes]]]  # a sign, and the lines that have it


def hunks(old: bytes, new: bytes) -> Iterator[Hunk]:
    """Only a line feed ends a line."""
    before, after = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    for group in _Matcher(before, after).get_grouped_opcodes():
        parts = []
        for tag, old_start, old_end, new_start, new_end in group:
            parts.append((" " if tag == "equal" else "-", before[old_start:old_end]))
            if tag != "equal":
                parts.append(("+", after[new_start:new_end]))
        first, last = group[0], group[-1]
        yield Hunk(header(range(first[1], last[2]), range(first[3], last[4])), parts)


def header(old: range, new: range) -> str:
    return f"@@ -{old.start + bool(old)},{len(old)} +{new.start + bool(new)},{len(new)} @@"


def line_count(data: bytes) -> int:
    return data.count(b"\n") + (data[-1:] not in b"\n")


class _Matcher(difflib.SequenceMatcher[bytes]):
    """difflib can take cubic time. Once out of steps this matches only the lines at either end,
    and the diff is longer."""

    b2j: dict[bytes, list[int]]

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, old, new)
        self._old, self._new = old, new
        self._steps = _STEPS_PER_LINE * (len(old) + len(new))

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        assert ahi is not None
        assert bhi is not None
        if size := self._alike(range(alo, ahi), range(blo, bhi)):
            return difflib.Match(alo, blo, size)
        if size := self._alike(range(alo, ahi)[::-1], range(blo, bhi)[::-1]):
            return difflib.Match(ahi - size, bhi - size, size)
        if self._steps >= 0:
            self._steps -= sum(1 + len(self.b2j.get(line, ())) for line in self._old[alo:ahi])
        if self._steps < 0:
            return difflib.Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)

    def _alike(self, old: range, new: range) -> int:
        pairs = enumerate(zip(old, new, strict=False))
        unlike = (count for count, (a, b) in pairs if self._old[a] != self._new[b])
        return next(unlike, min(len(old), len(new)))
