"""The broker's main loop. One thread serves at a time; the watchdog replaces it if it blocks."""

import contextlib
import errno
import os
import select
from collections import deque
from collections.abc import Collection

from enforcer import clock, logs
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
from enforcer.user.broker.change_lock import ChangeLock, LockBusy, StalePaths
from enforcer.user.broker.context import Context
from enforcer.user.broker.dirent_ops import DirentOps
from enforcer.user.broker.file_ops import FileOps
from enforcer.user.broker.file_syscalls import FileSyscalls
from enforcer.user.broker.fs_probe import FilesystemProbe
from enforcer.user.broker.gateway_client import GatewayClient
from enforcer.user.broker.openat2 import Openat2
from enforcer.user.broker.receiver import Receiver
from enforcer.user.broker.renames import RenameOps
from enforcer.user.broker.sockets import SocketSyscalls
from enforcer.user.broker.thread_watchdog import ThreadWatchdog
from enforcer.user.broker.trapped_call import AddFd, Answer, AwaitsUser, Call, Continue, Offloaded
from enforcer.user.lib.guard.postponed import Postponed
from enforcer.user.lib.guard.refusal import Refusal

_RETRY_SECONDS = 0.005
_POLL_SECONDS = 0.02
_TALLY_SECONDS = 1.0
_STUCK_SECONDS = 2.0

PendingCall = tuple[Notification, bool]  # and whether the user may be asked about it


class Loop:
    def __init__(
        self,
        context: Context,
        probe: FilesystemProbe,
        listener: Listener,
        gateway: GatewayClient,
        holder: str,
        is_writing_forbidden: bool,
    ) -> None:
        self._context = context
        self._listener = listener
        self._receiver = Receiver(listener)
        self._holder = holder
        self._watchdog = ThreadWatchdog(self._serve)
        self._lock = ChangeLock(context, probe, self._watchdog.is_serving_thread)
        dirent_ops = DirentOps(context)
        renames = RenameOps(context, dirent_ops)
        file_ops = FileOps(context)
        table = FileSyscalls(context.resolver, file_ops, dirent_ops, renames, self._lock).table()
        table |= Openat2(context.resolver, file_ops, self._lock, is_writing_forbidden).table()
        table |= SocketSyscalls(context, dirent_ops, self._lock, listener, gateway).table()
        self._handlers = {number_of(name): handler for name, handler in table.items()}
        self._due: deque[PendingCall] = deque()
        self._postponed: deque[PendingCall] = deque()  # retried after a short delay
        self._queued: deque[PendingCall] = deque()  # retried when the change lock is free
        self._asking: dict[int, Notification] = {}
        self._next_retry = self._next_tally = 0.0
        self._slow_change = -1, 0.0  # its lock generation, and when to report it as stuck
        self._has_synced = self._is_stopped = False

    def run(self, until: Collection[int]) -> None:
        """Serves until one of these descriptors is readable."""
        # What was read along with a long assignment will not wake a poll.
        self._context.monitor.read_events(readable=False)
        try:
            self._watchdog.watch(until)
        finally:
            self._is_stopped = True
            self._receiver.close()

    def block_changes(self) -> None:
        """Waits for the change in progress. Afterwards only this thread can make one."""
        self._lock.mutex.acquire()

    def _serve(self) -> None:
        context, monitor, lock, run_task = (
            self._context,
            self._context.monitor,
            self._lock,
            self._watchdog.run_task,
        )
        receiver, remasker, due = self._receiver, context.remasker, self._due
        trapped = receiver.descriptor
        calls, everything, watched = select.poll(), select.poll(), None
        for descriptor in (trapped, lock.released_fd):
            calls.register(descriptor, select.POLLIN)
        for descriptor in (trapped, lock.released_fd, monitor.descriptor):
            everything.register(descriptor, select.POLLIN)
        while not self._is_stopped:
            if remasker.descriptor != watched and (watched := remasker.descriptor):
                everything.register(watched, select.POLLIN)
            if must_poll := lock.mutex.locked():  # its holder may leave work pending
                ready = dict(calls.poll(self._poll_timeout_while_locked()))
            else:
                must_poll = context.has_pending or remasker.needs_polling
                ready = dict(everything.poll(self._poll_timeout(must_poll)))
            events = ready.pop(trapped, 0)
            if ready.pop(lock.released_fd, 0):
                os.eventfd_read(lock.released_fd)
                _move(self._queued, due)
            if self._postponed and (now := clock.now()) >= self._next_retry:
                self._next_retry = now + _RETRY_SECONDS
                _move(self._postponed, due)
            # Housekeeping comes first, so that a flood of calls cannot delay a revocation, and so
            # that the next call finds the last close already processed.
            is_tally_due = monitor.has_tally and clock.now() >= self._next_tally
            needs_upkeep = ready or must_poll or is_tally_due or monitor.events
            if needs_upkeep and not run_task(self._housekeeping, ready):
                break
            if events and trapped == self._listener.descriptor and not events & select.POLLIN:
                calls.unregister(trapped)  # the sandbox is gone
                everything.unregister(trapped)
            elif events and (notification := receiver.receive()):
                due.append((notification, True))
                if receiver.descriptor != trapped:
                    for poller in (calls, everything):
                        poller.unregister(trapped)
                        poller.register(receiver.descriptor, select.POLLIN)
                    trapped = receiver.descriptor
            if due and not run_task(self._answer, due.popleft()):
                break
        os.eventfd_write(lock.released_fd, 1)

    def _poll_timeout(self, must_poll: bool) -> float | None:
        context = self._context
        if self._due or context.monitor.events:
            return 0
        if self._postponed:
            return _RETRY_SECONDS * 1000
        if must_poll:
            return _POLL_SECONDS * 1000
        return _TALLY_SECONDS * 1000 if context.monitor.has_tally else None

    def _poll_timeout_while_locked(self) -> float:
        now, (number, tell_at) = clock.now(), self._slow_change
        if number != self._lock.generation:
            self._slow_change = self._lock.generation, now + _STUCK_SECONDS
        elif self._queued and now >= tell_at:
            self._slow_change = number, float("inf")
            self._context.monitor.send(Stuck())
        return 0 if self._due else (_RETRY_SECONDS if self._postponed else _STUCK_SECONDS) * 1000

    def _housekeeping(self, ready: Collection[int]) -> None:
        context, monitor = self._context, self._context.monitor
        if not self._lock.mutex.acquire(False):
            return
        try:
            if context.remasker.descriptor in ready or context.remasker.needs_polling:
                with context.run_lock:
                    context.remasker.on_changes()
            if context.has_pending:
                context.process_pending()
            if monitor.descriptor in ready:
                monitor.read_events(readable=True)
            if monitor.has_tally and (now := clock.now()) >= self._next_tally:
                self._next_tally = now + _TALLY_SECONDS
                monitor.send_tallies()
                context.keeper.flush()
            while monitor.events:
                self._handle_event(monitor.events.popleft())
        finally:
            self._lock.release_mutex()

    def _handle_event(self, event: object) -> None:
        context = self._context
        match event:
            case Granted(grants=grants, origins=origins):
                with self._lock.private_lock:
                    for grant in grants:
                        context.add_grant(grant, origins.get(grant.id))
            case Ended(grants=ended, how=how, others_trees=others_trees):
                with context.run_lock:
                    context.end_grants(ended, how, others_trees)
            case CacheLimit():
                context.router.cache_limit = event
            case Shown():
                with self._lock.private_lock:
                    context.show(event)
            case Answered(id=question, allowed=allowed) if question in self._asking:
                self._due.append((self._asking.pop(question), allowed))
            case Sync(id=number, after_cut_off=True):
                unfinished = kill_writers.report_unfinished(context.layout, context.monitor)
                context.monitor.send(Ready(id=number, unfinished=unfinished))
            case Sync(id=number):
                self._sync(number)

    def _sync(self, number: int) -> None:
        context = self._context
        with context.run_lock:
            # The view is new, or may have grown.
            context.remasker.refresh_all()
            context.held_ops.show_all()
            self._scan_early()
            context.monitor.send(Ready(id=number))
            if not self._has_synced and self._holder == MAIN_HOLDER:
                with contextlib.suppress(OSError):  # on failure less is known, so more is held
                    context.guard.record_user_content()
            self._has_synced = True

    def _scan_early(self) -> None:
        """Scans the project now if it has remote mounts, while their servers still respond.

        Otherwise the first change anywhere would wait for that scan.
        """
        guard, view = self._context.guard, reopening_path(self._context.layout.view)
        if guard.needs_scan and (project := guard.policy.project):
            with contextlib.suppress(OSError):  # the first change will get the same error
                mounts = (each for each in mounts_of(f"{view}/proc/1") if each.path != project)
                if any(each.is_remote and is_within(each.path, project) for each in mounts):
                    guard.protection(project)

    def _answer(self, pending: PendingCall) -> None:
        listener, notification = self._listener, pending[0]
        call = Call(listener, notification)
        call.may_ask, call.lock_generation = pending[1], self._lock.generation
        try:
            answer = self._decide(call, notification)
            if answer is None:
                listener.succeed(call.id)
            elif isinstance(answer, AddFd):
                # Still under the lock, so that a revocation finds the descriptor in the caller.
                fd_injection.deliver(listener, call, answer)
            elif answer is Continue:
                listener.resume(call.id)
            elif answer is not Offloaded:
                listener.fail(call.id, errno.EACCES)
        except Postponed:
            self._postponed.append(pending)
        except LockBusy:
            self._queued.append(pending)
        except AwaitsUser as asking:
            self._asking[asking.question] = notification
        except Refusal as refusal:
            with contextlib.suppress(OSError):  # the caller may be gone
                self._context.monitor.record_refusal(call, refusal.path, refusal.denial)
            listener.fail(call.id, errno.EACCES)
        except OSError as error:
            listener.fail(call.id, error.errno or errno.EACCES)
        except ChannelClosed:
            raise
        except Exception:
            logs.exception("refused a call after an error")
            listener.fail(call.id, errno.EACCES)
        finally:
            self._lock.release(call)
            call.close()

    def _decide(self, call: Call, notification: Notification) -> Answer:
        handler = self._handlers[notification.number]
        try:
            return handler(call, *notification.arguments)
        except StalePaths:
            return handler(call, *notification.arguments)


def _move(source: deque[PendingCall], target: deque[PendingCall]) -> None:
    """Other threads may be adding to the source."""
    for _ in range(len(source)):
        target.append(source.popleft())
