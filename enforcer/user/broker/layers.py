"""Looks after the private layers that lie over the host's caches, before and after they are used.

A layer that an earlier run left is kept only while the host has not changed what it covers.
Otherwise a tool would see a mixture that neither side ever had, or an old file in place of a new.
"""

import contextlib
import os
import stat
import subprocess
import time
from collections.abc import Iterator, Mapping

from enforcer.errors import EnforcerError
from enforcer.kernel.files import make_directories, opened, reopening_path
from enforcer.paths import SYSTEM_PATH, is_within
from enforcer.protocol.plan import View
from enforcer.text import quoted

_CHECKED = "checked"  # a file whose time is that of the last look at the host
_COPIED_UP = "user.overlay.origin"
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_CLOCK_REALTIME_COARSE = 5  # as files are stamped


def prepare(cache: int, places: Mapping[str, str]) -> None:
    """`cache` is the directory that holds them all."""
    for path, place in places.items():
        try:
            make_directories(cache, place)
            with opened(cache, place, _DIRECTORY) as layer:
                _prepare(layer, path)
        except OSError as error:
            cause = f"cannot make a private layer over {quoted(path)}: {error.strerror}"
            raise EnforcerError(f"{cause}; try `enforcer cache clear`") from error


def has_changed(cache: int, place: str, top: str, host: str) -> bool:
    """Whether this run has changed the directory `host`, in the layer over `top`."""
    since = 0  # one that is not kept started empty
    try:
        with contextlib.suppress(FileNotFoundError):
            since = os.stat(f"{reopening_path(cache)}{place}/{_CHECKED}").st_mtime_ns
    except OSError:
        return True
    return _has_newer_below(cache, f"{place}/upper{host.removeprefix(top)}", host, since)


class NewEnvironments:
    """Those that the host lacks, and that are therefore plain private directories."""

    def __init__(self, root: int, view: View, since: int) -> None:
        """Opens them now, since the sandbox's mounts are gone when it ends."""
        self._since = since
        self._tops: dict[str, tuple[int, str]] = {}
        for path in set(view.environments).difference(view.layers):
            for above in (each for each in view.persistent if is_within(path, each)):
                with contextlib.suppress(OSError):  # something else is shown there
                    directory = os.open(above.lstrip("/"), _DIRECTORY, dir_fd=root)
                    self._tops[path] = directory, path.removeprefix(above) or "/"

    def changed(self) -> list[str]:
        """A link there is the run's, and is not followed."""
        return [
            path
            for path, (directory, rest) in self._tops.items()
            if _has_newer_below(directory, rest, path, self._since)
        ]


def now() -> int:
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def _has_newer_below(directory: int, rest: str, host: str, since: int) -> bool:
    try:
        with opened(directory, rest, _DIRECTORY) as top:
            return _has_newer(reopening_path(top), host, since)
    except FileNotFoundError:
        return False
    except OSError:
        return True


def _has_newer(top: str, host: str, since: int) -> bool:
    """Python's bytecode does not count, nor do the locks and notes that tools keep at the top."""
    pending = [""]
    try:
        while pending:
            for entry in _entries(top + (directory := pending.pop())):
                if not directory and entry.name.startswith("."):
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    status, covered = entry.stat(follow_symlinks=False), host + directory
                    if status.st_ctime_ns >= since and _differs(status, f"{covered}/{entry.name}"):
                        return True
                elif entry.name != "__pycache__":
                    pending.append(f"{directory}/{entry.name}")
    except OSError:
        return True
    return False


def _differs(status: os.stat_result, covered: str) -> bool:
    """A file is copied into the layer when it is opened for writing, even if nothing is written."""
    try:
        own = os.lstat(covered)
    except FileNotFoundError:
        return True
    return any(getattr(own, f) != getattr(status, f) for f in ("st_mtime_ns", "st_size", "st_mode"))


def _prepare(layer: int, path: str) -> None:
    checked = now()
    if "upper" in (names := os.listdir(layer)) and (
        _CHECKED not in names or _is_stale(layer, path)
    ):
        _remove(layer, "upper")
    for name in ("upper", "work"):
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=layer)
    # The top of an overlay has the upper directory's mode.
    os.chmod("upper", stat.S_IMODE(os.stat(path).st_mode) | stat.S_IRWXU, dir_fd=layer)
    os.close(os.open(_CHECKED, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=layer))
    os.utime(_CHECKED, ns=(checked, checked), dir_fd=layer)


def _is_stale(layer: int, host: str) -> bool:
    """Only directories that both have are entered, so what a run downloaded costs little."""
    upper, pending = f"{reopening_path(layer)}/upper", [""]
    try:
        since = os.stat(_CHECKED, dir_fd=layer).st_mtime_ns
        while pending:
            directory = pending.pop()
            status = os.lstat(host + directory)
            has_new_names = status.st_ctime_ns >= since
            if has_new_names and status.st_ctime_ns != status.st_mtime_ns:
                return True  # it may have been moved here, with files that look unchanged
            for entry in _entries(upper + directory):
                try:
                    covered = os.lstat(f"{host}{directory}/{entry.name}")
                except FileNotFoundError:
                    if has_new_names and _COPIED_UP in os.listxattr(entry, follow_symlinks=False):
                        return True  # the host has removed it
                    continue
                if stat.S_ISDIR(covered.st_mode) and entry.is_dir(follow_symlinks=False):
                    pending.append(f"{directory}/{entry.name}")
                elif covered.st_ctime_ns >= since:
                    return True
            if directory and has_new_names and _is_opaque(upper + directory):
                return True
    except OSError:
        return True
    return False


def _is_opaque(directory: str) -> bool:
    """A run removed it and made it again, so it hides all that the host has there."""
    return "user.overlay.opaque" in os.listxattr(directory)


def _entries(directory: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        yield from entries


def _remove(layer: int, name: str) -> None:
    """rm follows no link, and copes with any depth."""
    for command in (["chmod", "-Rf", "u+rwX", name], ["rm", "-rf", "--one-file-system", name]):
        subprocess.run(
            command, cwd=reopening_path(layer), pass_fds=[layer], env={"PATH": SYSTEM_PATH}
        )
    if name in os.listdir(layer):
        raise OSError(0, "the last one cannot be removed")
