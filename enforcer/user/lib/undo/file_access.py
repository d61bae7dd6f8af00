"""Opens the user's files at any depth, without following links, whatever modes a run gave them.

If the user owns a file but lacks a permission on it, that is added for as long as it is needed.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from enforcer.kernel.files import open_unlinked, reopening_path

# A path that leads through a link is not there either.
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_NODE = os.O_PATH | os.O_NOFOLLOW
_CHUNK = 1000  # characters, so under PATH_MAX in any encoding


@contextlib.contextmanager
def node(root: int, path: str) -> Iterator[int]:
    descriptor = _open(root, path, _NODE)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def directory(root: int, path: str, access: int = os.X_OK) -> Iterator[int]:
    descriptor = _open(root, path, os.O_PATH | os.O_DIRECTORY)
    try:
        with temporary_access(descriptor, access):
            yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def parent(root: int, path: str) -> Iterator[tuple[int, str]]:
    """For making, removing or renaming the path's last name."""
    above, _, name = path.rpartition("/")
    with directory(root, above, os.W_OK | os.X_OK) as descriptor:
        yield descriptor, name


@contextlib.contextmanager
def temporary_access(descriptor: int, access: int) -> Iterator[None]:
    status = os.fstat(descriptor)
    if not ~status.st_mode & access << 6 or status.st_uid != os.geteuid():
        yield
        return
    mode = stat.S_IMODE(status.st_mode)
    os.chmod(reopening_path(descriptor), mode | access << 6)
    try:
        yield
    finally:
        os.chmod(reopening_path(descriptor), mode)


def listing(root: int, path: str) -> dict[str, bool]:
    """Each name in a directory, and whether it is a directory."""
    with directory(root, path, os.R_OK | os.X_OK) as at, os.scandir(reopening_path(at)) as entries:
        return {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}


def walk(root: int, top: str) -> Iterator[tuple[str, bool]]:
    """All below a directory, parents first, and whether each is a directory."""
    pending = [top]
    while pending:
        above = pending.pop()
        for name, is_directory in listing(root, above).items():
            yield (path := f"{above}/{name}"), is_directory
            if is_directory:
                pending.append(path)


def make_directories(root: int, path: str) -> None:
    missing = []
    while True:
        try:
            with directory(root, path):
                break
        except FileNotFoundError:
            missing.append(path)
            path = path.rpartition("/")[0]
    for path in reversed(missing):
        with parent(root, path) as (above, name):
            os.mkdir(name, dir_fd=above)


def _open(root: int, path: str, flags: int) -> int:
    try:
        return open_unlinked(root, path, flags)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.ENAMETOOLONG):
            raise
    at, rest = os.dup(root), path.lstrip("/")
    try:
        while rest:
            cut = rest.rfind("/", 0, _CHUNK) if len(rest) > _CHUNK else -1
            chunk, rest = (rest[:cut], rest[cut + 1 :]) if cut > 0 else (rest, "")
            steps = [chunk]
            while steps:
                step = steps.pop()
                try:
                    with temporary_access(at, os.X_OK):
                        below = open_unlinked(at, step, os.O_PATH if steps or rest else flags)
                except PermissionError:
                    if "/" not in step:
                        raise
                    steps = step.split("/")[::-1]
                else:
                    os.close(at)
                    at = below
    except BaseException:
        os.close(at)
        raise
    return at
