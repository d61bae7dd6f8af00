"""One file's part of a patch, in git's format: exact for a program, or escaped for a person."""

import base64
import hashlib
import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator

from enforcer.user.lib.accept.diff import escaped_lines
from enforcer.user.lib.accept.display import rows
from enforcer.user.lib.diff.changes import Side
from enforcer.user.lib.diff.comparison import Comparison

_SPECIAL = re.compile(rb'[^!-~]|["\\]')
_BINARY_LINE = 52  # bytes; a letter gives each line's length
_LENGTHS = b" ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_COLOURS = {"+": "32", "-": "31", "@": "36", "header": "1"}

Namer = Callable[[str], str]


def exact(compared: Comparison, name: Namer) -> Iterator[bytes]:
    yield from (line.encode() + b"\n" for line in _header(compared, name, _quoted))
    if compared.is_binary:
        yield b"GIT binary patch\n"
        yield from _literal(compared.new)
        yield from _literal(compared.old)  # for `git apply --reverse`
    for hunk in compared.hunks:
        yield hunk.header.encode() + b"\n"
        for sign, lines in hunk.parts:
            for line in lines:
                ending = b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n"
                yield sign.encode() + line + ending


def for_terminal(compared: Comparison, name: Namer, *, in_colour: bool) -> Iterator[str]:
    def paint(kind: str, row: str) -> str:
        return f"\x1b[{_COLOURS[kind]}m{row}\x1b[m" if in_colour and kind in _COLOURS else row

    for line in _header(compared, name, str):
        if not line.startswith("index "):
            yield from (paint("header", row) for row in rows(line))
    if compared.is_binary:
        yield compared.size_summary
    for hunk in compared.hunks:
        yield paint("@", hunk.header)
        for sign, lines in hunk.parts:
            yield from (paint(row[0], row) for row in escaped_lines(sign, lines))


def _header(compared: Comparison, name: Namer, quote: Namer) -> Iterator[str]:
    """The header lines. There are none if git would see no change."""
    change = compared.change
    old, new = change.old, change.new
    if compared.withheld or not compared.is_file:
        return
    is_edited = compared.old != compared.new
    if old and new and old.path == new.path and _mode(old) == _mode(new) and not is_edited:
        return
    source, target = name(change.sides[0].path), name(change.path)
    yield f"diff --git {quote('a/' + source)} {quote('b/' + target)}"
    if not (old and new):
        yield f"{change.kind} file mode {_mode(change.sides[0])}"
    elif _mode(old) != _mode(new):
        yield from (f"old mode {_mode(old)}", f"new mode {_mode(new)}")
    if source != target:
        yield from (f"rename from {quote(source)}", f"rename to {quote(target)}")
    mode = f" {_mode(new)}" if old and new and _mode(old) == _mode(new) else ""
    if not change.has_same_content or compared.new:  # only this line tells `patch` of a link
        yield f"index {_blob(old, compared.old)}..{_blob(new, compared.new)}{mode}"
    if compared.hunks:
        yield "--- " + (quote("a/" + source) if old else "/dev/null")
        yield "+++ " + (quote("b/" + target) if new else "/dev/null")


def _mode(side: Side) -> str:
    mode = side.state.mode
    return "120000" if stat.S_ISLNK(mode) else "100755" if mode & stat.S_IXUSR else "100644"


def _blob(side: Side | None, data: bytes) -> str:
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest() if side else "0" * 40


def _quoted(name: str) -> str:
    """Quotes a name as C does. One with a space is quoted too, or `patch` would not find its
    end."""
    raw = os.fsencode(name)
    if not _SPECIAL.search(raw):
        return name
    escaped = _SPECIAL.sub(lambda c: c[0] if c[0] == b" " else b"\\%03o" % ord(c[0]), raw)
    return f'"{escaped.decode()}"'


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data, 1)
    for at in range(0, len(packed), _BINARY_LINE):
        piece = packed[at : at + _BINARY_LINE]
        yield b"%c%b\n" % (_LENGTHS[len(piece)], base64.b85encode(piece, pad=True))
    yield b"\n"
