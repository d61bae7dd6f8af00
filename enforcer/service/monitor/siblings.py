"""The sandboxes beside the command's own: its delegates, and stdio MCP servers."""

import functools
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from enforcer.authority import delegation
from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import Selection, parse
from enforcer.authority.state import MAIN_HOLDER, MAX_DELEGATION_DEPTH, SERVER_PREFIX, Grant
from enforcer.errors import EnforcerError
from enforcer.kernel.file_calls import unread_bytes
from enforcer.protocol.client import Exited, Failed, Started, Stopped
from enforcer.protocol.messages import Directory, Model, Serve, Serving
from enforcer.protocol.plan import Offer, Plan, Streams
from enforcer.protocol.planner import Fitted
from enforcer.protocol.wire import Channel
from enforcer.service.monitor import listings, views
from enforcer.service.monitor.event_loop import Connection, OutOfTurn, hang_up, out_of_turn
from enforcer.service.monitor.sandbox_lifecycle import Run, Sandbox

MAX_AT_ONCE = 16
MAX_IN_ALL = 1000
MAX_SELECTIONS = 64
# Every grant stays in the ledger, and the user must always have room for one more.
MAX_HANDED_ON = 10_000


class Delegate(Model):
    """From inside a sandbox, so none of it is the user's word."""

    type: Literal["delegate"]
    command: list[str] = Field(min_length=1)
    cwd: Directory
    environment: dict[str, str]
    umask: int = Field(ge=0, le=0o777)
    streams: Streams
    grants: list[str]


class Siblings:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._started = self._handed_on = 0
        self._delegates: set[str] = set()
        self._unread: list[Channel] = []  # to the callers of delegates that have ended

    def delegate(self, parent: Sandbox, connection: Connection, request: Delegate) -> None:
        """From here on, `connection` is to the new sandbox what `enforcer run` is to the first."""
        run, name, cwd = self._run, f"d{self._started + 1}", request.cwd
        connection.on_message = out_of_turn
        try:
            grants = self._hand_on(parent, name, request.grants, cwd, connection.channel.sender_pid)
        except EnforcerError as error:
            connection.send(Failed(type="failed", message=str(error)))
            connection.close()
            return
        caller = Channel(connection.channel.socket.dup())
        self._started += 1
        self._handed_on += len(grants)
        self._delegates.add(name)
        run.ledger.recorder.delegated(
            name, request.command[0], parent.name, connection.channel.sender_pid
        )

        def conclude(status: int | None, failure: str | None, loss: str | None = None) -> None:
            self._delegates.remove(name)
            run.workers.cut_off(run.ledger.end({g.id for g in grants}, "released"), "revoked")
            run.ledger.recorder.returned(name, status, failure)
            if failure or status is None:
                connection.send(Failed(type="failed", message=f"the delegate was ended: {failure}"))
            else:
                connection.send(
                    Exited(type="exited", status=status, warnings=[loss] if loss else [])
                )
            connection.close()
            hang_up(caller)
            self._unread.append(caller)

        def start(reply: Fitted) -> None:
            if reply.error or not (connection.is_open and parent.is_running):
                conclude(None, reply.error or "its caller went away")
                return
            own = {key: getattr(request, key) for key in ("command", "environment", "umask")}
            try:
                # Before narrowing, since the child may ask for a part of a renamed directory.
                widest = views.hiding(parent.plan.view, parent.renamed_secrets())
                view = views.narrowed(widest, reply.view, parent.plan.home)
                plan = _sibling(parent.plan, **own, cwd=cwd, streams=request.streams, view=view)
                child = Sandbox(
                    run,
                    parent.handlers,
                    name,
                    plan,
                    parent,
                    connection.send,
                    lambda h: conclude(h.status, h.failure, h.loss),
                )
            except OSError as error:
                conclude(None, f"it could not be started: {error.strerror}")
                return
            connection.on_message = child.signal
            connection.on_close = lambda: child.abandon("`enforcer delegate` went away")
            run.workers.announce(
                grant for grant in grants if grant.id not in run.ledger.state.ended
            )
            child.begin()

        # The witness is the parent's, and lets the view keep the links that the user typed.
        run.planner.survey(
            [Offer(g.selection, g.witness) for g in grants if not g.selectors], start
        )

    def serve(self, request: Serve) -> None:
        run, name = self._run, SERVER_PREFIX + request.name
        main, replied = run.sandboxes.get(MAIN_HOLDER), False

        def reply(error: str | None, streams: Sequence[int] = ()) -> None:
            nonlocal replied
            if not replied:
                replied = True
                run.workers.gateway.send(Serving(id=request.id, error=error), streams)

        def tell(message: Started | Stopped, streams: Sequence[int]) -> None:
            if message["type"] == "started":
                reply(None, streams)

        def ended(server: Sandbox) -> None:
            reply(server.failure or "it ended")
            run.ledger.recorder.returned(name, server.status, server.failure)

        if main is None or not main.is_running:
            reply("the run is ending")
        elif request.name not in main.plan.servers:
            raise OutOfTurn
        elif name in run.sandboxes:
            run.sandboxes[name].abandon("it was started afresh")
            run.loop.later(0.05, lambda: self.serve(request))
        else:
            planned = main.plan.servers[request.name]
            view = functools.reduce(views.widened, run.revealed, planned.view)
            try:
                view = views.hiding(view, main.renamed_secrets())
                plan = _sibling(main.plan, command=planned.command, streams=Streams(), view=view)
                server = Sandbox(run, main.handlers, name, plan, main, tell, ended)
            except OSError as error:
                reply(f"it could not be started: {error.strerror}")
                return
            run.ledger.recorder.delegated(name, request.name)
            state = run.ledger.state
            run.workers.brief(name, (g for g in state.grants.values() if g.id not in state.ended))
            server.begin()

    def dismiss(self, name: str) -> None:
        if server := self._run.sandboxes.get(SERVER_PREFIX + name):
            server.abandon("it was no longer needed")

    def _hand_on(
        self, parent: Sandbox, child: str, texts: list[str], cwd: str, pid: int | None
    ) -> list[Grant]:
        if len(self._delegates) >= MAX_AT_ONCE:
            raise EnforcerError(f"a run can have {MAX_AT_ONCE} delegates at once; wait for one")
        # Their streams stay in flight, and the kernel charges those to all monitors together.
        for caller in [each for each in self._unread if not unread_bytes(each.fileno())]:
            self._unread.remove(caller)
            caller.close()
        if len(self._unread) >= MAX_AT_ONCE:
            raise EnforcerError(f"{MAX_AT_ONCE} callers have not read how their delegates ended")
        if self._started >= MAX_IN_ALL:
            raise EnforcerError(f"a run can start {MAX_IN_ALL} delegates in all")
        if self._handed_on >= MAX_HANDED_ON:
            raise EnforcerError(f"a run can hand on {MAX_HANDED_ON} grants in all")
        if len(texts) > MAX_SELECTIONS:
            raise Malformed(f"a delegate can be given {MAX_SELECTIONS} selections")
        result: list[Grant] | Denial = delegation.TOO_DEEP
        if parent.depth < MAX_DELEGATION_DEPTH:
            wanted = [each for text in texts for each in self._meaning(text, parent.name, cwd)]
            result = self._run.ledger.delegate(parent.name, child, wanted, pid)
        if isinstance(result, Denial):
            raise EnforcerError(f"{result.cause} [{result.code}]\n{result.remedy}")
        return result

    def _meaning(self, text: str, holder: str, cwd: str) -> list[Selection]:
        """The user's own words mean what they came to at launch, with links and indexes."""
        state = self._run.ledger.state
        same = [
            grant
            for grant in state.grants.values()
            if grant.witness.span == text
            and grant.holder == holder
            and grant.id not in state.ended
            and (grant.parent is None or state.grants[grant.parent].holder != holder)
        ]
        if same and cwd == state.origin.cwd:
            found = (grant.selection for grant in listings.in_order(same))
            return list({repr(each.patterns): each for each in found}.values())
        return [parse(text, state.operations, state.origin._replace(cwd=cwd))]


def _sibling(plan: Plan, **changes: object) -> Plan:
    return plan.model_copy(update={"offers": [], "notices": [], "ask": False, **changes})
