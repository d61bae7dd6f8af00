"""One sandbox of a run, from its start to its end: the command's, a delegate's or a server's.

starting   the command waits until init, the broker and the gateway are ready
running    verdicts
leaving    init is gone; the broker completes its saves, and the gateway its streams
"""

import contextlib
import os
import select
import signal
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from enforcer.errors import OWN_FAILURE
from enforcer.privileged.launcher import sandboxes
from enforcer.privileged.launcher.identity import Identity
from enforcer.protocol.messages import Attach, Outcome
from enforcer.protocol.plan import Plan, View
from enforcer.protocol.wire import Message
from enforcer.service.monitor import lost_saves, stalls, summary
from enforcer.service.monitor.event_loop import Line, OutOfTurn, Switchboard
from enforcer.service.monitor.helpers import Chores, Result
from enforcer.service.monitor.ledger import Ledger
from enforcer.service.monitor.planner_client import Errands
from enforcer.service.monitor.watchdog import Patience, Wait, while_waiting
from enforcer.service.monitor.workers import Workers

STARTING_SECONDS = 120
_LEAVING_SECONDS = 12  # a little more than the gateway allows itself
# For a sandbox to die of what it was told, before the monitor presses the point.
_GRACE_SECONDS = 0.5
_INTERRUPTING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@dataclass
class Run:
    """What the parts of a monitor share."""

    user: Identity
    board: Switchboard
    ledger: Ledger
    workers: Workers
    errands: Errands
    patience: Patience
    chores: Chores
    gateway: int  # its pid
    from_broker: Callable[["Holder", Line, Message], None]
    # Serves a holder's inner socket, and returns the way to close it.
    open_inquiries: Callable[["Holder", int], Callable[[], None]]
    holders: dict[str, "Holder"] = field(default_factory=dict)
    revealed: list[View] = field(default_factory=list)  # by the user's grants since the launch

    @property
    def id(self) -> str:
        return self.ledger.recorder.journal.run

    def abort(self, reason: str) -> None:
        for holder in list(self.holders.values()):
            holder.abort(reason)


class Holder:
    def __init__(
        self,
        run: Run,
        name: str,
        plan: Plan,
        parent: "Holder | None",
        tell: Callable[[Message, Sequence[int]], None],
        on_end: Callable[["Holder"], None],
    ) -> None:
        """`tell` passes `started` and `stopped` to whoever stands in for the command."""
        self.name = name
        self.plan = plan
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.failure: str | None = None
        self.loss: str | None = None  # the first save that it, or a sandbox below it, lost
        self.has_finished = False  # its broker has left nothing undone
        self.roots: list[int] = []  # the view, its backing, and the mount namespace
        self._run = run
        self._tell = tell
        self._on_end = on_end
        self._status: int | None = None
        self._wait: Wait | None = None
        self._init_pidfd: int | None = None
        self._is_leaving = self._is_ending = False
        self._awaited = {"workers", "init"}
        self._streams: dict[str, int] = {}
        self._close_inquiries: Callable[[], None] = lambda: None

        self._sandbox, to_broker = sandboxes.start(plan, run.user, name, run.id)
        self._logs = [(self._sandbox.log, self._sandbox.log_path)]
        self._broker: Line = run.board.connect(
            self._sandbox.broker,
            lambda message: run.from_broker(self, self._broker, message),
            self._broker_gone,
            peer="worker",
        )
        self._init = run.board.connect(self._sandbox.init, self._from_init, self._init_gone)
        run.holders[name] = self
        run.workers.brokers[name] = self._broker
        run.workers.gateway.send(Attach(holder=name).model_dump(), [to_broker.fileno()])
        to_broker.close()
        subject = "the launch" if parent is None else f"the launch of {name}"
        late = lambda why: self.abort(f"its launch {why}")  # noqa: E731
        self._await(Wait(self._sandbox.pid, subject, late, STARTING_SECONDS, may_idle=True))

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

    def begin(self) -> None:
        """Call it once the workers have been sent this holder's grants."""
        self._run.workers.sync(lambda: self._ready("workers"), self.name)

    def signal(self, message: Message) -> None:
        match message:
            case {"type": "signal", "signal": int(number)} if 0 < number < signal.NSIG:
                if self.is_over and self.parent is None and number in _INTERRUPTING:
                    self._run.patience.interrupt()
                elif self._awaited:
                    self.abort("it was interrupted")
                else:
                    self._init.send({"type": "signal", "signal": number})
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
            self._run.patience.hurry()
        # Three ways, since init may not have got far, and it and the broker may be stopped.
        with contextlib.suppress(OSError):
            self._init.channel.socket.shutdown(socket.SHUT_WR)
        if self._init_pidfd is not None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._init_pidfd, signal.SIGKILL)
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
            self._run.patience.expect_the_worst()
        if self._broker.is_open:
            os.kill(self._sandbox.pid, signal.SIGKILL)
        # A process that is stuck in the kernel keeps its end open even so.
        self._run.board.later(0, self._hang_up)
        return self.failure

    def kill_for_lateness(self, what: str) -> str:
        return self.kill(f"did not carry out {what} in time{while_waiting(self._sandbox.pid)}")

    def tell_of_stuck_change(self) -> None:
        if obstacle := stalls.obstacle(self._sandbox.pid):
            self._run.patience.say(f"the run's changes to your files wait for {obstacle}")

    def report(self, outcome: Outcome) -> None:
        ledger = self._run.ledger
        ledger.recorder.outcome(ledger.state, outcome)
        ledger.recorder.open_saves.reported(self.name, outcome)
        holder: Holder | None = self if lost_saves.is_loss(outcome) else None
        while holder:
            holder.loss = holder.loss or summary.headline(outcome, outcome.effect.fields["path"])
            holder = holder.parent

    def second_log(self) -> int:
        """For leftovers that are not the broker's, which empties its own log as it sees fit."""
        if len(self._logs) == 1:
            self._logs.append(sandboxes.new_log(self._sandbox.log_path.parent))
        return self._logs[1][0]

    def _from_init(self, message: Message) -> None:
        take = self._init.channel.take_descriptor
        match message:
            case {"type": "roots"} if "init" in self._awaited and not self.roots:
                self.roots, self._init_pidfd = [take() for _ in range(3)], take()
            case {"type": "ready", "streams": list(names)} if "init" in self._awaited:
                self._close_inquiries = self._run.open_inquiries(self, take())
                self._streams = {name: take() for name in names}
                self._ready("init")
            case {"type": "stopped", "signal": int(number)}:
                self._tell({"type": "stopped", "signal": number}, ())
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
        started = {"type": "started", "run": self._run.id, "notices": self.plan.notices}
        self._tell({**started, "streams": [*self._streams]}, list(self._streams.values()))
        while self._streams:
            os.close(self._streams.popitem()[1])
        self._init.send({"type": "go"})

    def _await(self, wait: Wait | None) -> None:
        self._run.patience.end(self._wait)
        self._wait = wait and self._run.patience.begin(wait)

    def _await_broker(self) -> None:
        """The sandbox is on its way out, and the broker should follow."""
        if self._is_leaving or self._is_ending:
            return
        self._is_leaving = True
        subject = "the end of the run" if self.parent is None else f"the end of {self.name}"
        self._await(Wait(self._sandbox.pid, subject, self.kill))
        # By itself it would wait for init, and init for a process that is stuck in the kernel.
        self._run.board.later(_GRACE_SECONDS, self._stop_broker)

    def _stop_broker(self) -> None:
        if self._broker.is_open:
            os.kill(self._sandbox.pid, signal.SIGTERM)
            os.kill(self._sandbox.pid, signal.SIGCONT)

    def _hang_up(self) -> None:
        """What they had said by then still counts."""
        for line in (self._init, self._broker):
            _hear_out(line)
            line.close()

    def hear_init_out(self) -> None:
        _hear_out(self._init)

    def _init_gone(self) -> None:
        self._await_broker()
        self._leave()

    def _broker_gone(self) -> None:
        # A broker also ends when its sandbox does.
        init_was_open = self._init.is_open
        self.abandon("its broker died" if self._run.workers.gateway.is_open else "its gateway died")
        if not self.has_finished:
            self.failure = self.failure or "its broker died before it had completed the saves"
        self._run.workers.gone(self._broker)
        if not init_was_open:
            self._leave()

    def _leave(self) -> None:
        for child in [each for each in self._run.holders.values() if each.parent is self]:
            child.abandon("the sandbox that started it has ended")
        if self._broker.is_open or self._init.is_open:
            return
        if self.failure or self._status is None:
            self._await(None)
            self._run.board.later(0, self._end)
        else:
            subject = "the last of the run's traffic"
            self._await(Wait(self._run.gateway, subject, self._cut_short, _LEAVING_SECONDS, True))
            self._run.workers.detach(self.name, self._end)

    def _cut_short(self, why: str) -> None:
        self._run.patience.say(f"the last of the run's traffic may be lost: its gateway {why}")
        self._end()

    def _end(self) -> None:
        if not self._is_ending:
            self._is_ending = True
            self._await(None)
            self._run.chores.departed.append(self._sandbox.pid)
            self._clear_up()

    def _clear_up(self) -> None:
        run = self._run
        while self._logs and not (chore := sandboxes.sweeping(self._logs[-1][0])):
            sandboxes.close_log(*self._logs.pop())
        if self._logs and chore:
            run.chores.start(chore, partial(self._swept, chore.subject))
            return
        if not self.has_finished:
            for outcome in run.ledger.recorder.open_saves.abandoned(self.name):
                self.report(outcome)
        del run.holders[self.name], run.workers.brokers[self.name]
        self._on_end(self)
        self._close_inquiries()
        # Later, since the last reference to a mount namespace is slow to drop.
        run.board.later(0.1, self._let_go)

    def _swept(self, subject: str, result: Result) -> None:
        if result.failure:
            alert = f"{subject} {result.failure}; your next run will try again"
            self._run.ledger.recorder.summary.alerts.append(alert)
        sandboxes.close_log(*self._logs.pop())
        self._clear_up()

    def _let_go(self) -> None:
        pidfds = [] if self._init_pidfd is None else [self._init_pidfd]
        for descriptor in (*self.roots, *self._streams.values(), *pidfds):
            os.close(descriptor)
        self.roots, self._streams, self._init_pidfd = [], {}, None


def _hear_out(line: Line) -> None:
    while line.is_open and select.select([line.channel], [], [], 0)[0]:
        line.read()
