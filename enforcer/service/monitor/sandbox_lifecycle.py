"""One sandbox of a run, from its start to its end: the command's, a delegate's or a server's.

starting   the command waits until init, the broker and the gateway are ready
running    verdicts
leaving    init is gone; the broker completes its saves, and the gateway its streams
"""

import contextlib
import os
import signal
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from enforcer.errors import OWN_FAILURE
from enforcer.kernel.file_calls import memfd_create
from enforcer.kernel.files import reopening_path
from enforcer.protocol.client import Signal, Started, Stopped
from enforcer.protocol.init import Go
from enforcer.protocol.launcher import Caller
from enforcer.protocol.mask_mounts import masked_paths
from enforcer.protocol.messages import Attach, Outcome
from enforcer.protocol.plan import Assignment, Command, Plan, View
from enforcer.protocol.view_paths import within_any
from enforcer.protocol.wire import Channel, Message, encode
from enforcer.service.monitor import lost_saves, mount_orders, stalls, summary
from enforcer.service.monitor.caches import Caches
from enforcer.service.monitor.event_loop import Connection, EventLoop, OutOfTurn, is_readable
from enforcer.service.monitor.helpers import Helpers, Result, sweeping
from enforcer.service.monitor.launcher_client import Forked, Launcher
from enforcer.service.monitor.ledger import Ledger
from enforcer.service.monitor.planner_client import PlannerClient
from enforcer.service.monitor.watchdog import Wait, Watchdog
from enforcer.service.monitor.workers import Workers

STARTING_SECONDS = 120
_LEAVING_SECONDS = 12  # a little more than the gateway allows itself
# For a sandbox to die of what it was told, before the monitor presses the point.
_GRACE_SECONDS = 0.5
_INTERRUPTING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@dataclass
class Run:
    """What the parts of a monitor share."""

    caller: Caller
    launcher: Launcher
    loop: EventLoop
    ledger: Ledger
    workers: Workers
    planner: PlannerClient
    watchdog: Watchdog
    helpers: Helpers
    caches: Caches
    gateway_pid: int
    sandboxes: dict[str, "Sandbox"] = field(default_factory=dict)  # by holder
    needs_closing: bool = False
    revealed: list[View] = field(default_factory=list)  # by the user's grants since the launch

    @property
    def id(self) -> str:
        return self.ledger.recorder.journal.run

    def abort(self, reason: str) -> None:
        for sandbox in list(self.sandboxes.values()):
            sandbox.abort(reason)


class Handlers(Protocol):
    """Who answers a sandbox."""

    def from_broker(self, sandbox: "Sandbox", connection: Connection, raw: Message) -> None: ...

    def serve_api(self, sandbox: "Sandbox", listener: int) -> Callable[[], None]:
        """Serves the socket inside it, and returns the way to close that."""


class Sandbox:
    def __init__(
        self,
        run: Run,
        handlers: Handlers,
        name: str,
        plan: Plan,
        parent: "Sandbox | None",
        tell: Callable[[Started | Stopped, Sequence[int]], None],
        on_end: Callable[["Sandbox"], None],
        forked: Forked | None = None,
    ) -> None:
        """`tell` passes `started` and `stopped` to whoever stands in for the command."""
        self.handlers = handlers
        self.name = name
        self.plan = plan
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.failure: str | None = None
        self.loss: str | None = None  # the first save that it, or a sandbox below it, lost
        self.has_finished = False  # its broker has left nothing undone
        self.is_built = False  # so the mount helper can add to it
        self.proc: list[int] = []  # its /proc, once it is ready
        self.masked: set[str] = set()  # the paths of its masks, before any rename
        self._renamed: set[str] = set()
        self._run = run
        self._tell = tell
        self._on_end = on_end
        self._status: int | None = None
        self._wait: Wait | None = None
        self._is_leaving = self._is_ending = False
        self._awaited = {"workers", "init"}
        self._streams: dict[str, int] = {}
        self._close_api: Callable[[], None] = lambda: None

        self._start(forked)
        subject = "the launch" if parent is None else f"the launch of {name}"
        self._await(Wait(self.pid, subject, self._give_up, STARTING_SECONDS, may_idle=True))

    def _start(self, forked: Forked | None) -> None:
        run, plan = self._run, self.plan
        # Nothing of a delegate's or a server's is kept, or it could plant code for the command.
        caches = run.caches.take(plan, keeps_layers=self.parent is None)
        self._logs = [run.launcher.new_log()]
        self.pid, broker, to_gateway, init = forked or run.launcher.fork_sandbox()
        run.launcher.ask("build-sandbox", self.pid)
        self._broker = run.loop.connect(Channel.from_descriptor(broker), "worker")
        self._broker.listen(
            partial(self.handlers.from_broker, self, self._broker), self._broker_gone
        )
        self._init = run.loop.connect(Channel.from_descriptor(init), "worker")
        self._init.listen(self._from_init, self._init_gone)
        run.sandboxes[self.name], run.workers.brokers[self.name] = self, self._broker
        try:
            uid, is_rootless = run.caller.user.uid, run.caller.is_rootless
            order, contents = mount_orders.build(plan, caches, uid, is_rootless)
            command = encode(plan.model_dump(include=set(Command.model_fields)))
            files = [memory_file(contents), memory_file(command)]
        except OSError as error:
            self.abort(f"its view could not be laid out: {error}")
        else:
            self.masked.update(mask.path for mask in order["masks"])
            self._init.send(order, files)
            for file in files:
                os.close(file)
        # Without what a broker has no use for, as it must parse all of it before it can serve.
        bare: Message = {key: [] for key in ("offers", "operations", "workflows")}
        bare |= {
            "environment": {},
            "servers": {},
            "view": plan.view.model_copy(update={"files": {}}),
        }
        kept = {path: place for path, (_, place) in caches.layers.items()}
        job = Assignment(plan=plan.model_copy(update=bare), holder=self.name, kept_layers=kept)
        self._broker.send(job, [self._logs[0].descriptor, *[caches.layers_directory] * bool(kept)])
        run.workers.gateway.send(Attach(holder=self.name), [to_gateway])
        os.close(to_gateway)

    def _give_up(self, why: str) -> None:
        self.abort(f"its launch {why}")

    @property
    def status(self) -> int:
        if self.failure or self._status is None:
            return OWN_FAILURE
        return self._status or (OWN_FAILURE if self.loss else 0)

    @property
    def is_running(self) -> bool:
        return not (self._awaited or self.is_over)

    @property
    def is_over(self) -> bool:
        return self._status is not None or not self._init.is_open

    def renamed_secrets(self) -> set[str]:
        """The new paths of hidden files that the user has renamed. Raises OSError."""
        shown = {*self.plan.view.visible, *self.plan.view.missing_trees}
        moved = masked_paths(reopening_path(self.proc[0])) - self.masked
        self._renamed |= {path for path in moved if within_any(path, shown)}
        return self._renamed

    def begin(self) -> None:
        """Call it once the workers have been sent its grants."""
        self._run.workers.sync(lambda: self._ready("workers"), self.name)

    def signal(self, message: Message) -> None:
        match message:
            case {"type": "signal", "signal": int(number)} if 0 < number < signal.NSIG:
                if self.is_over and self.parent is None and number in _INTERRUPTING:
                    self._run.watchdog.interrupt()
                elif self._awaited:
                    self.abort("it was interrupted")
                else:
                    self._init.send(Signal(type="signal", signal=number))
            case _:
                raise OutOfTurn

    def abandon(self, reason: str) -> None:
        """Like `abort`, unless the command has exited already."""
        self.hear_init_out()
        if self._status is None:
            self.abort(reason)

    def abort(self, reason: str) -> None:
        self.failure = self.failure or reason
        if self.parent is None:
            self._run.watchdog.hurry()
        # Three ways, since init may not have got far, and it and the broker may be stopped.
        with contextlib.suppress(OSError):
            self._init.channel.socket.shutdown(socket.SHUT_WR)
        self._run.launcher.tell("kill-sandbox", self.pid)
        self._stop_broker()
        self._await_broker()

    def kill(self, why: str) -> str:
        """For a broker that will not do as it is told. Returns the reason for the user."""
        cause = f"its broker {why}"
        if self._broker.is_open and not self._awaited:
            cause += "; a change that it had begun may be incomplete, or may still land"
        self.failure = f"{self.failure}, and {cause}" if self.failure else cause
        self.abort(cause)
        if self.parent is None:
            self._run.watchdog.expect_the_worst()
        if self._broker.is_open:
            self._run.launcher.tell("signal", self.pid, signal.SIGKILL)
        # A process that is stuck in the kernel keeps its end open even so.
        self._run.loop.later(0, self._hang_up)
        return self.failure

    def kill_for_lateness(self, what: str) -> str:
        stuck = stalls.while_waiting(self._run.launcher, self.pid)
        return self.kill(f"did not carry out {what} in time{stuck}")

    def tell_of_stuck_change(self) -> None:
        if obstacle := stalls.obstacle(self._run.launcher, self.pid):
            self._run.watchdog.say(f"the run's changes to your files wait for {obstacle}")

    def report(self, outcome: Outcome) -> None:
        ledger = self._run.ledger
        ledger.recorder.outcome(ledger.state, outcome)
        ledger.recorder.open_saves.reported(self.name, outcome)
        sandbox: Sandbox | None = self if lost_saves.is_loss(outcome) else None
        while sandbox:
            sandbox.loss = sandbox.loss or summary.headline(outcome, outcome.effect.fields["path"])
            sandbox = sandbox.parent

    def second_log(self) -> int:
        """For leftovers that are not the broker's, which empties its own log as it sees fit."""
        if len(self._logs) == 1:
            self._logs.append(self._run.launcher.new_log())
        return self._logs[1].descriptor

    def _from_init(self, message: Message) -> None:
        take = self._init.channel.take_descriptor
        match message:
            case {"type": "built"}:
                self.is_built = True
            case {"type": "ready", "streams": list(names)} if "init" in self._awaited:
                self._close_api = self.handlers.serve_api(self, take())
                self.proc = [take()]
                self._streams = {name: take() for name in names}
                self._ready("init")
            case {"type": "stopped", "signal": int(number)}:
                self._tell(Stopped(type="stopped", signal=number), ())
            case {"type": "exited", "status": int(status)}:
                self._status = status
                self._await_broker()
            case {"type": "failed", "message": str(reason)}:
                self.abort(reason)
            case _:
                raise OutOfTurn

    def _ready(self, part: str) -> None:
        self._awaited.remove(part)
        if self._awaited or self.failure or not self._init.is_open:
            return
        self._await(None)
        started = Started(
            type="started", run=self._run.id, notices=self.plan.notices, streams=[*self._streams]
        )
        self._tell(started, list(self._streams.values()))
        while self._streams:
            os.close(self._streams.popitem()[1])
        self._init.send(Go(type="go"))

    def _await(self, wait: Wait | None) -> None:
        self._run.watchdog.end(self._wait)
        self._wait = wait and self._run.watchdog.begin(wait)

    def _await_broker(self) -> None:
        """The sandbox is on its way out, and the broker should follow."""
        if self._is_leaving or self._is_ending:
            return
        self._is_leaving = True
        subject = "the end of the run" if self.parent is None else f"the end of {self.name}"
        self._await(Wait(self.pid, subject, self.kill))
        # By itself it would wait for init, and init for a process that is stuck in the kernel.
        self._run.loop.later(_GRACE_SECONDS, self._stop_broker)

    def _stop_broker(self) -> None:
        if self._broker.is_open:
            self._run.launcher.tell("signal", self.pid, signal.SIGTERM)
            self._run.launcher.tell("signal", self.pid, signal.SIGCONT)

    def _hang_up(self) -> None:
        """What they had said by then still counts."""
        for connection in (self._init, self._broker):
            _hear_out(connection)
            connection.close()

    def hear_init_out(self) -> None:
        _hear_out(self._init)

    def _init_gone(self) -> None:
        self._await_broker()
        self._leave()

    def _broker_gone(self) -> None:
        # A broker also ends when its sandbox does.
        init_was_open = self._init.is_open
        self.abandon(
            self._run.launcher.who_died(
                "broker" if self._run.workers.gateway.is_open else "gateway"
            )
        )
        if not self.has_finished:
            self.failure = self.failure or "its broker died before it had completed the saves"
        self._run.workers.gone(self._broker)
        if not init_was_open:
            self._leave()

    def _leave(self) -> None:
        for child in [each for each in self._run.sandboxes.values() if each.parent is self]:
            child.abandon("the sandbox that started it has ended")
        if self._broker.is_open or self._init.is_open:
            return
        if self.failure or self._status is None:
            self._await(None)
            self._run.loop.later(0, self._end)
        else:
            subject = "the last of the run's traffic"
            self._await(
                Wait(self._run.gateway_pid, subject, self._cut_short, _LEAVING_SECONDS, True)
            )
            self._run.workers.detach(self.name, self._end)

    def _cut_short(self, why: str) -> None:
        self._run.watchdog.say(f"the last of the run's traffic may be lost: its gateway {why}")
        self._end()

    def _end(self) -> None:
        if not self._is_ending:
            self._is_ending = True
            self._await(None)
            self._clear_up()

    def _clear_up(self) -> None:
        run = self._run
        while self._logs and not (job := sweeping(self._logs[-1])):
            run.launcher.release(self._logs.pop(), is_done=True)
        if self._logs and job:
            run.helpers.start(job, partial(self._swept, job.subject))
            return
        if not self.has_finished:
            run.needs_closing = True
            for outcome in run.ledger.recorder.open_saves.abandoned(self.name):
                self.report(outcome)
        del run.sandboxes[self.name], run.workers.brokers[self.name]
        self._on_end(self)
        self._close_api()
        # Later, since the last reference to a mount namespace is slow to drop.
        run.loop.later(0.1, self._let_go)

    def _swept(self, subject: str, result: Result) -> None:
        if result.failure:
            alert = f"{subject} {result.failure}; your next run will try again"
            self._run.ledger.recorder.summary.alerts.append(alert)
        log = self._logs.pop()
        self._run.launcher.release(log, is_done=not sweeping(log))
        self._clear_up()

    def _let_go(self) -> None:
        self._run.launcher.tell("release-sandbox", self.pid)
        for descriptor in (*self.proc, *self._streams.values()):
            os.close(descriptor)
        self.proc, self._streams = [], {}


def memory_file(content: bytes) -> int:
    with open(memfd_create("enforcer"), "wb") as file:
        file.write(content)
        file.seek(0)
        return os.dup(file.fileno())


def _hear_out(connection: Connection) -> None:
    while connection.is_open and is_readable(connection.channel.fileno()):
        connection.read()
