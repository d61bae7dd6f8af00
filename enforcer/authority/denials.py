"""The checker's refusals. Programs match on `code`; people read `cause` and `remedy`.

"You" is the user. The agent reads these too, so a remedy says that it lies outside the sandbox.
No program parses the two texts: what one needs to know is in another field.
"""

import posixpath
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from enforcer.authority.codes import Code
from enforcer.authority.kinds import KINDS
from enforcer.authority.operations import Effect
from enforcer.authority.selections import Selection, as_flag, default_uses, spell
from enforcer.authority.sources import Source
from enforcer.authority.state import MAIN_HOLDER, SERVER_PREFIX, Ending, Grant, State
from enforcer.text import printable, quoted

UNREVIEWED = "that grant also lets protected files there land unreviewed"
ONLY_OUTSIDE = "a protected file can be deleted, moved or linked to only outside a run"
_ACTIONS = {
    "read": "reading",
    "write": "writing",
    "connect": "connecting to",
    "listen": "listening on port",
}
_SUPPLY = {
    Source.USER: "name it in a grant, from outside the sandbox",
    Source.SCHEMA: "leave it out, or change it under [[operations]] in the profile",
}

# What the remedy says about the denial's selection, if it has one:
#   flag     passing it as --grant allows the effect
#   guess    it is what a refused look-up was probably for
#   removal  it allows replacing the file, and only `to_delete` allows deleting it
#   other    something else, so the remedy must be shown as it is
#   needless the program does as well without it, so only the journal has the refusal
RemedyKind = Literal["flag", "guess", "removal", "other", "needless"]


class Denial(NamedTuple):
    code: Code
    cause: str
    remedy: str
    selection: str | None = None  # the grant that would have allowed it
    field: str | None = None  # the field at fault
    remedy_kind: RemedyKind = "flag"
    to_delete: str | None = None  # for a removal: the selection that allows it, if any does


def narrowest(state: State, effect: Effect) -> Selection:
    """The selection that covers this effect and no other."""
    fields = state.operations[effect.operation].user_fields
    patterns = {f.name: KINDS[f.kind].literal(effect.fields[f.name]) for f in fields}
    return Selection(effect.operation, patterns)


def any_package(download: Selection) -> Selection:
    """Where an index has no grant at all, the next package would only be refused in its turn."""
    return download._replace(patterns={**download.patterns, "package": "*"})


def not_granted(state: State, wanted: Selection, field: str) -> Denial:
    cause = f"you have not allowed {_action(wanted, field)}"
    if state.operations[wanted.operation].is_download and field != "package":
        wanted = any_package(wanted)
    return _needs_grant(state, wanted, "not-granted", cause)._replace(field=field)


def not_selected(state: State, wanted: Selection, grant: Grant) -> Denial:
    values = " with ".join(
        f"the {each.field} {quoted(wanted.patterns[each.field])}" for each in grant.selectors
    )
    selectors = " and ".join(quoted(each.text) for each in grant.selectors)
    cause = (
        f"you have allowed {wanted.operation} only for what {selectors} returned, "
        f"and {values} is not among that"
    )
    denial = _needs_grant(state, wanted, "not-selected", cause)
    return denial._replace(field=grant.selectors[0].field)


def workflow_violation(state: State, operation: str, *, in_order: bool = True) -> Denial | None:
    """No grant or approval would help, so these name no selection."""
    for workflow in state.workflows:
        if workflow.operations is not None and operation not in workflow.operations:
            cause = f"{operation} is not a step of the workflow in {quoted(workflow.witness.place)}"
            remedy = "do without it, or add it there from outside the sandbox and start a new run"
            return Denial("not-in-workflow", cause, remedy)
    for workflow in state.workflows if in_order else ():
        if first := [each for each in workflow.after.get(operation, ()) if each not in state.done]:
            steps, place = " and ".join(first), quoted(workflow.witness.place)
            cause = f"{operation} comes after {steps} in the workflow in {place}"
            return Denial("out-of-order", cause, f"do {steps} first")
    return None


def workflow_warnings(state: State, operations: Iterable[str]) -> list[str]:
    """For a user who grants an operation that a workflow will still refuse."""
    found = (
        workflow_violation(state, each, in_order=False)
        for each in dict.fromkeys(operations)
        if all(
            workflow_violation(state, member, in_order=False)
            for member in state.operations[each].members
        )
    )
    return [f"{denial.cause}, so its grant allows nothing" for denial in found if denial]


def protected(state: State, wanted: Selection) -> Denial:
    action = _action(wanted, state.operations[wanted.operation].destination.name)
    cause = f"you have not allowed {action}: it is protected, so it needs a grant of its own"
    return _needs_grant(state, wanted, "protected", cause)


def exhausted(state: State, wanted: Selection, grant: Grant) -> Denial:
    is_reserved = any(state.reserved.get(account) for account in grant.accounts)
    more = grant.selection._replace(uses=(grant.uses or 0) + (wanted.uses or 1))
    cause = (
        f"{_subject(state, wanted)}: your grant {quoted(grant.witness.span)} has too few uses left"
        + (", since some are reserved" if is_reserved else "")
    )
    return _needs_grant(state, more, "budget-spent", cause)


def ended(state: State, wanted: Selection, grant: Grant, how: Ending | None) -> Denial:
    start = f"{_subject(state, wanted)}: your grant {quoted(grant.witness.span)}"
    if state.operations[wanted.operation].is_download:
        wanted = wanted._replace(patterns=grant.patterns)
    if how == "expired":
        return _needs_grant(state, wanted, "grant-expired", f"{start} has expired")
    return _needs_grant(state, wanted, "grant-revoked", f"{start} was revoked")


def allowed_by(selection: str, code: Code, cause: str) -> Denial:
    """A denial whose remedy is to grant this selection."""
    remedy = f"allow it from outside the sandbox with {as_flag(selection)}"
    return Denial(code, cause, remedy, selection)


def with_guess(denial: Denial, selection: str) -> Denial:
    """For a look-up: suggest the operation that it probably precedes."""
    remedy = f"it is a first step, and probably needs {as_flag(selection)} from outside the sandbox"
    return denial._replace(remedy=remedy, selection=selection, remedy_kind="guess")


def with_client(denial: Denial, selection: str) -> Denial:
    """For a download from one of the user's own indexes: suggest all that their client uses."""
    return allowed_by(selection, denial.code, denial.cause)._replace(field=denial.field)


def selection_to_delete(state: State, effect: Effect) -> str | None:
    """The selection that lets this file be deleted. None if no grant can."""
    path = effect.fields["path"]
    if effect.is_strict and effect.protected_by == KINDS["path"].literal(path + "/"):
        return None
    pattern = KINDS["path"].literal(posixpath.dirname(path) + "/")
    tree = Selection("write", {"path": pattern}, uses=None)
    return spell(tree, state.operations["write"], state.origin)


def is_in_protected_tree(effect: Effect) -> bool:
    """Whether a grant of the file's directory would name protected files."""
    path = effect.fields["path"]
    is_inside = effect.protected_by not in (None, KINDS["path"].literal(path + "/"))
    # Git's sample hooks are not protected, but their directory is.
    return is_inside or path.endswith(".sample")


def for_removal(state: State, denial: Denial, effect: Effect) -> Denial:
    """Names both grants, because some tools save a file by unlinking it first."""
    tree = selection_to_delete(state, effect)
    rest = f", or deleting it with {as_flag(tree)}" if tree else f"; {ONLY_OUTSIDE}"
    if tree and is_in_protected_tree(effect):
        rest += f" ({UNREVIEWED})"
    replacing = as_flag(denial.selection or "")
    remedy = f"from outside the sandbox, allow replacing it with {replacing}{rest}"
    return denial._replace(remedy=remedy, remedy_kind="removal", to_delete=tree)


def for_holder(denial: Denial, holder: str) -> Denial:
    """Adapts the remedy to a delegate or an MCP server, which `enforcer run --grant` misses."""
    if holder == MAIN_HOLDER or denial.selection is None:
        return denial
    if holder.startswith(SERVER_PREFIX):
        # A server connects and saves again and again, so one use would not help it.
        selection = re.sub(r" uses=\w+$", "", denial.selection) + " uses=any"
        remedy = f"allow it to that MCP server, at launch, with {as_flag(f'{holder} {selection}')}"
    else:
        flag = as_flag(denial.selection)
        remedy = f"its parent can pass it on with enforcer delegate {flag}, if it has that itself"
    return denial._replace(remedy=remedy, remedy_kind="other", to_delete=None)


def wrong_source(field: str, value: str, source: Source | None, owner: Source) -> Denial:
    origin = f"came from {source.in_words}" if source else "is of unknown origin"
    cause = f"the {field} {quoted(value)} {origin}, but only {owner.in_words} can supply it"
    remedy = _SUPPLY.get(owner, f"let {owner.in_words} supply it")
    return Denial("wrong-source", cause, remedy, field=field)


def bad_lease(code: Code, lease: str, problem: str) -> Denial:
    cause = f"the reserved use {printable(lease)} {problem}"
    return Denial(code, cause, "try again, which reserves a new one")


def unknown_effect(problem: str) -> Denial:
    return Denial("unknown-effect", problem, "describe it under [[operations]] in a profile")


def _action(wanted: Selection, field: str) -> str:
    verb = _ACTIONS.get(wanted.operation, f"{wanted.operation} for the {field}")
    return f"{verb} {quoted(wanted.patterns[field])}"


def _subject(state: State, wanted: Selection) -> str:
    destination = state.operations[wanted.operation].destination
    return f"{wanted.operation} {quoted(wanted.patterns[destination.name])}"


def _needs_grant(state: State, wanted: Selection, code: Code, cause: str) -> Denial:
    operation = state.operations[wanted.operation]
    if wanted.uses == 1:
        wanted = wanted._replace(
            uses=default_uses(operation, wanted.patterns[operation.destination.name])
        )
    return allowed_by(spell(wanted, operation, state.origin), code, cause)
