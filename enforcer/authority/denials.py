"""Every way the checker says no. Programs match on `code`; people read `cause` and `remedy`."""

import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from enforcer.authority.kinds import KINDS
from enforcer.authority.operations import Effect
from enforcer.authority.selections import Selection, as_flag, default_uses, spell
from enforcer.authority.sources import Source
from enforcer.authority.state import MAIN_HOLDER, SERVER_PREFIX, Grant, State
from enforcer.text import printable, quoted

ONLY_OUTSIDE = "a protected file can be deleted, moved or linked to only outside a run"


class Denial(NamedTuple):
    code: str
    cause: str
    remedy: str
    selection: str | None = None  # the grant that would have allowed it
    field: str | None = None  # the field at fault


def narrowest(state: State, effect: Effect) -> Selection:
    fields = state.operations[effect.operation].user_fields
    patterns = {f.name: KINDS[f.kind].literal(effect.fields[f.name]) for f in fields}
    return Selection(effect.operation, patterns)


def not_granted(state: State, wanted: Selection, field: str) -> Denial:
    value = quoted(wanted.patterns[field])
    cause = (
        f"{wanted.operation}: the {field} {value} has no user witness; only the user can name it"
    )
    return _asking(state, wanted, "not-granted", cause)._replace(field=field)


def not_selected(state: State, wanted: Selection, grant: Grant) -> Denial:
    selector = grant.selectors[0]
    values = " with ".join(
        f"the {each.field} {quoted(wanted.patterns[each.field])}" for each in grant.selectors
    )
    cause = (
        f"{wanted.operation}: {values} is not among what "
        f"{' and '.join(quoted(each.text) for each in grant.selectors)} has selected"
    )
    return _asking(state, wanted, "not-selected", cause)._replace(field=selector.field)


def off_procedure(state: State, operation: str, *, in_order: bool = True) -> Denial | None:
    """No grant or approval would help, so these name no selection."""
    for workflow in state.workflows:
        if workflow.operations is not None and operation not in workflow.operations:
            cause = f"{operation} is not a step of the workflow in {quoted(workflow.witness.place)}"
            remedy = "do without it, or the user can add it there and start a new run"
            return Denial("not-in-workflow", cause, remedy)
    for workflow in state.workflows if in_order else ():
        if first := [each for each in workflow.after.get(operation, ()) if each not in state.done]:
            steps, place = " and ".join(first), quoted(workflow.witness.place)
            cause = f"{operation} comes after {steps} in the workflow in {place}"
            return Denial("out-of-order", cause, f"do {steps} first")
    return None


def in_vain(state: State, operations: Iterable[str]) -> list[str]:
    """What to tell a user who grants something that a workflow will refuse all the same."""
    found = (off_procedure(state, each, in_order=False) for each in dict.fromkeys(operations))
    return [f"{denial.cause}, so its grant allows nothing" for denial in found if denial]


def protected(state: State, wanted: Selection) -> Denial:
    cause = f"{_what(state, wanted)} is protected, so it needs a grant of its own"
    return _asking(state, wanted, "protected", cause)


def exhausted(state: State, wanted: Selection, grant: Grant) -> Denial:
    held = any(state.reserved.get(account) for account in grant.accounts)
    more = grant.selection._replace(uses=(grant.uses or 0) + (wanted.uses or 1))
    cause = (
        f"{_what(state, wanted)}: the grant {quoted(grant.witness.span)} has too few uses left"
        + (", counting those that leases hold" if held else "")
    )
    return _asking(state, more, "budget-spent", cause)


def ended(state: State, wanted: Selection, grant: Grant, how: str) -> Denial:
    how = "expired" if how == "expired" else "revoked"
    verb = "has expired" if how == "expired" else "was revoked"
    cause = f"{_what(state, wanted)}: the grant {quoted(grant.witness.span)} {verb}"
    return _asking(state, wanted, f"grant-{how}", cause)


def allowed_by(selection: str, code: str, cause: str) -> Denial:
    return Denial(code, cause, f"the user can allow it with {as_flag(selection)}", selection)


def suggesting(denial: Denial, selection: str) -> Denial:
    """For a step whose purpose can only be guessed."""
    remedy = f"it is a first step, and probably needs the user's {as_flag(selection)}"
    return denial._replace(remedy=remedy, selection=selection)


def deleting(state: State, effect: Effect) -> str | None:
    """The selection that lets this file be deleted. None does for one that is always refused."""
    path = effect.fields["path"]
    if effect.is_strict and effect.protected_by == KINDS["path"].literal(path + "/"):
        return None
    pattern = KINDS["path"].literal(posixpath.dirname(path) + "/")
    tree = Selection("write", {"path": pattern}, uses=None)
    return spell(tree, state.operations["write"], state.origin)


def unlinking(state: State, denial: Denial, effect: Effect) -> Denial:
    """Some tools save by unlinking first, and for them the usual grant is the right one."""
    tree = deleting(state, effect)
    rest = f", or deleting it with {as_flag(tree)}" if tree else f"; {ONLY_OUTSIDE}"
    replacing = as_flag(denial.selection or "")
    return denial._replace(remedy=f"the user can allow replacing it with {replacing}{rest}")


def addressed(denial: Denial, holder: str) -> Denial:
    """A flag of `enforcer run` reaches only the main sandbox."""
    if holder == MAIN_HOLDER or denial.selection is None:
        return denial
    if holder.startswith(SERVER_PREFIX):
        remedy = (
            f"the user can add {quoted(denial.selection)} to that server's grants in the profile"
        )
    else:
        flag = as_flag(denial.selection)
        remedy = f"its parent can hand it on with enforcer delegate {flag}, if it holds that itself"
    return denial._replace(remedy=remedy)


def wrong_source(field: str, value: str, source: Source | None, owner: Source) -> Denial:
    origin = f"came from the {source}" if source else "has no proof"
    cause = f"the {field} {quoted(value)} {origin}, but that field belongs to the {owner}"
    return Denial("wrong-source", cause, f"the {owner} must supply it", field=field)


def bad_lease(code: str, lease: str, problem: str) -> Denial:
    return Denial(code, f"lease {printable(lease)} {problem}", "request a new lease")


def undescribed(problem: str) -> Denial:
    return Denial("unknown-effect", problem, "describe the operation in a profile")


def _what(state: State, wanted: Selection) -> str:
    destination = state.operations[wanted.operation].destination
    return f"{wanted.operation} {quoted(wanted.patterns[destination.name])}"


def _asking(state: State, wanted: Selection, code: str, cause: str) -> Denial:
    operation = state.operations[wanted.operation]
    if wanted.uses == 1:
        wanted = wanted._replace(
            uses=default_uses(operation, wanted.patterns[operation.destination.name])
        )
    text = spell(wanted, operation, state.origin)
    return allowed_by(text, code, cause)
