"""`enforcer undo RUN [--yes]`"""

import argparse
from collections import Counter
from collections.abc import Iterator

from enforcer.cli.ended_run import EndedRun, confirmed, short
from enforcer.errors import EnforcerError
from enforcer.paths import lineage
from enforcer.text import printable
from enforcer.undo import aside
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
    history = _history(EndedRun.find(options.run))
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
    if not (options.yes or confirmed(f"Undo {_changes(len(doable))}?")):
        return 1
    replaced = aside.secure(history, doable)
    restorer = Restorer(history.directory)
    restorer.carry_out(doable)
    for path, reason in restorer.failures.items():
        print(printable(f"{'failed':<9}{short(path)}: {reason}"))
    left = len(steps) - len(doable) + len(restorer.failures)
    print(f"Undid {_changes(len(steps) - left)}" + (f"; left {left:,} alone." if left else "."))
    if replaced:
        print(printable(f"What it replaced or removed is in {replaced}"))
    return int(bool(left) or is_partial)


def _history(run: EndedRun) -> History:
    run.become_its_user()
    try:
        return History(run.directory, run.ended)
    except (OSError, ValueError, TypeError, LookupError) as error:
        raise EnforcerError(f"the undo data of run {run.id} cannot be read: {error}") from error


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
        lines[verb, short(shown) + slash, f": {step.obstacle}" if step.obstacle else ""] += 1
    for (verb, path, why), count in lines.items():
        yield f"{verb:<9}{path}{f' ({count:,} entries)' if count > 1 else ''}{why}"


def _changes(count: int) -> str:
    return f"{count:,} change{'s' * (count != 1)}"
