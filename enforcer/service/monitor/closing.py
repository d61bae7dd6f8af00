"""Has each run closed by the cleanup helper: at its end, or at the user's next launch."""

import contextlib

from pydantic import TypeAdapter, ValidationError

from enforcer.protocol.cleanup import CloseAbandoned, CloseRun
from enforcer.protocol.findings import Finding
from enforcer.service.monitor.helpers import Job, sweeping
from enforcer.service.monitor.launcher_client import LockFile
from enforcer.service.monitor.sandbox_lifecycle import Run

_FINDING = TypeAdapter(Finding)


def catch_up(run: Run, cwd: str) -> list[str]:
    """Finish what the user's killed runs left undone. Returns what to tell the user."""
    lines: list[str] = []
    for file in run.launcher.abandoned():
        if file.kind == "unclosed":
            order = CloseAbandoned(run=file.name, cwd=cwd)
            said, failure = run.helpers.do(Job(_subject(file), order))
            lines += [_unfinished(file, failure)] if failure else map(str, said)
            run.launcher.release(file, is_done=not failure)
            continue
        if (job := sweeping(file)) and (failure := run.helpers.do(job).failure):
            lines.append(f"for an earlier run, {job.subject} {failure}")
        run.launcher.release(file, is_done=not sweeping(file))
    return lines


def close(run: Run, mark: LockFile) -> None:
    ledger, failure = run.ledger, None
    if run.needs_closing:
        said, failure = run.helpers.do(Job(_subject(mark), CloseRun(run=mark.name)))
        with contextlib.suppress(ValidationError):
            for finding in map(_FINDING.validate_python, said):
                if finding.topic == "active-hook":
                    ledger.recorder.summary.findings.append(finding)
                else:
                    ledger.recorder.found(ledger.state, finding)
    if failure:
        ledger.recorder.summary.alerts.append(_unfinished(mark, failure))
    run.launcher.release(mark, is_done=not failure)


def _subject(mark: LockFile) -> str:
    return f"the check of what run {mark.name} left"


def _unfinished(mark: LockFile, failure: str) -> str:
    return f"{_subject(mark)} {failure}; to repeat it: enforcer accept {mark.name}"
