"""What the ledger adds to the checker: batches, and no new authority without its record."""

import pytest

from enforcer.config.workflow import WorkflowSection, from_profile
from enforcer.daemon.ledger import Ledger
from enforcer.daemon.protocol import Check
from enforcer.daemon.recorder import Recorder
from enforcer.journal import records, store
from enforcer.journal.writer import Journal, JournalError
from tests.authority.support import OPERATIONS, PROJECT, Desk, effect, said, selection

BUILD = effect("ci.build", "web", id="7")
MAIL = effect("mail.send", "ann", topic="t")


@pytest.fixture
def journal(workspace):
    store.ensure_key(workspace)
    opened = Journal.create(workspace, 0)
    yield opened
    opened.close()


def ledger_with(journal, *texts, **more):
    ledger = Ledger(Desk(**more).state, Recorder(journal))
    for text in texts:
        ledger.admit(selection(text), said(text))
    return ledger


def code(ledger, *effects, **more):
    denial = ledger.check(Check(id=1, effects=list(effects), **more)).denial
    return denial.code if denial else "allowed"


def test_an_earlier_step_must_really_have_gone_out_first(journal):
    order = from_profile(WorkflowSection(order=["ci.build -> mail.send"]), "p", OPERATIONS, ())
    ledger = ledger_with(journal, "ci.build web", "mail.send ann", workflows=tuple(order))
    assert code(ledger, BUILD, MAIL) == "out-of-order"
    for step in ("preview", "reserve"):
        assert code(ledger, BUILD, step=step) == "allowed"
        assert code(ledger, MAIL) == "out-of-order"
    assert [code(ledger, BUILD), code(ledger, MAIL)] == ["allowed"] * 2


def test_an_answer_that_cannot_be_recorded_selects_nothing(journal, monkeypatch):
    def full(*_, **__):
        raise JournalError("the disk is full")

    ledger = ledger_with(journal, "ci.build web", "mail.send @ci.build.author")
    first, second = ledger.check(Check(id=1, effects=[BUILD, BUILD])).permits
    assert first.observe == ["author"]
    with monkeypatch.context() as patched:
        patched.setattr(journal, "append", full)
        assert ledger.observe(first.lease, [{"author": ["ann"]}]) == []
    assert code(ledger, MAIL) == "not-selected"
    assert ledger.observe(second.lease, [{"author": ["ann"]}])
    assert code(ledger, MAIL) == "allowed"


def test_polling_and_tool_calls_under_standing_grants_do_not_fill_the_journal(journal):
    ledger = ledger_with(journal, "ci.build web", "mail.send @ci.build.author", "write ./")
    saving = effect("write", f"{PROJECT}/a")

    def work(times, author):
        for _ in range(times):
            (permit,) = ledger.check(Check(id=1, effects=[BUILD])).permits
            ledger.observe(permit.lease, [{"author": [author]}])
            loans = ledger.check(Check(id=1, effects=[saving], lend_to="mcp:a")).loans
            assert code(ledger, saving, holder="mcp:a") == "allowed"
            ledger.end(set(loans), "released")
        return [record.event for record in records.read(journal.directory / store.JOURNAL)]

    before = work(110, "ann")
    assert work(100, "ann") == before
    assert work(1, "bo") == [*before, "observed", "granted"]
