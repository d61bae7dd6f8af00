"""What `undo`, `diff` and `accept` share: all work on the user's files, from what a run left."""

import contextlib
import os
import pwd
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from enforcer import locations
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
    is_finished: bool  # its journal has its end
    cwd: str

    @classmethod
    def find(cls, name: str) -> "EndedRun":
        state = Path(os.path.realpath(locations.state_directory()))
        run = runs.find(state, name)
        if (outline := runs.outline(run)) and outline.state == "running":
            raise EnforcerError(f"run {run.id} is still going; let it end first")
        directory = store.location(state, run.uid, run.id)
        if not directory.is_dir():
            raise EnforcerError(f"nothing is kept for run {run.id} any more")
        ended = outline.end.time.timestamp() if outline and outline.end else 0
        is_finished = outline is not None and outline.state == "finished"
        cwd = outline.first.text("cwd") if outline and outline.first else ""
        return cls(run.id, run.uid, directory, int(ended * 1e9), is_finished, cwd or "/")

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
        """The undo data is the user's own, so root must not act on it as root."""
        if os.geteuid() == self.uid:
            return
        gid = self._join_its_groups()
        os.setresgid(gid, gid, gid)
        os.setresuid(self.uid, self.uid, self.uid)

    @contextlib.contextmanager
    def as_its_user(self) -> Iterator[None]:
        """For a command that has more to do as root."""
        with contextlib.ExitStack() as back:
            if os.geteuid() != self.uid:
                back.callback(os.setgroups, os.getgroups())
                back.callback(os.setegid, os.getegid())
                back.callback(os.seteuid, os.geteuid())
                os.setegid(self._join_its_groups())
                os.seteuid(self.uid)
            yield

    def _join_its_groups(self) -> int:
        """Returns the primary one."""
        gid = self.directory.stat().st_gid
        try:
            groups = os.getgrouplist(pwd.getpwuid(self.uid).pw_name, gid)
        except KeyError:
            groups = []
        os.setgroups(groups)
        return gid


def short(path: str) -> str:
    try:
        here = os.getcwd()
    except FileNotFoundError:  # the run made it, and it has just gone
        return path
    return os.path.relpath(path, here) if here != "/" and is_within(path, here) else path


def chosen_paths(history: History, paths: list[str]) -> list[str]:
    """As the run's logs have them. A mistyped path must not pass for one that needs nothing."""
    chosen = []
    for path in map(os.path.abspath, paths):
        known = (
            reading
            for reading in _readings(path)
            if any(is_within(each, reading) for each in history.before)
        )
        if (found := next(known, None)) is None and not history.doubts:
            raise EnforcerError(f"the run changed nothing at {quoted(short(path))}")
        chosen.append(found or path)
    return chosen


def _readings(path: str) -> Iterator[str]:
    """First as it is written, then through ever more links, since the run may have made those."""
    yield path
    for above in list(lineage(path))[:0:-1]:
        if os.path.islink(above):
            yield os.path.realpath(above).rstrip("/") + path[len(above) :]


def remark(text: str) -> None:
    sys.stdout.flush()
    print("enforcer:", printable(text), file=sys.stderr)


def confirmed(question: str) -> bool:
    if not os.isatty(0):
        print("Nothing was changed. Add --yes to go ahead.")
        return False
    print(f"{question} [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
