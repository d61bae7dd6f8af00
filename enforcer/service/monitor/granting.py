"""Grants and revokes during a run. Each change is in force before it is reported as done."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from enforcer import clock, logs
from enforcer.authority import denials, grants
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.path import fixed_prefix
from enforcer.authority.selections import MAX_LENGTH, Selection
from enforcer.authority.sources import Witness
from enforcer.authority.state import MAIN_HOLDER, SERVER_PREFIX, Grant, State
from enforcer.journal.chain import JournalError
from enforcer.protocol.plan import Offer, View
from enforcer.protocol.planner import Fitted
from enforcer.service.monitor import live_mounts
from enforcer.service.monitor.sandbox_lifecycle import Run, Sandbox
from enforcer.text import quoted

MAX_QUEUED = 256
# An approval of one of these can widen the view.
WIDENS_VIEW = ("write", "connect")
_RUN_ENDING = "the run is ending"
_READ_STAYS = "what a `read` or a `device` has shown stays visible until the run ends"


class Result(NamedTuple):
    grants: Sequence[Grant] = ()
    notices: Sequence[str] = ()
    error: str | None = None


Done = Callable[[Result], None]


class _Job(NamedTuple):
    witness: Witness
    cwd: str
    exactly: Selection | None
    done: Done


class Granting:
    def __init__(self, run: Run) -> None:
        self._run = run
        # One at a time, since each is planned against the view that the last one left.
        self._queue: deque[_Job] = deque()
        self._after_current: list[Callable[[], None]] = []
        self._unusable: dict[str, str] = {}

    def grant(self, witness: Witness, cwd: str, done: Done) -> None:
        """`witness.span` is the text of the selection."""
        if len(witness.span) > MAX_LENGTH:
            done(Result(error=f"a selection is longer than {MAX_LENGTH} characters"))
        else:
            self._enqueue(_Job(witness, cwd, None, done))

    def approve(self, selection: Selection, witness: Witness, done: Done) -> None:
        """Grants exactly this selection. It fails if the path now resolves to another one."""
        # The planner opens only a port that it has been told of.
        if selection.operation in (*WIDENS_VIEW, "listen"):
            self._enqueue(_Job(witness, "/", selection, done))
        else:
            self._admit([Offer(selection, witness)], (), done)

    def when_settled(self, then: Callable[[], None]) -> None:
        """Once the grant that is under way, if any, is in force or has failed."""
        if self._queue:
            self._after_current.append(then)
        else:
            then()

    def revoke(self, name: str | None, uid: int, done: Done) -> None:
        """`name` is a grant, a lease or a holder. None revokes all that can be."""
        ledger, state = self._run.ledger, self._run.ledger.state
        if name and name in state.leases:
            ledger.drop(state.leases[name], "revoked", uid=uid)
            done(Result(notices=[f"revoked lease {name}; its grant stands"]))
            return
        named = [each for each in state.grants.values() if name in (None, each.id, each.holder)]
        ids = {grant.id for grant in named if grant.operation not in ("read", "device")}
        if name and not named:
            done(Result(error=f"the run has no grant, open lease or holder {quoted(name)}"))
        elif name and not ids:
            done(Result(error=_READ_STAYS))
        else:
            ended = ledger.end(ids, "revoked", uid=uid)
            logs.info("revoked", grants=len(ended))
            notices = [_READ_STAYS] if len(ids) < len(named) else []
            self._run.workers.cut_off(
                ended, "revoked", lambda more: done(Result(ended, notices + more))
            )

    def revoke_unusable(self, grant: str, why: str) -> None:
        main = self._run.sandboxes.get(MAIN_HOLDER)
        if main and not main.is_running:
            main.abandon(why)
        self._unusable[grant] = why
        self._run.workers.cut_off(self._run.ledger.end({grant}, "revoked", reason=why), "revoked")

    def _enqueue(self, job: _Job) -> None:
        if len(self._queue) >= MAX_QUEUED:
            job.done(Result(error=f"{MAX_QUEUED} other grants are still waiting their turn"))
            return
        self._queue.append(job)
        if len(self._queue) == 1:
            self._start(job)

    def _start(self, job: _Job) -> None:
        run, main = self._run, self._run.sandboxes.get(MAIN_HOLDER)
        if main is None or not main.is_running:
            self._finish(job, Result(error=_RUN_ENDING))
            return
        writable = _ever_writable(run.ledger.state)
        run.planner.resolve(
            job.witness, job.cwd, main.plan.view, writable, partial(self._on_planned, job)
        )

    def _finish(self, job: _Job, result: Result) -> None:
        self._queue.popleft()
        if self._queue:
            following = self._queue[0]
            self._run.loop.later(0, lambda: self._start(following))
        waiting, self._after_current = self._after_current, []
        for then in waiting:
            then()
        job.done(result)

    def _on_planned(self, job: _Job, reply: Fitted) -> None:
        offers, error = reply.offers[: 1 if job.exactly else None], reply.error
        if not error and job.exactly and [each.selection for each in offers] != [job.exactly]:
            error = "on the host, that path leads somewhere else"
        if error := error or self._admission_error(offers):
            self._finish(job, Result(error=error))
            return
        run, servers = self._run, list[Sandbox]()

        def shown_to_main(error: str | None) -> None:
            if error:
                self._finish(job, Result(error=error))
                return
            run.revealed.append(reply.view)
            # An MCP server works on the agent's files, so it keeps the same view.
            servers.extend(h for name, h in run.sandboxes.items() if name.startswith(SERVER_PREFIX))
            reveal_next()

        def shown_to_server(error: str | None) -> None:
            server = servers.pop()
            if error:
                server.abandon(error)  # it is started afresh, with the new view, when next called
            reveal_next()

        def reveal_next() -> None:
            if servers:
                self._reveal(servers[-1], reply.view, shown_to_server)
            else:
                self._admit(offers, reply.notices, lambda result: self._finish(job, result))

        if MAIN_HOLDER not in run.sandboxes:
            self._finish(job, Result(error=_RUN_ENDING))
        elif reply.view == View():
            reveal_next()
        else:
            self._reveal(run.sandboxes[MAIN_HOLDER], reply.view, shown_to_main)

    def _admission_error(self, offers: list[Offer]) -> str | None:
        """Why the offers cannot be granted. Checked first, since a mount cannot be taken back."""
        state = self._run.ledger.state
        try:
            for selection, witness in offers:
                state, _ = grants.admit(state, selection, witness, clock.now())
        except Malformed as error:
            return str(error)
        return None

    def _reveal(self, sandbox: Sandbox, added: View, then: live_mounts.Then) -> None:
        if sandbox.is_running:
            live_mounts.reveal(self._run, sandbox, added, then)
        else:
            then(_RUN_ENDING)

    def _admit(self, offers: list[Offer], notices: Sequence[str], done: Done) -> None:
        run = self._run
        try:
            admitted = [grant for offer in offers for grant in run.ledger.admit(*offer)]
        except Malformed as error:
            done(Result(error=str(error)))
            return
        except JournalError as error:
            # Something may be visible by now that the journal does not know of.
            run.abort(str(error))
            done(Result(error=str(error)))
            return

        named = (offer.selection.operation for offer in offers)
        notices = [*notices, *denials.workflow_warnings(run.ledger.state, named)]

        def report() -> None:
            failures = [self._unusable.pop(g.id) for g in admitted if g.id in self._unusable]
            done(Result(error=failures[0]) if failures else Result(admitted, notices))

        logs.info("granted", grants=len(admitted), channel=offers[0].witness.channel)
        run.workers.announce(admitted)
        run.workers.sync(report)


def _ever_writable(state: State) -> list[str]:
    """The paths where the run could have planted a symlink, including by a counted save."""
    places = {
        state.project if grant.selectors else fixed_prefix(grant.patterns["path"])
        for grant in state.grants.values()
        if grant.operation == "write" and grant.parent is None
    }
    return sorted(filter(None, places))
