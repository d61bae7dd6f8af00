"""The user's caches, as the launcher lets a monitor see them. See privileged/launcher/caches.py."""

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator

from enforcer.protocol.plan import Plan
from enforcer.service.monitor.launcher_client import Launcher

_USAGE_DIGITS = 20  # always as long, so that it can be rewritten on a full disk


class Caches:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._notes: dict[int, int] = {}  # by name, in the order that they were taken
        self._usage_file: int | None = None

    def take(self, plan: Plan) -> dict[str, int]:
        """Returns the launcher's number for each persistent path. Nobody removes them meanwhile."""
        names = {path: _name_of(plan.view.cache_key, path) for path in plan.view.persistent}
        for path, name in names.items():
            if name not in self._notes:
                (self._notes[name],) = (note,) = self._launcher.ask("take-cache", name).descriptors
                with contextlib.suppress(OSError):  # a later run labels it
                    if not os.fstat(note).st_size:
                        os.pwrite(note, _label(plan, path), 0)
        numbers = {name: number for number, name in enumerate(self._notes)}
        return {path: numbers[name] for path, name in names.items()}

    def release(self) -> None:
        while self._notes:
            os.close(self._notes.popitem()[1])

    def measure(self) -> dict[str, int]:
        """The disk space that each takes. It also corrects the estimate."""
        before, pipe = self.start_measuring()
        with open(pipe, "rb") as listing:
            return self.finish_measuring(before, listing.read())

    def start_measuring(self) -> tuple[int, int]:
        """Returns the estimate so far, and a pipe to read to its end."""
        return self.estimate() or 0, self._launcher.ask("measure-caches").descriptors[0]

    def finish_measuring(self, before: int, listing: bytes) -> dict[str, int]:
        rows = [line.split("\t./") for line in listing.decode().splitlines()]
        sizes = {row[1]: int(row[0]) for row in sorted(rows, key=lambda row: row[1:]) if row[1:]}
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
        if self._usage_file is None:
            (self._usage_file,) = self._launcher.ask("open-cache-usage").descriptors
        fcntl.flock(self._usage_file, fcntl.LOCK_EX)
        try:
            yield self._usage_file
        finally:
            fcntl.flock(self._usage_file, fcntl.LOCK_UN)


def _name_of(key: str, path: str) -> int:
    """A hash, so that nothing that the user chose is a path for root."""
    return int(hashlib.sha256(os.fsencode(f"{key}\0{path}")).hexdigest()[:32], 16)


def _label(plan: Plan, path: str) -> bytes:
    place = {"path": "~" + path.removeprefix(plan.home), "project": plan.project or plan.cwd}
    return json.dumps({**place, "profiles": plan.profiles}).encode()


def _number(usage: int) -> int | None:
    digits = os.pread(usage, _USAGE_DIGITS, 0)
    return int(digits) if len(digits) == _USAGE_DIGITS and digits.isdigit() else None


def _store(usage: int, size: int) -> None:
    with contextlib.suppress(OSError):  # with no estimate, the next launch measures
        os.pwrite(usage, b"%0*d" % (_USAGE_DIGITS, size), 0)
