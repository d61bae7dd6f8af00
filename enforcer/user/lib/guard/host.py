"""Inspects the host's files: by descriptor, at any depth, and following links only on request.

Only ENOENT, ENOTDIR and too long a name mean that nothing is there. A run can cause other errors,
as with a chmod, so they are raised. No descriptor leaves this module, since each could write.
"""

import contextlib
import errno
import os
import shlex
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from enforcer.kernel.files import open_unlinked, reopening_path
from enforcer.paths import lineage
from enforcer.text import printable, quoted
from enforcer.user.lib.guard.content import Content, content_of
from enforcer.user.lib.guard.refusal import Refusal

PATH_MAX = 4096
_MAX_WALKED = 4 * PATH_MAX
_NAME_MAX = 255
_MAX_LINKS = 40
_CHUNK = 1000  # characters, so under PATH_MAX in any encoding
# Paths are opened in chunks, so only a name that no file can have is too long.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)

Result = TypeVar("Result")


class ClosedByOtherUser(PermissionError):
    """Another user's permissions deny access.

    No run caused that, and the user's tools are denied too.
    """


class ListedName(NamedTuple):
    name: str
    is_directory: bool
    is_link: bool


class Resolution(NamedTuple):
    """Where a path leads, and the symlinks on the way."""

    real: str  # need not exist
    links: list[str]
    reach: str  # the highest directory that a relative path passed through; else empty
    exited: Sequence[str] = ()  # directories that it went out of by `..`


class Host:
    """The host's files as the user sees them, outside the sandbox's view."""

    def __init__(self, root: int, may_open: Callable[[str], bool] = lambda _: False) -> None:
        """`may_open`: whether the run could itself chmod this path to make it accessible again."""
        self._root = root
        self._may_open = may_open

    def status(self, path: str) -> os.stat_result | None:
        return self._read_if_present(path, os.fstat)

    def content(self, path: str) -> Content | None:
        return self._read_if_present(path, content_of)

    def target(self, path: str) -> str | None:
        return self._read_if_present(path, _target)

    def entries(self, directory: str) -> list[ListedName]:
        return self._read_if_present(directory, _listing) or []

    def permits(self, path: str, mode: int) -> bool:
        """As access(2) would answer the user."""
        return self._read(path, lambda node: os.access(reopening_path(node), mode))

    def is_directory(self, path: str) -> bool:
        return (status := self.status(path)) is not None and stat.S_ISDIR(status.st_mode)

    def walk(self, top: str) -> Iterator[tuple[str, bool]]:
        """Yields each non-directory at or below the path, and whether it is a link."""
        status = self.status(top)
        if status and not stat.S_ISDIR(status.st_mode):
            yield top, stat.S_ISLNK(status.st_mode)
        pending = [top] if status and stat.S_ISDIR(status.st_mode) else []
        while pending:
            directory = pending.pop()
            if len(directory) > _MAX_WALKED:
                cause = f"{quoted(top)} is too deep to be checked for protected names"
                raise Refusal(top, "cannot-look", cause, "flatten or remove it first")
            try:
                entries = self.entries(directory)
            except ClosedByOtherUser:
                continue
            for entry in entries:
                if entry.is_directory:
                    pending.append(f"{directory}/{entry.name}")
                else:
                    yield f"{directory}/{entry.name}", entry.is_link

    def follow(self, base: str, text: str) -> Resolution:
        """Where a tool ends up that opens `text` in the directory `base`."""
        is_relative = not text.startswith("/")
        real = reach = base if is_relative else ""
        links: list[str] = []
        exited: list[str] = []
        pending = text.split("/")[::-1]
        while pending and len(links) <= _MAX_LINKS:
            name = pending.pop()
            if name == "..":
                exited.append(real)
                real = real.rpartition("/")[0]
                reach = min(reach, real or "/", key=len) if is_relative else reach
            elif name not in ("", "."):
                step = f"{real}/{name}"
                target = None
                with contextlib.suppress(ClosedByOtherUser):
                    target = self.target(step)
                if target is None:
                    real = step
                    continue
                links.append(step)
                if target.startswith("/"):
                    real, is_relative = "", False
                pending += target.split("/")[::-1]
        return Resolution(real or "/", links, reach, exited)

    def _read_if_present(self, path: str, read: Callable[[int], Result]) -> Result | None:
        try:
            try:
                return self._read(path, read)
            except PermissionError:
                with self.with_owner_access(path, os.R_OK):
                    return self._read(path, read)
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            return None

    def _read(self, path: str, read: Callable[[int], Result]) -> Result:
        node = self._open(path)
        try:
            return read(node)
        finally:
            os.close(node)

    def _open(self, path: str) -> int:
        if len(path) > _NAME_MAX and max(map(len, path.split("/"))) > _NAME_MAX:
            raise FileNotFoundError(errno.ENOENT, "no file has so long a name")
        if len(path) <= _CHUNK:
            return open_unlinked(self._root, path, os.O_PATH | os.O_NOFOLLOW)
        with contextlib.ExitStack() as steps:
            above = self._root
            while len(path) > _CHUNK:
                cut = path.rindex("/", 0, _CHUNK)
                above, path = open_unlinked(above, path[:cut]), path[cut:]
                steps.callback(os.close, above)
            return open_unlinked(above, path, os.O_PATH | os.O_NOFOLLOW)

    @contextlib.contextmanager
    def with_owner_access(self, path: str, access: int) -> Iterator[None]:
        """Temporarily restores the owner's permissions on the path and the directories above it."""
        with contextlib.ExitStack() as restore:
            for step in reversed(list(lineage(path))):
                node = self._open(step)
                restore.callback(os.close, node)
                status, handle = os.fstat(node), reopening_path(node)
                needed = access if step == path else os.X_OK
                if os.access(handle, needed):
                    continue
                if status.st_uid != os.geteuid():
                    raise ClosedByOtherUser(errno.EACCES, os.strerror(errno.EACCES), step)
                if not self._may_open(step):
                    cause = f"{quoted(step)} cannot be read to check it for protected files"
                    remedy = printable(
                        f"from outside the sandbox, run chmod u+rX {shlex.quote(step)}"
                    )
                    raise Refusal(step, "cannot-look", cause, remedy)
                mode = stat.S_IMODE(status.st_mode)
                os.chmod(handle, mode | needed << 6)
                restore.callback(os.chmod, handle, mode)
            yield


def _listing(node: int) -> list[ListedName]:
    directory = os.open(reopening_path(node), os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(directory) as entries:
            return [
                ListedName(e.name, e.is_dir(follow_symlinks=False), e.is_symlink()) for e in entries
            ]
    finally:
        os.close(directory)


def _target(node: int) -> str | None:
    return os.readlink("", dir_fd=node) if stat.S_ISLNK(os.fstat(node).st_mode) else None
