"""A directory whose content may be hostile. No link is followed, and only regular files count."""

import contextlib
import errno
import fnmatch
import json
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from enforcer.integrations.common.conversations import Place, Record
from enforcer.kernel.files import make_directories, open_unlinked, opened, parent_of

MAX_FILE_BYTES = 256 << 20
_MAX_TEXT_BYTES = 8192


class Tree:
    """Paths are relative to it. A method that takes one raises OSError, unless it says not."""

    def __init__(self, directory: int) -> None:
        self.descriptor = directory

    def paths(self, pattern: str, below: str = "") -> Iterator[str]:
        """The files that match, where each `*` stands for part of one name."""
        return (path for _, path in self.dated(pattern, below))

    def dated(self, pattern: str, below: str = "") -> Iterator[tuple[int, str]]:
        """The same, each after the time of its last change, in nanoseconds."""
        first, _, rest = pattern.partition("/")
        for name, status in self._statuses(below, first).items():
            path = f"{below}/{name}" if below else name
            if rest and stat.S_ISDIR(status.st_mode):
                yield from self.dated(rest, path)
            elif not rest and stat.S_ISREG(status.st_mode):
                yield status.st_mtime_ns, path

    def entries(self, directory: str) -> dict[str, bool]:
        """Its files and directories, and which is a directory. Empty if it cannot be read."""
        modes = {name: status.st_mode for name, status in self._statuses(directory, "*").items()}
        return {
            name: stat.S_ISDIR(mode)
            for name, mode in modes.items()
            if stat.S_ISDIR(mode) or stat.S_ISREG(mode)
        }

    def text(self, path: str) -> str:
        """The start of a small file, or nothing."""
        with contextlib.suppress(OSError), self._open(path) as file:
            return os.fsdecode(file.read(_MAX_TEXT_BYTES))
        return ""

    def read(self, path: str, most_bytes: int = MAX_FILE_BYTES) -> bytes | None:
        """None if there is no such file."""
        try:
            with self._open(path) as file:
                if (size := os.fstat(file.fileno()).st_size) > most_bytes:
                    raise OSError(errno.EFBIG, f"it is larger than {most_bytes >> 20} MiB")
                return file.read(size)
        except FileNotFoundError:
            return None

    def first_records(self, path: str, most_bytes: int) -> Iterator[Record]:
        """Reads no more than the caller takes."""
        with self._open(path) as file:
            while most_bytes > 0 and (line := file.readline(most_bytes)):
                most_bytes -= len(line)
                yield from records_in(line)

    def create(self, place: Place, content: bytes, modified: int | None = None) -> None:
        """The file appears whole, and never in the place of another."""
        for path, text in place.markers.items():
            with contextlib.suppress(FileExistsError):
                self.create(Place(path), os.fsencode(text))
        make_directories(self.descriptor, os.path.dirname(place.path))
        temporary = f".enforcer-{os.urandom(8).hex()}"
        with parent_of(self.descriptor, place.path) as (parent, name):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            file = open(os.open(temporary, flags, 0o600, dir_fd=parent), "wb")  # noqa: SIM115
            try:
                with file:
                    _write(file, content, modified)
                os.link(
                    temporary, name, src_dir_fd=parent, dst_dir_fd=parent, follow_symlinks=False
                )
            finally:
                os.unlink(temporary, dir_fd=parent)

    def append(self, path: str, content: bytes, modified: int | None = None) -> None:
        with self._open(path, os.O_WRONLY | os.O_APPEND) as file:
            _write(file, content, modified)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), parent_of(self.descriptor, path) as (at, name):
            os.unlink(name, dir_fd=at)

    def _statuses(self, directory: str, pattern: str) -> dict[str, os.stat_result]:
        found = {}
        with (
            contextlib.suppress(OSError),
            opened(self.descriptor, directory, os.O_RDONLY | os.O_DIRECTORY) as descriptor,
        ):
            for name in fnmatch.filter(os.listdir(descriptor), pattern):
                with contextlib.suppress(FileNotFoundError):
                    found[name] = os.lstat(name, dir_fd=descriptor)
        return found

    def _open(self, path: str, flags: int = os.O_RDONLY) -> BinaryIO:
        descriptor = open_unlinked(self.descriptor, path, flags | os.O_NONBLOCK)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "it is not a regular file")
        return open(descriptor, "ab") if flags else open(descriptor, "rb")


def records_in(content: bytes) -> Iterator[Record]:
    """The lines that are JSON objects. The agents skip the others too."""
    for line in content.splitlines():
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(record, dict):
            yield record


def _write(file: BinaryIO, content: bytes, modified: int | None) -> None:
    file.write(content)
    file.flush()
    if modified is not None:
        os.utime(file.fileno(), ns=(modified, modified))
