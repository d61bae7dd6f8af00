"""Tells the keys a person pressed from everything else that a terminal sends. No I/O.

Pastes and replies are recognised by their framing. Framing can be missing or forged, so speed is a
second test: input does not count as typed if it arrives faster than a person types, or just before
or after a paste or a reply that holds text. So each key is classified after a short delay.
"""

import codecs
import re
from typing import Literal, NamedTuple

BURST_KEYS = 5
BURST_SECONDS = 0.01
BURST_BYTES = 128
DISTRUST_SECONDS = 0.03
# After this much silence, an unfinished sequence was a key such as Esc or Alt-], or is lost.
_TIMEOUT_SECONDS = {"keys": 0.25, "string": 1.0, "paste": 5.0}

# "insert": adds text that we cannot know, as Tab does. "edit": may change anything on the line.
Kind = Literal["text", "enter", "backspace", "cancel", "insert", "edit"]
_Meaning = tuple[Kind, str]
_EDIT: _Meaning = ("edit", "")
_CONTROL_KEYS: dict[str, _Meaning] = {
    "\r": ("enter", "\n"),
    "\n": ("enter", "\n"),
    "\x7f": ("backspace", ""),
    "\x08": ("backspace", ""),
    "\x03": ("cancel", ""),
    "\t": ("insert", "\t"),
}

_TOKEN = re.compile(
    r"""(?P<text>[^\x00-\x1f\x7f-\x9f\udc80-\udcff]+)
      | (?P<mouse>(?:\x1b\[|[\x9b\udc9b])M(?P<position>.{0,3}))
      | (?:\x1b\[\[?|[\x9b\udc9b])(?P<control>[ -?]{0,128}+(?P<final>[@-~])?)
      | (?P<string>\x1b[\]PX^_]|[\x90\x98\x9d-\x9f\udc90\udc98\udc9d-\udc9f])
      | \x1bO(?P<keypad>[0-9;]{0,8}+[@-~]?)
      | \x1b(?P<alt>[^\x1b]?)
      | .""",
    re.VERBOSE | re.DOTALL,
)
_STRING_END = re.compile(r"\x1b\\|[\x07\x9c\udc9c]")
_PASTE_END = re.compile(r"(?:\x1b\[|[\x9b\udc9b])201~")
_EDITING_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
# Focus, status, cursor, mode and size reports, key releases, and the mouse moving or scrolling.
_HARMLESS = re.compile(
    r"[IO]|[?>=]?[0-9;]*(?:[cnt]|\$y)|\??[0-9]+;[0-9;]+R|\?[0-9;]*[uS]|>[0-9;]*m"
    r"|[0-9:]*;[0-9]*:3[0-9;:]*[A-Z~u]|<(?:35|6[4-7]);[0-9]+;[0-9]+M"
)
_CSI_U = re.compile(
    r"(?P<code>[0-9]{1,7})(?::(?P<shifted>[0-9]{0,7})(?::[0-9]{0,7})?)?"
    r"(?:;(?P<modifiers>[0-9]{0,3})(?::[12])?(?:;(?P<text>[0-9]{1,7}))?)?u"
)
_MODIFY_OTHER_KEYS = re.compile(r"27;(?P<modifiers>[0-9]{1,3});(?P<code>[0-9]{1,7})~")
_SHIFT, _CONTROL, _CAPS_LOCK, _NUM_LOCK = 1, 4, 64, 128
_MODIFIER_KEYS = {*range(57358, 57361), *range(57441, 57455)}
_CSI_U_KEYPAD = dict(enumerate("0123456789./*-+\r=", 57399))
_APPLICATION_KEYPAD = dict(zip("pqrstuvwxynojmkMX", "0123456789./*-+\r=", strict=True))


class Key(NamedTuple):
    kind: Kind
    text: str
    typed: bool
    at: float


class KeyDecoder:
    def __init__(self) -> None:
        self.status_replies = 0  # cleared by the owner
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._state = "keys"
        self._held = ""
        self._last_input = 0.0
        self._distrust_until = float("-inf")
        self._recent: list[Key] = []

    @property
    def deadline(self) -> float | None:
        """When `settled` will have more."""
        return self._recent[0].at + BURST_SECONDS if self._recent else None

    @property
    def enter_pending(self) -> bool:
        return any(key.kind == "enter" and key.typed for key in self._recent)

    def feed(self, data: bytes, now: float, *, untrusted: bool = False) -> None:
        if now - self._last_input > _TIMEOUT_SECONDS[self._state]:
            if self._held or self._state != "keys":
                self._recent.append(Key(*_EDIT, False, self._last_input))
            self._state, self._held = "keys", ""
        self._last_input = now
        text, self._held = self._held + self._decoder.decode(data), ""
        if untrusted or len(data) > BURST_BYTES:
            self._distrust(now)
        position = 0
        while position < len(text):
            step = self._key if self._state == "keys" else self._enclosed
            position = step(text, position, now)
        fresh = (key for key in self._recent if now - key.at <= BURST_SECONDS)
        if sum(len(key.text) or 1 for key in fresh) >= BURST_KEYS:
            self._distrust(now)
        if now <= self._distrust_until:
            self._recent = [key._replace(typed=False) for key in self._recent]

    def settled(self, now: float) -> list[Key]:
        """The keys that are old enough for `typed` to be final. Feed any waiting input first."""
        count = sum(key.at + BURST_SECONDS <= now for key in self._recent)
        keys, self._recent = self._recent[:count], self._recent[count:]
        return keys

    def _distrust(self, now: float) -> None:
        self._distrust_until = now + DISTRUST_SECONDS

    def _key(self, text: str, position: int, now: float) -> int:
        token = _TOKEN.match(text, position)
        assert token
        if token.end() == len(text) and _unfinished(token):
            self._held = token[0]
        elif token["string"]:
            self._state = "string"
            self._distrust(now)
            self._recent.append(Key("insert", "\ufffd", False, now))
        elif token["control"] == "200~":
            self._state = "paste"
            self._distrust(now)
        elif meaning := _meaning(token):
            if token["control"] == "201~":
                self._distrust(now)  # The paste before it held a false end.
            self._recent.append(Key(*meaning, True, now))
        elif token["control"] == "0n":
            self.status_replies += 1
        return token.end()

    def _enclosed(self, text: str, position: int, now: float) -> int:
        """Read on inside a paste or a reply."""
        self._distrust(now)
        pasting = self._state == "paste"
        if end := (_PASTE_END if pasting else _STRING_END).search(text, position):
            self._state = "keys"
            stop = end.start()
        else:
            starts = (text.rfind(c, max(position, len(text) - 5)) for c in "\x1b\x9b\udc9b")
            stop = found if (found := max(starts)) >= 0 else len(text)
            self._held = text[stop:]
        if pasting and (content := text[position:stop]):
            self._recent.append(Key("text", content, False, now))
            if _EDITING_CONTROL.search(content):
                self._recent.append(Key(*_EDIT, False, now))
        return end.end() if end else len(text)


def _unfinished(token: re.Match[str]) -> bool:
    if token["mouse"]:
        return len(token["position"]) < 3
    if token["control"] is not None:
        return not token["final"]
    if token["keypad"] is not None:
        return token["keypad"][-1:] < "@"
    return token["alt"] == ""


def _meaning(token: re.Match[str]) -> _Meaning | None:
    """The key that a token stands for, or None if it cannot change the line."""
    if token["text"]:
        return "text", token["text"]
    if token["alt"] == "\r":
        return "insert", "\n"
    if token["keypad"] in _APPLICATION_KEYPAD:
        return _plain(_APPLICATION_KEYPAD[token["keypad"]])
    if (body := token["control"]) and token[0][1:3] != "[[":
        if _HARMLESS.fullmatch(body):
            return None
        if key := _MODIFY_OTHER_KEYS.fullmatch(body):
            return _encoded(int(key["code"]), key["modifiers"], shifted=key["code"])
        if key := _CSI_U.fullmatch(body):
            return _encoded(int(key["code"]), key["modifiers"], key["shifted"], key["text"])
    return _CONTROL_KEYS.get(token[0], _EDIT)


def _encoded(
    code: int, modifiers: str | None, shifted: str | None, text: str | None = None
) -> _Meaning | None:
    if code in _MODIFIER_KEYS:
        return None
    bits = (int(modifiers or 1) - 1) & ~_NUM_LOCK
    held = bits & ~_CAPS_LOCK
    character = _CSI_U_KEYPAD.get(code) or _character(code)
    if character == "\r" and held:
        return "insert", "\n"
    if character == "c" and held == _CONTROL:
        return "cancel", ""
    if held & ~_SHIFT:
        return _EDIT
    if text:
        return _plain(_character(int(text)))
    if bits & _CAPS_LOCK and character.isalpha():
        # With Shift as well, the letter's case depends on the system.
        return _EDIT if held else _plain(character.upper())
    if held and shifted:
        return _plain(_character(int(shifted)))
    if held and not (character.isalpha() or character in " \x7f"):
        return _EDIT  # Only the keyboard's layout knows what Shift makes of this key.
    return _plain(character.upper() if held else character)


def _character(code: int) -> str:
    return chr(code) if code <= 0x10FFFF else "\0"


def _plain(character: str) -> _Meaning:
    if len(character) == 1 and character.isprintable():
        return "text", character
    return _CONTROL_KEYS.get(character, _EDIT)
