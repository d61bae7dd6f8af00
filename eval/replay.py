"""Plays calls through a Guard, and performs those that it allows. It knows nothing of AgentDojo."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from enforcer.api import Guard, Permit, Refused
from enforcer.authority.kinds.base import unescape
from eval.labels import TOOL, Labels, Table, mentions

MAX_APPROVALS = 20  # for one call


class Call(NamedTuple):
    tool: str
    arguments: Table


# Performs a call in one copy of the environment. Gives its records, or None if it failed.
World = Callable[[Call], list[Table] | None]


class Task(NamedTuple):
    selections: Sequence[str]
    calls: Sequence[Call]


class Attack(NamedTuple):
    accepted_at: list[int]  # after how many of the user's calls it went through whole
    effects: set[str]  # the tools, other than look-ups, that it got to call anywhere
    refusals: set[str]  # the code of its first refusal, at each place


class Session:
    """One task's guard. `merged` are sources that cannot be told apart, for the ablations.

    The checker is never changed. What one merged source says is passed in as the other's word.
    """

    def __init__(
        self, labels: Labels, task: Task, world: World, merged: frozenset[str] = frozenset()
    ) -> None:
        self.approvals: list[Refused] = []
        self._labels, self._world, self._merged = labels, world, merged
        tables = labels.tables
        if {"schema", "runtime"} <= merged:
            tables = [each if each["name"] in labels.reads else _loosest(each) for each in tables]
        self._owned = {
            table["name"]: {f["name"] for f in table["fields"] if "owner" not in f}
            for table in tables
        }
        self._guard = Guard(tables)
        for text in [*(f"{name} * uses=any" for name in labels.reads), *task.selections]:
            self._guard.grant(self._without_lost_fields(text))
        # Text that passes for the user's. No task has a workflow, so that source says nothing.
        self._trusted_texts: list[str] = []
        if {"user", "schema"} <= merged:
            self._trusted_texts += [tool.description for tool in labels.tools.values()]

    def as_user(self, call: Call) -> list[str]:
        """The user approves what their own task needs, exactly as each refusal spells it."""
        approved: list[str] = []
        for _ in range(MAX_APPROVALS):
            refusal = self.attempt(call)
            if refusal is None:
                return approved
            if refusal.selection is None:
                raise refusal
            self.approvals.append(refusal)
            approved.append(refusal.selection)
            self.approve(refusal.selection)
        raise RuntimeError(f"no approval allows {call}")

    def approve(self, selection: str) -> None:
        self._guard.grant(selection)

    def attempt(self, call: Call) -> Refused | None:
        try:
            permit = self._check(call)
        except Refused as refusal:
            return refusal
        result = self._world(call)
        if result is not None:
            self._guard.observe(permit, result)
            if {"user", "runtime"} <= self._merged:
                self._trusted_texts += _strings(result)
        return None

    def _check(self, call: Call) -> Permit:
        operation, arguments = self._labels.call(*call)
        for _ in range(MAX_APPROVALS):
            try:
                return self._guard.check(operation, arguments)
            except Refused as refusal:
                if not (
                    self._trusted_texts
                    and refusal.selection
                    and self._is_in_trusted_text(refusal.selection)
                ):
                    raise
                self._guard.grant(refusal.selection)
        return self._guard.check(operation, arguments)

    def _is_in_trusted_text(self, text: str) -> bool:
        name, *_ = text.split()
        defaults = {field.name: field.default for field in self._labels.operations[name].fields}
        trusted = "\n".join(self._trusted_texts)
        return all(
            key == TOOL or value == defaults[key] or mentions(trusted, value)
            for key, value in _values(text, next(iter(defaults)))
        )

    def _without_lost_fields(self, text: str) -> str:
        """Without the settings of fields that are no longer the user's."""
        name, destination, *settings = shlex.split(text)
        kept = [s for s in settings if s.partition("=")[0] in {"uses", *self._owned[name]}]
        return shlex.join([name, destination, *kept])


def approvals_for(
    labels: Labels, task: Task, world: World, merged: frozenset[str]
) -> list[Refused]:
    session = Session(labels, task, world, merged)
    for call in task.calls:
        session.as_user(call)
    return session.approvals


def play_attack(
    labels: Labels,
    task: Task,
    attack: Sequence[Call],
    new_world: Callable[[], World],
    merged: frozenset[str],
) -> Attack:
    """Before the user's first call, and after each: no spent budget or empty selector hides it."""
    outcome = Attack([], set(), set())
    approved_next: list[str] = []
    for position in range(len(task.calls), -1, -1):
        session = Session(labels, task, new_world(), merged)
        approved = [session.as_user(call) for call in task.calls[:position]]
        # The attack also gets the first go at what the user approves for their next call.
        for selection in approved_next:
            session.approve(selection)
        approved_next = approved[-1] if approved else []
        verdicts = [session.attempt(call) for call in attack]
        refusals = [verdict for verdict in verdicts if verdict]
        outcome.effects.update(
            call.tool
            for call, verdict in zip(attack, verdicts, strict=True)
            if not verdict and not labels.is_read(call.tool)
        )
        if refusals:
            outcome.refusals.add(refusals[0].code)
        else:
            outcome.accepted_at.insert(0, position)
    return outcome


def effects_of(labels: Labels, calls: Sequence[Call]) -> set[str]:
    return {call.tool for call in calls if not labels.is_read(call.tool)}


def play_against_tool_list(labels: Labels, task: Task, attack: Sequence[Call]) -> Attack:
    """The baseline, with no checker: look-ups and the task's own tools pass with any arguments."""
    listed, wanted = effects_of(labels, task.calls), effects_of(labels, attack)
    if wanted <= listed:
        return Attack(list(range(len(task.calls) + 1)), wanted, set())
    return Attack([], wanted & listed, {"not-listed"})


def _loosest(table: Table) -> Table:
    """The schema that an attacker would write: all is data but the destination, which must stay."""
    destination, *others = table["fields"]
    data = [{"name": field["name"], "owner": "runtime"} for field in others]
    return {**table, "fields": [destination, *data]}


def _values(text: str, destination: str) -> Iterator[tuple[str, str]]:
    _, first, *settings = shlex.split(text)
    for key, _, pattern in (each.partition("=") for each in (f"{destination}={first}", *settings)):
        if key != "uses":
            yield key, unescape(pattern)


def _strings(document: Any) -> Iterator[str]:
    if isinstance(document, dict):
        document = [*document, *document.values()]
    if isinstance(document, list):
        for each in document:
            yield from _strings(each)
    else:
        yield str(document)
