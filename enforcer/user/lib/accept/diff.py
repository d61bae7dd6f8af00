"""A unified diff for a person to review. Its time is linear in the size of the two files.

Binary content is escaped and shown too, because a shell runs a script that holds a zero byte.
"""

import io
import itertools
import os
from collections.abc import Iterable, Iterator

from enforcer.kernel.files import reopening_path
from enforcer.user.lib.accept.display import rows
from enforcer.user.lib.accept.hunks import header, hunks, line_count
from enforcer.user.lib.guard.content import Content

_MAX_MATCHED_LINES = 50_000
_BLANK_LINES_SHOWN = 3


def unified(path: str, name: str, old: Content | None, new: Content) -> Iterator[str]:
    """Rows that are safe to print. `name` is how the user knows `path`."""
    if old is None:
        yield f"new {_kind(new)}"
    elif _kind(old) != _kind(new):
        yield f"was a {_kind(old)}; becomes a {_kind(new)}"
    if new.is_link:
        yield from rows(_destination(path, os.fsdecode(new.data)))
    elif b"\0" in new.data:
        yield f"binary content, {len(new.data):,} bytes"
    if (old.data if old else b"") == new.data:
        yield "its content is the same" if old else "it is empty"
        return
    yield from rows(f"--- {name}" if old else "--- /dev/null")
    yield from rows(f"+++ {name}")
    yield from _hunks(_text(old) if old else b"", _text(new))


def _kind(content: Content) -> str:
    if content.is_link:
        return "link"
    traits = ((0o111, ", executable"), (0o002, ", writable by anyone"))
    told = "".join(words for bits, words in traits if content.permissions & bits)
    return f"file (mode {content.permissions:03o}{told})"


def _destination(path: str, target: str) -> str:
    place = os.path.join(os.path.dirname(path), target)
    try:
        node = os.open(place, os.O_PATH)
    except OSError as error:
        return f"it leads to {place} ({error.strerror})"
    try:
        return f"it leads to {os.readlink(reopening_path(node))}"
    except OSError as error:
        return f"it leads to {place} ({error.strerror})"
    finally:
        os.close(node)


def _text(content: Content) -> bytes:
    return content.data + b"\n" if content.is_link else content.data


def _hunks(old: bytes, new: bytes) -> Iterator[str]:
    if max(sizes := [line_count(old), line_count(new)]) > _MAX_MATCHED_LINES:
        yield header(*map(range, sizes))
        yield from escaped_lines("-", io.BytesIO(old))
        yield from escaped_lines("+", io.BytesIO(new))
        return
    for hunk in hunks(old, new):
        yield hunk.header
        for sign, lines in hunk.parts:
            yield from escaped_lines(sign, lines)


def escaped_lines(sign: str, lines: Iterable[bytes]) -> Iterator[str]:
    for is_blank, group in itertools.groupby(lines, bytes.isspace):
        for line in itertools.islice(group, _BLANK_LINES_SHOWN if is_blank else None):
            text = line.removesuffix(b"\n").decode(errors="surrogateescape")
            is_like_a_header = (sign + text[:3]) in ("+++ ", "--- ")
            yield from rows(text, sign, escape_first=is_like_a_header)
            if not line.endswith(b"\n"):
                yield "\\ No newline at end of file"
        if more := sum(1 for _ in group):
            yield f"{sign}«{more:,} more blank line{'s' * (more != 1)}»"


def full_text(name: str, content: Content) -> Iterator[str]:
    """Shows all of a file that is not held, but that tools will come to obey."""
    yield from rows(f"tools will also obey {name}:")
    yield from escaped_lines(" ", _text(content).splitlines(keepends=True))
