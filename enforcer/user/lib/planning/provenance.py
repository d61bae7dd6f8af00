"""Tells what the user put on the host from what a run, or another user, left there."""

import os
import shlex
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from enforcer.config.files import Route, follow
from enforcer.errors import EnforcerError
from enforcer.kernel.statx import lstatx
from enforcer.paths import lineage
from enforcer.text import printable, quoted
from enforcer.user.lib.writelog import lookup
from enforcer.user.lib.writelog.summary import WATCHED


class Untrusted(EnforcerError):
    def __init__(self, cause: str, path: str) -> None:
        super().__init__(f"{cause}; if it is as you want it, run: {remedy(path)}")
        self.cause, self.path = cause, path

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return Untrusted, (self.cause, self.path)


def remedy(path: str) -> str:
    return printable(f"enforcer trust {shlex.quote(path)}")


def planted_link(route: Route, *, installs: bool = False) -> Untrusted | None:
    """The first link on the way that is neither the user's nor root's. Raises OSError.

    With `installs`, another user's link may lead to what is theirs or root's, as Homebrew's do.
    """
    for link in route.links:
        log, status = lookup.current(), lstatx(link)
        leads = f"the link {quoted(link)} leads to {quoted(route.real)}"
        if status is None or not stat.S_ISLNK(status.mode) or log.changed(link):
            return Untrusted(f"{leads}, and dates from when a run could write there", link)
        if doubt := disowned(os.path.dirname(link)):
            return doubt
        if status.uid in (0, os.getuid()) or status.changed < log.trusted_at(link):
            continue
        target = lstatx(route.real) if installs else None
        if target is None or target.uid not in (0, status.uid):
            return Untrusted(f"{leads}, and is another user's", link)
    return None


def disowned(directory: str) -> Untrusted | None:
    """With its `.git` gone, what a repository brought would pass for the user's own."""
    log = lookup.current()
    for marker in filter(log.removed, (f"{step}/.git" for step in lineage(directory))):
        cause = f"a run removed {quoted(marker)}, so links and programs there are in doubt"
        return Untrusted(cause, marker)
    return None


def planted_file(route: Route, *, installs: bool = False) -> Untrusted | None:
    """Like `planted_link`, but what lies at the end counts too, and so does its removal."""
    if link := planted_link(route, installs=installs):
        return link
    log, path = lookup.current(), route.real
    if log.changed(path):
        return Untrusted(f"{quoted(path)} changed while a run could write there", path)
    if log.removed(path):
        return Untrusted(f"a run removed {quoted(path)}", path)
    return None


def planted_below(
    directory: str, *, deep: bool = True, counts: Callable[[str], bool] = lambda _: True
) -> Untrusted | None:
    """A file or link in this directory that a run left. Raises OSError."""
    log, route = lookup.current(), follow(directory)
    if link := planted_link(route, installs=True):
        return link
    if os.path.isfile(route.real):  # an archive, on a search path
        return planted_file(route, installs=True)
    if not log.reaches(route.real):
        return None
    for holder, paths in _listings(route.real, deep):
        if path := log.first_changed(holder, filter(counts, paths)):
            return Untrusted(f"{quoted(path)} changed while a run could write there", route.real)
    return None


def real_path(path: str) -> str:
    """Where a path leads, by the user's own links. Raises EnforcerError."""
    with looking():
        route = follow(path)
        if doubt := planted_link(route):
            raise doubt
    return route.real


def real_file(path: str) -> str:
    """The same for a file whose content we go by. It need not exist. Raises EnforcerError."""
    with looking():
        route = follow(path)
        if doubt := planted_file(route):
            raise doubt
        is_noted = os.path.basename(route.real) in WATCHED and not any(map(_dangles, route.links))
        if not is_noted and lookup.current().may_have_removed(route.real):
            raise Untrusted(f"{quoted(route.real)} is missing where a run could write", route.real)
    return route.real


@contextmanager
def looking() -> Iterator[None]:
    """A run can close a directory with chmod, so what cannot be seen is not taken as absent."""
    try:
        yield
    except OSError as error:
        hint = "; check the modes of the directories above it" * isinstance(error, PermissionError)
        raise EnforcerError(
            f"cannot look at {quoted(str(error.filename))}: {error.strerror}{hint}"
        ) from error


def is_present(path: str) -> bool:
    """A link counts, wherever it leads. Raises EnforcerError."""
    with looking():
        return lstatx(path) is not None


def _dangles(link: str) -> bool:
    return lstatx(follow(link).real) is None


def _listings(top: str, deep: bool) -> Iterator[tuple[str, list[str]]]:
    """Each directory, with all in it but directories."""
    pending = [top]
    while pending:
        try:
            with os.scandir(directory := pending.pop()) as entries:
                kinds = {entry.path: entry.is_dir(follow_symlinks=False) for entry in entries}
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:
            if os.lstat(directory).st_uid == os.getuid() or os.access(directory, os.X_OK):
                raise
            continue  # no run closed it, and nothing is loaded from it
        yield directory, [path for path, is_directory in kinds.items() if not is_directory]
        if deep:
            pending += [path for path in kinds if kinds[path] and not path.endswith("/.git")]
