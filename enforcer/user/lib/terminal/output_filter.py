"""Filters the program's terminal output, and tracks the modes that it sets. No I/O.

Terminals disagree about malformed sequences, so only whole, well-formed ones are passed on, and the
terminal is never left inside one. That keeps our record of its state accurate.
"""

import codecs
import re

PASTE_ON = "\x1b[?2004h"
PASTE_OFF = "\x1b[?2004l"
END_STRING = "\x1b\\"

_PASTE = 2004
# VT52 and Tektronix: after these the terminal would not understand us.
_OTHER_EMULATIONS = {(2, "l"), (38, "h")}
_ALTERNATE_SCREENS = (47, 1047, 1049)
# Mouse, focus, theme, size and raw-key reports, which the terminal sends unasked.
_REPORTING = (9, 1000, 1001, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2031, 2048, 9001)
_TRACKED = {7, 25, _PASTE, *_ALTERNATE_SCREENS, *_REPORTING}

# A control character in the middle of a sequence takes effect, and the sequence goes on.
_CONTROLS = r"\x00-\x17\x19\x1c-\x1f\x7f"
_CONTROL = re.compile(f"[{_CONTROLS}]")
_NEEDS_PARSING = re.compile(r"\x1b(?!\[[0-9;:]{0,64}[mK])|[\x05\x80-\x9f\udc80-\udc9f]")
_SEQUENCE = re.compile(
    rf"""\x1b[{_CONTROLS}]{{0,16}}+(?:
        \[[ -?{_CONTROLS}]{{0,256}}+(?P<control>[@-~])?
      | (?P<string>\][0-9]{{0,8}}+(?:;\??)?+|P[0-9;]{{0,16}}+|[X^_k])
      | (?:[ -/][ -/{_CONTROLS}]{{0,16}}+)?+(?P<escape>[0-~])?
    )""",
    re.VERBOSE,
)
_STRING_END = re.compile(r"[\x07\x18\x1a\x1b]")
_PRIVATE_MODES = re.compile(r"\?([0-9;]*)([hlrs])")
# Sequences that are known to cause no reply. Any other may cause one.
_SILENT_CONTROL = re.compile(
    r"[0-9;:]*[@-MPSTXZ`abd-hlmrsu]|\?[0-9]*[JK]|[0-9]* q|!p|>[0-9;]*m|[<=>][0-9;]*u|2[23][0-9;]*t"
)
# Titles, directories, links, notifications, prompt marks and sixel images.
_SILENT_STRING = re.compile(r"\](?:[012789]|133|777);|P[0-9;]*q|k")
# What may change the default colours: anything but a plain question about one of them.
_RECOLOURING = re.compile(r"\]0*(?:1[01]|21|1337);(?!\?[\x07\x1b])|\]P")
# A program that can lock the keyboard (KAM) or redefine keys (DECUDK) can choose what is "typed".
_LOCKING = re.compile(r"(?:[0-9;:]*;)?0*2(?:[;:][0-9;:]*)?h")
# Of device strings only these pass: sixels, questions, synchronised updates and tmux's wrapper.
_OTHER_DEVICE_STRING = re.compile(r"P[0-9;]*+(?![q$+=t])")
_STATUS_QUERY = re.compile(r"0*5(?:[;:][0-9;:]*)?n")


class OutputFilter:
    def __init__(self) -> None:
        # Set by the owner: whether bracketed paste must stay on, and whether replies are read.
        self.keep_paste_on = False
        self.allow_queries = False
        # Cleared by the owner.
        self.may_reply = False
        self.status_queries = 0
        self.repaints = False

        self.recoloured = False
        self.in_string = False
        self._styled = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._held = ""
        self._dropping = False
        self._reset()

    def _reset(self) -> None:
        self.modes = {7, 25}  # the private modes that are on, as the program believes
        self.scroll_region = "\x1b[r"
        self._saved_modes: set[int] = set()
        self._keyboard_changed = False

    @property
    def wants_paste_markers(self) -> bool:
        return _PASTE in self.modes

    @property
    def on_alternate_screen(self) -> bool:
        return not self.modes.isdisjoint(_ALTERNATE_SCREENS)

    def feed(self, data: bytes) -> bytes:
        text, self._held = self._held + self._decoder.decode(data), ""
        self._styled = self._styled or "\x1b" in text or "\x0e" in text
        shown = []
        position = 0
        while position < len(text):
            if self._dropping:
                if not (end := _STRING_END.search(text, position)):
                    break
                self._dropping = False
                position = end.start() if end[0] == "\x1b" else end.end()
            found = _NEEDS_PARSING.search(text, position)
            plain = text[position : found.start() if found else None]
            shown.append(plain)
            if self.in_string and _STRING_END.search(plain):
                self.in_string = False
            if not found:
                break
            if sequence := _SEQUENCE.match(text, found.start()):
                shown.append(self._sequence(sequence))
                position = sequence.end()
            else:
                # ENQ is answered with unframed text, and 8-bit controls would bypass this filter.
                shown.append("" if found[0] == "\x05" else "\ufffd")
                position = found.end()
        return "".join(shown).encode("utf-8", "surrogateescape")

    def reset_sequence(self) -> str:
        """Undoes what a program that has ended left switched on."""
        undo = END_STRING if self.in_string else ""
        if self._keyboard_changed:
            undo += "\x1b[<99u\x1b[>4m"
        left_on = self.modes.intersection(_REPORTING + _ALTERNATE_SCREENS)
        undo += "".join(f"\x1b[?{mode}l" for mode in sorted(left_on))
        undo += "".join(f"\x1b[?{mode}h" for mode in (7, 25) if mode not in self.modes)
        return undo + ("\x1b[m\x1b(B\x0f" if self._styled else "")

    def _sequence(self, match: re.Match[str]) -> str:
        following = match.string[match.end() : match.end() + 1]
        if not (match["control"] or match["escape"] or following):
            self._held = match[0]
            return ""
        was_in_string, self.in_string = self.in_string, False
        controls = "".join(_CONTROL.findall(match[0])).replace("\x05", "")
        body = _CONTROL.sub("", match[0])[1:]
        if match["control"]:
            result = self._control(body[1:])
        elif match["escape"]:
            result = self._escape(body)
        elif match["string"]:
            result = self._open_string(body, following)
        elif was_in_string and match[0] == following == "\x1b":
            self.in_string = True  # How tmux is asked to pass a sequence through.
            return "\x1b"
        else:
            result = ""
        return controls + (result or (END_STRING if was_in_string else ""))

    def _control(self, body: str) -> str:
        if modes := _PRIVATE_MODES.fullmatch(body):
            return self._set_modes(modes[1], modes[2])
        final = body[-1]
        if final == "i" or ("?" in body and final in "hlrs"):
            return ""  # The printer, which would swallow our output, or a malformed mode.
        if _LOCKING.fullmatch(body) or not (_SILENT_CONTROL.fullmatch(body) or self._query()):
            return ""
        if _STATUS_QUERY.fullmatch(body):
            self.status_queries += 1
        elif final in "AFHdf":
            self.repaints = True
        elif final == "r" and "$" not in body:
            self.scroll_region = f"\x1b[{body}"
        elif body[0] in "=>" and final in "mu":
            self._keyboard_changed = True
        # Some terminals take a soft reset to include bracketed paste.
        again = self.keep_paste_on and final == "p" and "$" not in body
        return f"\x1b[{body}{PASTE_ON if again else ''}"

    def _set_modes(self, parameters: str, action: str) -> str:
        passed = []
        for mode in (int(number) for number in parameters.split(";") if number):
            # A larger number could wrap around to any other.
            if mode > 0xFFFF or (mode, action) in _OTHER_EMULATIONS:
                continue
            if mode in _TRACKED:
                changed = self._saved_modes if action == "s" else self.modes
                source = {"h": {mode}, "l": set(), "s": self.modes, "r": self._saved_modes}[action]
                if mode in source:
                    changed.add(mode)
                elif mode in _ALTERNATE_SCREENS:
                    changed.difference_update(_ALTERNATE_SCREENS)
                else:
                    changed.discard(mode)
            if action == "h" and mode in _REPORTING and not self._query():
                continue
            if not (mode == _PASTE and self.keep_paste_on):
                passed.append(str(mode))
        return f"\x1b[?{';'.join(passed)}{action}" if passed else ""

    def _escape(self, body: str) -> str:
        if body == "`":
            return ""  # DMI, which also locks the keyboard
        if body == "c":
            self._reset()
            return "\x1bc" + (PASTE_ON if self.keep_paste_on else "")
        # Leaving UTF-8 would turn parts of ordinary letters into 8-bit controls.
        if (body[0] == "%" and body != "%G") or (body == "Z" and not self._query()):
            return ""
        return f"\x1b{body}"

    def _open_string(self, opener: str, following: str) -> str:
        start = opener + following
        if _OTHER_DEVICE_STRING.match(start) or not (_SILENT_STRING.match(start) or self._query()):
            self._dropping = True
            return ""
        self.in_string = True
        self.recoloured = self.recoloured or bool(_RECOLOURING.match(start))
        return f"\x1b{opener}"

    def _query(self) -> bool:
        """Whether to pass a query on. A reply that we did not read would reach the user's shell."""
        self.may_reply = self.may_reply or self.allow_queries
        return self.allow_queries
