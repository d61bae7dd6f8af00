"""One run's root process. It holds the ledger and the journal, and reads only typed messages.

    planning   the gateway-to-be reads the launch as the user, and sends a Plan
    running    sandboxes start and end (holders.py), and get verdicts
    ending     the last sandbox is gone

If the gateway, the command's broker or the client goes away, the run ends.
"""

import contextlib
import functools
import os
import select
import signal
import socket
from collections.abc import Sequence
from typing import Literal

import structlog
from pydantic import Field, ValidationError

from enforcer import clock, locations
from enforcer.authority import leases, operations
from enforcer.authority.denials import workflow_warnings
from enforcer.authority.kinds.base import Origin
from enforcer.authority.selections import spell
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import MAIN_HOLDER, SERVER_PREFIX, State
from enforcer.errors import EnforcerError
from enforcer.kernel import process
from enforcer.privileged.launcher import cache_requests, identity, peers, sandboxes
from enforcer.privileged.launcher.identity import Identity
from enforcer.protocol.messages import Failed, Model, Refused
from enforcer.protocol.plan import Plan
from enforcer.protocol.planner import Begin, Fitted
from enforcer.protocol.wire import LARGE, Channel, ChannelClosed, Message
from enforcer.service.journal import acceptance
from enforcer.service.journal.writer import Journal, JournalError
from enforcer.service.monitor import control_api
from enforcer.service.monitor.admission import Terms
from enforcer.service.monitor.approvals import Answer, Approvals
from enforcer.service.monitor.cache_quota import CacheQuota
from enforcer.service.monitor.closing import Closing
from enforcer.service.monitor.control_api import Controls
from enforcer.service.monitor.dispatch import Dispatcher
from enforcer.service.monitor.event_loop import Line, OutOfTurn, Switchboard
from enforcer.service.monitor.granting import Granting, Result
from enforcer.service.monitor.helpers import Chores
from enforcer.service.monitor.ledger import Ledger
from enforcer.service.monitor.listings import in_order
from enforcer.service.monitor.planner_client import Errands
from enforcer.service.monitor.processes import describe_own, is_alive
from enforcer.service.monitor.provenance_hints import ProvenanceHints
from enforcer.service.monitor.recorder import Recorder
from enforcer.service.monitor.sandbox_api import Inquiries
from enforcer.service.monitor.sandbox_lifecycle import STARTING_SECONDS, Holder, Run
from enforcer.service.monitor.siblings import Siblings
from enforcer.service.monitor.watchdog import Patience, Wait, while_waiting
from enforcer.service.monitor.workers import How, Workers
from enforcer.user.gateway import process as gateway
from enforcer.user.planner import process as planner

PROCESS_NAME = "enforcer-mon"
PROTOCOL_VERSION = 1
GREETING_SECONDS = 10
_GATEWAY_EXIT_SECONDS = 5
_DRAIN_SECONDS = 2
_DYING_SECONDS = 1
_TICK_SECONDS = 1.0
_MAX_PLACE = 200

log = structlog.get_logger()


class Greeting(Model):
    type: Literal["run"]
    version: int
    sudo_uid: int | None = Field(default=None, ge=1, lt=2**32 - 1)
    can_prompt: bool = False


def serve(connection: socket.socket) -> None:
    """Everything that one connection to the control socket leads to."""
    client = Channel(connection)
    try:
        user = peers.identify(connection)
        connection.settimeout(GREETING_SECONDS)
        signal.alarm(GREETING_SECONDS)  # against a caller who sends one byte at a time
        message = client.receive()
        signal.alarm(0)
        if message.get("type") == "accept":
            acceptance.serve(client, user, message)
            return
        if message.get("type") == "caches":
            cache_requests.serve(client, user, message)
            return
        greeting = _greeting(message)
        if greeting.sudo_uid:
            user = peers.sudo_caller(user, greeting.sudo_uid)
        structlog.contextvars.bind_contextvars(uid=user.uid)
        Monitor(client, user, greeting.can_prompt).run()
    except EnforcerError as error:
        log.info("run refused")
        client.send({"type": "failed", "message": str(error)})


def _greeting(message: Message) -> Greeting:
    if message.get("version") != PROTOCOL_VERSION:
        raise EnforcerError("the daemon is of another version; restart it")
    try:
        return Greeting.model_validate(message)
    except ValidationError as error:
        raise EnforcerError("the daemon cannot read this request") from error


class Monitor:
    def __init__(self, client: Channel, user: Identity, can_prompt: bool) -> None:
        self._terms = Terms(user)
        sockets = control_api.open_directory()
        sandboxes.make_user_directory(user)
        self._gateway_pid, to_gateway, self._planner_pid, to_planner = _start_gateway(client, user)
        to_planner.send(Begin(ceiling=self._terms.entries).model_dump())
        self._terms.enter_scope(self._gateway_pid, self._planner_pid)
        name = identity.name_of(user.uid)  # can be slow, so while the planner plans
        self._is_running = self._draining = False
        self._board = board = Switchboard()
        self._client = board.connect(client, self._from_client, self._client_gone)
        self._patience = patience = Patience(board, self._tell_of_wait)
        self._chores = chores = Chores(user, board, patience)
        plan = self._receive_plan(to_planner)
        notices = [*plan.notices, *self._terms.apply(plan.limits)]
        self._ledger = _open_ledger(plan, user, name, self._terms)
        notices += workflow_warnings(
            self._ledger.state, (each.selection.operation for each in plan.offers)
        )
        self._closing = Closing(user, self._ledger.recorder.journal.run, chores)
        notices += self._closing.catch_up(plan.cwd) + self._sweep_abandoned(user)
        self._plan = plan = plan.model_copy(update={"notices": notices})

        self._ledger.recorder.summary.announce = self._notify
        sightings = ProvenanceHints()
        self._gateway = board.connect(
            to_gateway, lambda raw: dispatcher.from_gateway(raw), self._gateway_gone, peer="worker"
        )
        self._planner = board.connect(
            to_planner,
            lambda raw: self._run.errands.finish(Fitted.model_validate(raw)),
            self._planner_gone,
            peer="worker",
        )
        self._run: Run = Run(
            user,
            board,
            self._ledger,
            Workers(
                board,
                self._gateway,
                lambda grant: leases.original_destination(self._ledger.state, grant),
                self._end_late_worker,
            ),
            Errands(board, self._planner, self._planner_pid),
            patience,
            chores,
            self._gateway_pid,
            lambda holder, line, raw: dispatcher.from_broker(holder, line, raw),
            lambda holder, listener: (
                Inquiries(self._run, holder, listener, self._approvals, siblings, sightings).close
            ),
        )
        siblings, self._granting = Siblings(self._run), Granting(self._run)
        self._approvals: Approvals = Approvals(
            self._run,
            self._granting,
            sightings,
            self._client.send,
            lambda line, check: dispatcher.check(line, check),
            is_alive=is_alive,
            enabled=plan.ask,
            can_prompt=can_prompt,
        )
        dispatcher: Dispatcher = Dispatcher(
            self._run, self._approvals, self._granting, siblings, sightings
        )
        self._controls = Controls(self._run, plan, self._granting, self._approvals, sockets)
        self._cache_quota = CacheQuota(self._run, plan, self._terms.cache_quota)

    def run(self) -> None:
        run = self._run
        structlog.contextvars.bind_contextvars(run=run.id)
        # First, so that the rest is done while the sandbox is being built.
        self._main = Holder(run, MAIN_HOLDER, self._plan, None, self._tell, lambda _: None)
        self._is_running = True
        log.info("run started")
        if not self._client.is_open:
            self._client_gone()
        try:
            self._controls.open()
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, lambda *_: run.abort("its monitor was told to stop"))
            run.workers.announce(in_order(self._ledger.state.grants.values()))
            self._cache_quota.begin(self._main)
            self._main.begin()
            run.board.later(_TICK_SECONDS, self._tick)
            while run.holders:
                run.board.turn(min(self._ledger.next_expiry - clock.now(), _TICK_SECONDS))
                run.workers.cut_off(self._ledger.expire(), "expired")
                if self._main.is_over:
                    self._approvals.close()
        finally:
            self._controls.close()
        self._finish()

    def _tick(self) -> None:
        run = self._run
        run.board.later(_TICK_SECONDS, self._tick)
        self._approvals.review()
        self._flush()
        with contextlib.suppress(JournalError):
            self._ledger.recorder.journal.checkpoint()
        if reason := self._terms.overdue():
            self._patience.hurry()
            if not self._main.is_over:
                run.abort(reason)
        self._chores.reap()

    def _flush(self, *, everything: bool = False) -> None:
        try:
            self._ledger.recorder.flush(everything=everything)
        except JournalError as error:
            # Standing grants are used without asking, so only this stops them.
            self._main.abort(str(error))

    def _planner_gone(self) -> None:
        if self._run.holders:
            self._main.abort("its planner died")

    def _finish(self) -> None:
        with contextlib.suppress(OSError):
            self._planner.channel.socket.shutdown(socket.SHUT_WR)
        os.kill(self._gateway_pid, signal.SIGKILL)
        if not self._main.failure:
            self._board.run_until(lambda: not self._planner.is_open, _GATEWAY_EXIT_SECONDS)
        self._hear_client_out()
        os.kill(self._planner_pid, signal.SIGKILL)
        self._chores.departed.append(self._planner_pid)
        if self._planner.is_open or self._main.failure:
            _await_exit([self._planner_pid])
            self._chores.do(sandboxes.CLOSING_WRITE_LOG)
        self._cache_quota.close()
        self._flush(everything=True)
        self._closing.close(self._ledger)
        recorder, status, failure = self._ledger.recorder, self._main.status, self._main.failure
        recorder.close(status, failure or self._main.loss)
        log.info("run finished", status=status)
        ending = [f"the run was ended: {failure}"] if failure else []
        state = self._ledger.state
        summary = recorder.summary.lines(state)
        warnings = [*recorder.summary.warnings(state), *self._terms.conclude(), *ending]
        self._client.send(
            {"type": "exited", "status": status, "summary": summary, "warnings": warnings}
        )
        self._chores.departed.append(self._gateway_pid)
        _await_exit(self._chores.departed)
        self._chores.reap()

    def _hear_client_out(self) -> None:
        """It screens what goes to an editor, and may yet refuse the command's last lines."""
        streams = self._plan.streams
        if streams.stdin == streams.stdout == "pipe" and not self._main.failure:
            self._draining = True
            self._client.send({"type": "drain"})
        self._board.run_until(lambda: not (self._draining and self._client.is_open), _DRAIN_SECONDS)

    def _receive_plan(self, channel: Channel) -> Plan:
        """Waiting ends with the client, since planning can hang on a user's own file system."""

        def give_up(why: str) -> None:
            raise EnforcerError(f"the launch {why}")

        board, messages = self._board, list[Message]()
        wait = Wait(self._planner_pid, "the launch", give_up, STARTING_SECONDS, may_idle=True)
        board.watch(channel.fileno(), lambda: messages.extend(channel.drain()))
        self._patience.begin(wait)
        try:
            board.run_until(lambda: bool(messages) or not self._client.is_open)
            if not messages:
                raise EnforcerError("`enforcer run` went away")
            if messages[0].get("type") == "failed":
                raise EnforcerError(Failed.model_validate(messages[0]).message)
            return Plan.model_validate(messages[0])
        except (ChannelClosed, ValidationError) as error:
            raise EnforcerError("the run could not be planned; see the daemon's log") from error
        finally:
            self._patience.end(wait)
            board.unwatch(channel.fileno())

    def _sweep_abandoned(self, user: Identity) -> list[str]:
        notices = []
        for leftovers, path in sandboxes.abandoned_logs(user):
            chore = sandboxes.sweeping(leftovers)
            if chore and (failure := self._chores.do(chore).failure):
                notices.append(f"for an earlier run, {chore.subject} {failure}")
            sandboxes.close_log(leftovers, path)
        return notices

    def _end_late_worker(self, line: Line, how: How) -> str | None:
        """Whatever it still does, or holds open, may be under a grant that has ended."""
        what = "a revocation" if how == "revoked" else "the expiry of a grant"
        if line is self._gateway:
            stuck = while_waiting(self._gateway_pid)
            os.kill(self._gateway_pid, signal.SIGKILL)
            self._run.abort(reason := f"its gateway did not carry out {what} in time{stuck}")
            return f"the run was ended: {reason}"
        [name] = [name for name, broker in self._run.workers.brokers.items() if broker is line]
        holder = self._run.holders[name]
        if how == "expired" and not holder.is_running:
            return None  # nothing is in it, and its last saves were begun in time
        ended = "the run" if holder is self._main else name
        return f"{ended} was ended: {holder.kill_for_lateness(what)}"

    def _tell_of_wait(self, text: str) -> None:
        if self._is_running and self._main.is_over:
            self._client.send({"type": "ending"})
        self._notify(text)

    def _notify(self, text: str) -> None:
        self._client.send({"type": "notice", "text": text})

    def _tell(self, message: Message, descriptors: Sequence[int]) -> None:
        self._client.send(message, descriptors)
        if message["type"] == "started":
            self._controls.serve()

    def _from_client(self, message: Message) -> None:
        """The client is the user's own process, and the only one that sees the keyboard."""
        match message:
            case _ if not self._is_running:
                raise OutOfTurn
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
            self._client.send({"type": "not-granted", "text": f"not granted: {result.error}"})
            return
        state, grant = self._ledger.state, result.grants[0]
        what = spell(grant.selection, state.operations[grant.operation], state.origin)
        terms = "for the run" if grant.uses is None else "once" if grant.uses == 1 else ""
        if grant.expires is not None:
            terms = f"within {grant.expires - clock.now():.0f} s"
        text = "; ".join([f"granted {what} ({grant.id}{terms and ', ' + terms})", *result.notices])
        self._client.send({"type": "granted", "text": text})
        self._approvals.review()

    def _gateway_gone(self) -> None:
        # Even after the command's exit, it may have held the last bytes of a connection.
        if self._run.holders:
            self._main.abort("its gateway died")
        self._run.workers.gone(self._gateway)

    def _client_gone(self) -> None:
        if self._is_running:
            self._main.abandon("`enforcer run` went away")


def _start_gateway(client: Channel, user: Identity) -> tuple[int, Channel, int, Channel]:
    launch, monitor, forbidden = client.take_descriptor(), os.getpid(), locations.own_paths()
    (to_gateway, gateways), (to_planner, planners) = Channel.pair(LARGE), Channel.pair(LARGE)
    one, other = Channel.pair()

    def serve() -> None:
        identity.become(user)
        process.prctl(process.PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == monitor:
            gateway.main(gateways, one, forbidden)

    def plan() -> None:
        identity.become(user)
        process.prctl(process.PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == monitor:
            planner.main(planners, other, Channel.from_descriptor(launch, LARGE), forbidden)

    planner_pid = identity.spawn("enforcer-plan", plan, [launch, other.fileno()], planners)
    gateway_pid = identity.spawn("enforcer-gate", serve, [one.fileno()], gateways)
    os.close(launch)
    for channel in (gateways, planners, one, other):
        channel.close()
    return gateway_pid, to_gateway, planner_pid, to_planner


def _open_ledger(plan: Plan, user: Identity, name: str | None, terms: Terms) -> Ledger:
    known = {**operations.BUILT_IN, **{each.name: each for each in plan.operations}}
    for operation in plan.operations:
        operations.validate(operation, known)
    journal = Journal.create(locations.state_directory(), user.uid)
    recorder = Recorder(journal, functools.partial(describe_own, user.uid))
    recorder.started(
        uid=user.uid,
        user=name,
        program=plan.command[0],
        cwd=plan.cwd,
        project=plan.project,
        profiles=plan.profiles,
    )
    state = State(
        known,
        Origin(plan.cwd, plan.home),
        workflows=tuple(plan.workflows),
        project=plan.project,
        forbidden=tuple(locations.own_paths()),
        check_ceiling=terms.vet,
    )
    ledger = Ledger(state, recorder)
    for offer in plan.offers:
        ledger.admit(*offer)
    for server, planned in plan.servers.items():
        for offer in planned.offers:
            ledger.admit(*offer, SERVER_PREFIX + server)
    return ledger


def _await_exit(children: Sequence[int]) -> None:
    """Not for long: one that is stuck in the kernel outlives a SIGKILL."""
    deadline = clock.now() + _DYING_SECONDS
    for child in children:
        poller, pidfd = select.poll(), os.pidfd_open(child)
        poller.register(pidfd, select.POLLIN)
        poller.poll(max(deadline - clock.now(), 0) * 1000)
        os.close(pidfd)
