"""How the answer to an allowed call fills in the grants that were waiting for it.

A grant with selectors covers nothing itself. Each value that qualifies gets a grant below it,
which covers that value alone and draws on the same budget.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from enforcer.authority import grants
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, unescape
from enforcer.authority.operations import Effect, FollowUp
from enforcer.authority.selectors import EXTREMES, Selector
from enforcer.authority.state import Call, Grant, Lease, State
from enforcer.paths import is_within
from enforcer.text import quoted

MAX_VALUES = 1000  # in one answer, and under one grant
MAX_OPEN_CALLS = 1024
_MAX_VALUE = 1024
_MAX_REJECTED = 8
_SHORTEST_TTL = 0.001

Record = Mapping[str, Sequence[str]]
Choice = dict[str, tuple[str, str]]  # field -> its pattern, and the observation that gave it


class Observation(NamedTuple):
    state: State
    id: str = ""  # empty if nothing awaited the call
    grants: Sequence[Grant] = ()
    taken: Mapping[str, Sequence[str]] = {}  # result -> the values that qualified
    rejected: Sequence[str] = ()  # why others did not


def expect(state: State, effect: Effect, lease: Lease, now: float) -> State:
    """Remember a call that has just been allowed, if a selector or a follow-up needs its answer."""
    waiting = [
        (grant.id, selector)
        for grant in map(state.grants.__getitem__, state.awaiting.get(effect.operation, ()))
        if not state.ending(grant, now)
        for selector in grant.selectors
        if _matches_call(state, selector, effect)
    ]
    # Answers are matched to calls by lease. If a lease has two calls open, neither answer counts,
    # since one could be credited to the wrong call.
    if lease.id in state.calls:
        return state._replace(calls=state.calls.set(lease.id, Call(effect, lease, (), ())))
    wanted = {name for _, each in waiting for name in (each.result, *dict(each.filters))}
    if follow_up := state.operations[effect.operation].follow_up:
        wanted.add(state.operations[follow_up.operation].user_fields[1].name)
    if not wanted:
        return state
    calls = state.calls
    if len(calls) >= MAX_OPEN_CALLS:
        calls = calls.delete(min(calls, key=lambda name: int(name[1:])))
    call = Call(effect, lease, tuple(dict(waiting)), tuple(sorted(wanted)))
    return state._replace(calls=calls.set(lease.id, call))


def observe(state: State, lease_id: str, records: Sequence[Record], now: float) -> Observation:
    """Fill selectors from a call's answer, as the gateway read it. Only the first answer counts."""
    call = state.calls.get(lease_id)
    if call is None:
        return Observation(state)
    state = state._replace(calls=state.calls.delete(lease_id), observed=state.observed + 1)
    name = f"o{state.observed}"
    if sum(len(values) for record in records for values in record.values()) > MAX_VALUES:
        return Observation(state, name, rejected=[f"the answer has over {MAX_VALUES} values"])
    matcher = _Matcher(state, name)
    for grant in map(state.grants.__getitem__, call.awaited_by):
        if not state.ending(grant, now):
            matcher.fill(grant, call.effect, records)
    if call.wanted and (follow_up := state.operations[call.effect.operation].follow_up):
        matcher.follow_up(call, follow_up, records, now)
    taken = {result: list(values) for result, values in matcher.taken.items()}
    return Observation(
        matcher.state, name, matcher.added, taken, [*matcher.rejected][:_MAX_REJECTED]
    )


class _Matcher:
    """Matches one answer against the waiting selectors, and adds a grant for each new value."""

    def __init__(self, state: State, name: str) -> None:
        self.state = state
        self.added: list[Grant] = []
        self.taken: dict[str, dict[str, None]] = {}
        self.rejected: dict[str, None] = {}
        self._name = name

    def fill(self, grant: Grant, effect: Effect, records: Sequence[Record]) -> None:
        # Selectors that differ only in their result draw on one record together.
        groups: dict[Selector, list[Selector]] = {}
        for selector in grant.selectors:
            groups.setdefault(selector._replace(field="", result=""), []).append(selector)
        for index, group in enumerate(groups.values()):
            if not _matches_call(self.state, group[0], effect):
                continue
            known = [list(self.state.choices.get((grant.id, n), ())) for n in range(len(groups))]
            seen = {_patterns(choice): choice for choice in known[index]}
            new: dict[tuple[str, ...], Choice] = {}
            for choice in self._choices(grant, group, records):
                if _patterns(choice) not in seen:
                    new[_patterns(choice)] = choice
                if len(new) > MAX_VALUES:
                    break
            size = len(seen) + len(new)
            for others in known[:index] + known[index + 1 :]:
                size *= len(others) or 1
            if size > MAX_VALUES or grants.is_near_limit(self.state):
                self.rejected[f"{grant.id} would cover over {MAX_VALUES} values"] = None
                continue
            choices = self.state.choices.set((grant.id, index), (*known[index], *new.values()))
            self.state = self.state._replace(choices=choices)
            known[index] = list(new.values())
            for parts in itertools.product(*known):
                if self._add_grant(
                    grant, {field: each for part in parts for field, each in part.items()}
                ):
                    self._note_taken(group, parts[index])
            if not all(known):  # these values wait for the grant's other selectors
                for choice in new.values():
                    self._note_taken(group, choice)

    def follow_up(self, call: Call, step: FollowUp, records: Sequence[Record], now: float) -> None:
        """Lets the caller finish the one item that it made, for a short time."""
        state, above = self.state, self.state.grants[call.lease.grant]
        destination, item = state.operations[step.operation].user_fields
        selector = Selector(item.name, call.effect.operation, item.name)
        made = [each for one in records for each in self._valid_values(selector, item.name, one)]
        if len(made) != 1 or state.ending(above, now) or grants.is_near_limit(state):
            return
        grant = above._replace(
            operation=step.operation,
            patterns={
                destination.name: KINDS[destination.kind].literal(
                    call.effect.fields[destination.name]
                ),
                item.name: KINDS[item.kind].literal(made[0]),
            },
            uses=None,
            expires=min(now + step.seconds, above.expires or math.inf),
            depth=0,
            parent=above.id,
            charges=(),
            chosen=((item.name, self._name),),
        )
        self.state, grant = grants.register(state, grant)
        self.added.append(grant)
        self.taken.setdefault(item.name, {})[made[0]] = None

    def _note_taken(self, group: list[Selector], choice: Choice) -> None:
        for selector in group:
            self.taken.setdefault(selector.result, {})[unescape(choice[selector.field][0])] = None

    def _choices(
        self, grant: Grant, group: list[Selector], records: Sequence[Record]
    ) -> Iterator[Choice]:
        for record in self._apply_filters(group[0], records):
            options = [
                list(self._qualifying_patterns(grant, selector, record)) for selector in group
            ]
            for patterns in itertools.product(*options):
                yield {s.field: (p, self._name) for s, p in zip(group, patterns, strict=True)}

    def _apply_filters(self, selector: Selector, records: Sequence[Record]) -> Sequence[Record]:
        kinds = dict(self.state.operations[selector.operation].results)
        extremes = []
        for name, pattern in selector.filters:
            if kinds[name] == "number" and pattern in EXTREMES:
                extremes.append((name, EXTREMES[pattern]))
                continue
            covers = KINDS[kinds[name]].covers
            records = [
                record
                for record in records
                if any(covers(pattern, each) for each in self._valid_values(selector, name, record))
            ]
        for name, pick in extremes:
            numbers = [
                list(map(int, self._valid_values(selector, name, record))) for record in records
            ]
            best = pick(itertools.chain(*numbers), default=None)
            records = [record for record, own in zip(records, numbers, strict=True) if best in own]
        return records

    def _valid_values(self, selector: Selector, name: str, record: Record) -> Iterator[str]:
        """A record's values for one result. Those not of its declared kind are rejected."""
        kind = KINDS[dict(self.state.operations[selector.operation].results)[name]]
        for value in dict.fromkeys(record.get(name, ())):
            try:
                if not 0 < len(value) <= _MAX_VALUE or not value.isprintable():
                    raise Malformed("it is not one short line of text")
                yield kind.returned(value, self.state.origin)
            except Malformed as error:
                self._reject(name, value, error)

    def _qualifying_patterns(
        self, grant: Grant, selector: Selector, record: Record
    ) -> Iterator[str]:
        state = self.state
        field = next(
            f for f in state.operations[grant.operation].fields if f.name == selector.field
        )
        kind = KINDS[field.kind]
        for typed in self._valid_values(selector, selector.result, record):
            try:
                value = kind.returned(typed, state.origin)
                if field.kind == "path":
                    _require_in_project(state, value)
                yield kind.literal(value)
            except Malformed as error:
                self._reject(selector.result, typed, error)

    def _reject(self, result: str, value: str, error: Malformed) -> None:
        # This goes into the journal, and a URL can hold a password or a token.
        shown = "" if "://" in value else f" {quoted(value[:100])}"
        self.rejected[f"the {result}{shown} does not qualify: {error}"[:400]] = None

    def _add_grant(self, above: Grant, choice: Choice) -> bool:
        grant = above._replace(
            patterns={**above.patterns, **{field: each[0] for field, each in choice.items()}},
            selectors=(),
            chosen=tuple((field, each[1]) for field, each in choice.items()),
            parent=above.id,
            charges=above.accounts,
        )
        try:
            # Only the values are new. The parent's uses and ttl have already passed the ceiling.
            self.state.check_ceiling(
                self.state, grant.selection._replace(uses=0, ttl=_SHORTEST_TTL)
            )
        except Malformed as error:
            self.rejected[str(error)[:400]] = None
            return False
        self.state, grant = grants.register(self.state, grant)
        self.added.append(grant)
        if self.state.operations[grant.operation].destination.name in choice:
            self.state, brought = grants.add_implied(self.state, grant)
            self.added += brought
        return True


def _matches_call(state: State, selector: Selector, effect: Effect) -> bool:
    kinds = {field.name: KINDS[field.kind] for field in state.operations[effect.operation].fields}
    return selector.operation == effect.operation and all(
        kinds[name].covers(pattern, effect.fields[name]) for name, pattern in selector.pins
    )


def _patterns(choice: Choice) -> tuple[str, ...]:
    return tuple(pattern for pattern, _ in choice.values())


def _require_in_project(state: State, path: str) -> None:
    project = state.project
    if project is None or path == project or not is_within(path, project):
        raise Malformed("it lies outside the project")
    if "/." in path.removeprefix(project):
        raise Malformed("it holds a name that starts with a dot")
    if any(is_within(path, own) for own in state.forbidden):
        raise Malformed("it is enforcer's own")
