"""The summary and the hooks go by typed facts, so a text that looks like ours changes nothing."""

from enforcer.authority.denials import Denial
from enforcer.authority.operations import Effect
from enforcer.protocol import findings
from enforcer.protocol.findings import Finding
from enforcer.protocol.messages import Outcome
from enforcer.service.monitor.summary import Summary
from tests.authority.support import Desk

STATE = Desk().state


def test_a_finding_is_a_warning_by_its_flag():
    plain = Finding("flagged", "/p/.env", findings.STAGED)
    assert not findings.warnings([plain], "r", "/p") and findings.remarks([plain], "r", "/p")
    staged = [Finding("flagged", "/p/.env", "reworded", affects_commit=True)]
    assert findings.warnings(staged, "r", "/p") == ["'.env': reworded"]
    assert not findings.remarks(staged, "r", "/p")


def test_a_withheld_change_is_told_by_its_flag():
    def warning(**more):
        summary, effect = Summary("r"), Effect("write", {"path": "/p/.env"})
        summary.outcome(STATE, Outcome(event="discarded", effect=effect, **more), "/p/.env")
        return summary.warnings(STATE)[0]

    assert warning(is_withheld=True).startswith("git's change to '/p/.env' was not applied")
    assert warning(detail={"reason": findings.WITHHELD}).startswith("discarded '/p/.env'")


def test_the_summary_shortens_a_refusal_however_it_is_worded():
    def lines(operation, **more):
        summary = Summary("r")
        summary.refused(
            Denial("not-granted", "why", "how", "git.push a/b", **more), Effect(operation, {}), None
        )
        return summary.lines(STATE)[:2]

    flag = "  to allow it: --grant 'git.push a/b'"
    assert lines("git.push") == ["refused git.push a/b: you have not allowed it", flag]
    assert lines("git.fetch", remedy_kind="guess") == ["refused a call: why", "  how"]
