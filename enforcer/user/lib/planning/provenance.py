"""Tells the user's own files and links from planted ones, left by a run or by another user."""

import os
import shlex
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from enforcer.config.files import Resolution, resolve_links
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


def planted_link(resolved: Resolution, *, installs: bool = False) -> Untrusted | None:
    """The first link on the way that is neither the user's nor root's. Raises OSError.

    With `installs`, another user's link may lead to what is theirs or root's, as Homebrew's do.
    """
    for link in resolved.links:
        log, status = lookup.current(), lstatx(link)
        leads = f"the link {quoted(link)} leads to {quoted(resolved.real)}"
        if status is None or not stat.S_ISLNK(status.mode) or log.changed(link):
            return Untrusted(f"{leads}, and dates from when a run could write there", link)
        if untrusted := in_removed_repository(os.path.dirname(link)):
            return untrusted
        if status.uid in (0, os.getuid()) or status.changed < log.trusted_at(link):
            continue
        target = lstatx(resolved.real) if installs else None
        if target is None or target.uid not in (0, status.uid):
            return Untrusted(f"{leads}, and is another user's", link)
    return None


def in_removed_repository(directory: str) -> Untrusted | None:
    """If a run removed a `.git` above it, that repository's files would look like the user's."""
    log = lookup.current()
    for marker in filter(log.removed, (f"{step}/.git" for step in lineage(directory))):
        cause = f"a run removed {quoted(marker)}, so links and programs there are in doubt"
        return Untrusted(cause, marker)
    return None


def planted_file(resolved: Resolution, *, installs: bool = False) -> Untrusted | None:
    """Like `planted_link`, but what lies at the end counts too, and so does its removal."""
    if link := planted_link(resolved, installs=installs):
        return link
    log, path = lookup.current(), resolved.real
    if log.changed(path):
        return Untrusted(f"{quoted(path)} changed while a run could write there", path)
    if log.removed(path):
        return Untrusted(f"a run removed {quoted(path)}", path)
    return None


def planted_below(
    directory: str, *, deep: bool = True, counts: Callable[[str], bool] = lambda _: True
) -> Untrusted | None:
    """A file or link in this directory that a run left. Raises OSError."""
    log, resolved = lookup.current(), resolve_links(directory)
    if link := planted_link(resolved, installs=True):
        return link
    if os.path.isfile(resolved.real):  # an archive, on a search path
        return planted_file(resolved, installs=True)
    if not log.reaches(resolved.real):
        return None
    for parent, paths in _listings(resolved.real, deep):
        if path := log.first_changed(parent, filter(counts, paths)):
            return Untrusted(f"{quoted(path)} changed while a run could write there", resolved.real)
    return None


def trusted_path(path: str) -> str:
    """Where a path leads, by the user's own links. Raises EnforcerError."""
    with reporting_os_errors():
        resolved = resolve_links(path)
        if untrusted := planted_link(resolved):
            raise untrusted
    return resolved.real


def trusted_file(path: str) -> str:
    """Like `trusted_path`, but also checks the file, which need not exist. Raises EnforcerError."""
    with reporting_os_errors():
        resolved = resolve_links(path)
        if untrusted := planted_file(resolved):
            raise untrusted
        is_logged = os.path.basename(resolved.real) in WATCHED and not any(
            map(_dangles, resolved.links)
        )
        if not is_logged and lookup.current().may_have_removed(resolved.real):
            raise Untrusted(
                f"{quoted(resolved.real)} is missing where a run could write", resolved.real
            )
    return resolved.real


@contextmanager
def reporting_os_errors() -> Iterator[None]:
    """Turns OSError into a refusal. A run can chmod a directory, so unreadable is not absent."""
    try:
        yield
    except OSError as error:
        hint = "; check the modes of the directories above it" * isinstance(error, PermissionError)
        raise EnforcerError(
            f"cannot look at {quoted(str(error.filename))}: {error.strerror}{hint}"
        ) from error


def is_present(path: str) -> bool:
    """A link counts, wherever it leads. Raises EnforcerError."""
    with reporting_os_errors():
        return lstatx(path) is not None


def _dangles(link: str) -> bool:
    return lstatx(resolve_links(link).real) is None


def _listings(top: str, deep: bool) -> Iterator[tuple[str, list[str]]]:
    """Each directory, with those of its entries that are not directories."""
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
            continue  # another user's, which we cannot enter, so nothing is loaded from it
        yield directory, [path for path, is_directory in kinds.items() if not is_directory]
        if deep:
            pending += [path for path in kinds if kinds[path] and not path.endswith("/.git")]
