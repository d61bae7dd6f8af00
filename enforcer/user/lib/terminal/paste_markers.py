"""Takes the paste markers out of the input of a program that did not ask for them. No I/O."""

import re

_MARKER = re.compile(rb"\x1b\[20[01]~")
_START_OF_ONE = re.compile(rb"\x1b(?:\[(?:2(?:0[01]?)?)?)?\Z")
# The Esc key looks like the start of a marker, and must not feel slow.
_ESCAPE_SECONDS = 0.02
_SEQUENCE_SECONDS = 0.25


class PasteMarkerFilter:
    def __init__(self) -> None:
        self.deadline: float | None = None
        self._held = b""

    def feed(self, data: bytes, now: float, *, wanted: bool) -> bytes:
        data, self._held, self.deadline = self._held + data, b"", None
        if wanted:
            return data
        if start := _START_OF_ONE.search(data, max(len(data) - 5, 0)):
            data, self._held = data[: start.start()], start[0]
            self.deadline = now + (_ESCAPE_SECONDS if start[0] == b"\x1b" else _SEQUENCE_SECONDS)
        return _MARKER.sub(b"", data)

    def overdue(self, now: float) -> bytes:
        if self.deadline is None or now < self.deadline:
            return b""
        return self.feed(b"", now, wanted=True)
