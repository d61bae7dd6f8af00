"""The checker, for your own agent loop. Nothing else in the package is public.

A value's source is decided by how it is passed in: `Guard(operations)` is the schema, `workflow=`
the workflow, `grant` the user, and `observe` and the arguments of a call are the runtime.
"""

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from enforcer import clock
from enforcer.authority import checker, grants, leases, observations
from enforcer.authority.codes import Code
from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Malformed, Origin
from enforcer.authority.operations import Effect, Operation
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import MAIN_HOLDER, Call, State
from enforcer.authority.toolcalls import effects_of
from enforcer.config import results
from enforcer.config.operations import OperationSchema, to_operations
from enforcer.config.workflow import WorkflowSection
from enforcer.errors import EnforcerError
from enforcer.inside import monitor_client, previews
from enforcer.integrations.registry import agent_operations, all_schemas
from enforcer.protocol import sandbox
from enforcer.protocol.plan import Offer
from enforcer.text import printable
from enforcer.user.lib.planning import offers
from enforcer.user.lib.planning.workflows import from_profile

__all__ = ["Guard", "Permit", "Refused", "Run"]


class Refused(Exception):
    """Match on `code`. `selection`, if any, is what the user could grant to allow the call."""

    def __init__(self, code: Code, cause: str, selection: str | None = None) -> None:
        super().__init__(code, cause, selection)
        self.code: str = code  # the monitor of another version may have other codes
        self.cause = cause
        self.selection = selection

    def __str__(self) -> str:
        return self.cause


@dataclass(frozen=True)
class Permit:
    """An allowed call. Hand it to `observe` with the call's result."""

    operation: str
    _calls: tuple[Call | None, ...] = field(default=(), repr=False)


class Guard:
    """A checker in this process. It confines nothing: ask it before each call that you make."""

    def __init__(
        self,
        operations: Iterable[Mapping[str, Any]] = (),
        *,
        workflow: Mapping[str, Any] | None = None,
    ) -> None:
        """Both are tables as in a profile. Raises ValueError."""
        own = [OperationSchema.model_validate(table) for table in operations]
        try:
            schemas = all_schemas(own)
            known = to_operations(schemas)
            section = WorkflowSection.model_validate(workflow or {})
            workflows = tuple(from_profile(section, "Guard()", known, agent_operations(own)))
        except Malformed as error:
            raise ValueError(str(error)) from error
        origin = _origin()
        self._state = State(known, origin, workflows=workflows, project=origin.cwd)
        self._paths = {each.name: {r.name: r.path for r in each.results} for each in schemas}
        self._lock = threading.Lock()

    def grant(self, selection: str) -> None:
        """Add a grant from the user. Never pass what a model or a tool wrote. Raises ValueError."""
        witness = Witness(Source.USER, "api", "Guard.grant", selection)
        with self._lock:
            state = self._state
            try:
                for offer in _accept(selection, witness, state):
                    state, _ = grants.admit(state, offer.selection, witness, clock.now())
            except Malformed as error:
                raise ValueError(str(error)) from error
            self._state = state

    def request(self, selection: str) -> str:
        """Reserve uses under a grant for the next calls that fit. Returns the lease's id."""
        witness = Witness(Source.RUNTIME, "api", "Guard.request", selection)
        with self._lock:
            try:
                wanted = _accept(selection, witness, self._state)[0].selection
            except Malformed as error:
                raise Refused("malformed", str(error)) from error
            now = self._expire()
            found = leases.request(self._state, wanted, MAIN_HOLDER, now)
            if isinstance(found, Denial):
                raise Refused(found.code, found.cause, found.selection)
            self._state, lease = found
            return lease.id

    def check(self, operation: str, arguments: Mapping[str, object]) -> Permit:
        """Spend what the call needs, or raise Refused and spend nothing."""
        with self._lock:
            now, state, used = self._expire(), self._state, []
            for effect in _effects(operation, arguments, state.operations, state.origin):
                attempt = checker.attempt(state, effect, None, MAIN_HOLDER, now)
                if isinstance(attempt, Denial):
                    more = attempt.selection and previews.one_more_use(
                        attempt.code, attempt.selection
                    )
                    raise Refused(attempt.code, attempt.cause, more)
                state = attempt.state
                used.append(attempt.lease.id)
            self._state = state
            return Permit(operation, tuple(map(state.calls.get, used)))

    def observe(self, permit: Permit, result: object) -> None:
        """Take a successful call's result, as JSON data. Only its declared results count."""
        with self._lock:
            # One answer to a list of arguments counts only if a selector was about them all.
            is_clear = len({call and call.awaited_by for call in permit._calls}) == 1
            for call in permit._calls:
                if call and self._state.calls.get(call.lease.id) is call:
                    paths = {name: self._paths[permit.operation][name] for name in call.wanted}
                    records = results.extract(result, paths) if is_clear else []
                    seen = observations.observe(self._state, call.lease.id, records, clock.now())
                    self._state = seen.state

    def _expire(self) -> float:
        now = clock.now()
        for lease in self._state.leases.values():
            if lease.expires <= now:
                self._state = leases.release(self._state, lease)
        return now


class Run:
    """The `enforcer run` that this process is in. It has no `grant`: only the user can grant.

    Every method raises ConnectionError outside a run.
    """

    def __init__(self) -> None:
        self._operations = to_operations(all_schemas())
        _ask({"type": "leases"})

    def request(self, selection: str) -> str:
        """Reserve uses under a grant for the next effects that fit. Returns the lease's id."""
        reply = _ask({"type": "lease-request", "selection": selection, "cwd": os.getcwd()})
        if "denied" in reply:
            raise _refusal(reply["denied"])
        return reply["lease"]["id"]

    def check(self, operation: str, arguments: Mapping[str, object]) -> Permit:
        """Raise Refused unless a grant covers the call. The effect itself spends the use."""
        for effect in _effects(operation, arguments, self._operations, _origin()):
            if denial := previews.refusal(operation, effect.fields, _ask):
                raise _refusal(denial, denial["seen_in"])
        return Permit(operation)

    def observe(self, permit: Permit, result: object) -> None:
        """Report a result, so that a refusal can say where a value came from. It allows nothing."""
        previews.observe("result", permit.operation, str(result), _ask)


def _origin() -> Origin:
    return Origin(os.getcwd(), os.path.realpath(os.path.expanduser("~")))


def _accept(text: str, witness: Witness, state: State) -> list[Offer]:
    return offers.resolve_selection(
        text, witness, state.operations, state.origin, state.project, ()
    )


def _effects(
    name: str, arguments: Mapping[str, object], known: Mapping[str, Operation], origin: Origin
) -> list[Effect]:
    try:
        return effects_of(name, known.get(name), arguments, origin)
    except Malformed as error:
        raise Refused("malformed", f"{name!a}: {error}") from error


def _refusal(denial: sandbox.Explanation, seen_in: str | None = None) -> Refused:
    cause = denial["cause"] + (f" (first seen in {printable(seen_in)})" if seen_in else "")
    return Refused(denial["code"], cause, denial["selection"])


def _connect_and_ask(request: sandbox.Request) -> Any:
    try:
        monitor = monitor_client.connect()
    except EnforcerError as error:
        raise ConnectionError("Run works only inside `enforcer run`") from error
    try:
        return monitor_client.exchange(monitor, request)
    except EnforcerError as error:
        raise ConnectionError(str(error)) from error
    finally:
        monitor.close()


_ask: sandbox.Ask = _connect_and_ask
