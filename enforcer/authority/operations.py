"""Operations are data: a name, and fields that each have exactly one owner."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.sources import Source
from enforcer.text import quoted

RESERVED_NAMES = frozenset({"uses", "ttl"})


class Field(NamedTuple):
    name: str
    kind: str = "text"
    owner: Source = Source.USER
    # For the user's field, the pattern that applies when a selection leaves it out.
    # For the schema's field, its one value.
    default: str | None = None


class Result(NamedTuple):
    """A structured field of a call's answer, which a selector can name."""

    name: str
    kind: str = "name"


class FollowUp(NamedTuple):
    """What a client sends after creating an item, to finish it. It is part of the same use."""

    operation: str  # its fields are the destination, and a result that names the new item
    seconds: float


class Operation(NamedTuple):
    name: str
    fields: tuple[Field, ...]  # the first is the destination
    standing: bool = False  # whether `uses=any` is the default
    # Look-ups that clients make first. A grant also allows them, on its own destination only.
    brings: tuple[str, ...] = ()
    results: tuple[Result, ...] = ()
    # For a bundle: the operations that a grant stands for. They share its uses.
    members: tuple[str, ...] = ()
    follow_up: FollowUp | None = None

    @property
    def destination(self) -> Field:
        return self.fields[0]

    @property
    def user_fields(self) -> list[Field]:
        return [field for field in self.fields if field.owner is Source.USER]

    @property
    def is_download(self) -> bool:
        """Whether it has the form `INDEX [package=*]`. One install is many such effects."""
        others = [(field.name, field.default) for field in self.fields[1:]]
        return self.standing and others == [("package", "*")]


class Effect(NamedTuple):
    """What is about to happen, described by whoever will perform it."""

    operation: str
    # Values are journalled, so a data field holds a description such as "312 bytes".
    fields: Mapping[str, str]
    # If set, only a grant whose destination lies within this pattern counts.
    protected_by: str | None = None
    is_strict: bool = False  # no grant of a parent tree allows it; used only to word remedies


BUILT_IN = {
    operation.name: operation
    for operation in (
        Operation("read", (Field("path", "path"),), standing=True),
        Operation("write", (Field("path", "path"),)),
        Operation("device", (Field("path", "path"),), standing=True),
        Operation("connect", (Field("endpoint", "endpoint"),)),
        Operation("listen", (Field("port", "port"),), standing=True),
    )
}


def validate(operation: Operation, known: Mapping[str, Operation]) -> None:
    """Raises Malformed if the schema is invalid, or supplies a value that only the user may."""
    if problem := _problem(operation, known):
        raise Malformed(f"operation {quoted(operation.name)}: {problem}")


def _problem(operation: Operation, known: Mapping[str, Operation]) -> str | None:
    if not re.fullmatch(r"[a-z][A-Za-z0-9_.-]{0,127}", operation.name):
        return "a name starts with a lower-case letter and holds letters, digits, '.', '_' and '-'"
    if BUILT_IN.get(operation.name, operation) != operation:
        return "that name is built in"
    if not operation.fields:
        return "it has no destination field"
    destination = operation.destination
    if destination.owner is not Source.USER or destination.default is not None:
        return f"only the user can supply the destination {quoted(destination.name)}"
    names = [field.name for field in operation.fields]
    for field in operation.fields:
        name = quoted(field.name)
        if field.name in RESERVED_NAMES or names.count(field.name) > 1:
            return f"the field name {name} is taken"
        if field.kind not in KINDS:
            return f"field {name} has no known kind; the kinds are {', '.join(KINDS)}"
        if field.owner is Source.WORKFLOW:
            return f"field {name}: a workflow orders operations and fills no field"
        if field.owner is Source.SCHEMA and field.default is None:
            return f"field {name} belongs to the schema, which gives it no value"
    for result in operation.results:
        if problem := _result_problem(result, operation):
            return f"the result {quoted(result.name)} {problem}"
    if follow_up := operation.follow_up:
        next_step = known.get(follow_up.operation)
        first, *named = next_step.user_fields if next_step else [None]
        if first != destination or [(f.name, f.kind) for f in named if f] not in [
            [result] for result in operation.results
        ]:
            return "its follow-up must take the same destination and one of its results"
    for name in (*operation.brings, *operation.members):
        brought = known.get(name)
        if brought is None or name in BUILT_IN or brought.destination.kind != destination.kind:
            return f"it can bring only a described operation on the same destination, not {name!a}"
        if any(field.default is None for field in brought.user_fields[1:]):
            return f"it cannot bring {quoted(name)}, which needs more than a destination"
    return None


def _result_problem(result: Result, operation: Operation) -> str | None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", result.name):
        return "needs a name of letters, digits, '_' and '-'"
    if [each.name for each in operation.results].count(result.name) > 1:
        return "is declared twice"
    kinds = [name for name, kind in KINDS.items() if kind.is_selectable and name != "text"]
    if result.kind not in kinds:
        return f"cannot be free text, and needs one of the kinds {', '.join(kinds)}"
    if any(f.name == result.name and f.owner is Source.RUNTIME for f in operation.fields):
        return "only repeats what the run itself sent"
    return None
