"""`enforcer undo RUN [PATH]... [--force] [--set-aside DIRECTORY] [--yes]`, and `--versions`"""

import argparse
import fcntl
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from enforcer import user_state
from enforcer.errors import EnforcerError
from enforcer.kernel.files import opened
from enforcer.paths import is_within, lineage
from enforcer.text import counted, printable, quoted
from enforcer.user.cli.ended_run import EndedRun, chosen_paths, confirmed, display_path, print_note
from enforcer.user.lib.closing import close, undo_check
from enforcer.user.lib.guard import dry_run, waiting
from enforcer.user.lib.guard.content import Content
from enforcer.user.lib.guard.host import Host
from enforcer.user.lib.undo import restoring
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.path_filter import is_chosen
from enforcer.user.lib.undo.quota import tool_output_priority
from enforcer.user.lib.undo.replay import Version
from enforcer.user.lib.undo.repositories import git_directory
from enforcer.user.lib.undo.steps import FORCEABLE, Obstacle, Step
from enforcer.user.lib.undo.undo_plan import plan_undo


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    run = EndedRun.find(options.run)
    run.become_its_user()
    _lock_undo_data(run)
    _close_if_abandoned(run)
    history = run.history()
    chosen = chosen_paths(history, options.paths)
    versions = [each for each in history.overwritten if not chosen or is_chosen(each.path, chosen)]
    if options.versions:
        return _list(history, versions)
    set_aside_in = options.set_aside and _checked_set_aside_directory(
        history, options.set_aside, run.cwd
    )
    steps = plan_undo(history, chosen, force=options.force)
    for line in (*_describe(history, steps), *history.caveats):
        print(printable(line))
    if any(step.obstacle in FORCEABLE for step in steps):
        print_note("with --force, what others changed is set aside, and those files go back too")
    if count := len({each.path for each in versions if each.name and not git_directory(each.path)}):
        files, command = counted(count, "file"), f"enforcer undo {run.id} --versions"
        print_note(f"if you edited while the run went on, see what {files} held then: {command}")
    doable = [step for step in steps if not step.obstacle]
    if not doable:
        is_done = not (steps or history.caveats)
        print("There is nothing to undo." if is_done else "Nothing more can be undone.")
        _print_set_aside(restoring.finish_interrupted(history) if not (steps or chosen) else ())
        return int(not is_done)
    if not options.force:
        _refuse_unreviewed_config(history, run.uid, doable)
    if not (options.yes or confirmed(f"Undo {counted(len(doable), 'change')}?")):
        return 1
    failures, set_aside = restoring.undo(
        history, doable, force=options.force, set_aside_in=set_aside_in
    )
    for path, reason in failures.items():
        print(printable(f"{'failed':<9}{display_path(path)}: {reason}"))
    left = len(steps) - len(doable) + len(failures)
    undone = counted(len(steps) - left, "change")
    print(f"Undid {undone}" + (f"; left {left:,} alone." if left else "."))
    _print_set_aside(set_aside)
    return int(bool(left or history.caveats))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="enforcer undo",
        description="Show, then restore, the files that a run changed, created or deleted. "
        "Whatever has changed since is left alone. The exit status is 0 only if all is back.",
    )
    parser.add_argument("run", metavar="RUN", help="an id, a unique prefix, or `last`")
    parser.add_argument(
        "paths", metavar="PATH", nargs="*", default=[], help="only these, and what is below"
    )
    parser.add_argument("--yes", action="store_true", help="do not ask first")
    parser.add_argument(
        "--force", action="store_true", help="set aside what has changed since, and undo that too"
    )
    parser.add_argument(
        "--set-aside",
        metavar="DIRECTORY",
        help="where to put what undo replaces or removes (default: with the run's undo data)",
    )
    parser.add_argument(
        "--versions",
        action="store_true",
        help="undo nothing; list what files held in the middle of the run, such as your own edits",
    )
    return parser


def _close_if_abandoned(run: EndedRun) -> None:
    """Runs the end check first: after an undo, it would blame the run for the restored files."""
    if not run.is_finished and (run.directory / waiting.DIRECTORY).is_dir():
        run.history()  # refuses while a broker is still at work
        for line in close.close_abandoned(run.directory, run.cwd):
            print(line)


def _refuse_unreviewed_config(history: History, uid: int, steps: Sequence[Step]) -> None:
    pending = {step.path: _pending(step) for step in steps}
    try:
        if Host(history.host).status(user_state.directory(uid)) is None:
            return  # every run so far was by a release that kept no write log
        with opened(history.host, user_state.directory(uid)) as own:
            for file in undo_check.unreviewed(history.host, history.directory, own, pending):
                cause = f"tools would come to obey {quoted(file)}, which a run may have written"
                raise EnforcerError(f"{cause}; read it, and then add --force")
    except OSError as error:
        cause = f"what tools would obey afterwards cannot be checked: {error.strerror}"
        raise EnforcerError(f"{cause}; add --force to go on") from error


def _pending(step: Step) -> dry_run.Pending:
    if step.source or not step.before:
        return step.source.path if step.source else None
    if step.before.is_directory:
        return dry_run.DIRECTORY
    return Content(step.before.mode, os.fsencode(step.before.target))


def _lock_undo_data(run: EndedRun) -> None:
    try:
        fcntl.flock(os.open(run.directory, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise EnforcerError(f"run {run.id} is being undone already") from None


def _checked_set_aside_directory(history: History, directory: str, cwd: str) -> str:
    real = os.path.realpath(directory)
    if not os.path.isdir(real):
        raise EnforcerError(f"{quoted(directory)} is not a directory")
    if any(not history.before.get(path, True) for path in lineage(real)):
        raise EnforcerError(f"the run made {quoted(directory)}; name a directory that stays")
    if not history.scopes and is_within(real, cwd):
        cause = "this run's undo data does not say which files are hidden"
        raise EnforcerError(f"{cause}; name a directory outside {quoted(cwd)}")
    return real


def _list(history: History, versions: list[Version]) -> int:
    for each in sorted(versions, key=lambda each: (each.path, each.time)):
        when = datetime.fromtimestamp(each.time / 1e9).strftime("%Y-%m-%d %H:%M:%S")
        place = history.directory / each.name if each.name else "not kept"
        print(printable(f"{when}  {display_path(each.path)}  {place}"))
    for line in history.caveats or ([] if versions else ["No such versions were kept."]):
        print(line)
    return int(bool(history.caveats))


def _print_set_aside(set_aside: Sequence[str]) -> None:
    for directory in set_aside:
        print(printable(f"What it replaced or removed is in {directory}"))


def _describe(history: History, steps: list[Step]) -> Iterator[str]:
    """The lines to show. A directory that is created, removed or moved whole takes one line, and so
    does a git directory."""
    verbs = {step.path: step.verb for step in steps if step.verb != "restore" and not step.obstacle}
    moved = {
        path: origin
        for path, origin in history.moved_directories.items()
        if (verbs.get(path), verbs.get(origin)) == ("remove", "recreate")
    }
    base = history.scopes[0].base if history.scopes else ""
    carried = {each.origin: each.path for each in history.carried_along}
    arrivals = {origin: path for path, origin in moved.items()}
    tops: dict[str, str] = {}  # the outermost directory that comes or goes with each path
    lines: Counter[tuple[str, str, str]] = Counter()
    for step in steps:
        verb, path = "leave" if step.obstacle else step.verb, step.path
        above = path.rpartition("/")[0]
        is_along = verbs.get(above) == verb and not (path in moved or path in arrivals)
        if step.obstacle is Obstacle.NOT_KEPT and tool_output_priority(path, base):
            is_along = verbs.get(above) == "recreate"  # there can be thousands
        shown = tops[path] = tops[above] if is_along else path
        why = f": {step.obstacle}" if step.obstacle else ""
        why += f" ({step.other_run})" if step.other_run else ""
        if shown in arrivals and (path == shown or path in carried):
            continue
        if git := step.repository or git_directory(shown):
            shown, verb = git, verb if step.obstacle or shown == git else "restore"
        state = step.before or step.now
        name = display_path(shown) + (
            "/" if shown != path or (state and state.is_directory) else ""
        )
        if shown in moved:
            verb, name = "move", f"{name} back to {display_path(moved[shown])}/"
        elif shown in arrivals:
            name = f"what the run changed or removed in {name}"
        lines[verb, name, why] += 1
    for (verb, path, why), count in lines.items():
        yield f"{verb:<9}{path}{f' ({count:,} entries)' if count > 1 else ''}{why}"
