"""The broker's main loop. One thread serves at a time, and is relieved if a task keeps it."""

import contextlib
import errno
import os
import select
from collections import deque
from collections.abc import Collection

import structlog

from enforcer import clock
from enforcer.authority.state import MAIN_HOLDER
from enforcer.kernel.files import reopening_path
from enforcer.kernel.mountinfo import mounts_of
from enforcer.kernel.seccomp import Listener, Notification
from enforcer.paths import is_within
from enforcer.protocol.messages import (
    Answered,
    CacheLimit,
    Ended,
    Granted,
    Ready,
    Shown,
    Stuck,
    Sync,
)
from enforcer.protocol.wire import ChannelClosed
from enforcer.seccomp.filters import number_of
from enforcer.user.broker import fd_injection, kill_writers
from enforcer.user.broker.caller import Answer, AwaitsUser, Call, Elsewhere, Handed, Resume
from enforcer.user.broker.calls import FileCalls
from enforcer.user.broker.dirent_ops import Names
from enforcer.user.broker.files import Files
from enforcer.user.broker.gateway_client import Uplink
from enforcer.user.broker.parts import Parts
from enforcer.user.broker.probes import Probes
from enforcer.user.broker.relief import Relief
from enforcer.user.broker.renames import Renames
from enforcer.user.broker.sockets import Sockets
from enforcer.user.broker.turn import Queued, Stale, Turn
from enforcer.user.lib.guard.postponed import Postponed
from enforcer.user.lib.guard.refusal import Refusal

_RETRY_SECONDS = 0.005
_SETTLE_SECONDS = 0.02
_TALLY_SECONDS = 1.0
_STUCK_SECONDS = 2.0

Waiting = tuple[Notification, bool]  # and whether the user may be asked about it


class Loop:
    def __init__(
        self, parts: Parts, probes: Probes, listener: Listener, uplink: Uplink, holder: str
    ) -> None:
        self._parts = parts
        self._listener = listener
        self._holder = holder
        self._relief = Relief(self._serve)
        self._turn = Turn(parts, probes, self._relief.is_on_duty)
        names = Names(parts)
        renames = Renames(parts, names)
        table = FileCalls(parts.resolver, Files(parts), names, renames, self._turn).table()
        table |= Sockets(parts, names, self._turn, listener, uplink).table()
        self._handlers = {number_of(name): handler for name, handler in table.items()}
        self._due: deque[Waiting] = deque()
        self._parked: deque[Waiting] = deque()  # for a moment
        self._queued: deque[Waiting] = deque()  # for the turn
        self._asking: dict[int, Notification] = {}
        self._next_retry = self._next_tally = 0.0
        self._long_turn = -1, 0.0  # its number, and when to tell of it
        self._has_synced = self._is_stopped = False

    def run(self, until: Collection[int]) -> None:
        """Until one of these descriptors is readable."""
        try:
            self._relief.watch(until)
        finally:
            self._is_stopped = True

    def keep_turn(self) -> None:
        """Wait for the change that is under way. No other begins, but in this thread."""
        self._turn.lock.acquire()

    def _serve(self) -> None:
        parts, gate, turn, do = self._parts, self._parts.gate, self._turn, self._relief.do
        trapped, remasker, due = self._listener.descriptor, parts.remasker, self._due
        calls, everything, watched = select.poll(), select.poll(), None
        for descriptor in (trapped, turn.vacated):
            calls.register(descriptor, select.POLLIN)
        for descriptor in (trapped, turn.vacated, gate.descriptor):
            everything.register(descriptor, select.POLLIN)
        while not self._is_stopped:
            if remasker.descriptor != watched and (watched := remasker.descriptor):
                everything.register(watched, select.POLLIN)
            if is_restless := turn.lock.locked():  # whoever has it may leave work behind
                ready = dict(calls.poll(self._patience_without_turn()))
            else:
                is_restless = parts.is_unsettled or remasker.needs_polling
                ready = dict(everything.poll(self._patience(is_restless)))
            events = ready.pop(trapped, 0)
            if ready.pop(turn.vacated, 0):
                os.eventfd_read(turn.vacated)
                _move(self._queued, due)
            if self._parked and (now := clock.now()) >= self._next_retry:
                self._next_retry = now + _RETRY_SECONDS
                _move(self._parked, due)
            # First, so that a flood of calls cannot keep a revocation unread, and so that the next
            # call finds the last close already dealt with.
            is_tally_due = gate.has_tally and clock.now() >= self._next_tally
            needs_upkeep = ready or is_restless or is_tally_due or gate.events
            if needs_upkeep and not do(self._keep_up, ready):
                break
            if events & select.POLLIN:
                if notification := self._listener.receive():
                    due.append((notification, True))
            elif events:
                calls.unregister(trapped)
                everything.unregister(trapped)
            if due and not do(self._answer, due.popleft()):
                break
        os.eventfd_write(turn.vacated, 1)

    def _patience(self, is_restless: bool) -> float | None:
        parts = self._parts
        if self._due or parts.gate.events:
            return 0
        if self._parked:
            return _RETRY_SECONDS * 1000
        if is_restless:
            return _SETTLE_SECONDS * 1000
        return _TALLY_SECONDS * 1000 if parts.gate.has_tally else None

    def _patience_without_turn(self) -> float:
        now, (number, tell_at) = clock.now(), self._long_turn
        if number != self._turn.count:
            self._long_turn = self._turn.count, now + _STUCK_SECONDS
        elif self._queued and now >= tell_at:
            self._long_turn = number, float("inf")
            self._parts.gate.tell(Stuck())
        return 0 if self._due else (_RETRY_SECONDS if self._parked else _STUCK_SECONDS) * 1000

    def _keep_up(self, ready: Collection[int]) -> None:
        parts, gate = self._parts, self._parts.gate
        if not self._turn.lock.acquire(False):
            return
        try:
            if parts.remasker.descriptor in ready or parts.remasker.needs_polling:
                with parts.turn:
                    parts.remasker.react()
            if parts.is_unsettled:
                parts.settle()
            if gate.descriptor in ready:
                gate.listen(readable=True)
            if gate.has_tally and (now := clock.now()) >= self._next_tally:
                self._next_tally = now + _TALLY_SECONDS
                gate.send_tallies()
                parts.keeper.flush()
            while gate.events:
                self._obey(gate.events.popleft())
        finally:
            self._turn.unlock()

    def _obey(self, event: object) -> None:
        parts = self._parts
        match event:
            case Granted(grants=grants, origins=origins):
                with self._turn.boundary:
                    for grant in grants:
                        parts.learn(grant, origins.get(grant.id))
            case Ended(grants=ended, how=how):
                with parts.turn:
                    parts.end(ended, how)
            case CacheLimit():
                parts.router.cache_limit = event
            case Shown():
                with self._turn.boundary:
                    parts.show(event)
            case Answered(id=question, allowed=allowed) if question in self._asking:
                self._due.append((self._asking.pop(question), allowed))
            case Sync(id=number, after_cut_off=True):
                unfinished = kill_writers.report_unfinished(parts.layout, parts.gate)
                parts.gate.tell(Ready(id=number, unfinished=unfinished))
            case Sync(id=number):
                self._sync(number)

    def _sync(self, number: int) -> None:
        parts = self._parts
        with parts.turn:
            # The view is new, or may have grown.
            parts.remasker.review()
            parts.holding.show_all()
            self._survey_early()
            parts.gate.tell(Ready(id=number))
            if not self._has_synced and self._holder == MAIN_HOLDER:
                with contextlib.suppress(OSError):  # less is known, so more is held
                    parts.guard.note_what_the_user_has()
            self._has_synced = True

    def _survey_early(self) -> None:
        """The first change anywhere waits for a search of the whole project. So that is done while
        the servers of the mounts in it still answer."""
        guard, view = self._parts.guard, reopening_path(self._parts.layout.view)
        if guard.needs_survey and (project := guard.setting.project):
            with contextlib.suppress(OSError):  # the first change will meet it again
                mounts = (each for each in mounts_of(f"{view}/proc/1") if each.path != project)
                if any(each.is_remote and is_within(each.path, project) for each in mounts):
                    guard.protection(project)

    def _answer(self, waiting: Waiting) -> None:
        listener, notification = self._listener, waiting[0]
        call = Call(listener, notification)
        call.may_ask, call.turns_before = waiting[1], self._turn.count
        try:
            answer = self._decide(call, notification)
            if answer is None:
                listener.succeed(call.id)
            elif isinstance(answer, Handed):
                # Within the turn, so that a revocation finds the descriptor in the caller.
                fd_injection.deliver(listener, call, answer)
            elif answer is Resume:
                listener.resume(call.id)
            elif answer is not Elsewhere:
                listener.fail(call.id, errno.EACCES)
        except Postponed:
            self._parked.append(waiting)
        except Queued:
            self._queued.append(waiting)
        except AwaitsUser as asking:
            self._asking[asking.question] = notification
        except Refusal as refusal:
            with contextlib.suppress(OSError):  # the caller may be gone
                self._parts.gate.record_refusal(call, refusal.path, refusal.denial)
            listener.fail(call.id, errno.EACCES)
        except OSError as error:
            listener.fail(call.id, error.errno or errno.EACCES)
        except ChannelClosed:
            raise
        except Exception:
            structlog.get_logger().exception("refused a call after an error")
            listener.fail(call.id, errno.EACCES)
        finally:
            self._turn.give_back(call)
            call.close()

    def _decide(self, call: Call, notification: Notification) -> Answer:
        handler = self._handlers[notification.number]
        try:
            return handler(call, *notification.arguments)
        except Stale:
            return handler(call, *notification.arguments)


def _move(source: deque[Waiting], target: deque[Waiting]) -> None:
    """Other threads may be adding to the source."""
    for _ in range(len(source)):
        target.append(source.popleft())
