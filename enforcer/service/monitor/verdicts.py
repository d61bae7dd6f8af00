"""Answers a Check from the ledger."""

from enforcer.protocol.messages import Check, Verdict
from enforcer.service.monitor.event_loop import Connection
from enforcer.service.monitor.sandbox_lifecycle import Run


def answer(run: Run, connection: Connection, check: Check) -> None:
    verdict = run.ledger.check(check)
    if verdict.loans:
        run.workers.announce(run.ledger.state.grants[loan] for loan in verdict.loans)
    send(run, connection, verdict, wait=bool(verdict.loans))


def send(run: Run, connection: Connection, verdict: Verdict, *, wait: bool) -> None:
    """`wait`: until the workers know the grants that it has led to."""
    if wait:
        run.workers.sync(lambda: connection.send(verdict))
    else:
        connection.send(verdict)
