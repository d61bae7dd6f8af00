"""One sandbox's list of changes. A line is a CRC-32 in hex, a space, and `[time_ns, kind, ...]`:

    "scope", base, secrets, hide          see scope.py; a sandbox's first line
    "before", path, state or null, fate   the run is about to change this path
    "released", content name              the call failed, and the content is in its inode again
    "made", [path, ...], time of the last it created these
    "wrote", {path: time}                 it changed these again, and nothing had to be kept
    "shared", device, inode               it is about to write a file that has several names
    "passed", [[old, new], ...], is_link  a file that is no directory got another name
    "renaming", [[old, new], ...], inode  a directory is about to move; the next of these two says
    "renamed" or "stayed"                 whether it did
    "gap"                                 entries are missing here
    "after", {path: state or null}        how it left them; written when the sandbox has ended
    "carried", {old directory: [name]}    what had only moved with a directory by then
    "sealed", lines so far                the end

The fate of a file's content is null if there is nothing to say, and otherwise one of:

    ["kept", content name, digest]        a copy that was not synced has a digest
    ["lost"]
    ["moves", path]                       it stays in its inode, which moves or is linked there
    ["adjusted"]                          it stays, but the time may change
    ["grows", digest]                     it stays, and more is appended

Version 1 has no checksums, fates, renames or seal. See `Replay._apply` for what it has instead.
"""

import contextlib
import errno
import fcntl
import json
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from enforcer.kernel.file_calls import allocate
from enforcer.user.lib.undo.store import LOG_SUFFIX

V1_SUFFIX = ".v1.log"
MAX_BYTES = 256 << 20
_RESERVE = 1 << 20
_MAX_BACKLOG = 32 << 20
_encode = json.JSONEncoder(separators=(",", ":")).encode

Entry = list[Any]


class LogWriter:
    """On a full disk it first uses space that it has reserved, then holds its lines in memory."""

    def __init__(self, directory: int, prefix: str) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
        self.name = prefix + os.urandom(4).hex() + LOG_SUFFIX
        self.descriptor = os.open(self.name, flags, 0o600, dir_fd=directory)
        os.fchmod(self.descriptor, 0o600)  # whatever umask was last adopted
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        self.lines = 0
        self._written = self._reserve_at = 0
        self._backlog = bytearray()
        self._is_in_gap = False
        self.flush_backlog()

    def append(self, *entry: object, is_last: bool = False) -> None:
        """Raises OSError if it is not in the file now. It may still get there."""
        is_full = self._written > MAX_BYTES and not is_last
        if is_full or len(self._backlog) > _MAX_BACKLOG:
            if not self._is_in_gap:
                self._add((time.time_ns(), "gap"))
            self._is_in_gap = True
        else:
            self._is_in_gap = False
            self._add(entry)
        self.flush_backlog()
        if is_full:
            raise OSError(errno.EDQUOT, "the run changed too many files")

    def flush_backlog(self) -> None:
        if self._written >= self._reserve_at:
            with contextlib.suppress(OSError):  # no room, or this file system cannot
                allocate(self.descriptor, self._written, _RESERVE)
                self._reserve_at = self._written + _RESERVE // 4
        while self._backlog:
            count = os.write(self.descriptor, self._backlog)
            self._written += count
            del self._backlog[:count]

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.ftruncate(self.descriptor, self._written)  # frees the reserve
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def _add(self, entry: tuple[object, ...]) -> None:
        text = _encode(entry).encode()
        self._backlog += b"%08x %b\n" % (zlib.crc32(text), text)
        self.lines += 1


class LogReader:
    """Skips damaged lines. `is_sealed` and `is_damaged` are final once it is read to the end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_v1 = path.name.endswith(V1_SUFFIX)
        self.is_sealed = self.is_damaged = False

    def __iter__(self) -> Iterator[Entry]:
        count = 0
        with self.path.open("rb") as file:
            for line in file:
                if (entry := self._parse(line)) is None:
                    # A killed broker can leave half a line. Only in version 1 does that count as
                    # damage.
                    self.is_damaged |= line.endswith(b"\n") or self.is_v1
                    continue
                yield entry
                if entry[1] == "sealed":
                    self.is_sealed, self.is_damaged = True, entry[2] != count
                    return
                count += 1

    @property
    def is_open(self) -> bool:
        with self.path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _parse(self, line: bytes) -> Entry | None:
        text = line if self.is_v1 else line[9:-1]
        if self.is_v1 or line[:8] == b"%08x" % zlib.crc32(text):
            with contextlib.suppress(ValueError):
                match entry := json.loads(text):
                    case [int(), str(), *_]:
                        return list(entry)
        return None


def logs_in(directory: Path) -> list[LogReader]:
    names = sorted(os.listdir(directory))
    return [LogReader(directory / name) for name in names if name.endswith((LOG_SUFFIX, V1_SUFFIX))]
