"""Totals for a run: each grant's use, and each distinct refusal. Its size is bounded."""

from collections import Counter
from dataclasses import dataclass, field

from enforcer.journal import narrate
from enforcer.journal.records import Record
from enforcer.journal.trail import ENDINGS, accounts, lineage

MAX_REFUSALS = 1000
MAX_QUESTIONS = 500
MAX_FILES = 1000


@dataclass
class Refusal:
    first: Record
    times: int = 0


@dataclass
class Digest:
    started: Record | None = None
    finished: Record | None = None
    grants: dict[str, Record] = field(default_factory=dict)
    used: Counter[str] = field(default_factory=Counter)  # by grant, with those below it
    allowed: int = 0
    workflows: list[Record] = field(default_factory=list)
    # Approvals: each question, and its answer.
    questions: dict[str, list[Record]] = field(default_factory=dict)
    endings: dict[str, str] = field(default_factory=dict)  # by grant
    refusals: dict[tuple[str, str, bool], Refusal] = field(default_factory=dict)
    refused: int = 0
    refusals_left_out: int = 0
    # By path: the latest record of each event for a protected or flagged file.
    file_events: dict[str, dict[str, Record]] = field(default_factory=dict)
    file_events_left_out: int = 0
    lost: int = 0

    def add(self, record: Record) -> None:
        self.lost += record.lost
        if record.event == "started":
            self.started = self.started or record
        elif record.event == "finished":
            self.finished = record
        elif record.event == "granted":
            self.grants[record.text("grant")] = record
        elif record.event == "consumed":
            self.allowed += record.times
            for name in accounts(self.grants, record.text("grant")):
                self.used[name] += record.times
        elif record.event == "workflow" and len(self.workflows) < MAX_QUESTIONS:
            self.workflows.append(record)
        elif record.event == "asked" and len(self.questions) < MAX_QUESTIONS:
            self.questions[record.text("question")] = [record]
        elif record.event == "answered" and record.text("question") in self.questions:
            self.questions[record.text("question")][1:] = [record]
        elif record.event == "denied":
            self._add_refusal(record)
        elif record.event in narrate.FILE_EVENTS:
            if record.destination in self.file_events or len(self.file_events) < MAX_FILES:
                self.file_events.setdefault(record.destination, {})[record.event] = record
            else:
                self.file_events_left_out += 1
        elif record.event in ENDINGS and not record.text("lease"):
            self.endings[record.text("grant")] = record.event

    def needed(self) -> set[str]:
        """The grants that were used, and their ancestors."""
        return {each.text("grant") for name in self.used for each in lineage(self.grants, name)}

    def _add_refusal(self, record: Record) -> None:
        self.refused += record.times
        key = (narrate.action(record), record.text("code"), bool(record.others))
        if key in self.refusals or len(self.refusals) < MAX_REFUSALS:
            self.refusals.setdefault(key, Refusal(record)).times += record.times
        else:
            self.refusals_left_out += record.times
