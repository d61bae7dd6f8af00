"""The few lines that the user reads when a run ends."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from enforcer.authority.denials import ONLY_OUTSIDE, Denial, selection_to_delete
from enforcer.authority.operations import Effect
from enforcer.authority.selections import as_flag, default_uses, spell
from enforcer.authority.state import State
from enforcer.protocol import findings
from enforcer.protocol.findings import Finding, OutcomeEvent
from enforcer.protocol.messages import Outcome
from enforcer.service.monitor.lost_saves import is_loss
from enforcer.service.monitor.refusal_summary import RefusalSummary
from enforcer.text import printable, quoted

_LINES_OF_A_KIND = 8
_MAX_LINE = 600
_MAX_PATH = 300
_MAX_REASON = 1000


class _Kind(NamedTuple):
    event: OutcomeEvent
    is_of_file: bool

    @property
    def is_warning(self) -> bool:
        """A failed request needs no warning, since the program got an error for it."""
        return self.is_of_file or self.event != "failed"


class Summary:
    def __init__(self, run: str) -> None:
        self.findings: list[Finding] = []
        self.alerts: list[str] = []
        self._discards: list[str] = []
        # Shows a line during the run. The warnings at the end repeat it.
        self.announce: Callable[[str], None] = lambda text: None
        self._uncovered: dict[str, int] = {}
        self._run = run
        self._uses: Counter[str] = Counter()
        self._refusals = RefusalSummary()
        self._hints: list[str] = []
        # Each kind has its own lines, so that a flood of one cannot hide another.
        self._outcomes: dict[_Kind, Counter[tuple[str, str, str]]] = {}
        self._unlisted: Counter[_Kind] = Counter()

    def used(self, grant: str, count: int = 1) -> None:
        self._uses[grant] += count

    def refused(self, denial: Denial, effect: Effect, program: str | None) -> None:
        self._refusals.add(denial, effect, program)

    def hint(self, text: str) -> None:
        """Said at once. Unlike an alert, it is not repeated under --quiet."""
        self._hints.append(text)
        self.announce(text)

    def discarded(self, lines: list[str]) -> None:
        """The command's own sandbox ends last, so its lines stay however many delegates came."""
        new = list(map(printable, lines))
        earlier = (line for line in self._discards if line not in new)  # as of a restarted server
        self._discards = [*earlier, *new][-3 * _LINES_OF_A_KIND :]

    def alert(self, text: str) -> None:
        if text not in self.alerts and len(self.alerts) < _LINES_OF_A_KIND:
            self.alerts.append(text)
            self.announce(text)

    def outcome(self, state: State, outcome: Outcome, destination: str) -> None:
        if outcome.event in ("staged", "saved", "described", "looked-up", "downloaded"):
            return
        if outcome.event == "uncovered":
            took = outcome.detail.get("milliseconds")
            earlier = self._uncovered.get(destination, 0)
            self._uncovered[destination] = earlier + (took if isinstance(took, int) else 0)
            return
        if outcome.is_withheld:
            alert = f"git's change to {quoted(destination)} was not applied: {findings.WITHHELD}"
            self.alerts += [alert] * (
                alert not in self.alerts and len(self.alerts) < _LINES_OF_A_KIND
            )
            return
        remedy = ""
        if outcome.event == "restored":
            tree = selection_to_delete(state, outcome.effect)
            remedy = f"to allow it: {as_flag(tree)}" if tree else ONLY_OUTSIDE
        kind = _Kind(outcome.event, outcome.effect.operation == "write")
        listed = self._outcomes.setdefault(kind, Counter())
        key = *_what_and_why(outcome, destination), remedy
        if key not in listed and len(listed) >= _LINES_OF_A_KIND:
            self._unlisted[kind] += 1
            return
        if key not in listed and (is_loss(outcome) or outcome.event in ("not-kept", "collided")):
            self.announce(headline(outcome, destination))
        listed[key] += 1

    def lines(self, state: State) -> list[str]:
        lines = self._use_lines(state)
        lines += self._refusals.lines(state)
        lines += self._outcome_lines(is_warning=False)
        lines += findings.remarks(self.findings, self._run, state.origin.cwd)
        if lines:
            lines.append(f"details: enforcer journal show {self._run}")
        return [printable(_shortened(line, _MAX_LINE)) for line in (*self._hints, *lines)]

    def warnings(self, state: State) -> list[str]:
        """The lines that are printed even under --quiet."""
        uncovered = [
            f"the hidden {quoted(path)} was replaced from outside, "
            f"and the run could read it for about {milliseconds:,} ms"
            for path, milliseconds in list(self._uncovered.items())[:_LINES_OF_A_KIND]
        ]
        return [
            *self._outcome_lines(is_warning=True),
            *uncovered,
            *self.alerts,
            *self._discards,
            *findings.warnings(self.findings, self._run, state.origin.cwd),
        ]

    def _outcome_lines(self, *, is_warning: bool) -> list[str]:
        lines = []
        for kind, listed in self._outcomes.items():
            if kind.is_warning != is_warning:
                continue
            for (what, why, remedy), count in listed.items():
                lines.append(what + f", {_times(count)}" * (count > 1) + f": {why}")
                lines += [f"  {_shortened(remedy, _MAX_LINE)}"] * bool(remedy)
            if more := self._unlisted[kind]:
                search = f"enforcer journal show {self._run} --event {kind.event}"
                lines.append(f"and {more:,} more like that: {search}")
        return lines

    def _use_lines(self, state: State) -> list[str]:
        """Each operation that changes something gets a line, however many others there are."""
        ranks: dict[str, tuple[bool, int, bool]] = {}
        earlier: Counter[tuple[str, bool]] = Counter()
        for grant in map(state.grants.__getitem__, self._uses):
            is_uncounted = state.available(grant) is None
            is_look_up = is_uncounted and state.operations[grant.operation].standing
            ranks[grant.id] = is_look_up, earlier[grant.operation, is_uncounted], is_uncounted
            earlier[grant.operation, is_uncounted] += 1
        shown = set(sorted(ranks, key=ranks.__getitem__)[:_LINES_OF_A_KIND])
        shown |= {name for name, rank in ranks.items() if rank[:2] == (False, 0)}
        lines = [self._use(state, grant) for grant in self._uses if grant in shown]
        if rest := Counter(state.grants[name].operation for name in ranks if name not in shown):
            each = ", ".join(f"{count:,} of {operation}" for operation, count in rest.items())
            lines.append(f"used {rest.total():,} more grants: {each}")
        return lines

    def _use(self, state: State, grant_id: str) -> str:
        grant, count = state.grants[grant_id], self._uses[grant_id]
        operation = state.operations[grant.operation]
        # With its default `uses`, a selection is spelled without them.
        uses = default_uses(operation, grant.patterns[operation.destination.name])
        text = spell(grant.selection._replace(uses=uses), operation, state.origin)
        amount = f"{count:,} of {grant.uses:,}" if grant.uses else _times(count)
        return f"used {text} ({amount})"


def headline(outcome: Outcome, destination: str) -> str:
    return ": ".join(_what_and_why(outcome, destination))


def _what_and_why(outcome: Outcome, destination: str) -> tuple[str, str]:
    """The reason may name a copy that was set aside, so a long path must not push it out."""
    verb = "could not save" if is_loss(outcome) and outcome.event == "failed" else outcome.event
    reason = _shortened(str(outcome.detail.get("reason", "")), _MAX_REASON)
    return f"{verb.replace('-', ' ')} {quoted(_shortened(destination, _MAX_PATH))}", reason


def _shortened(text: str, most: int) -> str:
    return text[:most] + "..." * (len(text) > most)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
