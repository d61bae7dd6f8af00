"""What a program writes to the terminal. The first byte chooses the cuts, and if queries may pass.

The result is read by a state machine like a terminal's own, which shares nothing with the filter.
It must never see bracketed paste end, the keyboard locked or redefined, ENQ, an 8-bit control, or a
query whose reply nobody would read. It must end at rest, and see the same whatever the cuts.
"""

import re
from collections.abc import Iterator

from enforcer.user.lib.terminal.output_filter import OutputFilter
from fuzz.world import as_text, pieces

SEEDS = [
    b"\0plain \x1b[1;31mred\x1b[m \xc3\xa9\r\n",
    b"\1\x1b[?1049;2004l\x1b[?2004s\x1b[?2004r\x1bc\x1b[!p",
    b"\2\x1b[6n\x1b[>c\x1bZ\x05\x1b[21t\x1b[?1000h\x9b5n",
    b"\x83\x1b]0;title\x07\x1b]52;c;?\x1b\\\x1bP$qm\x1b\\\x1b]11;?\x07",
    b"\x84\x1b[?20\n04l\x1b\x00[5i\x1b%@\x1b[4h\x1b[?2l\x1b_Ga=q\x1b\\",
    b"\0\x1b%b[?2004l\x1b%b[6n" % (bytes(17), bytes(32)),
    b"\x80\x1b[4;02h\x1bP0;1|17/5b\x1b\\\x1bP%b|17/5b\x1b\\" % (b"0" * 20),
]
WORDS = b"\x1b[ \x1b[? \x1b] \x1bP \x1b\\ 2004 \x1b\x1b \x18 \xc2\x9b ;? 2h 0;1|17/5b".split()
_QUERY = re.compile(r"\[(?:.*[cn]|.*\$p|\?u|>0?q|(?:1[13-9]|2[01])t)|Z|\]52;.*|P[$+]q.*", re.DOTALL)


def check(data: bytes) -> None:
    choice, content = data[0] if data else 0, data[1:]
    queries = choice >= 0x80
    whole, cut = (_filtered(content, size, queries) for size in (1 << 20, choice % 7 + 1))
    for shown in (whole, cut):
        assert not re.search("[\x05\x80-\x9f\udc80-\udc9f]", shown), ascii(shown)
        for sequence in _sequences(shown):
            assert queries or not _QUERY.fullmatch(sequence), ascii(shown)
            assert not re.match(r"P[0-9;]*\|", sequence), ascii(shown)
            if modes := re.fullmatch(r"\[(\??)([0-9;]*)([hlr])", sequence):
                numbers = {int(each) for each in modes[2].split(";") if each}
                forbidden = {"?l": {2, 2004}, "?r": {2004}, "h": {2}}.get(modes[1] + modes[3])
                assert numbers.isdisjoint(forbidden or ()), ascii(shown)
            assert not re.fullmatch(r"\[.*i", sequence), ascii(shown)
    assert whole == cut, ascii((whole, cut))


def _filtered(content: bytes, size: int, queries: bool) -> str:
    output = OutputFilter()
    output.keep_paste_on, output.allow_queries = True, queries
    # The last letter settles a sequence that is still held.
    shown = b"".join(map(output.feed, pieces(content + b"\x18.", size)))
    return as_text(shown) + output.reset_sequence()


def _sequences(text: str) -> Iterator[str]:
    """Each without its ESC."""
    body = None
    for character in text:
        in_string = bool(body) and body[0] in "]PX^_k"
        if character in "\x1b\x18\x1a" or (in_string and character == "\x07"):
            if in_string:
                yield body
            body = "" if character == "\x1b" else None
        elif body is not None and (in_string or " " <= character != "\x7f"):
            body += character
            lowest = "@" if body[0] == "[" else "0"
            if body != "[" and body[0] not in "]PX^_k" and character >= lowest:
                yield body
                body = None
    assert body is None, ascii(text)
