"""`enforcer undo RUN [--yes]`"""

import argparse
import os
import pwd
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from enforcer import locations
from enforcer.errors import EnforcerError
from enforcer.journal import runs
from enforcer.paths import is_within, lineage
from enforcer.text import printable
from enforcer.undo import aside, store
from enforcer.undo.history import History
from enforcer.undo.proposal import Step, propose
from enforcer.undo.restoring import Restorer


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="enforcer undo",
        description="Show, then restore, the files that a run changed, created or deleted. "
        "Whatever has changed since is left alone.",
    )
    parser.add_argument("run", metavar="RUN", help="an id, a unique prefix, or `last`")
    parser.add_argument("--yes", action="store_true", help="do not ask first")
    options = parser.parse_args(arguments)
    history = _history(options.run)
    steps = propose(history)
    for line in _describe(steps):
        print(printable(line))
    if not history.is_complete:
        print("The run changed more files than could be logged; the later ones are not shown.")
    if history.was_cut_short:
        print("The run was cut short; files that it made in its last second may not be shown.")
    is_partial = history.was_cut_short or not history.is_complete
    doable = [step for step in steps if not step.obstacle]
    if not doable:
        print("There is nothing to undo." if not steps else "Nothing can be undone.")
        return int(bool(steps) or is_partial)
    if not (options.yes or _confirmed(len(doable))):
        return 1
    replaced = aside.secure(history, doable)
    restorer = Restorer(history.directory)
    restorer.carry_out(doable)
    for path, reason in restorer.failures.items():
        print(printable(f"{'failed':<9}{_short(path)}: {reason}"))
    left = len(steps) - len(doable) + len(restorer.failures)
    print(f"Undid {_changes(len(steps) - left)}" + (f"; left {left:,} alone." if left else "."))
    if replaced:
        print(printable(f"What it replaced or removed is in {replaced}"))
    return int(bool(left) or is_partial)


def _history(name: str) -> History:
    state = Path(os.path.realpath(locations.state_directory()))
    run = runs.find(state, name)
    if (outline := runs.outline(run)) and outline.state == "running":
        raise EnforcerError(f"run {run.id} is still going; let it end first")
    directory = store.location(state, run.uid, run.id)
    if not directory.is_dir():
        raise EnforcerError(f"nothing is kept for run {run.id} any more")
    if os.geteuid() != run.uid:
        _become(run.uid, directory.stat().st_gid)
    ended = outline.last.time.timestamp() if outline and outline.last else 0
    try:
        return History(directory, int(ended * 1e9))
    except (OSError, ValueError, TypeError, LookupError) as error:
        raise EnforcerError(f"the undo data of run {run.id} cannot be read: {error}") from error


def _become(uid: int, gid: int) -> None:
    """The logs are the user's own files, so root must not act on them as root."""
    try:
        groups = os.getgrouplist(pwd.getpwuid(uid).pw_name, gid)
    except KeyError:
        groups = []
    os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def _describe(steps: list[Step]) -> Iterator[str]:
    """A directory that comes or goes whole takes one line, and so does git's."""
    whole = {step.path: step.verb for step in steps if step.verb != "restore" and not step.obstacle}
    lines: Counter[tuple[str, str, str]] = Counter()
    for step in steps:
        verb, path = "leave" if step.obstacle else step.verb, step.path
        shown = [path, *(above for above in lineage(path) if whole.get(above) == verb)][-1]
        if "/.git/" in shown:
            shown = shown.partition("/.git/")[0] + "/.git"
            verb = verb if step.obstacle else "restore"
        state = step.before or step.now
        slash = "/" if shown != path or (state and state.is_directory) else ""
        lines[verb, _short(shown) + slash, f": {step.obstacle}" if step.obstacle else ""] += 1
    for (verb, path, why), count in lines.items():
        yield f"{verb:<9}{path}{f' ({count:,} entries)' if count > 1 else ''}{why}"


def _short(path: str) -> str:
    try:
        here = os.getcwd()
    except FileNotFoundError:  # the run made it, and it has just gone
        return path
    return os.path.relpath(path, here) if here != "/" and is_within(path, here) else path


def _confirmed(count: int) -> bool:
    if not sys.stdin.isatty():
        print("Nothing was changed. Add --yes to go ahead.")
        return False
    print(f"Undo {_changes(count)}? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _changes(count: int) -> str:
    return f"{count:,} change{'s' * (count != 1)}"
