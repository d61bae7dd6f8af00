"""`enforcer accept RUN [PATH]... [--yes]`"""

import argparse
import io
import itertools
import os
import sys

from enforcer import user_state
from enforcer.errors import EnforcerError
from enforcer.kernel.files import opened
from enforcer.paths import lineage
from enforcer.protocol.client import MAX_ACCEPTED
from enforcer.text import counted, printable, quoted
from enforcer.user.cli.accept_journal import JournalClient
from enforcer.user.cli.ended_run import EndedRun, confirmed, display_path
from enforcer.user.lib.accept import diff
from enforcer.user.lib.accept.applying import Applier
from enforcer.user.lib.accept.changes import HeldChange, Unacceptable, cause_of, compare
from enforcer.user.lib.accept.display import print_wrapped
from enforcer.user.lib.closing import close
from enforcer.user.lib.guard import dry_run, waiting
from enforcer.user.lib.guard.content import MAX_BYTES
from enforcer.user.lib.guard.host import Host
from enforcer.user.lib.guard.known import KnownContent
from enforcer.user.lib.guard.waiting import HeldFile, Waiting

MAX_ROWS = 2000  # of one file's diff, unless the user asks for that file


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="enforcer accept",
        description="Show, then apply, the protected files that a run wrote and that were held.",
        allow_abbrev=False,
    )
    parser.add_argument("run", metavar="RUN", help="an id, a unique prefix, or `last`")
    parser.add_argument(
        "paths", metavar="PATH", nargs="*", default=[], help="only these files or directories"
    )
    parser.add_argument("--yes", action="store_true", help="do not ask first")
    options = parser.parse_intermixed_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    run = EndedRun.find(options.run)
    with JournalClient(run.id, run.uid, is_rootless=run.is_rootless) as journal:
        if os.geteuid() != run.uid:
            journal.connect()  # with no daemon, that takes root
        run.become_its_user()
        try:
            return _accept(run, journal, options.paths, asks=not options.yes)
        except BrokenPipeError:
            raise
        except OSError as error:
            place = f"{quoted(str(error.filename))}: " if error.filename else ""
            raise EnforcerError(f"{place}{error.strerror}") from error


def _accept(run: EndedRun, journal: JournalClient, paths: list[str], *, asks: bool) -> int:
    host = os.open("/", os.O_PATH)
    held = _waiting(host, run)
    places = {place for file in held.files for place in _places(file)}
    named = {_resolve(path, places, run) for path in paths}
    files = [file for file in held.files if not named or not named.isdisjoint(_places(file))]
    changes, left = [], []
    for each in compare(host, run.directory / waiting.DIRECTORY, sorted(files)):
        if isinstance(each, Unacceptable):
            left.append(each)
        elif cause := _show(each, is_named=each.path in named, asks=asks):
            left.append(Unacceptable(each.path, cause))
        else:
            changes.append(each)
    armed = _show_armed(host, run, changes, asks=asks) if changes else []
    # Again, just above the question, since one diff can push another off the screen.
    for change in changes:
        warning = " (it changed since the run found it)" * change.is_conflict
        print_wrapped(
            f"{'replace' if change.old else 'create':<9}{display_path(change.path)}{warning}"
        )
    for path in armed:
        print_wrapped(f"{'arm':<9}{display_path(path)}")
    for path, cause in left:
        print_wrapped(f"{'leave':<9}{display_path(path)}: {cause}")
    if not changes:
        there = " there" * bool(paths)
        print("Nothing can be accepted." if left else f"Nothing waits{there} from run {run.id}.")
        return int(bool(left))
    if len(changes) > MAX_ACCEPTED:
        raise EnforcerError(f"no more than {MAX_ACCEPTED:,} files can be accepted; name some")
    journal.connect()  # fail before asking the user, if there is no daemon
    if asks and not confirmed(f"Accept {counted(len(changes), 'file')}?"):
        return 1
    journal.record(changes)
    done = _apply(host, run, held.project, changes)
    undone = len(left) + len(changes) - done
    print(f"Accepted {counted(done, 'file')}" + (f"; {undone:,} left waiting." if undone else "."))
    return int(bool(undone))


def _waiting(host: int, run: EndedRun) -> Waiting:
    try:
        with opened(host, str(run.directory / waiting.DIRECTORY), os.O_RDONLY) as directory:
            if waiting.load(directory) is None:
                for line in close.close_abandoned(run.directory, os.getcwd()):
                    print(line)
            held = waiting.load(directory)
    except FileNotFoundError:
        return Waiting("", [])
    except (ValueError, TypeError, LookupError) as error:
        raise EnforcerError(f"the list of run {run.id}'s held files is damaged: {error}") from error
    if held is None:
        raise EnforcerError(f"the list of run {run.id}'s held files is missing")
    return held


def _resolve(path: str, places: set[str], run: EndedRun) -> str:
    """The path as it was typed or, failing that, with the links above it resolved."""
    directory, name = os.path.split(os.path.abspath(path))
    for place in (os.path.join(directory, name), os.path.join(os.path.realpath(directory), name)):
        if path and place in places:
            return place
    raise EnforcerError(
        f"run {run.id} holds nothing at {quoted(path)}; `enforcer accept {run.id}` shows what waits"
    )


def _places(file: HeldFile) -> list[str]:
    """Every PATH argument that would select this file."""
    return [*lineage(file.path), "/"]


def _show(change: HeldChange, *, is_named: bool, asks: bool) -> str | None:
    """Prints one file's diff. Returns a reason if the file must be named to be accepted."""
    name = display_path(change.path)
    print_wrapped(f"held: {name}")
    print_wrapped(f"why: {change.held.reason}")
    if change.is_conflict:
        kept = "; accepting keeps a copy of what is there now" if change.old else ""
        print(f"It was {'changed' if change.old else 'deleted'} since the run found it{kept}.")
    rows = diff.unified(change.path, name, change.old, change.new)
    for row in itertools.islice(rows, None if is_named and asks else MAX_ROWS):
        print(row)
    is_cut = next(rows, None) is not None
    print(f"\\ The diff goes on past {MAX_ROWS:,} rows, and the rest is NOT SHOWN.\n" * is_cut)
    if is_cut and asks:
        return "its diff is too long; name this file to see all of it"
    if change.is_conflict and not (asks or is_named):
        return "it changed since the run found it; name this file to accept it all the same"
    return None


def _show_armed(root: int, run: EndedRun, changes: list[HeldChange], *, asks: bool) -> list[str]:
    """Prints and returns the other files that tools would obey once these are accepted. They were
    not protected when they were written, so nobody has reviewed them."""
    pending, host = {change.path: change.new for change in changes}, Host(root)
    setting, _ = dry_run.recorded_rules(root, run.directory)
    obeyed = dry_run.newly_obeyed(root, setting, pending)
    armed = [path for path in obeyed if path not in pending]
    contents = ((path, host.content(path)) for path in armed)
    rows = (
        row for path, each in contents if each for row in diff.full_text(display_path(path), each)
    )
    is_large = any((status := host.status(path)) and status.st_size > MAX_BYTES for path in armed)
    for row in itertools.islice(rows, MAX_ROWS):
        print(row)
    if is_large or next(rows, None) is not None:
        print("\\ These files are too long, and the rest is NOT SHOWN.")
        if asks:
            raise EnforcerError("read them yourself, and then add --yes; or name fewer files")
    return armed


def _apply(host: int, run: EndedRun, project: str, changes: list[HeldChange]) -> int:
    """Returns how many files were applied."""
    done = []
    with opened(host, user_state.directory(run.uid)) as user_directory:
        applier = Applier(
            host, run.directory, lambda path, why: print_wrapped(f"{display_path(path)}: {why}")
        )
        try:
            for change in changes:
                try:
                    copy = applier.apply(change)
                except OSError as error:
                    print_wrapped(f"{'failed':<9}{display_path(change.path)}: {cause_of(error)}")
                    continue
                done.append((change.path, change.new))
                if copy:
                    print(
                        printable(f"Your version of {display_path(change.path)} is kept as {copy}")
                    )
        finally:
            applier.close()
            KnownContent(user_directory, project).add(done)
    return len(done)
