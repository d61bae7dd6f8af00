"""The broker's main loop. One thread makes every file change, so none can race another."""

import contextlib
import errno
import select

import structlog

from enforcer import clock
from enforcer.authority.state import MAIN_HOLDER
from enforcer.broker import courier
from enforcer.broker.caller import AwaitsUser, Call, Elsewhere, Handed, Later, Resume
from enforcer.broker.calls import FileCalls
from enforcer.broker.files import Files
from enforcer.broker.names import Names
from enforcer.broker.parts import Parts
from enforcer.broker.sockets import Sockets
from enforcer.broker.uplink import Uplink
from enforcer.daemon.protocol import Answered, CacheLimit, Ended, Granted, Ready, Shown, Sync
from enforcer.guard.refusal import Refusal
from enforcer.kernel.seccomp import Listener, Notification
from enforcer.postponed import Postponed
from enforcer.sandbox.filters import number_of
from enforcer.wire import ChannelClosed

_RETRY_SECONDS = 0.005
_SETTLE_SECONDS = 0.02
_TALLY_SECONDS = 1.0


class Loop:
    def __init__(self, parts: Parts, listener: Listener, uplink: Uplink, holder: str) -> None:
        self._parts = parts
        self._listener = listener
        self._holder = holder
        names = Names(parts)
        table = FileCalls(parts.resolver, Files(parts), names).table()
        table |= Sockets(parts, names, listener, uplink).table()
        self._handlers = {number_of(name): handler for name, handler in table.items()}
        self._parked: list[Notification] = []
        self._asking: dict[int, Notification] = {}
        self._next_retry = self._next_tally = 0.0
        self._has_synced = False

    def run(self, monitor: int, init: int) -> None:
        """Until the sandbox's init, given as a pidfd, has exited."""
        parts, gate, trapped = self._parts, self._parts.gate, self._listener.descriptor
        poller, remasker, watched = select.poll(), parts.remasker, None
        for descriptor in (trapped, monitor, init):
            poller.register(descriptor, select.POLLIN)
        while True:
            if remasker.descriptor != watched and (watched := remasker.descriptor):
                poller.register(watched, select.POLLIN)
            ready = dict(poller.poll(self._patience()))
            if ready.pop(remasker.descriptor or -1, 0) or remasker.needs_polling:
                with parts.turn:
                    remasker.react()
            # Before the next call, so that it finds the last close already dealt with.
            if parts.is_unsettled:
                parts.settle()
            if init in ready:
                return
            # The monitor comes first, or a flood of calls would keep a revocation unread.
            if monitor in ready:
                gate.listen(readable=True)
            elif ready.get(trapped, 0) & select.POLLIN:
                if notification := self._listener.receive():
                    self._answer(notification)
            elif ready:
                poller.unregister(trapped)
            if gate.has_tally or self._parked:
                self._keep_time()
            while gate.events:
                self._obey(gate.events.popleft())

    def _patience(self) -> float | None:
        if self._parked:
            return _RETRY_SECONDS * 1000
        if self._parts.is_unsettled or self._parts.remasker.needs_polling:
            return _SETTLE_SECONDS * 1000
        return _TALLY_SECONDS * 1000 if self._parts.gate.has_tally else None

    def _keep_time(self) -> None:
        now = clock.now()
        if now >= self._next_tally:
            self._next_tally = now + _TALLY_SECONDS
            self._parts.gate.send_tallies()
            self._parts.keeper.flush()
        if self._parked and now >= self._next_retry:
            self._next_retry = now + _RETRY_SECONDS
            parked, self._parked = self._parked, []
            for notification in parked:
                self._answer(notification)

    def _obey(self, event: object) -> None:
        match event:
            case Granted(grants=grants, origins=origins):
                for grant in grants:
                    if grant.operation == "write" and grant.holder == self._holder:
                        self._parts.learn(grant, origins.get(grant.id))
            case Ended(grants=ended, how=how):
                with self._parts.turn:
                    self._parts.end(ended, how)
            case CacheLimit():
                self._parts.router.cache_limit = event
            case Shown():
                self._parts.show(event)
            case Answered(id=question, allowed=allowed) if question in self._asking:
                self._answer(self._asking.pop(question), may_ask=allowed)
            case Sync(id=number):
                self._sync(number)

    def _sync(self, number: int) -> None:
        parts = self._parts
        with parts.turn:
            # The view is new, or may have grown.
            parts.remasker.review()
            parts.holding.show_all()
            parts.gate.tell(Ready(id=number))
            if not self._has_synced and self._holder == MAIN_HOLDER:
                with contextlib.suppress(OSError):  # less is known, so more is held
                    parts.guard.note_what_the_user_has()
            self._has_synced = True

    def _answer(self, notification: Notification, *, may_ask: bool = True) -> None:
        listener, call = self._listener, Call(self._listener, notification)
        call.may_ask = may_ask
        try:
            with self._parts.turn:
                answer = self._handlers[notification.number](call, *notification.arguments)
            if answer is None:
                listener.succeed(call.id)
            elif isinstance(answer, Handed):
                courier.deliver(listener, call, answer)
            elif answer is Resume:
                listener.resume(call.id)
            elif answer is Later:
                self._parked.append(notification)
            elif answer is not Elsewhere:
                listener.fail(call.id, errno.EACCES)
        except Postponed:
            self._parked.append(notification)
        except AwaitsUser as waiting:
            self._asking[waiting.question] = notification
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
            call.close()
