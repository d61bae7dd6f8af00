"""Finds an ended run and its undo data, for `undo`, `diff` and `accept`."""

import contextlib
import os
import pwd
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from enforcer import rootless
from enforcer.errors import EnforcerError
from enforcer.journal import runs
from enforcer.paths import is_within, lineage
from enforcer.text import printable, quoted
from enforcer.user.lib.undo import store
from enforcer.user.lib.undo.history import History


class EndedRun(NamedTuple):
    id: str
    uid: int
    directory: Path  # of its undo data
    ended: int  # in nanoseconds
    is_finished: bool  # its journal records its end
    cwd: str
    is_rootless: bool

    @classmethod
    def find(cls, name: str) -> "EndedRun":
        run = runs.find(runs.own_states(), name)
        if (outline := runs.outline(run)) and outline.state == "running":
            raise EnforcerError(f"run {run.id} is still going; let it end first")
        directory = store.location(run.state, run.uid, run.id)
        if not directory.is_dir():
            raise EnforcerError(f"nothing is kept for run {run.id} any more")
        ended = outline.end.time.timestamp() if outline and outline.end else 0
        is_finished = outline is not None and outline.state == "finished"
        cwd = outline.first.text("cwd") if outline and outline.first else ""
        return cls(
            run.id,
            run.uid,
            directory,
            int(ended * 1e9),
            is_finished,
            cwd or "/",
            rootless.is_state_directory(run.state),
        )

    def history(self, *, with_later: bool = True) -> History:
        """Call it as the run's user."""
        try:
            return History(
                self.directory, self.ended, is_finished=self.is_finished, with_later=with_later
            )
        except (OSError, ValueError, TypeError, LookupError) as error:
            cause = f"the undo data of run {self.id} cannot be read: {error}"
            raise EnforcerError(cause) from error

    def become_its_user(self) -> None:
        """The undo data is the user's own, so root must not act on it as root.

        From here on, `locations` gives the state directory that holds the run.
        """
        if self.is_rootless:
            os.environ.update(rootless.settings())
        if os.geteuid() == self.uid:
            return
        gid = self._join_its_groups()
        os.setresgid(gid, gid, gid)
        os.setresuid(self.uid, self.uid, self.uid)

    @contextlib.contextmanager
    def as_its_user(self) -> Iterator[None]:
        """Switches to the run's user for a while, for a command that needs root again later."""
        with contextlib.ExitStack() as back:
            if os.geteuid() != self.uid:
                back.callback(os.setgroups, os.getgroups())
                back.callback(os.setegid, os.getegid())
                back.callback(os.seteuid, os.geteuid())
                os.setegid(self._join_its_groups())
                os.seteuid(self.uid)
            yield

    def _join_its_groups(self) -> int:
        """Sets the user's supplementary groups, and returns the primary group."""
        gid = self.directory.stat().st_gid
        try:
            groups = os.getgrouplist(pwd.getpwuid(self.uid).pw_name, gid)
        except KeyError:
            groups = []
        os.setgroups(groups)
        return gid


def display_path(path: str) -> str:
    try:
        here = os.getcwd()
    except FileNotFoundError:  # undo has just removed the current directory
        return path
    return os.path.relpath(path, here) if here != "/" and is_within(path, here) else path


def chosen_paths(history: History, paths: list[str]) -> list[str]:
    """The PATH arguments, spelled as in the run's logs. One that the run did not change is an
    error, so that a typo is not reported as "nothing to do"."""
    chosen = []
    for path in map(os.path.abspath, paths):
        known = (
            reading
            for reading in _spellings(path)
            if any(is_within(each, reading) for each in history.before)
        )
        if (found := next(known, None)) is None and not history.caveats:
            raise EnforcerError(f"the run changed nothing at {quoted(display_path(path))}")
        chosen.append(found or path)
    return chosen


def _spellings(path: str) -> Iterator[str]:
    """The path as written, then with more and more links resolved. The literal one comes first
    because the run may have made those links."""
    yield path
    for above in list(lineage(path))[:0:-1]:
        if os.path.islink(above):
            yield os.path.realpath(above).rstrip("/") + path[len(above) :]


def print_note(text: str) -> None:
    sys.stdout.flush()
    print("enforcer:", printable(text), file=sys.stderr)


def confirmed(question: str) -> bool:
    if not os.isatty(0):
        print("Nothing was changed. Add --yes to go ahead.")
        return False
    print(f"{question} [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
