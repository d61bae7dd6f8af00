"""Terminal input. The first byte chooses how the rest is cut up.

Nothing is granted from a paste or a reply however slowly it comes, nor from any bytes at all that
come at once. Whatever came before, a selection that is typed afterwards is granted as typed.
"""

import re
from collections.abc import Iterable

from enforcer.user.lib.terminal.keys import KeyDecoder
from enforcer.user.lib.terminal.paste_markers import PasteMarkerFilter
from enforcer.user.lib.terminal.typed_selections import InputLine
from fuzz.world import pieces

SEEDS = [
    b"\0[[write a]]\r",
    b"\1\x1b[201~[[write a]]\r\x1b[200~",
    b"\2\x1b]l[[write a]]\x1b\\\x1b[M[[w\x1bOM",
    b"\3\x1b[91u\x1b[91;1:1;91u\x1b[27;2;119~rite a]]\x1b[13u",
    b"\0[[wriz\x7fte a\xcc\x81\x08]]\t\x1b\r\x9b201~\x03",
]
WORDS = [
    *b"[[ ]] \x1b[200~ \x1b[201~ \x1b\\ \x1b[ \x1bP \x1b[57441u \x1b[0n \xc2\x9b \xc2\x9c".split(),
    b"[[write a]]\r",
]
_KEYSTROKE = 0.05
_ENDS_PASTE = re.compile(rb"(?:\x1b\[|\x9b)201~")
_ENDS_REPLY = re.compile(rb"\x1b\\|[\x07\x9c]")


class _Keyboard:
    def __init__(self) -> None:
        self._decoder, self._line, self._now = KeyDecoder(), InputLine(), 0.0

    def send(self, reads: Iterable[bytes], gap: float = _KEYSTROKE) -> list[str]:
        """The selections that these reads grant. A long silence follows them."""
        keys = []
        for data in reads:
            self._decoder.feed(data, self._now)
            self._now += gap
            keys += self._decoder.settled(self._now)
        self._now += 60
        keys += self._decoder.settled(self._now)
        return [
            each.selection for key in keys for each in self._line.press(key) if not each.rejection
        ]


def check(data: bytes) -> None:
    size, content = data[0] % 7 + 1 if data else 1, data[1:]
    framings = [(_ENDS_PASTE, b"\x1b[200~%b\x1b[201~"), (_ENDS_REPLY, b"\x1b]%b\x1b\\")]
    for ending, frame in framings:
        if not ending.search(content):
            keyboard = _Keyboard()
            assert not keyboard.send(pieces(frame % content, size)) + keyboard.send([b"\r"])
    keyboard = _Keyboard()
    assert not keyboard.send(pieces(content, size), gap=0) + keyboard.send([b"\r"])

    keyboard = _Keyboard()
    keyboard.send(pieces(content, size))
    keyboard.send([b"\x03"])
    assert keyboard.send(pieces(b"[[write b]]\r", 1)) == ["write b"]

    assert _without_markers(content, size) == _without_markers(content, len(content) or 1)


def _without_markers(content: bytes, size: int) -> bytes:
    markers = PasteMarkerFilter()
    passed = [markers.feed(piece, 0, wanted=False) for piece in pieces(content, size)]
    return b"".join(passed) + markers.overdue(60)
