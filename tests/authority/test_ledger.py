"""What the ledger adds to the checker: batches, and no new authority without its record."""

import os
from types import SimpleNamespace

import pytest

from enforcer.config.workflow import WorkflowSection
from enforcer.journal import keys, records, store
from enforcer.protocol.messages import Check
from enforcer.service.journal.writer import JournalError
from enforcer.service.monitor.dispatch import Dispatcher
from enforcer.service.monitor.event_loop import OutOfTurn
from enforcer.service.monitor.ledger import Ledger
from enforcer.service.monitor.recorder import Recorder
from enforcer.user.lib.planning.workflows import from_profile
from enforcer.user.planner.processes import describe_own
from tests.authority.support import OPERATIONS, PROJECT, Desk, effect, said, selection
from tests.support import journals

BUILD = effect("ci.build", "web", id="7")
MAIL = effect("mail.send", "ann", topic="t")


@pytest.fixture
def journal(workspace):
    keys.ensure(workspace)
    opened = journals.create(workspace, os.getuid())
    yield opened
    opened.close()


def ledger_with(journal, *texts, **more):
    ledger = Ledger(Desk(**more).state, Recorder(journal, lambda pid: None))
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


def test_requests_are_limited_for_the_whole_run(journal, monkeypatch):
    monkeypatch.setattr("enforcer.service.monitor.ledger.MAX_REQUESTS", 1)
    ledger, wanted = ledger_with(journal, "write ./"), selection("write a")
    ledger.delegate("main", "d1", [wanted], None)
    assert ledger.request(wanted, "main", None).id == "l1"
    assert ledger.request(wanted, "d1", None).code == "too-many-leases"


def test_only_the_users_own_processes_are_described():
    assert describe_own(os.geteuid(), os.getpid())["pid"] == os.getpid()
    assert describe_own(os.geteuid() + 1, os.getpid()) is None


def test_a_broker_speaks_only_for_its_own_sandbox(journal):
    ledger, verdicts = ledger_with(journal, "mail.send ann"), []
    nobody_asked = SimpleNamespace(hold=lambda *_: False)
    dispatcher = Dispatcher(SimpleNamespace(ledger=ledger), nobody_asked, None, None, None, None)

    def ask(sandbox, **more):
        check = Check(id=1, effects=[MAIL], **more).model_dump()
        line = SimpleNamespace(send=verdicts.append)
        dispatcher.from_broker(SimpleNamespace(name=sandbox), line, check)

    for sandbox, more in (("d1", {"holder": "main"}), ("main", {"lend_to": "d1"})):
        with pytest.raises(OutOfTurn):
            ask(sandbox, **more)
    ask("main")
    assert [verdict.denial for verdict in verdicts] == [None]
