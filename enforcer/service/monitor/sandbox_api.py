"""What a process inside the run may ask the monitor. It can narrow and look, never grant."""

import re
import socket
from collections.abc import Iterator
from functools import partial
from typing import Literal

from pydantic import Field

from enforcer import clock
from enforcer.authority import checker, leases
from enforcer.authority.denials import Denial, for_holder
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.operations import Effect
from enforcer.authority.selections import Selection, parse
from enforcer.authority.state import Lease, State
from enforcer.journal.events import INIT_NAME
from enforcer.protocol import sandbox as protocol
from enforcer.protocol.messages import Directory, Model, one_of
from enforcer.protocol.processes import ProcessInfo
from enforcer.protocol.wire import MAX_FROM_SANDBOX, Channel, Message
from enforcer.service.monitor import listings, suggestions
from enforcer.service.monitor.approvals import Approvals
from enforcer.service.monitor.event_loop import Connection
from enforcer.service.monitor.listen_hints import ListenHints
from enforcer.service.monitor.listings import ListGrants, ListRefusals
from enforcer.service.monitor.provenance_hints import ProvenanceHints
from enforcer.service.monitor.sandbox_lifecycle import Run, Sandbox
from enforcer.service.monitor.siblings import Delegate, Siblings
from enforcer.service.monitor.view_hints import ViewHints

# With every delegate's, they stay within the monitor's 1,024 descriptors.
MAX_CONNECTIONS = 64
MAX_SIBLING_CONNECTIONS = 16
_GO_BETWEENS = ("sh", "dash", "bash", "zsh", "enforcer", INIT_NAME)
_MAX_FIELDS = 64
_MAX_MISSED = 16
_MAX_FIELD_TEXT = 16_384


class About(Model):
    type: Literal["run"]


class LeaseRequest(Model):
    type: Literal["lease-request"]
    selection: str
    cwd: Directory


class Preview(Model):
    """Of an effect, or else of a selection."""

    type: Literal["preview"]
    operation: str = ""
    fields: dict[str, str] = Field(default={}, max_length=_MAX_FIELDS)
    protected_by: str | None = None
    holds: bool = False  # in a standing tree, the write would be held and not refused
    selection: str | None = None
    cwd: Directory = "/"
    final: bool = False  # the caller will give up on a denial, so the journal should have it


class RefusalsSince(Model):
    type: Literal["refusals-since"]
    cursor: int | None = None  # None: since the last such request, for hooks, which keep no state


class Observed(Model):
    type: Literal["observed"]
    kind: Literal["prompt", "result"] = "result"
    tool: str = ""
    text: str


class Missed(Model):
    type: Literal["missed"]
    failed: list[Directory] = Field(max_length=_MAX_MISSED)
    suspected: list[Directory] = Field(max_length=_MAX_MISSED)
    listed: list[Directory] = Field(max_length=_MAX_MISSED)


class NewServers(Model):
    type: Literal["new-servers"]


_REQUEST = one_of(
    About
    | LeaseRequest
    | Preview
    | ListGrants
    | ListRefusals
    | RefusalsSince
    | Observed
    | Missed
    | NewServers
    | Delegate
)


class SandboxApi:
    """One sandbox's socket. Whoever can reach it is that holder."""

    def __init__(
        self,
        run: Run,
        sandbox: Sandbox,
        listener: int,
        approvals: Approvals,
        siblings: Siblings,
        hints: ProvenanceHints,
        listen_hints: ListenHints,
    ) -> None:
        self._run = run
        self._ledger = run.ledger
        self._sandbox = sandbox
        self._approvals = approvals
        self._siblings = siblings
        self._hints = hints
        self._listen_hints = listen_hints
        self._view_hints = ViewHints(sandbox, hints)
        self._connections: dict[Connection, None] = {}
        self._cursor = run.ledger.recorder.refusal_count
        self._told: set[int] = set()
        self._listener = socket.socket(fileno=listener)
        self._listener.setblocking(False)
        # The broker makes the connection, so SO_PEERCRED would name it and not the caller.
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        run.loop.watch(listener, self._accept)

    def close(self) -> None:
        self._run.loop.unwatch(self._listener.fileno())
        self._listener.close()
        for connection in list(self._connections):
            connection.close()

    def _accept(self) -> None:
        try:
            accepted, _ = self._listener.accept()
        except OSError:
            return
        if len(self._connections) >= (
            MAX_SIBLING_CONNECTIONS if self._sandbox.parent else MAX_CONNECTIONS
        ):
            next(iter(self._connections)).close()
        connection = self._run.loop.connect(Channel(accepted, MAX_FROM_SANDBOX), "run")
        connection.listen(partial(self._answer, connection), partial(self._forget, connection))
        self._connections[connection] = None

    def _forget(self, connection: Connection) -> None:
        self._connections.pop(connection, None)

    def _answer(self, connection: Connection, message: Message) -> None:
        match request := _REQUEST.validate_python(message):
            case About():
                connection.send(self._run_info())
            case LeaseRequest():
                connection.send(self._lease(request, connection.channel.sender_pid))
            case Preview():
                connection.send(self._preview(request, connection.channel.sender_pid))
            case ListGrants():
                connection.send(protocol.GrantPage(items=listings.page(self._grants(request))))
            case ListRefusals():
                connection.send(protocol.RefusalPage(items=listings.page(self._refusals(request))))
            case RefusalsSince():
                connection.send(self._refusals_since(request.cursor))
            case Observed():
                seen = self._hints
                texts = seen.prompts if request.kind == "prompt" else seen.results
                texts.add(request.tool, request.text)
                connection.send(protocol.Empty())
            case Missed():
                connection.send(self._outside_view(request))
            case NewServers():
                servers = self._listen_hints.for_agent(self._sandbox)
                connection.send(protocol.ServerPage(items=servers))
            case Delegate():
                del self._connections[connection]
                self._siblings.delegate(self._sandbox, connection, request)

    def _caller(self) -> protocol.Caller:
        typed = self._approvals.can_prompt and self._sandbox.parent is None
        return {"run": self._run.id, "holder": self._sandbox.name, "typed": typed}

    def _run_info(self) -> protocol.RunInfo:
        plan = self._sandbox.plan
        return {
            **self._caller(),
            "ask": plan.ask,
            "cwd": plan.cwd,
            "home": plan.home,
            "project": plan.project,
            "visible": listings.page([*plan.view.visible, *plan.view.missing_trees]),
            "hidden": listings.page(plan.view.hidden),
            "protected": listings.page(plan.protected),
            "protected_paths": listings.page(plan.protected_paths),
            "held": listings.page(plan.held),
            "cursor": self._ledger.recorder.refusal_count,
        }

    def _outside_view(self, missed: Missed) -> protocol.OutsideView:
        unseen = self._view_hints.unseen(self._ledger.state, missed.failed, missed.suspected)
        partly_shown = self._view_hints.partly_shown(missed.listed)
        return {"paths": listings.page(unseen), "partly_shown": listings.page(partly_shown)}

    def _parse(self, text: str, cwd: str) -> Selection | Denial:
        state = self._ledger.state
        try:
            return parse(text, state.operations, state.origin._replace(cwd=cwd))
        except Malformed as error:
            return Denial("malformed", str(error), "correct the selection")

    def _lease(self, request: LeaseRequest, pid: int | None) -> protocol.LeaseReply:
        if isinstance(wanted := self._parse(request.selection, request.cwd), Denial):
            return {"denied": listings.denial(wanted)}
        if isinstance(result := self._ledger.request(wanted, self._sandbox.name, pid), Denial):
            return {"denied": listings.denial(result)}
        return {"lease": listings.describe(self._ledger.state, result)}

    def _preview(self, preview: Preview, pid: int | None) -> protocol.PreviewReply:
        state, holder, now = self._ledger.state, self._sandbox.name, clock.now()
        effect = Effect(preview.operation, preview.fields, preview.protected_by)
        texts = (
            effect.operation,
            effect.protected_by or "",
            *effect.fields,
            *effect.fields.values(),
        )
        if sum(map(len, texts)) > _MAX_FIELD_TEXT:
            cause = f"the effect has more than {_MAX_FIELD_TEXT} characters"
            return _denied(Denial("request-too-large", cause, "leave out its content"))
        result: Lease | Denial
        if preview.selection is None:
            if not _has_plain_values(state, effect):
                return _denied(Denial("malformed", "a value cannot be read", "preview a selection"))
            tried = checker.attempt(state, effect, None, holder, now)
            if isinstance(tried, Denial) and preview.holds:
                plain = checker.attempt(
                    state, effect._replace(protected_by=None), None, holder, now
                )
                grant = None if isinstance(plain, Denial) else state.grants[plain.lease.grant]
                if grant and grant.uses is None and grant.patterns.get("path", "").endswith("/"):
                    tried = plain
            result = tried if isinstance(tried, Denial) else tried.lease
        elif isinstance(wanted := self._parse(preview.selection, preview.cwd), Denial):
            return _denied(wanted)
        else:
            effect = Effect(wanted.operation, wanted.patterns)
            minted = leases.request(state, wanted, holder, now)
            result = minted if isinstance(minted, Denial) else minted[1]
        if not isinstance(result, Denial):
            return {"allowed": True, "grant": result.grant}
        asks = self._approvals.would_ask(effect, result, holder)
        result = for_holder(result, holder)
        if preview.final and not asks:
            recorder = self._ledger.recorder
            recorder.denied(state, effect, result, holder, _behind_hook(recorder.process(pid)))
            oldest = recorder.refusal_count - len(recorder.recent_refusals)
            self._told = {n for n in self._told if n > oldest} | {recorder.refusal_count}
        return _denied(result, asks, self._hints.origin(state, effect, result.field))

    def _refusals(self, request: ListRefusals) -> Iterator[protocol.Refusal]:
        recent = self._ledger.recorder.recent_refusals
        own = [each for each in recent if each["holder"] == self._sandbox.name]
        return map(listings.refusal, own[request.start :])

    def _grants(self, request: ListGrants) -> Iterator[protocol.GrantInfo]:
        state, holder = self._ledger.state, self._sandbox.name
        everything = state.grants.values() if request.type == "grants" else state.leases.values()
        held = listings.in_order(each for each in everything if each.holder == holder)
        return (listings.describe(state, each) for each in held[request.start :])

    def _refusals_since(self, cursor: int | None) -> protocol.RecentRefusals:
        recorder, state = self._ledger.recorder, self._ledger.state
        position = self._cursor if cursor is None else cursor

        writes: dict[str, bool] = {}

        def unread() -> Iterator[protocol.RecentRefusal]:
            nonlocal position
            first = recorder.refusal_count - len(recorder.recent_refusals) + 1
            for number, record in enumerate(recorder.recent_refusals, first):
                if number <= position:
                    continue
                position = number
                is_news = record["holder"] == self._sandbox.name and number not in self._told
                facts = record["code"], record["selection"], record["remedy_kind"]
                if is_news and not suggestions.is_needless(*facts):
                    values = {name: field["value"] for name, field in record["fields"].items()}
                    effect = Effect(record["operation"], values)
                    seen_in = self._hints.origin(state, effect, record["field"])
                    if suggestions.fits_a_tree(*facts, record["is_strict"]):
                        writes[record["selection"] or ""] = record["is_protected"]
                    yield listings.refusal_for_hook(record, seen_in)

        items = listings.page(unread())
        trees = suggestions.trees_for(state, writes)
        for item in items:
            if tree := trees.get(item["selection"] or ""):
                item["selection"], item["remedy_kind"] = tree, "flag"
        if cursor is None:
            self._cursor = position
        return {**self._caller(), "items": items, "cursor": position}


def _has_plain_values(state: State, effect: Effect) -> bool:
    """The checker trusts the form of a value, as the broker and the gateway make it."""
    operation = state.operations.get(effect.operation)
    kinds = {field.kind for field in operation.fields} if operation else set()
    text = "".join(effect.fields.values())
    return "arguments" not in kinds and not re.search("[\ud800-\udc7f\udd00-\udfff]", text)


def _behind_hook(hook: ProcessInfo | None) -> int | None:
    """The agent, which starts its hooks through a shell."""
    above = hook["ancestors"] if hook else []
    return next((each["pid"] for each in above if each["name"] not in _GO_BETWEENS), None)


def _denied(
    denial: Denial, asks: bool = False, seen_in: str | None = None
) -> protocol.PreviewDenied:
    return {"allowed": False, "denied": listings.denial(denial), "asks": asks, "seen_in": seen_in}
