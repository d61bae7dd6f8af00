"""Finds the `[[selection]]`s in a line as it is typed. No I/O.

We see keys, not the program's line editor. So a selection counts only if the keys alone determine
its text: every character was typed, and no key since its first bracket could have changed it.
"""

import re
import unicodedata
from typing import NamedTuple

from enforcer.user.lib.terminal.keys import Key

MAX_LINE = 65536

PASTED = "pasted text never counts, nor what arrives as fast; type it"
EDITED = "it was edited with more than Backspace; type it again"

_TYPED, _PASTED, _UNKNOWN = b"tpu"
_BRACKETS = re.compile(r"\[\[(?!\[)(?P<inside>(?:(?!\[\[).)*?)\]\](?!\])", re.DOTALL)
# Not bash's `[[ -f x ]]` or `[[ a == b ]]`, TOML's `[[a.b]]`, or an index such as `x[[i + 1]]`.
_LIKE_A_SELECTION = re.compile(
    r"""(?: \s*+(?:read|write|connect|listen|http)\s*+\Z
          | (?: \s++(?:read|write|connect|listen|http|[a-z][\w-]*+\.[\w.-]++) | [a-z][\w.-]*+ )
            \s++(?![-+*/%=!<>&|~]++\s|-[a-z]{2}\s)\S )""",
    re.VERBOSE | re.IGNORECASE,
)
_SHOWN = 80


class TypedSelection(NamedTuple):
    selection: str
    first: int  # counted from 1 along the line, brackets included
    last: int
    rejection: str | None = None  # why it does not count


class InputLine:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._characters: list[str] = []
        self._origins = bytearray()
        self._forgotten = 0
        self._edited = 0  # Whatever starts before this may no longer be as it was typed.

    def press(self, key: Key) -> list[TypedSelection]:
        """Returns the selections on the line, if this key submitted it."""
        if key.kind == "enter" and key.typed:
            found = self._search()
            self.clear()
            return found
        if key.kind == "cancel" and key.typed:
            self.clear()
        elif key.kind == "backspace" and key.typed:
            self._erase()
        elif key.kind == "insert":
            self._append(key.text, _UNKNOWN)
        elif key.text:
            self._append(key.text, _TYPED if key.typed else _PASTED)
        else:
            self._edited = len(self._characters)
        return []

    def _append(self, text: str, origin: int) -> None:
        self._characters += text
        self._origins += bytes([origin]) * len(text)
        if len(self._characters) > 2 * MAX_LINE:
            excess = len(self._characters) - MAX_LINE
            del self._characters[:excess], self._origins[:excess]
            self._forgotten += excess
            self._edited = max(self._edited - excess, 0)

    def _erase(self) -> None:
        if not self._characters:
            return
        character, origin = self._characters.pop(), self._origins.pop()
        # Editors differ on how much of a paste, a completion or a joined letter one key removes.
        joined = unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf", "Sk", "So")
        certain = origin == _TYPED and (character.isascii() or not joined)
        self._edited = min(self._edited, len(self._origins)) if certain else len(self._origins)

    def _search(self) -> list[TypedSelection]:
        line = "".join(self._characters)
        found = []
        for match in _BRACKETS.finditer(line):
            start, end = match.span()
            origins = self._origins[start:end]
            edited = start < self._edited or _UNKNOWN in origins
            text = match["inside"]
            if edited and not text:
                text = line[end : end + _SHOWN]  # Both brackets first, then back between them.
            if _LIKE_A_SELECTION.match(text):
                rejection = PASTED if _PASTED in origins else EDITED if edited else None
                text = text.strip()[:_SHOWN] if rejection else text.strip(" ")
                found.append(
                    TypedSelection(
                        text, self._forgotten + start + 1, self._forgotten + end, rejection
                    )
                )
        return found
