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
from enforcer.paths import SYSTEM_PATH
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


def has_changed(cache: int, place: str) -> bool:
    """Whether this run has changed the layer, by more than Python's bytecode."""
    upper = f"{reopening_path(cache)}{place}/upper"
    since, pending = 0, [""]
    try:
        with contextlib.suppress(FileNotFoundError):  # one that is not kept started empty
            since = os.stat(f"{reopening_path(cache)}{place}/{_CHECKED}").st_mtime_ns
        while pending:
            for entry in _entries(upper + (directory := pending.pop())):
                if not entry.is_dir(follow_symlinks=False):
                    if entry.stat(follow_symlinks=False).st_ctime_ns >= since:
                        return True
                elif entry.name != "__pycache__":
                    pending.append(f"{directory}/{entry.name}")
    except OSError:
        return True
    return False


def _prepare(layer: int, path: str) -> None:
    now = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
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
    os.utime(_CHECKED, ns=(now, now), dir_fd=layer)


def _is_stale(layer: int, host: str) -> bool:
    """Only directories that both have are entered, so what a run downloaded costs little."""
    upper, pending = f"{reopening_path(layer)}/upper", [""]
    try:
        since = os.stat(_CHECKED, dir_fd=layer).st_mtime_ns
        while pending:
            directory = pending.pop()
            has_new_names = os.lstat(host + directory).st_ctime_ns >= since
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
