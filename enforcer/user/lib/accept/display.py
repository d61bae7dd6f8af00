"""Escapes and wraps untrusted text, so that all of it is visible and it cannot forge a row.

Our own marks are escaped where the text has them, so that two different texts never look alike.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterator

_CONTINUED, _TAB = "↪", "⇥"
_MIN_WIDTH = 32  # room for a margin and the longest piece
_FILE_WIDTH = 1000
_PIECE = re.compile(r"(?P<gap>[ \t]{40,})|(?P<last> \Z)|(?P<plain>[!-~]{1,16}| )|.", re.DOTALL)
# Python calls these printable: our marks, fillers, variation selectors and accents that pile up.
_DECEPTIVE = re.compile(
    f"[«»{_CONTINUED}{_TAB}"
    r"\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0\ufffc\U0001d159"
    r"\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef"
    r"\u0300-\u036f\u0483-\u0489\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f]"
)


def rows(text: str, margin: str = "", *, escape_first: bool = False) -> Iterator[str]:
    """One line, broken before the terminal would break it. Each row starts with `margin`."""
    width = _width()
    row, used = margin, len(margin)
    for piece in _pieces(text, escape_first):
        # Terminals disagree about which characters are wide, so any but ASCII counts as two.
        size = 2 * len(piece) - len(piece.encode("ascii", "ignore"))
        if used + size > width:
            yield row
            row, used = margin + _CONTINUED, len(margin) + 2
        row, used = row + piece, used + size
    yield row


def print_wrapped(text: str) -> None:
    for row in rows(text):
        print(row)


def _pieces(text: str, escape_first: bool) -> Iterator[str]:
    if escape_first:
        yield _escaped(text[0])
    for found in _PIECE.finditer(text, int(escape_first)):
        piece = found[0]
        if found.lastgroup == "plain":
            yield piece
        elif found.lastgroup == "gap":
            yield f"«{len(piece):,} blanks»"
        elif piece == "\t":
            yield _TAB + " "
        elif found.lastgroup == "last" or not piece.isprintable() or _DECEPTIVE.match(piece):
            yield _escaped(piece)
        else:
            yield piece


def _escaped(character: str) -> str:
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:
        return f"«byte {code & 0xFF:02x}»"
    return f"«\\x{code:02x}»" if " " <= character <= "~" else f"«{ascii(character)[1:-1]}»"


@functools.cache
def _width() -> int:
    """The terminal's width. Every stream is tried, since stdout may lead to a pager."""
    for descriptor in (1, 2, 0):
        with contextlib.suppress(OSError):
            return max(os.get_terminal_size(descriptor).columns or 80, _MIN_WIDTH)
    return _FILE_WIDTH
