"""Decides whether a proposed selection says anything that the user's text does not."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, Origin
from enforcer.authority.kinds.git import split_refs
from enforcer.authority.operations import Field, Operation
from enforcer.authority.selections import Selection, default_uses, parse, spell
from enforcer.integrations.registry import PACKAGE_CLIENTS
from enforcer.text import quoted
from enforcer.user.cli.compiler.spans import Span, TaskText

_CLIENTS = "|".join(re.escape(" ".join(words)) for words in PACKAGE_CLIENTS)
_BY_CLIENT = re.compile(f"({_CLIENTS})( .*)?")
# Stands for the client's own index while the rest of such a selection is checked.
_OWN_INDEX = "https://index.invalid/"


class ValidSelection(NamedTuple):
    text: str  # in our spelling, never the model's
    selection: Selection
    spans: list[Span]


def validate(
    proposal: str, text: TaskText, operations: Mapping[str, Operation], origin: Origin
) -> ValidSelection:
    """Raises Malformed, with a message that tells the model what to correct."""
    by_client = _BY_CLIENT.fullmatch(proposal)
    if by_client:
        name, client = by_client[1].split()
        proposal = f"{name} {_OWN_INDEX}{by_client[2] or ''}"
    selection = parse(proposal, operations, origin)
    if selection.selectors:
        raise Malformed("only the user can write a selector")
    operation = operations[selection.operation]
    destination, *others = operation.user_fields
    if not by_client:
        spans = _supporting_spans(text, operation, destination, selection, origin)
    elif mention := text.mention(client):
        spans = [mention]
    else:
        raise Malformed(f"the text does not name {client}")
    for field in others:
        spans += _supporting_spans(text, operation, field, selection, origin)
    for field in others:
        if selection.patterns[field.name] == field.default:
            _refuse_wide_default(text, operation, field, spans)
    spans += _budget(text, operation, selection)
    spelled = spell(selection, operation, origin)
    return ValidSelection(
        spelled.replace(_OWN_INDEX, client, 1) if by_client else spelled, selection, spans
    )


def overlaps(
    new: ValidSelection, earlier: Sequence[ValidSelection], operations: Mapping[str, Operation]
) -> bool:
    """Budgets add up, so two selections for the same thing would get round `uses`."""
    operation = operations[new.selection.operation]
    destination, *others = operation.user_fields
    ours = new.selection.patterns
    return any(
        theirs[destination.name] == ours[destination.name]
        and all(_intersect(field, ours[field.name], theirs[field.name]) for field in others)
        for theirs in (
            kept.selection.patterns
            for kept in earlier
            if kept.selection.operation == operation.name
        )
    )


def _intersect(field: Field, ours: str, theirs: str) -> bool:
    includes = KINDS[field.kind].includes
    return any(
        includes(one, other) or includes(other, one)
        for one in _parts(field, ours)
        for other in _parts(field, theirs)
    )


def _parts(field: Field, pattern: str) -> list[str]:
    return split_refs(pattern) if field.kind in ("refs", "methods") else [pattern]


def _supporting_spans(
    text: TaskText, operation: Operation, field: Field, selection: Selection, origin: Origin
) -> list[Span]:
    pattern = selection.patterns[field.name]
    if pattern == field.default:
        return []
    offered = {span.pattern: span for span in reversed(text.spans(operation, field))}
    free = _parts(field, field.default or "") if field.kind == "methods" else []
    parts = [part for part in _parts(field, pattern) if part not in free]
    # It must be equal, not just inside: a path inside `./` could name a protected file, which a
    # grant of `./` does not cover.
    for part in parts:
        if part not in offered:
            shown = [quoted(KINDS[field.kind].display(each, origin)) for each in (part, *offered)]
            raise Malformed(
                f"the text does not name the {field.name} {shown[0]}; "
                f"it names {', '.join(shown[:0:-1][:8]) or 'none'}"
            )
    return [offered[part] for part in parts]


def _refuse_wide_default(
    text: TaskText, operation: Operation, field: Field, used: list[Span]
) -> None:
    """Refuses a default that is wider than the text: with no `ref=`, every branch is allowed."""
    taken = {span.start for span in used}
    for span in text.spans(operation, field):
        is_wider = field.default == "*" and span.pattern != "*"
        # One span may be both a repository and a number: org/proj#13.
        if is_wider and span.is_marked and (span.start not in taken or field.kind == "number"):
            raise Malformed(
                f"with no {field.name}= it allows any, but the text names {quoted(span.pattern)}"
            )


def _budget(text: TaskText, operation: Operation, selection: Selection) -> list[Span]:
    usual = default_uses(operation, selection.patterns[operation.destination.name])
    if usual is None or selection.uses == usual:
        return []
    if span := text.count(operation, selection.uses):
        return [span]
    raise Malformed(f"the text does not ask for uses={selection.uses or 'any'}; leave that out")
