"""Credentials that come during a run, by `enforcer credential` or by the answer to a question.

The planner reads a secret and the gateway fetches it from there. The monitor learns only its name.
"""

import math
from collections.abc import Callable
from functools import partial, reduce

from enforcer import clock, logs
from enforcer.authority.denials import Denial
from enforcer.authority.sources import Witness
from enforcer.authority.state import MAIN_HOLDER
from enforcer.journal.chain import JournalError
from enforcer.protocol.messages import CredentialAdded, Verdict, WantLogin
from enforcer.protocol.plan import Plan
from enforcer.protocol.planner import CredentialTaken
from enforcer.service.monitor import question_text, views
from enforcer.service.monitor.approvals import MAX_WAITING, Approvals, Consent
from enforcer.service.monitor.granting import Done, Granting, Result
from enforcer.service.monitor.sandbox_lifecycle import Run
from enforcer.text import quoted

# One push is several requests, so "once" is a short time.
ONCE_SECONDS = 600

Added = Callable[[CredentialTaken], None]


class LiveCredentials:
    def __init__(self, run: Run, plan: Plan, granting: Granting, approvals: Approvals) -> None:
        self._run = run
        self._plan = plan
        self._granting = granting
        self._approvals = approvals
        self._until: dict[str, float] = {}
        self._waiting: dict[str, list[WantLogin]] = {}

    def add(self, source: int, witness: Witness, done: Added) -> None:
        """`source` is the command's own socket, which only the planner reads."""

        def added(taken: CredentialTaken) -> None:
            done(taken)
            if not taken.error:
                self._approvals.settle(_selection(taken.name))

        self._run.planner.take_credential(source, partial(self._on_taken, witness, None, added))

    def want(self, request: WantLogin) -> None:
        """Replies at once, unless the user is asked."""
        scope = request.scope
        if clock.now() < self._until.get(scope, 0):  # it came while the request was under way
            self._reply(request, allowed=request.can_go_on)
            return
        may_ask = request.can_go_on and request.holder == MAIN_HOLDER
        is_asked = may_ask and (scope in self._waiting or self._ask(request))
        if is_asked and len(self._waiting[scope]) < MAX_WAITING:
            self._waiting[scope].append(request)
        else:
            self._reply(request, allowed=False)

    def _ask(self, request: WantLogin) -> bool:
        scope, waiting = request.scope, list[WantLogin]()

        def give(is_once: bool, witness: Witness, done: Done) -> None:
            def added(taken: CredentialTaken) -> None:
                done(Result(notices=taken.notices, error=taken.error))

            ttl = ONCE_SECONDS if is_once else None
            self._run.planner.take_credential(scope, partial(self._on_taken, witness, ttl, added))

        def release(allowed: bool) -> None:
            for each in self._waiting.pop(scope):
                self._reply(each, allowed=allowed)

        process = self._run.ledger.recorder.process(request.pid)
        lines = question_text.login_lines(request, process, self._run.id, ONCE_SECONDS)
        consent = Consent(give, release, lambda: [each.pid for each in waiting])
        is_asked = self._approvals.ask_for(
            consent, _selection(scope), request.operation, lines, process
        )
        if is_asked:
            self._waiting[scope] = waiting
        return is_asked

    def _reply(self, request: WantLogin, *, allowed: bool) -> None:
        denial = None if allowed else _missing(request, self._run.id)
        self._run.workers.gateway.send(Verdict(id=request.id, denial=denial))

    def _on_taken(
        self, witness: Witness, ttl: float | None, done: Added, taken: CredentialTaken
    ) -> None:
        # Later grants hide its files, but one that is under way may have been planned before.
        self._granting.when_settled(lambda: self._admit(taken, witness, ttl, done))

    def _admit(
        self, taken: CredentialTaken, witness: Witness, ttl: float | None, done: Added
    ) -> None:
        run = self._run
        error = taken.error or self._exposure(taken)
        if not error:
            witness = witness._replace(span=f"{taken.name}={taken.source}")
            try:
                run.ledger.recorder.credential(taken.name, taken.origin, ttl, witness)
            except JournalError as problem:
                error = str(problem)
        if error:
            done(taken.model_copy(update={"error": error}))
            return
        logs.info("credential added", channel=witness.channel)
        expires = None if ttl is None else clock.now() + ttl
        self._until[taken.name] = expires or math.inf
        run.workers.gateway.send(
            CredentialAdded(scope=taken.name, number=taken.id, expires=expires)
        )
        run.workers.sync(lambda: done(taken))

    def _exposure(self, taken: CredentialTaken) -> str | None:
        run, plan = self._run, self._plan
        if MAIN_HOLDER not in run.sandboxes:
            return "the run is ending"
        # A delegate sees no more than its parent. A server may not have started yet.
        servers = (reduce(views.widened, run.revealed, each.view) for each in plan.servers.values())
        for view in (run.sandboxes[MAIN_HOLDER].plan.view, *servers):
            for file in taken.files:
                if views.sight(view, file, plan.home) == "seen":
                    return (
                        f"the run can already read {quoted(file)}, which holds that secret; use "
                        "another, kept out of its sight, or start the run with --credential"
                    )
        return None


def _selection(scope: str) -> str:
    return f"credential {scope}=login"


def _missing(request: WantLogin, run: str) -> Denial:
    name = request.scope
    return Denial(
        "no-credential",
        f"{request.host} wants a login, and this run has none for it",
        f"the user can add theirs with `enforcer credential {run} {name}=login`, or start the "
        f"run with --credential {name}=login or --credential {name}=env:VARIABLE",
    )
