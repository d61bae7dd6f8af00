"""The user's caches, as the launcher lets a monitor see them. See privileged/launcher/caches.py."""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from enforcer.authority.kinds.base import escape
from enforcer.authority.selections import as_flag
from enforcer.kernel import filesystems, locks
from enforcer.protocol.plan import Plan
from enforcer.protocol.view_paths import layer_name
from enforcer.service.monitor.launcher_client import Launcher
from enforcer.text import quoted

_USAGE_DIGITS = 20  # always as long, so that it can be rewritten on a full disk
_LAYERS = "(tool caches)"  # in place of a path


class Taken(NamedTuple):
    persistent: Mapping[str, int]  # path -> the launcher's number for its cache
    layers: Mapping[str, tuple[int, str]] = {}  # path -> the same, and the layer's place in it
    layers_directory: int = -1


class Caches:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._taken: dict[int, tuple[int, int, int]] = {}  # by name
        self._usage_file: int | None = None

    def take(self, plan: Plan, *, keeps_layers: bool) -> Taken:
        """Nobody removes them meanwhile."""
        persistent = {path: self.take_one(plan, path)[0] for path in plan.view.persistent}
        if not (keeps_layers and plan.view.layers):
            return Taken(persistent)
        number, note, directory = self.take_one(plan, _LAYERS)
        if not filesystems.can_hold_layers(directory):
            return Taken(persistent)
        # Two overlays must not share an upper directory, so each live run has a slot of its own.
        slot = next(slot for slot in itertools.count() if locks.try_lock(note, slot, 1))
        layers = {path: (number, f"/{slot}/{layer_name(path)}") for path in plan.view.layers}
        return Taken(persistent, layers, directory)

    def take_one(self, plan: Plan, path: str) -> tuple[int, int, int]:
        """The launcher's number for it, its note, and its directory."""
        if (name := name_in(plan, path)) not in self._taken:
            note, directory = self._launcher.ask("take-cache", name).descriptors
            self._taken[name] = len(self._taken), note, directory
            with contextlib.suppress(OSError):  # a later run labels it
                if not os.fstat(note).st_size:
                    os.pwrite(note, label(plan, path), 0)
        return self._taken[name]

    def release(self) -> None:
        while self._taken:
            for descriptor in self._taken.popitem()[1][1:]:
                os.close(descriptor)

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
        rows.sort(key=lambda row: row[1:])
        sizes = {row[1]: int(row[0]) * 1024 for row in rows if row[1:]}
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


def dangling(path: str, repair: str) -> str:
    return (
        f"{quoted(path)} points at packages that only the run's private cache has; "
        f"to use them outside, run {quoted(repair)} there"
    )


def changed_in_layer(path: str) -> str:
    return (
        f"only the run's private copy of {quoted(path)} was changed; to have the same outside, "
        f"repeat the install there, or add {as_flag(f'write {shlex.quote(escape(path))}/')}"
    )


def name_in(plan: Plan, path: str) -> int:
    if history := plan.histories.get(path):
        return name_of(f"{history.name}\0{plan.project or plan.cwd}", history.path)
    return name_of(plan.view.cache_key, path)


def name_of(key: str, path: str) -> int:
    """A hash, so that nothing that the user chose is a path for root."""
    return int(hashlib.sha256(os.fsencode(f"{key}\0{path}")).hexdigest()[:32], 16)


def label(plan: Plan, path: str) -> bytes:
    shown = "~" + path.removeprefix(plan.home) if path.startswith(f"{plan.home}/") else path
    place = {"path": shown, "project": plan.project or plan.cwd}
    if history := plan.histories.get(path):
        place |= {"path": history.path, "history": history.name}
    is_disposable = path == _LAYERS or path in plan.view.disposable
    more = {"disposable": True} if is_disposable else {}
    return json.dumps({**place, "profiles": plan.profiles, **more}).encode()


def _number(usage: int) -> int | None:
    digits = os.pread(usage, _USAGE_DIGITS, 0)
    return int(digits) if len(digits) == _USAGE_DIGITS and digits.isdigit() else None


def _store(usage: int, size: int) -> None:
    with contextlib.suppress(OSError):  # with no estimate, the next launch measures
        os.pwrite(usage, b"%0*d" % (_USAGE_DIGITS, size), 0)
