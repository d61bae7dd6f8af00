"""One run's monitor. It holds the ledger, and reads only typed messages. It has no privilege.

    planning   the planner reads the launch as the user, and sends a Plan (launch.py)
    running    sandboxes start and end (sandbox_lifecycle.py), and get verdicts
    ending     the last sandbox is gone

If the client, or any of the run's own processes but a sibling's broker, goes away, the run ends.
"""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Sequence
from functools import partial

from enforcer import clock, journald, logs
from enforcer.authority import leases
from enforcer.authority.denials import workflow_warnings
from enforcer.authority.selections import spell
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import MAIN_HOLDER, Grant
from enforcer.errors import EnforcerError
from enforcer.journal.chain import JournalError
from enforcer.kernel import process
from enforcer.protocol.cleanup import TidyWriteLog
from enforcer.protocol.client import (
    Drain,
    Ending,
    Exited,
    Failed,
    GrantResult,
    Notice,
    Started,
    Stopped,
)
from enforcer.protocol.launcher import Caller
from enforcer.protocol.messages import Refused
from enforcer.protocol.wire import Channel, Message
from enforcer.seccomp import filters
from enforcer.service.monitor import closing, histories
from enforcer.service.monitor.approvals import Answer, Approvals
from enforcer.service.monitor.cache_quota import CacheQuota
from enforcer.service.monitor.caches import Caches
from enforcer.service.monitor.control_api import ControlApi
from enforcer.service.monitor.dispatch import Dispatcher
from enforcer.service.monitor.event_loop import Connection, EventLoop
from enforcer.service.monitor.granting import Granting, Result
from enforcer.service.monitor.helpers import Helpers, Job
from enforcer.service.monitor.launch import Launched, launch
from enforcer.service.monitor.launcher_client import Launcher, await_exit
from enforcer.service.monitor.ledger import Ledger
from enforcer.service.monitor.listings import in_order
from enforcer.service.monitor.live_credentials import LiveCredentials
from enforcer.service.monitor.provenance_hints import ProvenanceHints
from enforcer.service.monitor.sandbox_lifecycle import Run, Sandbox
from enforcer.service.monitor.siblings import Siblings
from enforcer.service.monitor.stalls import while_waiting
from enforcer.service.monitor.watchdog import Watchdog
from enforcer.service.monitor.workers import How, Workers

_ROOTLESS = "rootless, as no service is installed: the journal is only as safe as your account"
_PLANNER_EXIT_SECONDS = 5
_LAUNCHER_SECONDS = 60
_DRAIN_SECONDS = 2
_TICK_SECONDS = 1.0
_MAX_PLACE = 200


def warm_up() -> None:
    filters.for_monitor()
    time.tzset()


def main(to_launcher: Channel, to_client: Channel, caller: Caller) -> None:
    journald.take_own_connection()
    # The kernel holds the descriptors that all monitors have in flight to this limit.
    process.allow_many_descriptors()
    launcher, loop = Launcher(to_launcher, _LAUNCHER_SECONDS), EventLoop()
    # Afresh: the old channel lists descriptors that the fork closed, whose numbers we now reuse.
    client = loop.connect(Channel(to_client.socket))
    watchdog = Watchdog(launcher, loop, partial(_notify, client))
    try:
        try:
            launched = launch(launcher, loop, watchdog, caller, client)
        except OSError as error:
            raise EnforcerError(f"the run cannot start: {error.strerror}") from error
        gateway = loop.connect(launched.gateway, "worker")
        run = Run(
            caller,
            launcher,
            loop,
            launched.ledger,
            Workers(loop, gateway, partial(_origin, launched.ledger)),
            launched.planner,
            watchdog,
            Helpers(launcher, loop, watchdog),
            Caches(launcher),
            launched.gateway_pid,
        )
        Monitor(run, client, launched).run()
    except EnforcerError as error:
        logs.info("run refused")
        client.send(Failed(type="failed", message=str(error)))
    except Exception as error:
        logs.exception("crashed", process="enforcer-mon")
        cause = f"the run's monitor failed: {type(error).__name__}: {error}"
        client.send(Failed(type="failed", message=cause))


def _notify(client: Connection, text: str) -> None:
    client.send(Notice(type="notice", text=text))


def _origin(ledger: Ledger, grant: Grant) -> str | None:
    return leases.original_destination(ledger.state, grant)


class Monitor:
    def __init__(self, run: Run, client: Connection, launched: Launched) -> None:
        """Starts the command's sandbox."""
        self._run, self._client, self._launched, plan = run, client, launched, launched.plan
        self._ledger, self._admission, self._draining = run.ledger, launched.admission, False
        logs.context["run"] = run.id
        run.ledger.recorder.summary.announce = partial(_notify, client)
        named = (each.selection.operation for each in plan.offers)
        notices = [_ROOTLESS] * run.caller.is_rootless + plan.notices
        notices += workflow_warnings(run.ledger.state, named) + closing.catch_up(run, plan.cwd)
        notices += histories.prepare(run, plan, client)
        self._plan = plan = plan.model_copy(update={"notices": notices})

        hints, self._granting = ProvenanceHints(), Granting(run)
        self._approvals = Approvals(
            run,
            self._granting,
            hints,
            client.send,
            enabled=plan.ask,
            can_prompt=launched.can_prompt,
        )
        credentials = LiveCredentials(run, plan, self._granting, self._approvals)
        dispatcher = Dispatcher(
            run, self._approvals, self._granting, Siblings(run), hints, credentials
        )
        self._control = ControlApi(
            run, plan, self._granting, self._approvals, credentials, launched.control_socket
        )
        self._cache_quota = CacheQuota(run, plan, self._admission.cache_quota)
        self._main = Sandbox(
            run, dispatcher, MAIN_HOLDER, plan, None, self._tell, lambda _: None, launched.forked
        )

        run.watchdog.say, run.workers.on_late = self._tell_of_wait, self._end_late_worker
        peers = (
            (client, self._from_client, self._client_gone),
            (run.planner.connection, run.planner.hear, self._planner_gone),
            (run.workers.gateway, dispatcher.from_gateway, self._gateway_gone),
        )
        for connection, on_message, on_close in peers:
            connection.listen(on_message, on_close)
            if not connection.is_open:
                on_close()

    def run(self) -> None:
        run = self._run
        logs.info("run started")
        stop = partial(run.abort, "its monitor was told to stop")
        run.loop.on_signals((signal.SIGTERM, signal.SIGINT, signal.SIGHUP), stop)
        run.workers.announce(in_order(self._ledger.state.grants.values()))
        self._cache_quota.begin(self._main)
        self._main.begin()
        run.launcher.tell("mark-last")
        run.loop.later(_TICK_SECONDS, self._tick)
        while run.sandboxes:
            run.loop.turn(min(self._ledger.next_expiry - clock.now(), _TICK_SECONDS))
            run.workers.cut_off(self._ledger.expire(), "expired")
            if self._main.is_over:
                self._approvals.close()
        self._control.close()
        self._finish()

    def _tick(self) -> None:
        run = self._run
        run.loop.later(_TICK_SECONDS, self._tick)
        self._approvals.review()
        self._flush()
        try:
            self._ledger.recorder.journal.checkpoint()
        except JournalError as error:
            if self._launched.journal.has_died:
                run.abort(str(error))
        if reason := self._admission.overdue():
            run.watchdog.hurry()
            if not self._main.is_over:
                run.abort(reason)

    def _flush(self, *, everything: bool = False) -> None:
        try:
            self._ledger.recorder.flush(everything=everything)
        except JournalError as error:
            # Standing grants are used without asking, so only this stops them.
            self._main.abort(str(error))

    def _finish(self) -> None:
        run, planner = self._run, self._run.planner
        with contextlib.suppress(OSError):
            planner.connection.channel.socket.shutdown(socket.SHUT_WR)
        # Otherwise the launcher does it in a moment, and its exit does not slow ours.
        if self._main.failure or run.needs_closing:
            run.launcher.tell("signal", run.gateway_pid, signal.SIGKILL)
        if not self._main.failure:
            run.loop.run_until(lambda: not planner.connection.is_open, _PLANNER_EXIT_SECONDS)
        self._hear_client_out()
        if planner.connection.is_open or self._main.failure:
            run.launcher.tell("signal", planner.pid, signal.SIGKILL)
            await_exit(planner.pid)
            run.helpers.do(Job("the log of where runs could write", TidyWriteLog()))
        self._cache_quota.close()
        self._flush(everything=True)
        closing.close(run, self._launched.unclosed)
        recorder, status, failure = self._ledger.recorder, self._main.status, self._main.failure
        recorder.close(status, failure or self._main.loss)
        logs.info("run finished", status=status)
        os.close(self._launched.slot)
        ending = [f"the run was ended: {failure}"] if failure else []
        state = self._ledger.state
        summary = recorder.summary.lines(state)
        warnings = [*recorder.summary.warnings(state), *self._admission.limits_reached(), *ending]
        self._client.send(Exited(type="exited", status=status, summary=summary, warnings=warnings))

    def _hear_client_out(self) -> None:
        """It screens what goes to an editor, and may yet refuse the command's last lines."""
        streams = self._plan.streams
        if streams.stdin == streams.stdout == "pipe" and not self._main.failure:
            self._draining = True
            self._client.send(Drain(type="drain"))
        self._run.loop.run_until(
            lambda: not (self._draining and self._client.is_open), _DRAIN_SECONDS
        )

    def _end_late_worker(self, worker: Connection, how: How) -> str | None:
        """Whatever it still does, or holds open, may be under a grant that has ended."""
        run, what = self._run, "a revocation" if how == "revoked" else "the expiry of a grant"
        if worker is run.workers.gateway:
            stuck = while_waiting(run.launcher, run.gateway_pid)
            run.launcher.tell("signal", run.gateway_pid, signal.SIGKILL)
            run.abort(reason := f"its gateway did not carry out {what} in time{stuck}")
            return f"the run was ended: {reason}"
        [name] = [name for name, broker in run.workers.brokers.items() if broker is worker]
        sandbox = run.sandboxes[name]
        if how == "expired" and not sandbox.is_running:
            return None  # nothing is in it, and its last saves were begun in time
        ended = "the run" if sandbox is self._main else name
        return f"{ended} was ended: {sandbox.kill_for_lateness(what)}"

    def _tell_of_wait(self, text: str) -> None:
        if self._main.is_over:
            self._client.send(Ending(type="ending"))
        _notify(self._client, text)

    def _tell(self, message: Started | Stopped, descriptors: Sequence[int]) -> None:
        self._client.send(message, descriptors)
        if message["type"] == "started":
            self._control.serve()

    def _from_client(self, message: Message) -> None:
        """The client is the user's own process, and the only one that sees the keyboard."""
        match message:
            case {"type": "grant", "selection": str(text), "place": str(place)}:
                witness = Witness(Source.USER, "terminal", place[:_MAX_PLACE], text)
                self._granting.grant(witness, self._plan.cwd, self._confirm)
            case {"type": "answer"}:
                self._approvals.answer(Answer.model_validate(message), "at the terminal")
            case {"type": "refused"}:
                refused, ledger = Refused.model_validate(message), self._ledger
                ledger.recorder.denied(
                    ledger.state, refused.effect, refused.denial, MAIN_HOLDER, None
                )
            case {"type": "drained"}:
                self._draining = False
            case _:
                self._main.signal(message)

    def _confirm(self, result: Result) -> None:
        if result.error:
            self._client.send(GrantResult(type="not-granted", text=f"not granted: {result.error}"))
            return
        state, grant = self._ledger.state, result.grants[0]
        what = spell(grant.selection, state.operations[grant.operation], state.origin)
        terms = "for the run" if grant.uses is None else "once" if grant.uses == 1 else ""
        if grant.expires is not None:
            terms = f"within {grant.expires - clock.now():.0f} s"
        text = "; ".join([f"granted {what} ({grant.id}{terms and ', ' + terms})", *result.notices])
        self._client.send(GrantResult(type="granted", text=text))
        self._approvals.review()

    def _gateway_gone(self) -> None:
        # Even after the command's exit, it may have held the last bytes of a connection.
        if self._run.sandboxes:
            self._main.abort(self._run.launcher.who_died("gateway"))
        self._run.workers.gone(self._run.workers.gateway)

    def _planner_gone(self) -> None:
        if self._run.sandboxes:
            self._main.abort(self._run.launcher.who_died("planner"))

    def _client_gone(self) -> None:
        self._main.abandon("`enforcer run` went away")
