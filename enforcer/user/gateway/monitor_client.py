"""The gateway's side of the monitor: verdicts, and the tasks that depend on each grant."""

import asyncio
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.errors import EnforcerError
from enforcer.protocol.http import Records
from enforcer.protocol.messages import (
    MAX_EFFECTS,
    Check,
    Model,
    Observed,
    Outcome,
    Permit,
    Refused,
    Release,
    Repay,
    Serve,
    Serving,
    Verdict,
    WantLogin,
)
from enforcer.protocol.wire import SMALL

Step = Literal["use", "reserve", "preview"]

# The monitor ends the run over a longer message, so one request must never make one.
MAX_EFFECT_BYTES = SMALL // 2
_LONGEST_TEXT = 2048
_LONGEST_NAME = 200
_ENDPOINT = KINDS["endpoint"]
_TOO_LARGE = Denial(
    "request-too-large",
    f"the request has more than {MAX_EFFECTS} effects, or {MAX_EFFECT_BYTES} bytes of fields",
    "split it into smaller ones",
)


class Denied(Exception):
    """The answer is no, and it is journalled already."""

    def __init__(self, denial: Denial, effect: int = 0) -> None:
        super().__init__(denial.cause)
        self.denial = denial
        self.effect = effect


class MonitorClient:
    def __init__(self, send: Callable[[Model], None]) -> None:
        self.send = send
        self._ids = itertools.count(1)
        self._waiting: dict[int, tuple[bool, asyncio.Future[Verdict]]] = {}
        self._grants: dict[str, list[Grant]] = defaultdict(list)
        self._views: dict[tuple[str, bool], tuple[Grant, ...]] = {}
        self._endpoints: dict[tuple[str, str], list[Grant]] = defaultdict(list)
        self._serving: dict[int, asyncio.Future[list[int]]] = {}
        self._ended: set[str] = set()
        self._active: dict[str, set[asyncio.Task[object]]] = defaultdict(set)

    def add(self, grant: Grant) -> None:
        if grant.operation not in ("read", "write", "device", "listen"):
            self._grants[grant.holder].append(grant)
            self._views.clear()
        if grant.operation == "connect":
            self._endpoints[grant.holder, _ENDPOINT.key(grant.patterns["endpoint"])].append(grant)

    def end(self, grants: Iterable[str]) -> None:
        for grant in grants:
            self._ended.add(grant)
            for task in self._active.get(grant, ()):
                task.cancel()
        self._views.clear()

    def grants(self, holder: str, *, live: bool) -> Sequence[Grant]:
        """The holder's network grants. It is the same object until a grant comes or ends."""
        if (holder, live) not in self._views:
            self._views[holder, live] = tuple(
                grant for grant in self._grants[holder] if not (live and grant.id in self._ended)
            )
        return self._views[holder, live]

    def has_endpoint(self, holder: str, endpoint: str, *, live: bool = False) -> bool:
        """Whether a `connect` grant covers the endpoint. This allows nothing."""
        return any(
            _ENDPOINT.covers(grant.patterns["endpoint"], endpoint)
            and not (live and grant.id in self._ended)
            for key in _ENDPOINT.keys(endpoint)
            for grant in self._endpoints.get((holder, key), ())
        )

    async def verdict(self, check: Check) -> Verdict:
        """Raises Denied."""
        verdict = await self.ask(check)
        if verdict.denial:
            raise Denied(verdict.denial, verdict.denied_effect)
        if check.step != "preview" and len(verdict.permits) != len(check.effects):
            raise Denied(Denial("no-verdict", "the monitor gave no permit", "try again"))
        return verdict

    async def ask(self, question: Check | Observed | WantLogin) -> Verdict:
        """There is no time limit, for the monitor may be asking the user."""
        answer: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        reserves = isinstance(question, Check) and question.step == "reserve"
        self._waiting[question.id] = reserves, answer
        self.send(question)
        return await answer

    def decide(self, verdict: Verdict) -> None:
        reserves, answer = self._waiting.pop(verdict.id)
        if not answer.cancelled():
            answer.set_result(verdict)
        elif reserves and verdict.permits:
            self.send(Release(leases=[permit.lease for permit in verdict.permits]))
        elif verdict.loans:
            self.send(Repay(loans=verdict.loans))

    async def serve(self, name: str) -> list[int]:
        """Have an MCP server started. The caller owns its three streams. Raises EnforcerError."""
        number = self.next_id()
        self._serving[number] = asyncio.get_running_loop().create_future()
        self.send(Serve(id=number, name=name))
        return await self._serving[number]

    def serving(self, reply: Serving, streams: list[int]) -> None:
        answer = self._serving.pop(reply.id)
        if answer.cancelled():
            for stream in streams:
                os.close(stream)
        elif reply.error is None:
            answer.set_result(streams)
        else:
            answer.set_exception(EnforcerError(reply.error))

    def next_id(self) -> int:
        return next(self._ids)

    @contextmanager
    def cancelled_with(self, grants: Collection[str]) -> Iterator[None]:
        """Cancel the current task if one of these grants ends meanwhile."""
        task = asyncio.current_task()
        if task is None or not self._ended.isdisjoint(grants):
            raise asyncio.CancelledError
        for grant in grants:
            self._active[grant].add(task)
        try:
            yield
        finally:
            for grant in grants:
                self._active[grant].discard(task)


class Actor:
    """Whose effects these are: a sandbox and, where it is known, a process in it."""

    def __init__(self, monitor: MonitorClient, holder: str, pid: int | None = None) -> None:
        self.monitor = monitor
        self.holder = holder
        self.pid = pid

    @property
    def grants(self) -> Sequence[Grant]:
        return self.monitor.grants(self.holder, live=False)

    @property
    def live_grants(self) -> Sequence[Grant]:
        return self.monitor.grants(self.holder, live=True)

    def has_connect_grant(self, endpoint: str) -> bool:
        return self.monitor.has_endpoint(self.holder, endpoint, live=True)

    async def check(
        self,
        step: Step,
        effects: list[Effect],
        reserved: Iterable[Permit] = (),
        leads_to: str | None = None,
    ) -> list[Permit]:
        return (await self.verdict(step, effects, reserved, leads_to=leads_to)).permits

    async def verdict(
        self,
        step: Step,
        effects: list[Effect],
        reserved: Iterable[Permit] = (),
        lend_to: str | None = None,
        leads_to: str | None = None,
    ) -> Verdict:
        """Raises Denied."""
        if len(effects) > MAX_EFFECTS or len(json.dumps(effects)) > MAX_EFFECT_BYTES:
            self.refused(effects[0], _TOO_LARGE)
            raise Denied(_TOO_LARGE)
        return await self.monitor.verdict(
            Check(
                id=self.monitor.next_id(),
                step=step,
                effects=effects,
                leases=[permit.lease for permit in reserved],
                holder=self.holder,
                pid=self.pid,
                lend_to=lend_to,
                leads_to=leads_to if leads_to and len(leads_to) <= _LONGEST_TEXT else None,
            )
        )

    @contextmanager
    def preparing(self, reserved: Sequence[Permit]) -> Iterator[None]:
        """If this fails then nothing was sent, so the budget goes back."""
        try:
            with self.acting(reserved):
                yield
        except BaseException:
            self.release(reserved)
            raise

    def release(self, reserved: Sequence[Permit]) -> None:
        if reserved:
            self.monitor.send(Release(leases=[permit.lease for permit in reserved]))

    async def observed(self, permit: Permit, records: Records) -> None:
        """Returns once any grants that these results select are in force."""
        monitor = self.monitor
        await monitor.ask(Observed(id=monitor.next_id(), lease=permit.lease, records=records))

    async def want_login(
        self, scope: str, host: str, operation: str, *, can_go_on: bool
    ) -> Denial | None:
        """None once the user has added one. A denial is not yet journalled."""
        request = WantLogin(
            id=self.monitor.next_id(),
            scope=scope,
            host=host,
            operation=operation[:_LONGEST_NAME],
            holder=self.holder,
            pid=self.pid,
            can_go_on=can_go_on,
        )
        return (await self.monitor.ask(request)).denial

    @contextmanager
    def acting(self, permits: Iterable[Permit]) -> Iterator[None]:
        with self.monitor.cancelled_with({permit.grant for permit in permits}):
            yield

    def refused(self, effect: Effect, denial: Denial) -> None:
        fields = {name: value[:_LONGEST_TEXT] for name, value in effect.fields.items()}
        effect = effect._replace(fields=fields)
        denial = denial._replace(cause=denial.cause[:_LONGEST_TEXT])
        self.monitor.send(Refused(effect=effect, denial=denial, holder=self.holder, pid=self.pid))

    def failed(
        self, effect: Effect, reason: str, event: Literal["failed", "cut-off"] = "failed"
    ) -> None:
        detail: dict[str, str | int] = {"reason": reason}
        self.monitor.send(Outcome(event=event, effect=effect, detail=detail, pid=self.pid))

    def reached(
        self,
        event: Literal["looked-up", "downloaded"],
        effect: Effect,
        url: str,
        lease: str | None = None,
    ) -> None:
        """Journal an address that the effect's own fields do not show."""
        detail: dict[str, str | int] = {"url": url[:_LONGEST_TEXT]}
        self.monitor.send(
            Outcome(event=event, effect=effect, lease=lease, detail=detail, pid=self.pid)
        )


def connecting(endpoint: str) -> Effect:
    return Effect("connect", {"endpoint": endpoint})
