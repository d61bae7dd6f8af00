"""One run's root process. It holds the ledger and the journal, and reads only typed messages.

    planning   the gateway-to-be reads the launch as the user, and sends a Plan
    starting   the sandbox is built; the command waits until broker, gateway and init are ready
    running    verdicts
    ending     the sandbox is gone or being killed; the broker completes its saves

If any of its processes or the client goes away, the run ends.
"""

import contextlib
import os
import select
import signal
import socket
from pathlib import Path
from typing import Literal

import structlog
from pydantic import Field, ValidationError

from enforcer import clock, locations
from enforcer.authority import operations
from enforcer.authority.kinds.base import Origin
from enforcer.authority.state import MAIN_HOLDER, Grant, State
from enforcer.daemon import identity, peers, protocol, sandboxes
from enforcer.daemon.identity import Identity
from enforcer.daemon.inquiries import Inquiries
from enforcer.daemon.launch import Plan
from enforcer.daemon.ledger import Ledger
from enforcer.daemon.protocol import (
    Attach,
    Check,
    Ended,
    Failed,
    Granted,
    Model,
    Outcome,
    Ready,
    Refused,
    Release,
    Sync,
    Tally,
)
from enforcer.daemon.recorder import Recorder
from enforcer.daemon.switchboard import Line, OutOfTurn, Switchboard
from enforcer.errors import OWN_FAILURE, EnforcerError
from enforcer.gateway import process as gateway
from enforcer.journal.writer import Journal, JournalError
from enforcer.kernel import process
from enforcer.wire import LARGE, Channel, ChannelClosed, Message

PROCESS_NAME = "enforcer-mon"
PROTOCOL_VERSION = 1
GREETING_SECONDS = 10
STARTING_SECONDS = 120
_GATEWAY_EXIT_SECONDS = 5
_FLUSH_SECONDS = 1.0
_GRANTS_A_MESSAGE = 10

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
        greeting = _greeting(client.receive())
        signal.alarm(0)
        if greeting.sudo_uid:
            user = peers.sudo_caller(user, greeting.sudo_uid)
        Monitor(client, user).run()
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
    def __init__(self, client: Channel, user: Identity) -> None:
        self._user = user
        self._state_directory = Path(locations.state_directory())
        self._forbidden = locations.own_paths()
        self._gateway_pid, gateway_channel = self._start_gateway(client)
        self._plan = _receive_plan(gateway_channel, client)
        self._ledger = self._open_ledger()
        self._board = Switchboard()
        self._client = self._board.connect(client, self._from_client, self._client_gone)
        self._gateway = self._connect_worker(gateway_channel, "gateway")
        self._awaited = {"gateway", "broker", "init"}
        self._streams: dict[str, int] = {}
        self._status: int | None = None
        self._failure: str | None = None

    def run(self) -> None:
        recorder = self._ledger.recorder
        log.info("run started", run=recorder.journal.run, uid=self._user.uid)
        self._sandbox, to_broker = sandboxes.start(
            self._plan, self._user, MAIN_HOLDER, self._state_directory, self._forbidden
        )
        self._broker = self._connect_worker(self._sandbox.broker, "broker")
        self._init = self._board.connect(self._sandbox.init, self._from_init, lambda: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._abort("its monitor was told to stop"))
        self._gateway.send(Attach(holder=MAIN_HOLDER).model_dump(), [to_broker.fileno()])
        to_broker.close()
        self._announce(sorted(self._ledger.state.grants.values(), key=lambda g: int(g.id[1:])))
        self._tell_workers(Sync(id=0))
        self._loop()
        self._finish()

    def _start_gateway(self, client: Channel) -> tuple[int, Channel]:
        launch, monitor = client.take_descriptor(), os.getpid()
        ours, theirs = Channel.pair(LARGE)

        def work() -> None:
            identity.become(self._user)
            process.prctl(process.PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() == monitor:
                gateway.main(theirs, Channel.from_descriptor(launch, LARGE), self._forbidden)

        pid = identity.spawn("enforcer-gate", work, keep=[launch], report=theirs)
        os.close(launch)
        theirs.close()
        return pid, ours

    def _open_ledger(self) -> Ledger:
        plan = self._plan
        known = {**operations.BUILT_IN, **{each.name: each for each in plan.operations}}
        for operation in plan.operations:
            operations.validate(operation, known)
        journal = Journal.create(self._state_directory, self._user.uid)
        journal.append(
            "started",
            uid=self._user.uid,
            user=identity.name_of(self._user.uid),
            program=plan.command[0][:4096],
            cwd=plan.cwd,
            project=plan.project,
            profiles=plan.profiles,
        )
        ledger = Ledger(State(known, Origin(plan.cwd, plan.home)), Recorder(journal))
        for offer in plan.offers:
            ledger.admit(*offer)
        return ledger

    def _loop(self) -> None:
        start_by = clock.now() + STARTING_SECONDS
        next_flush = clock.now() + _FLUSH_SECONDS
        while self._broker.is_open or self._init.is_open:
            self._board.turn(min(next_flush, self._ledger.next_expiry) - clock.now())
            if expired := self._ledger.expire():
                self._tell_workers(Ended(grants=[grant.id for grant in expired], how="expired"))
            if clock.now() >= next_flush:
                next_flush = clock.now() + _FLUSH_SECONDS
                self._flush()
                if self._awaited and clock.now() > start_by:
                    self._abort("it took too long to start")

    def _flush(self, *, everything: bool = False) -> None:
        try:
            self._ledger.recorder.flush(everything=everything)
        except JournalError as error:
            # Standing grants are used without asking, so only this stops them.
            self._abort(str(error))
        with contextlib.suppress(JournalError):
            if not everything:
                self._ledger.recorder.journal.checkpoint()

    def _finish(self) -> None:
        # The gateway may still be passing on the last bytes that the sandbox sent.
        with contextlib.suppress(OSError):
            self._gateway.channel.socket.shutdown(socket.SHUT_WR)
        deadline = clock.now() + _GATEWAY_EXIT_SECONDS
        while self._gateway.is_open and not self._failure and clock.now() < deadline:
            self._board.turn(deadline - clock.now())
        os.kill(self._gateway_pid, signal.SIGKILL)
        sandboxes.clear_up(self._sandbox.log, self._sandbox.log_path, self._user)
        self._flush(everything=True)
        recorder = self._ledger.recorder
        status = OWN_FAILURE if self._failure or self._status is None else self._status
        try:
            recorder.journal.close(status=status, reason=self._failure)
        except JournalError:
            recorder.summary.lost += 1
        log.info("run finished", run=recorder.journal.run, status=status)
        if self._failure:
            self._client.send({"type": "notice", "text": f"the run was ended: {self._failure}"})
        summary = recorder.summary.lines(self._ledger.state)
        self._client.send({"type": "exited", "status": status, "summary": summary})
        for child in (self._gateway_pid, self._sandbox.pid):
            os.waitpid(child, 0)

    def _abort(self, reason: str) -> None:
        self._failure = self._failure or reason
        # Init exits when its channel closes; the broker, on SIGTERM, kills it as well.
        with contextlib.suppress(OSError):
            self._init.channel.socket.shutdown(socket.SHUT_WR)
        os.kill(self._sandbox.pid, signal.SIGTERM)
        os.kill(self._sandbox.pid, signal.SIGCONT)

    def _connect_worker(self, channel: Channel, name: str) -> Line:
        line: Line = self._board.connect(
            channel,
            lambda message: self._from_worker(line, name, message),
            lambda: self._worker_gone(name),
            patient=True,
        )
        return line

    def _from_worker(self, line: Line, name: str, raw: Message) -> None:
        ledger = self._ledger
        try:
            message = protocol.FROM_WORKER.validate_python(raw)
        except ValidationError as error:
            raise OutOfTurn from error
        match message:
            case Check():
                line.send(ledger.check(message).model_dump())
            case Release():
                ledger.release(message.leases)
            case Refused():
                ledger.recorder.denied(
                    ledger.state, message.effect, message.denial, message.holder, message.pid
                )
            case Outcome():
                ledger.recorder.outcome(ledger.state, message)
            case Tally() if message.grant in ledger.state.grants:
                ledger.recorder.tally(ledger.state.grants[message.grant], message)
            case Ready():
                self._ready(name)
            case Failed():
                self._abort(message.message)
            case _:
                raise OutOfTurn

    def _from_init(self, message: Message) -> None:
        match message:
            case {"type": "ready", "streams": list(names)} if "init" in self._awaited:
                take = self._init.channel.take_descriptor
                Inquiries(self._board, self._ledger, MAIN_HOLDER, take())
                self._streams = {name: take() for name in names}
                self._ready("init")
            case {"type": "stopped", "signal": int(number)}:
                self._client.send({"type": "stopped", "signal": number})
            case {"type": "exited", "status": int(status)}:
                self._status = status
            case {"type": "failed", "message": str(reason)}:
                self._abort(reason)
            case _:
                raise OutOfTurn

    def _from_client(self, message: Message) -> None:
        match message:
            case {"type": "signal", "signal": int(number)} if 0 < number < signal.NSIG:
                if self._awaited:
                    self._abort("it was interrupted")
                else:
                    self._init.send(message)
            case _:
                raise OutOfTurn

    def _ready(self, name: str) -> None:
        if name not in self._awaited:
            return
        self._awaited.remove(name)
        if self._awaited or self._failure:
            return
        run, notices = self._ledger.recorder.journal.run, self._plan.notices
        started = {"type": "started", "run": run, "notices": notices, "streams": [*self._streams]}
        self._client.send(started, list(self._streams.values()))
        for descriptor in self._streams.values():
            os.close(descriptor)
        self._init.send({"type": "go"})

    def _announce(self, grants: list[Grant]) -> None:
        for start in range(0, len(grants), _GRANTS_A_MESSAGE):
            self._tell_workers(Granted(grants=grants[start : start + _GRANTS_A_MESSAGE]))

    def _tell_workers(self, message: Model) -> None:
        for line in (self._broker, self._gateway):
            line.send(message.model_dump())

    def _worker_gone(self, name: str) -> None:
        # Whatever init had to say comes first: a broker also ends when its sandbox does.
        while self._init.is_open and select.select([self._init.channel], [], [], 0)[0]:
            self._init.read()
        if self._status is None:
            self._abort(f"its {name} died" if self._gateway.is_open else "its gateway died")

    def _client_gone(self) -> None:
        if self._status is None:
            self._abort("`enforcer run` went away")


def _receive_plan(gateway_channel: Channel, client: Channel) -> Plan:
    """Waiting ends with the client, since planning can hang on a user's own file system."""
    waiting = select.poll()
    waiting.register(gateway_channel, select.POLLIN)
    waiting.register(client, select.POLLRDHUP)
    messages: list[Message] = []
    try:
        while not messages:
            ready = [descriptor for descriptor, _ in waiting.poll(STARTING_SECONDS * 1000)]
            if ready != [gateway_channel.fileno()]:
                raise EnforcerError("the launch did not arrive in time")
            messages = gateway_channel.drain()
        if messages[0].get("type") == "failed":
            raise EnforcerError(Failed.model_validate(messages[0]).message)
        return Plan.model_validate(messages[0])
    except (ChannelClosed, ValidationError) as error:
        raise EnforcerError("the run could not be planned; see the daemon's log") from error
