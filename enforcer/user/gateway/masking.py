"""Masks a credential in a response, for servers that quote a request back."""

import re
from collections.abc import Iterable

from enforcer.protocol.gateway import SHORTEST_SECRET

_THROUGH_LAST_CONTROL = re.compile(rb".*[\x00-\x1f]", re.DOTALL)


class Mask:
    """Lengths do not change, so a response's framing stays true."""

    def __init__(self, spellings: Iterable[bytes]) -> None:
        long_enough = {spelling for spelling in spellings if len(spelling) >= SHORTEST_SECRET}
        self._spellings = sorted(long_enough, key=len, reverse=True)
        self._overlap = max(map(len, self._spellings), default=1) - 1
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, b"*" * len(spelling))
        return data

    def feed(self, data: bytes) -> bytes:
        """Holds back the end of an unfinished line, in case a secret goes on in the next piece.

        How much is held must not depend on the secret, or it could be guessed letter by letter.
        """
        data = self.whole(self._held + data)
        cut = max(0, len(data) - self._overlap)
        if finished := _THROUGH_LAST_CONTROL.match(data, cut):
            cut = finished.end()
        self._held = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        rest, self._held = self._held, b""
        return rest
