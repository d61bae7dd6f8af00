"""Lets one thread at a time check and change the host's files.

A call finds its paths first, since that is where it may hang, and only then takes the turn. If
anything else has had a turn meanwhile, it finds them again. A call that stays within the run's own
files needs no turn.
"""

import os
import stat
import threading
from collections.abc import Callable

from enforcer.user.broker.caller import Call
from enforcer.user.broker.layout import Zone
from enforcer.user.broker.parts import Parts
from enforcer.user.broker.probes import Probes
from enforcer.user.broker.resolve import Place

_STREAMS = (stat.S_IFCHR, stat.S_IFIFO, stat.S_IFSOCK)


class Queued(Exception):
    """Another thread has the turn. The call is decided afresh once that has given it back."""


class Stale(Exception):
    """The call has the turn, but what it found before may have changed."""


class Turn:
    def __init__(self, parts: Parts, probes: Probes, is_on_duty: Callable[[], bool]) -> None:
        self.count = 0  # of those that are over
        # Guards the broker's state and its reading from the monitor. Other brokers are kept out by
        # `parts.turn`, which is taken only inside it.
        self.lock = threading.Lock()
        # Held by a call that needs no turn, and to change which calls those are.
        self.boundary = threading.Lock()
        self.vacated = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)  # by a relieved thread
        self._parts = parts
        self._probes = probes
        self._is_on_duty = is_on_duty

    def take(self, call: Call, *places: Place, changes: bool = True) -> None:
        """Until `give_back`. Raises Queued or Stale."""
        if call.has_turn:
            return
        self.boundary.acquire()
        call.is_private = True
        if all(map(self._is_private, places)):
            return
        self.give_back(call)
        for place in places if changes else ():
            self._probes.await_answer(place)
        if not self._enter(call):
            raise Queued

    def take_unresolved(self, call: Call, path: str) -> bool:
        """Only if it is free, and the path is one that can be looked up with no wait."""
        is_local = self._probes.is_local(path.rpartition("/")[0])
        return is_local and (call.has_turn or self._enter(call))

    def give_back(self, call: Call) -> None:
        if call.is_private:
            call.is_private = False
            self.boundary.release()
        elif call.has_turn:
            call.has_turn, call.turns_before = False, self.count + 1
            try:
                self._parts.turn.__exit__()
            finally:
                self.unlock()

    def unlock(self) -> None:
        self.count += 1
        self.lock.release()
        if not self._is_on_duty():
            os.eventfd_write(self.vacated, 1)

    def _enter(self, call: Call) -> bool:
        if not self.lock.acquire(False):
            return False
        call.has_turn = True
        was_interrupted = self._parts.turn.__enter__()
        # After a long wait, the caller may be gone as well.
        if was_interrupted or call.turns_before != self.count or not self._is_on_duty():
            raise Stale
        return True

    def _is_private(self, place: Place) -> bool:
        if place.held:
            return place.status is not None and stat.S_IFMT(place.status.st_mode) in _STREAMS
        zone = self._parts.layout.zone(place.path)
        if zone is Zone.SCRATCH or zone is Zone.CACHE:
            return not self._parts.gate.names(place.path)
        return zone is Zone.SYSTEM
