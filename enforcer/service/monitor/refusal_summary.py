"""The summary's lines about refusals: what was refused, and the grant that would allow it."""

from collections import Counter, defaultdict
from typing import NamedTuple

from enforcer.authority.codes import Code
from enforcer.authority.denials import Denial
from enforcer.authority.operations import Effect
from enforcer.authority.selections import as_flag
from enforcer.authority.state import State
from enforcer.service.monitor import suggestions

_MAX_LISTED = 8
_MAX_WRITES = 1000  # more are kept, since they may come to one line
_MAX_NAMED = 3
_WHY: dict[Code, str] = {
    "not-granted": "you have not allowed it",
    "not-selected": "no allowed call returned it",
    "budget-spent": "no uses left",
    "grant-expired": "the grant had expired",
    "grant-revoked": "the grant was revoked",
}


class _Refusal(NamedTuple):
    denial: Denial
    operation: str  # the one that was tried
    program: str | None


class RefusalSummary:
    def __init__(self) -> None:
        self._first: dict[str, _Refusal] = {}
        self._counts: Counter[str] = Counter()
        self._writes: dict[str, bool] = {}  # those that a tree would allow -> is it protected?
        self._unlisted = 0

    def add(self, denial: Denial, effect: Effect, program: str | None) -> None:
        facts = denial.code, denial.selection, denial.remedy_kind
        if suggestions.is_needless(*facts):
            return
        key = denial.selection or denial.cause
        if key not in self._first:
            fits_a_tree = suggestions.fits_a_tree(*facts, effect.is_strict)
            if fits_a_tree and len(self._writes) < _MAX_WRITES:
                self._writes[key] = effect.protected_by is not None
            elif fits_a_tree or len(self._first) - len(self._writes) >= _MAX_LISTED:
                self._unlisted += 1
                return
            self._first[key] = _Refusal(denial, effect.operation, program)
        self._counts[key] += 1

    def lines(self, state: State) -> list[str]:
        trees = suggestions.trees_for(state, self._writes)
        by_grant: dict[str, list[str]] = defaultdict(list)
        for key in self._first:
            by_grant[trees.get(key, key)].append(key)
        lines, unlisted = [], self._unlisted
        for number, (grant, keys) in enumerate(by_grant.items()):
            count, refusals = sum(self._counts[key] for key in keys), [self._first[k] for k in keys]
            if number >= _MAX_LISTED:
                unlisted += count
            elif len(keys) > 1:
                lines += [_headline_of_writes(refusals), f"  to allow them: {as_flag(grant)}"]
            elif keys != [grant]:
                lines += [_headline(refusals[0], count), f"  to allow it: {as_flag(grant)}"]
            else:
                remedy = _remedy(state, refusals[0], count)
                lines += [_headline(refusals[0], count), f"  {remedy}"]
        return lines + [f"{unlisted:,} more were refused"] * bool(unlisted)


def _headline(refusal: _Refusal, count: int) -> str:
    denial, operation, program = refusal
    by = f" from {program}" if program else ""
    repeated = f", {count:,} times" if count > 1 else ""
    what = (denial.selection or "").rsplit(" uses=", 1)[0]
    # A refused look-up suggests another operation than the one that was tried.
    why = _WHY.get(denial.code) if what and what.partition(" ")[0] == operation else None
    return f"refused {what if why else 'a call'}{by}{repeated}: {why or denial.cause}"


def _headline_of_writes(refusals: list[_Refusal]) -> str:
    names = [(each.denial.selection or "").removeprefix("write ") for each in refusals]
    more = f" and {len(names) - _MAX_NAMED:,} more" * (len(names) > _MAX_NAMED)
    programs = list(dict.fromkeys(each.program for each in refusals if each.program))
    by = f" from {', '.join(programs[:_MAX_NAMED])}" if programs else ""
    return f"refused write {', '.join(names[:_MAX_NAMED])}{more}{by}: you have not allowed them"


def _remedy(state: State, refusal: _Refusal, count: int) -> str:
    denial = refusal.denial
    if denial.selection is None or denial.remedy_kind != "flag":
        return denial.remedy
    # A script often stops at its first refusal, so one write past a budget is a repeat already.
    is_repeat = count > 1 or (denial.code == "budget-spent" and refusal.operation == "write")
    if not (is_repeat and (found := suggestions.unlimited(state, denial.selection))):
        return f"to allow it: {as_flag(denial.selection)}"
    selection, uses = found
    return f"to allow it: {as_flag(selection)} (or uses={uses + count - 1} for just what was tried)"
