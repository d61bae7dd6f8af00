"""Routes each message from the gateway or a broker. Any other message closes the connection."""

from collections.abc import Callable

from enforcer.protocol import messages
from enforcer.protocol.messages import (
    Bound,
    Check,
    Cover,
    Dismiss,
    Failed,
    Finished,
    Model,
    MountFiles,
    Observed,
    Outcome,
    Ready,
    Refused,
    Release,
    Repay,
    Seen,
    Serve,
    Stuck,
    Tally,
    Unusable,
    Verdict,
    WantLogin,
)
from enforcer.protocol.wire import Message
from enforcer.service.monitor import caches, live_mounts, verdicts
from enforcer.service.monitor.approvals import Approvals
from enforcer.service.monitor.event_loop import Connection, OutOfTurn
from enforcer.service.monitor.granting import Granting
from enforcer.service.monitor.listen_hints import ListenHints
from enforcer.service.monitor.live_credentials import LiveCredentials
from enforcer.service.monitor.provenance_hints import ProvenanceHints
from enforcer.service.monitor.sandbox_api import SandboxApi
from enforcer.service.monitor.sandbox_lifecycle import Run, Sandbox
from enforcer.service.monitor.siblings import Siblings


class Dispatcher:
    def __init__(
        self,
        run: Run,
        approvals: Approvals,
        granting: Granting,
        siblings: Siblings,
        hints: ProvenanceHints,
        credentials: LiveCredentials,
    ) -> None:
        self._run = run
        self._approvals = approvals
        self._granting = granting
        self._siblings = siblings
        self._hints = hints
        self._credentials = credentials
        self._listen_hints = ListenHints(run)

    def from_broker(self, sandbox: Sandbox, connection: Connection, raw: Message) -> None:
        match message := messages.FROM_WORKER.validate_python(raw):
            case Check() | Refused() if message.holder != sandbox.name:
                raise OutOfTurn
            case Check(lend_to=str()):
                raise OutOfTurn
            case Cover():
                live_mounts.cover(self._run, sandbox, connection, message)
            case MountFiles():
                live_mounts.mount_files(self._run, sandbox, connection, message)
            case Failed():
                sandbox.abort(message.message)
            case Outcome():
                sandbox.report(message)
            case Bound():
                self._listen_hints.bound(sandbox, message.port)
            case Stuck():
                sandbox.tell_of_stuck_change()
            case Finished():
                sandbox.has_finished = True
                self._run.needs_closing |= message.needs_closing
                for path in message.changed_environments:
                    self._run.ledger.recorder.summary.alert(caches.changed_in_layer(path))
                for repair, path in message.dangling.items():
                    self._run.ledger.recorder.summary.alert(caches.dangling(path, repair))
                self._run.ledger.recorder.summary.discarded(message.discarded)
            case _:
                self._from_any_worker(connection, message)

    def from_gateway(self, raw: Message) -> None:
        run, connection = self._run, self._run.workers.gateway
        match message := messages.FROM_WORKER.validate_python(raw):
            case Observed():
                grants = run.ledger.observe(message.lease, message.records)
                run.workers.announce(grants)
                verdicts.send(run, connection, Verdict(id=message.id), wait=bool(grants))
            case WantLogin():
                self._credentials.want(message)
            case Seen():
                self._hints.results.add(message.tool, message.text)
            case Unusable():
                self._granting.revoke_unusable(message.grant, message.message)
            case Serve():
                self._siblings.serve(message)
            case Dismiss():
                self._siblings.dismiss(message.name)
            case Repay():
                named = filter(None, map(run.ledger.state.grants.get, message.loans))
                loans = {grant.id for grant in named if grant.is_loan}
                run.workers.cut_off(run.ledger.end(loans, "released"), "revoked")
            case Failed():
                run.abort(message.message)
            case _:
                self._from_any_worker(connection, message)

    def serve_api(self, sandbox: Sandbox, listener: int) -> Callable[[], None]:
        parts = self._approvals, self._siblings, self._hints, self._listen_hints
        return SandboxApi(self._run, sandbox, listener, *parts).close

    def _from_any_worker(self, connection: Connection, message: Model) -> None:
        ledger = self._run.ledger
        match message:
            case Check():
                if not self._approvals.hold(connection, message):
                    verdicts.answer(self._run, connection, message)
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
                self._run.workers.ready(connection, message)
            case _:
                raise OutOfTurn
