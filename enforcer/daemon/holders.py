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

from enforcer.daemon import losses, sandboxes, summary
from enforcer.daemon.errands import Errands
from enforcer.daemon.identity import Identity
from enforcer.daemon.launch import Plan, View
from enforcer.daemon.ledger import Ledger
from enforcer.daemon.protocol import Attach, Outcome
from enforcer.daemon.switchboard import Line, OutOfTurn, Switchboard
from enforcer.daemon.workers import Workers
from enforcer.errors import OWN_FAILURE
from enforcer.wire import Message

STARTING_SECONDS = 120
_LEAVING_SECONDS = 12  # a little more than the gateway allows itself


@dataclass
class Run:
    """What the parts of a monitor share."""

    user: Identity
    board: Switchboard
    ledger: Ledger
    workers: Workers
    errands: Errands
    from_broker: Callable[["Holder", Line, Message], None]
    # Serves a holder's inner socket, and returns the way to close it.
    open_inquiries: Callable[["Holder", int], Callable[[], None]]
    holders: dict[str, "Holder"] = field(default_factory=dict)
    # Children that have exited or are about to, and that nobody will signal any more.
    departed: list[int] = field(default_factory=list)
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
        self.is_broker_done = False
        self.roots: list[int] = []  # the view, its backing, and the mount namespace
        self._run = run
        self._tell = tell
        self._on_end = on_end
        self._status: int | None = None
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
        self._init = run.board.connect(self._sandbox.init, self._from_init, self._leave)
        run.holders[name] = self
        run.workers.brokers[name] = self._broker
        run.workers.gateway.send(Attach(holder=name).model_dump(), [to_broker.fileno()])
        to_broker.close()
        run.board.later(STARTING_SECONDS, self._check_started)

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
                if self._awaited:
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
        # Init exits when its channel closes; the broker, on SIGTERM, kills it as well.
        with contextlib.suppress(OSError):
            self._init.channel.socket.shutdown(socket.SHUT_WR)
        if self._run.holders.get(self.name) is self:
            os.kill(self._sandbox.pid, signal.SIGTERM)
            os.kill(self._sandbox.pid, signal.SIGCONT)

    def report(self, outcome: Outcome) -> None:
        ledger = self._run.ledger
        ledger.recorder.outcome(ledger.state, outcome)
        ledger.recorder.open_saves.reported(self.name, outcome)
        holder: Holder | None = self if losses.is_loss(outcome) else None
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
                self.roots = [take() for _ in range(3)]
            case {"type": "ready", "streams": list(names)} if "init" in self._awaited:
                self._close_inquiries = self._run.open_inquiries(self, take())
                self._streams = {name: take() for name in names}
                self._ready("init")
            case {"type": "stopped", "signal": int(number)}:
                self._tell({"type": "stopped", "signal": number}, ())
            case {"type": "exited", "status": int(status)}:
                self._status = status
            case {"type": "failed", "message": str(reason)}:
                self.abort(reason)
            case _:
                raise OutOfTurn

    def _ready(self, part: str) -> None:
        self._awaited.remove(part)
        if self._awaited or self.failure or not self._init.is_open:
            return
        started = {"type": "started", "run": self._run.id, "notices": self.plan.notices}
        self._tell({**started, "streams": [*self._streams]}, list(self._streams.values()))
        while self._streams:
            os.close(self._streams.popitem()[1])
        self._init.send({"type": "go"})

    def _check_started(self) -> None:
        if self._awaited:
            self.abort("it took too long to start")

    def hear_init_out(self) -> None:
        while self._init.is_open and select.select([self._init.channel], [], [], 0)[0]:
            self._init.read()

    def _broker_gone(self) -> None:
        # A broker also ends when its sandbox does.
        init_was_open = self._init.is_open
        self.abandon("its broker died" if self._run.workers.gateway.is_open else "its gateway died")
        self._run.workers.gone(self._broker)
        if not init_was_open:
            self._leave()

    def _leave(self) -> None:
        for child in [each for each in self._run.holders.values() if each.parent is self]:
            child.abandon("the sandbox that started it has ended")
        if self._broker.is_open or self._init.is_open:
            return
        if self.failure or self._status is None:
            self._run.board.later(0, self._end)
        else:
            self._run.board.later(_LEAVING_SECONDS, self._end)
            self._run.workers.detach(self.name, self._end)

    def _end(self) -> None:
        run = self._run
        if run.holders.get(self.name) is not self:
            return
        if not self.is_broker_done:
            self.failure = self.failure or "its broker died"
            for outcome in run.ledger.recorder.open_saves.abandoned(self.name):
                self.report(outcome)
        del run.holders[self.name], run.workers.brokers[self.name]
        run.departed.append(self._sandbox.pid)
        for log, path in self._logs:
            sandboxes.clear_up(log, path, run.user)
        self._on_end(self)
        self._close_inquiries()
        # Later, since the last reference to a mount namespace is slow to drop.
        run.board.later(0.1, self._let_go)

    def _let_go(self) -> None:
        for descriptor in (*self.roots, *self._streams.values()):
            os.close(descriptor)
        self.roots, self._streams = [], {}
