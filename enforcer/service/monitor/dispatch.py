"""Routes each message from the gateway or a broker. Any other message closes the connection."""

from enforcer.protocol import messages
from enforcer.protocol.messages import (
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
)
from enforcer.protocol.wire import Message
from enforcer.service.monitor import live_mounts
from enforcer.service.monitor.approvals import Approvals
from enforcer.service.monitor.event_loop import Line, OutOfTurn
from enforcer.service.monitor.granting import Granting
from enforcer.service.monitor.provenance_hints import ProvenanceHints
from enforcer.service.monitor.sandbox_lifecycle import Holder, Run
from enforcer.service.monitor.siblings import Siblings


class Dispatcher:
    def __init__(
        self,
        run: Run,
        approvals: Approvals,
        granting: Granting,
        siblings: Siblings,
        hints: ProvenanceHints,
    ) -> None:
        self._run = run
        self._approvals = approvals
        self._granting = granting
        self._siblings = siblings
        self._hints = hints

    def from_broker(self, holder: Holder, line: Line, raw: Message) -> None:
        match message := _parse(raw):
            case Check() | Refused() if message.holder != holder.name:
                raise OutOfTurn
            case Check(lend_to=str()):
                raise OutOfTurn
            case Cover():
                live_mounts.cover(self._run, holder, line, message)
            case MountFiles():
                live_mounts.mount_files(self._run, holder, line, message)
            case Failed():
                holder.abort(message.message)
            case Outcome():
                holder.report(message)
            case Stuck():
                holder.tell_of_stuck_change()
            case Finished():
                holder.has_finished = True
            case _:
                self._from_any_worker(line, message)

    def from_gateway(self, raw: Message) -> None:
        run, line = self._run, self._run.workers.gateway
        match message := _parse(raw):
            case Observed():
                grants = run.ledger.observe(message.lease, message.records)
                run.workers.announce(grants)
                self._send(line, Verdict(id=message.id), wait=bool(grants))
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
                self._from_any_worker(line, message)

    def check(self, line: Line, check: Check) -> None:
        if self._approvals.hold(line, check):
            return
        verdict = self._run.ledger.check(check)
        if verdict.loans:
            self._run.workers.announce(self._run.ledger.state.grants[i] for i in verdict.loans)
        self._send(line, verdict, wait=bool(verdict.loans))

    def _send(self, line: Line, verdict: Verdict, *, wait: bool) -> None:
        """With `wait`, the verdict is sent only once the workers have the grants that it added."""
        if wait:
            self._run.workers.sync(lambda: line.send(verdict.model_dump()))
        else:
            line.send(verdict.model_dump())

    def _from_any_worker(self, line: Line, message: Model) -> None:
        ledger = self._run.ledger
        match message:
            case Check():
                self.check(line, message)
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
                self._run.workers.ready(line, message)
            case _:
                raise OutOfTurn


def _parse(raw: Message) -> Model:
    message: Model = messages.FROM_WORKER.validate_python(raw)
    return message
