"""From a caller's greeting to a planned run with an open ledger. Nothing is in a sandbox yet."""

from typing import Literal, NamedTuple

from pydantic import Field, ValidationError

from enforcer import locations
from enforcer.authority import operations
from enforcer.authority.kinds.base import Origin
from enforcer.authority.state import SERVER_PREFIX, State
from enforcer.errors import EnforcerError
from enforcer.policy.policy import name_of
from enforcer.protocol.launcher import Caller
from enforcer.protocol.messages import Failed, Model
from enforcer.protocol.plan import Plan
from enforcer.protocol.planner import Begin
from enforcer.protocol.wire import LARGE, Channel, Message
from enforcer.seccomp import filters
from enforcer.service.monitor import mount_orders
from enforcer.service.monitor.admission import Admission
from enforcer.service.monitor.event_loop import Connection, EventLoop, out_of_turn
from enforcer.service.monitor.journal_client import JournalClient
from enforcer.service.monitor.launcher_client import Forked, Launcher, LockFile
from enforcer.service.monitor.ledger import Ledger
from enforcer.service.monitor.planner_client import PlannerClient, Processes
from enforcer.service.monitor.recorder import Recorder
from enforcer.service.monitor.sandbox_lifecycle import STARTING_SECONDS
from enforcer.service.monitor.watchdog import Wait, Watchdog
from enforcer.text import quoted


class Greeting(Model):
    type: Literal["run"]
    version: int
    sudo_uid: int | None = Field(default=None, ge=1, lt=2**32 - 1)
    can_prompt: bool = False


class Launched(NamedTuple):
    can_prompt: bool
    admission: Admission
    slot: int  # closing it makes room for the user's next run
    planner: PlannerClient
    gateway_pid: int
    gateway: Channel
    plan: Plan
    journal: JournalClient
    ledger: Ledger
    control_socket: int
    unclosed: LockFile
    forked: Forked  # for the command


def launch(
    launcher: Launcher, loop: EventLoop, watchdog: Watchdog, caller: Caller, client: Connection
) -> Launched:
    """Raises EnforcerError to refuse the run."""
    try:
        greeting = Greeting.model_validate(caller.greeting)
    except ValidationError as error:
        raise EnforcerError("the daemon cannot read this request") from error
    admission = Admission(launcher, caller.user)
    (planner_pid, gateway_pid), (slot, *ends) = launcher.ask("admit", admission.most_runs)
    lookups, to_planner, gateway = (Channel.from_descriptor(each, LARGE) for each in ends)
    planner = PlannerClient(launcher, loop, planner_pid, loop.connect(to_planner, "worker"))
    ceiling = list(admission.ceiling.entries) if admission.ceiling else None
    planner.connection.send(Begin(ceiling=ceiling))
    name = name_of(caller.user.uid)
    filters.confine(filters.for_monitor())
    try:
        _, to_journal = launcher.start("prepare")
    except EnforcerError:
        if not caller.is_rootless:
            # A planner that has given up has the better reason.
            _receive_plan(loop, watchdog, planner, client)
        raise
    forked = launcher.fork_sandbox()
    plan = _receive_plan(loop, watchdog, planner, client)
    notices = [*plan.notices, *admission.apply(plan)]
    plan = plan.model_copy(update={"notices": notices})

    known = {**operations.BUILT_IN, **{each.name: each for each in plan.operations}}
    for operation in plan.operations:
        operations.validate(operation, known)
    try:
        launcher.send("open-journal")
        mount_orders.generated_files(plan.view)  # meanwhile; they are remembered
        (number, kind, run), (mark, control_socket) = launcher.receive()
    except OSError as error:
        place = quoted(locations.state_directory())
        raise EnforcerError(f"cannot start a journal in {place}: {error.strerror}") from error
    journal = JournalClient(run, to_journal)
    recorder = Recorder(journal, Processes(lookups).describe)
    recorder.started(
        uid=caller.user.uid,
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
        forbidden=(*locations.own_paths(), *plan.forbidden),
        check_ceiling=admission.check_ceiling,
    )
    ledger = Ledger(state, recorder)
    for offer in plan.offers:
        ledger.admit(*offer)
    for server, planned in plan.servers.items():
        for offer in planned.offers:
            ledger.admit(*offer, SERVER_PREFIX + server)
    return Launched(
        can_prompt=greeting.can_prompt,
        admission=admission,
        slot=slot,
        planner=planner,
        gateway_pid=gateway_pid,
        gateway=gateway,
        plan=plan,
        journal=journal,
        ledger=ledger,
        control_socket=control_socket,
        unclosed=LockFile(number, kind, run, mark),
        forked=forked,
    )


def _receive_plan(
    loop: EventLoop, watchdog: Watchdog, planner: PlannerClient, client: Connection
) -> Plan:
    """Waiting ends with the client, since planning can hang on a user's own file system."""

    def give_up(why: str) -> None:
        raise EnforcerError(f"the launch {why}")

    connection, received = planner.connection, list[Message]()
    wait = watchdog.begin(Wait(planner.pid, "the launch", give_up, STARTING_SECONDS, may_idle=True))
    connection.on_message = received.append
    try:
        loop.run_until(lambda: bool(received) or not (client.is_open and connection.is_open))
        if not client.is_open:
            raise EnforcerError("`enforcer run` went away")
        if received and received[0].get("type") == "failed":
            raise EnforcerError(Failed.model_validate(received[0]).message)
        return Plan.model_validate(received[0])
    except (IndexError, ValidationError) as error:
        raise EnforcerError("the run could not be planned; see the daemon's log") from error
    finally:
        watchdog.end(wait)
        connection.on_message = out_of_turn
