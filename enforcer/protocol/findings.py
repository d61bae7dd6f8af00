"""What the check at a run's end finds, and the lines that report it. It does no I/O."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from enforcer.paths import is_within
from enforcer.text import printable, quoted

WITHHELD = "it is hidden and git has no copy of your version, so yours stays as it is"
STAGED = "it is hidden, but now in git's index, so your own `git commit -a` would record it"
UNIGNORED = "it is hidden, but git does not ignore it now, so your own `git add` would record it"
OUTDATED = "it is hidden, so a commit in the run has the version that the run saw, and not yours"
_MAX_LISTED = 5
_MAX_NAME = 120

# What a worker reports during the run. Here, since the journal names them too, without pydantic.
OutcomeEvent = Literal[
    "staged",
    "saved",
    "cut-off",
    "restored",
    "discarded",
    "failed",
    "not-kept",
    "collided",
    "described",
    "looked-up",
    "downloaded",
    "uncovered",
]
FindingEvent = Literal["held", "set-aside", "removed", "flagged", "failed"]
# These get a line of their own. An active hook is no change, so the journal has no record of it.
Topic = Literal["", "run-by-hook", "active-hook", "hard-link"]


class Finding(NamedTuple):
    event: FindingEvent
    path: str
    reason: str
    affects_commit: bool = False  # a commit would leak, revert or garble a file
    topic: Topic = ""


def warnings(findings: Sequence[Finding], run: str, cwd: str) -> list[str]:
    """What the user must act on. These are printed even under --quiet."""
    lines = []
    if held := _list(findings, "held", cwd):
        lines.append(f"held for your review, and not yet on disk: {held}")
    if aside := _list(findings, "set-aside", cwd):
        lines.append(f"set aside, since tools would now obey what the run left there: {aside}")
    if held or aside:
        lines.append(f"  to see and apply: enforcer accept {run}")
    if hooked := _list(findings, "flagged", cwd, "run-by-hook"):
        lines.append(f"changed what your git hooks run outside the sandbox: {hooked}")
        lines.append(f"  review it before you next use git: enforcer diff {run}")
    if linked := _list(findings, "flagged", cwd, "hard-link"):
        lines.append(f"also changed files outside the project, through hard links: {linked}")
        lines.append(f"  to go back: enforcer undo {run}")
    failed = [each for each in findings if each.event == "failed" or each.affects_commit]
    lines += [
        f"{_short(each.path, cwd)}: {printable(each.reason)}" for each in failed[:_MAX_LISTED]
    ]
    return lines + [f"and {len(failed) - _MAX_LISTED:,} more like that"] * (
        len(failed) > _MAX_LISTED
    )


def remarks(findings: Sequence[Finding], run: str, cwd: str) -> list[str]:
    lines = []
    if removed := _list(findings, "removed", cwd):
        lines += [f"removed protected files: {removed}", f"  to go back: enforcer undo {run}"]
    if flagged := _list(findings, "flagged", cwd):
        lines.append(f"touched files that run later or steer an agent: {flagged}")
    if hooks := _list(findings, "flagged", cwd, "active-hook"):
        lines.append(f"your git hooks may run the changed files, outside the sandbox: {hooks}")
    return lines


def _list(findings: Sequence[Finding], event: FindingEvent, cwd: str, topic: Topic = "") -> str:
    listed = (each for each in findings if (each.event, each.topic) == (event, topic))
    paths = [each.path for each in listed if not each.affects_commit]
    paths.sort(key=lambda path: (path.count("/"), path))
    more = f" and {len(paths) - _MAX_LISTED:,} more" if len(paths) > _MAX_LISTED else ""
    return ", ".join(_short(path, cwd) for path in paths[:_MAX_LISTED]) + more


def _short(path: str, cwd: str) -> str:
    path = path.removeprefix(cwd + "/") if is_within(path, cwd) else path
    return quoted(path if len(path) <= _MAX_NAME else "..." + path[-_MAX_NAME:])
