"""The few lines that the user reads when a run ends."""

import re
from collections import Counter

from enforcer.authority.denials import ONLY_OUTSIDE, Denial, deleting
from enforcer.authority.selections import as_flag, spell
from enforcer.authority.state import State
from enforcer.daemon.protocol import Outcome
from enforcer.guard import findings
from enforcer.guard.findings import Finding
from enforcer.text import printable, quoted

_LINES_OF_A_KIND = 8
_MAX_LINE = 600
_USES = re.compile(r" uses=([0-9]+)(?: ttl=\S+)?\Z")
_WHY = {
    "not-granted": "not granted",
    "not-selected": "no allowed call returned it",
    "budget-spent": "no uses left",
    "grant-expired": "the grant had expired",
    "grant-revoked": "the grant was revoked",
}


class Summary:
    def __init__(self, run: str) -> None:
        self.lost = 0
        self.findings: list[Finding] = []
        self.alerts: list[str] = []
        self._uncovered: dict[str, int] = {}
        self._run = run
        self._uses: Counter[str] = Counter()
        self._refusals: Counter[str] = Counter()
        self._details: dict[str, tuple[Denial, str | None]] = {}
        self._outcomes: Counter[tuple[str, str, str, str]] = Counter()
        self._unlisted = 0

    def used(self, grant: str, count: int = 1) -> None:
        self._uses[grant] += count

    def refused(self, denial: Denial, program: str | None) -> None:
        key = denial.selection or denial.cause
        if key not in self._details and len(self._details) >= _LINES_OF_A_KIND:
            self._unlisted += 1
            return
        self._details.setdefault(key, (denial, program))
        self._refusals[key] += 1

    def outcome(self, state: State, outcome: Outcome, destination: str) -> None:
        if outcome.event in ("staged", "saved", "described", "looked-up", "downloaded"):
            return
        if outcome.event == "uncovered":
            took = outcome.detail.get("milliseconds")
            earlier = self._uncovered.get(destination, 0)
            self._uncovered[destination] = earlier + (took if isinstance(took, int) else 0)
            return
        if outcome.detail.get("reason") == findings.WITHHELD:
            alert = f"git's change to {quoted(destination)} was not applied: {findings.WITHHELD}"
            self.alerts += [alert] * (
                alert not in self.alerts and len(self.alerts) < _LINES_OF_A_KIND
            )
            return
        remedy = ""
        if outcome.event == "restored":
            tree = deleting(state, outcome.effect)
            remedy = f"to allow it: {as_flag(tree)}" if tree else ONLY_OUTSIDE
        key = outcome.event, destination, str(outcome.detail.get("reason", "")), remedy
        if key in self._outcomes or len(self._outcomes) < _LINES_OF_A_KIND:
            self._outcomes[key] += 1
        else:
            self._unlisted += 1

    def lines(self, state: State) -> list[str]:
        lines = [self._use(state, grant) for grant in list(self._uses)[:_LINES_OF_A_KIND]]
        if len(self._uses) > _LINES_OF_A_KIND:
            lines.append(f"used {len(self._uses) - _LINES_OF_A_KIND:,} more grants")
        for key, (denial, program) in self._details.items():
            lines += _refusal(denial, program, self._refusals[key])
        for outcome, count in self._outcomes.items():
            lines += _outcome(*outcome, count)
        if self._unlisted:
            lines.append(f"{self._unlisted:,} more were refused or cut off")
        if self.lost:
            lines.append(f"{self.lost:,} record(s) could not be written to the journal")
        lines += findings.remarks(self.findings, self._run, state.origin.cwd)
        if lines:
            lines.append(f"details: enforcer journal show {self._run}")
        return [printable(line[:_MAX_LINE] + "..." * (len(line) > _MAX_LINE)) for line in lines]

    def warnings(self, state: State) -> list[str]:
        """What is said even under --quiet."""
        uncovered = [
            f"the hidden {quoted(path)} was replaced from outside, "
            f"and the run could read it for about {milliseconds:,} ms"
            for path, milliseconds in list(self._uncovered.items())[:_LINES_OF_A_KIND]
        ]
        return (
            uncovered + self.alerts + findings.warnings(self.findings, self._run, state.origin.cwd)
        )

    def _use(self, state: State, grant_id: str) -> str:
        grant, count = state.grants[grant_id], self._uses[grant_id]
        operation = state.operations[grant.operation]
        text = spell(grant.selection._replace(uses=1), operation, state.origin)
        amount = f"{count:,} of {grant.uses:,}" if grant.uses else _times(count)
        return f"used {text.removesuffix(' uses=1')} ({amount})"


def _refusal(denial: Denial, program: str | None, count: int) -> list[str]:
    by = f" from {program}" if program else ""
    repeated = f", {_times(count)}" if count > 1 else ""
    if denial.selection is None:
        return [f"refused a call{by}{repeated}: {denial.cause}", f"  {denial.remedy}"]
    what = denial.selection.rsplit(" uses=", 1)[0]
    # A refused look-up suggests another operation than the one that was tried.
    is_what_was_tried = denial.cause.startswith(what.partition(" ")[0])
    why = _WHY.get(denial.code) if is_what_was_tried else None
    headline = f"refused {what if why else 'a call'}{by}{repeated}: {why or denial.cause}"
    flag = as_flag(denial.selection)
    is_the_flag = denial.remedy.endswith(f"allow it with {flag}")
    remedy = f"to allow it: {flag}" if is_the_flag else denial.remedy
    # The flag stays narrow, since the repeats may be retries of one thing.
    if denial.code == "budget-spent" and count > 1 and (uses := _USES.search(denial.selection)):
        remedy += f" (uses={int(uses[1]) + count - 1} for all {count:,})"
    return [headline, f"  {remedy}"]


def _outcome(event: str, destination: str, reason: str, remedy: str, count: int) -> list[str]:
    repeated = f", {_times(count)}" if count > 1 else ""
    headline = f"{event.replace('-', ' ')} {quoted(destination)}{repeated}: {reason}"
    return [headline, f"  {remedy}"] if remedy else [headline]


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
