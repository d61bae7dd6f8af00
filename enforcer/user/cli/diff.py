"""`enforcer diff RUN [--stat] [PATH]...`"""

import argparse
import contextlib
import io
import os
import sys
from collections import Counter

from enforcer.errors import EnforcerError
from enforcer.kernel.files import opened
from enforcer.text import counted, printable
from enforcer.user.cli.ended_run import EndedRun, chosen_paths, print_note
from enforcer.user.lib.accept.changes import compare
from enforcer.user.lib.accept.display import print_wrapped
from enforcer.user.lib.diff import listing, patch
from enforcer.user.lib.diff.changes import Changes
from enforcer.user.lib.diff.comparison import Comparison
from enforcer.user.lib.guard import waiting


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    run = EndedRun.find(options.run)
    run.become_its_user()
    history = run.history(with_later=False)
    chosen = chosen_paths(history, options.paths)
    changes, total = Changes(history, run.cwd, chosen), Counter[str]()
    for change in changes:
        compared = Comparison(history.host, change)
        (_list if options.stat else _show)(changes, compared)
        total.update({sign: compared.count(sign) for sign in "+-"})
        total.update(files=1, inexact=not compared.is_exact)
    if options.stat and total["files"]:
        print(f"{counted(total['files'], 'file')}, +{total['+']:,} -{total['-']:,}")
    for line in listing.remarks(changes):
        _comment(line)
    if count := _count_waiting(run, history.host):
        print_note(
            f"{counted(count, 'held file')} not on your machine yet: enforcer accept {run.id}"
        )
    if inexact := total["inexact"] + len(changes.unreachable):
        print_note(f"the diff is not exact for {counted(inexact, 'file')}; its notes say why")
    if history.caveats:
        print_note("the run may have changed more than this")
    elif not (total["files"] or changes.in_git or inexact):
        print_note(f"run {run.id} changed no file" + " there" * bool(chosen))
    return int(bool(inexact or history.caveats))


def changed_files(run_id: str | None, limit: int) -> listing.Listing:
    """For the HTML report. `run_id` is None for a journal that was named by its path, since that
    may come from any machine."""
    try:
        if run_id is None:
            raise EnforcerError("a journal's file does not have them; name the run instead")
        run = EndedRun.find(run_id)
        with run.as_its_user():
            return listing.listing(Changes(run.history(with_later=False), run.cwd), limit)
    except EnforcerError as error:
        return listing.Listing([], [f"The changed files are not known: {error}."])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="enforcer diff",
        description="Show what a run changed in your files. In a pipe or a file it is a patch for "
        "`git apply` or `patch -p1`. The exit status is 0 only if it shows every change exactly.",
        allow_abbrev=False,
    )
    parser.add_argument("run", metavar="RUN", help="an id, a unique prefix, or `last`")
    parser.add_argument(
        "paths", metavar="PATH", nargs="*", default=[], help="only these, and what is below"
    )
    parser.add_argument("--stat", action="store_true", help="list the files, and count their lines")
    return parser


def _list(changes: Changes, compared: Comparison) -> None:
    kind, name, detail = listing.row(changes, compared)
    print(printable(f"{kind:<9}{name}  {detail}".rstrip()))


def _show(changes: Changes, compared: Comparison) -> None:
    for note in compared.notes():
        _comment(f"{listing.label(changes, compared.change)}: {note}")
    if sys.stdout.isatty():
        in_colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        for row in patch.for_terminal(compared, changes.name, in_colour=in_colour):
            print(row)
    else:
        sys.stdout.flush()
        sys.stdout.buffer.writelines(patch.exact(compared, changes.name))


def _comment(text: str) -> None:
    """Prints a `#` line, which `git apply` and `patch` ignore."""
    if sys.stdout.isatty():
        print_wrapped(f"# {text}")
    else:
        print("#", printable(text))


def _count_waiting(run: EndedRun, host: int) -> int:
    directory = run.directory / waiting.DIRECTORY
    with (
        contextlib.suppress(OSError, ValueError, TypeError, LookupError),  # `accept` says why
        opened(host, str(directory), os.O_RDONLY) as held,
    ):
        files = found.files if (found := waiting.load(held)) else []
        return sum(1 for _ in compare(host, directory, files))
    return 0
