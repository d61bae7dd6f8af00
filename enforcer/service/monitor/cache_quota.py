"""Holds a run's caches to the user's quota, and above the state disk's floor of free space.

Measuring caches is slow, and asking for the disk's free space is not. So all that the disk loses
is put down to the caches, and they are measured only when that estimate passes the quota.
"""

import contextlib
import errno
import os
from pathlib import Path

from enforcer import clock, locations
from enforcer.authority.denials import Denial
from enforcer.authority.operations import Effect
from enforcer.config.limits import in_bytes
from enforcer.protocol.cleanup import StopCacheWriters
from enforcer.protocol.messages import CacheLimit, Outcome
from enforcer.protocol.plan import Plan
from enforcer.service.monitor import reserve
from enforcer.service.monitor.helpers import Helper
from enforcer.service.monitor.sandbox_lifecycle import Run, Sandbox

_FASTEST_WRITER = 4 << 30  # bytes a second: the less room is left, the more often we look
_SHORTEST_PAUSE_SECONDS = 0.01
_PAUSE_WHEN_FULL_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 1.0
_STEP = 1 << 20
_REMEDY = (
    "make room from outside the sandbox, with `enforcer cache list` and `enforcer cache clear`"
)
_OPEN = CacheLimit()


class CacheQuota:
    def __init__(self, run: Run, plan: Plan, quota: str) -> None:
        """Before the command's sandbox is built. No other sandbox has caches."""
        self._run = run
        self._paths = [*plan.view.persistent, *plan.view.layers]
        self._quota, self._quota_words = in_bytes(quota), quota
        self._state = Path(locations.state_directory())
        self._caches = run.caches
        self._space = reserve.space(self._state)
        self._counted = self._space.free
        self._measured = 0
        self._measure_if_due()
        self._limit = self._due_limit()
        self._has_changed = self._is_closed = False
        self._next_measuring = 0.0
        self._measurer: int | None = None  # the pipe from `du`
        self._stopper: Helper | None = None

    def begin(self, main: Sandbox) -> None:
        self._main = main
        self._tell_broker()
        self._run.loop.later(_SHORTEST_PAUSE_SECONDS, self._watch)

    def close(self) -> None:
        """A short run can end before anything was noticed, and its user must still be told."""
        self._is_closed = True
        self._has_changed |= self._measurer is not None
        self._stop_measuring()
        if self._stopper:
            self._stopper.connection.close()
        with contextlib.suppress(OSError):
            self._look()
            if self._has_changed:
                self._measure_if_due()
            self._apply()
        self._caches.release()

    def _watch(self) -> None:
        if self._is_closed:
            return
        pause = _PAUSE_WHEN_FULL_SECONDS
        with contextlib.suppress(OSError):  # no inode or no process to spare: try again
            self._look()
            self._apply()
            space, estimate = self._space, self._caches.estimate()
            reserve.release_if_full(self._state, space)
            if estimate is not None:
                self._measured = min(self._measured, estimate)  # some may have been cleared
            room = space.allowance(self._quota) - (estimate or 0)
            is_due = (
                self._has_changed and not self._measurer and clock.now() >= self._next_measuring
            )
            if room < 0 and is_due:
                self._start_measuring()
            if self._limit == _OPEN:
                to_next_limit = space.spare - space.floor * (space.spare > space.floor)
                pause = min(room, to_next_limit) / _FASTEST_WRITER
        pause = min(max(pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        self._run.loop.later(pause, self._watch)

    def _look(self) -> None:
        earlier, self._space = self._space, reserve.space(self._state)
        self._has_changed |= self._space != earlier
        taken = self._counted - self._space.free
        if taken < 0 or taken >= _STEP or self._is_closed:
            self._counted = self._space.free
            if taken > 0 and self._paths:
                self._caches.add(taken)

    def _measure_if_due(self) -> None:
        estimate = self._caches.estimate() if self._paths else 0
        if estimate is None or estimate > self._space.allowance(self._quota):
            self._measured = sum(self._caches.measure().values())

    def _due_limit(self) -> CacheLimit:
        if not self._paths:
            return _OPEN
        if self._measured > self._quota:
            number, cause = errno.EDQUOT, f"the user's quota of {self._quota_words} is used up"
        elif self._space.spare < 0 or self._measured > self._space.allowance(self._quota):
            number, cause = errno.ENOSPC, "enforcer's disk is nearly full"
        else:
            return _OPEN
        denial = Denial("cache-full", f"caches take no more writes: {cause}", _REMEDY)
        return CacheLimit(errno=number, denial=denial)

    def _apply(self) -> None:
        limit = self._due_limit()
        if limit == self._limit:
            return
        if limit.denial:
            self._run.ledger.recorder.summary.alert(f"{limit.denial.cause}; {_REMEDY}")
            if self._main.is_running and not self._stopper:
                self._start_stopping()
        elif self._stopper:
            self._stopper.connection.close()
        self._limit = limit
        self._tell_broker()

    def _tell_broker(self) -> None:
        if broker := self._run.workers.brokers.get(self._main.name):
            broker.send(self._limit)

    def _start_measuring(self) -> None:
        """The run decides how long that takes, so the monitor's loop must not wait for it."""
        began, self._has_changed = clock.now(), False
        (before, pipe), listing = self._caches.start_measuring(), bytearray()

        def read() -> None:
            listing.extend(data := os.read(pipe, 65536))
            if data:
                return
            self._stop_measuring()
            self._measured = sum(self._caches.finish_measuring(before, bytes(listing)).values())
            with contextlib.suppress(OSError):
                self._apply()
            rest = (clock.now() - began) * (2 if self._limit == _OPEN else 20)
            self._next_measuring = clock.now() + rest

        self._measurer = pipe
        self._run.loop.watch(pipe, read)

    def _stop_measuring(self) -> None:
        if self._measurer is not None:
            self._run.loop.unwatch(self._measurer)
            os.close(self._measurer)
            self._measurer = None

    def _start_stopping(self) -> None:
        def killed(path: str) -> None:
            reason = "the caches were full, so the processes that went on writing it were killed"
            effect = Effect("write", {"path": path})
            self._main.report(Outcome(event="cut-off", effect=effect, detail={"reason": reason}))

        def ended() -> None:
            self._stopper = None

        order = StopCacheWriters(caches=self._paths)
        self._stopper = self._run.helpers.spawn(("start-cleanup",), order, self._main.proc)
        self._stopper.on_item, self._stopper.on_end = killed, ended
