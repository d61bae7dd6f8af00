"""One user's persistent directories in the state directory. Root keeps these files:

caches/UID/NAME         the directory, which is the user's, and hostile
caches/UID/NAME.json    what it is; each run that has it holds a shared lock on this
caches/UID/usage        about how many bytes all of them take
"""

import contextlib
import fcntl
import hashlib
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from enforcer.privileged.launcher import trash

_USAGE_DIGITS = 20  # always as long, so that it can be rewritten on a full disk


def name_of(key: str, path: str) -> str:
    """A hash, so that nothing that the user chose is a path for root."""
    return hashlib.sha256(os.fsencode(f"{key}\0{path}")).hexdigest()[:32]


def in_words(size: float) -> str:
    for unit, shift in (("T", 40), ("G", 30), ("M", 20)):
        if size >= 1 << shift:
            return f"{size / (1 << shift):.1f}{unit}"
    return f"{size / 1024:.0f}K"


class Caches:
    def __init__(self, state: Path, uid: int) -> None:
        self._state = state
        self.directory = state / "caches" / str(uid)
        self.directory.parent.mkdir(0o700, exist_ok=True)
        self.directory.mkdir(0o700, exist_ok=True)

    def names(self) -> list[str]:
        with os.scandir(self.directory) as entries:
            return sorted(each.name for each in entries if each.is_dir(follow_symlinks=False))

    def hold(self, name: str, label: dict[str, Any]) -> int:
        """Until the returned descriptor is closed, nobody removes this cache."""
        note = self._lock(name, fcntl.LOCK_SH)
        if not os.fstat(note).st_size:
            with contextlib.suppress(OSError):  # a later run labels it
                os.pwrite(note, json.dumps(label).encode(), 0)
        return note

    def label(self, name: str) -> dict[str, Any]:
        """Empty for a cache that an earlier version made, until a run takes it."""
        try:
            return dict(json.loads((self.directory / f"{name}.json").read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def is_in_use(self, name: str) -> bool:
        try:
            os.close(self._lock(name, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            return True
        return False

    def discard(self, name: str) -> str | None:
        """Returns its name in the trash, or None if a run has it."""
        try:
            note = self._lock(name, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        try:
            return trash.put(self._state, self.directory / name)
        finally:
            # Last, since a run can take the name as soon as it can make a new note.
            (self.directory / f"{name}.json").unlink()
            os.close(note)

    def measure(self) -> dict[str, int]:
        """The disk space that each takes. It also corrects the estimate."""
        before, sizes = self.estimate() or 0, {}
        if names := self.names():
            # du follows no link and copes with any depth. It fails for a file that vanishes.
            listed = subprocess.run(
                ["du", "--summarize", "--one-file-system", "--block-size=1", "--files0-from=-"],
                input="\0".join(names),
                text=True,
                cwd=self.directory,
                env={"PATH": os.defpath},
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            sizes = {name: int(size) for size, name in map(str.split, listed.stdout.splitlines())}
        with self._usage() as usage:
            added_meanwhile = max((_number(usage) or 0) - before, 0)
            _store(usage, sum(sizes.values()) + added_meanwhile)
        return sizes

    def estimate(self) -> int | None:
        """What was last measured, and all that the disk has lost during the user's runs since."""
        with self._usage() as usage:
            return _number(usage)

    def add(self, size: int) -> None:
        with self._usage() as usage:
            if (estimate := _number(usage)) is not None:
                _store(usage, estimate + size)

    @contextlib.contextmanager
    def _usage(self) -> Iterator[int]:
        usage = os.open(self.directory / "usage", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(usage, fcntl.LOCK_EX)
            yield usage
        finally:
            os.close(usage)

    def _lock(self, name: str, how: int) -> int:
        while True:
            note = os.open(self.directory / f"{name}.json", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(note, how)
            except OSError:
                os.close(note)
                raise
            if os.fstat(note).st_nlink:
                return note
            os.close(note)  # the cache was discarded meanwhile


def _number(usage: int) -> int | None:
    digits = os.pread(usage, _USAGE_DIGITS, 0)
    return int(digits) if len(digits) == _USAGE_DIGITS and digits.isdigit() else None


def _store(usage: int, size: int) -> None:
    with contextlib.suppress(OSError):  # with no estimate, the next launch measures
        os.pwrite(usage, b"%0*d" % (_USAGE_DIGITS, size), 0)
