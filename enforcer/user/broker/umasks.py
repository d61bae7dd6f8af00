"""Caches each caller's umask. Reading one from /proc takes as long as making the file does."""

import os

from enforcer import clock
from enforcer.user.broker.trapped_call import Answer, Call, Continue

# Too short for a thread id to be reused by another process.
_FRESH_SECONDS = 0.05
# A continued umask call takes effect a moment later, for all the threads of its process.
_SETTLING_SECONDS = 1.0


class _Umasks:
    def __init__(self) -> None:
        self._known: dict[int, int] = {}
        self._stale_at = self._settled_at = 0.0

    def adopt(self, call: Call) -> None:
        """Sets the caller's umask on this thread. The kernel then applies it, or a default ACL."""
        now = clock.now()
        if now >= self._stale_at:
            self._known, self._stale_at = {}, now + _FRESH_SECONDS
        mask = self._known.get(call.tid)
        if mask is None:
            mask = int(call.status(b"Umask")[0], 8)
            if now >= self._settled_at or call.status(b"Threads") == [b"1"]:
                self._known[call.tid] = mask
        os.umask(mask)

    def on_umask_call(self, *_: object) -> Answer:
        self._known, self._settled_at = {}, clock.now() + _SETTLING_SECONDS
        return Continue


# A process has one umask, and a broker one sandbox.
_umasks = _Umasks()
adopt, on_umask_call = _umasks.adopt, _umasks.on_umask_call
