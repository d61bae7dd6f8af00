"""The broker's side of undo: it is told of each change to the host, just before or after it."""

import contextlib
import errno
import fcntl
import itertools
import json
import os
import time
from collections.abc import Callable, Iterator

from enforcer.kernel.files import opened, reopening_path
from enforcer.undo import store
from enforcer.undo.store import State, state_of
from enforcer.writelog.writers import Changes

QUOTA = 1 << 30
_MAX_LOG = 256 << 20
_BLOCK = 4096
_BATCH = 512
_MAX_REMEMBERED = 20_000


class Keeper:
    """Only a path's first record counts, so forgetting one costs no more than a second record."""

    def __init__(
        self, directory: int, host: int, on_loss: Callable[[str, str], None], log_prefix: str = ""
    ) -> None:
        self._log_prefix = log_prefix
        self._directory = directory
        self._host = host
        self._on_loss = on_loss
        self._changes = Changes()  # for later launches, which need it even when undo is full
        self._log: int | None = None
        self._logged = self._used = 0
        self._has_lost = False
        self._settled: set[str] = set()  # paths whose past is safe, or that have none
        self._fresh: set[str] = set()  # directories that hold only such paths
        self._made: list[str] = []
        self._made_at = 0  # when the first of them was

    def made(self, path: str, *, directory: bool = False) -> None:
        self._changes.made(path)
        self._settle(path)
        if directory:
            self._remember(self._fresh, path)
        if not self._made:
            self._made_at = time.time_ns()
        self._made.append(path)
        # The first goes out at once, so that even a killed broker leaves a sign of its work.
        if len(self._made) >= _BATCH or self._log is None:
            self.flush()

    def changing(self, path: str) -> None:
        """The inode itself is about to change."""
        if not self._is_settled(path):
            self._changes.writing(path)
            self._keep(path, self._note(path), may_link=False)
            self._settle(path)

    @contextlib.contextmanager
    def replacing(self, path: str) -> Iterator[None]:
        """The name is about to go, or to pass to another inode, so a link can keep the old one."""
        self._changes.removing(path)
        settled = self._is_settled(path)
        link = None if settled else self._keep(path, self._note(path), may_link=True)
        is_new = settled and not os.path.lexists(path)
        try:
            yield
        except OSError:
            if link:
                os.unlink(link, dir_fd=self._directory)
            raise
        if is_new:
            self.made(path)
        self._settle(path)

    @contextlib.contextmanager
    def moving(self, *moves: tuple[str, str]) -> Iterator[None]:
        """For renames and links. What moves is intact, so it is kept only if it changes later."""
        arrivals, moved = [], {}
        for old, new in moves:
            self._changes.moving(old, new)
            for path in _walk(old):
                arrival, settled = new + path.removeprefix(old), self._is_settled(path)
                if not settled and (state := self._note(path)) and state.is_regular:
                    moved[arrival] = state.content
                arrivals.append((arrival, settled))
        yield
        for path, settled in arrivals:
            self.made(path)
            if not settled:
                self._settled.discard(path)
                self._fresh.discard(path.rpartition("/")[0])
        if moved:
            self.flush()
            self._write(arrivals[0][0], time.time_ns(), "moved", moved)

    def linking(self, path: str) -> None:
        """The file is about to get another name."""
        self._changes.linking(path)

    def interrupted(self) -> None:
        """Another of the run's sandboxes had a turn, and may have moved old files anywhere."""
        self.flush()
        self._settled.clear()
        self._fresh.clear()

    def flush(self) -> None:
        if self._made:
            made, self._made = self._made, []
            self._write(made[0], self._made_at, "made", made)

    def seal(self) -> None:
        """Record how the run left each path, so that later changes can be told from its own."""
        self._changes.close()
        self.flush()
        if self._log is None:
            return
        logged = itertools.takewhile(_is_change, store.entries(reopening_path(self._log)))
        for _, kind, subject, *_ in logged:
            if kind in ("before", "made"):
                paths = subject if kind == "made" else [subject]
                with contextlib.suppress(OSError):
                    self._append(time.time_ns(), "after", store.states_of(self._host, paths))
        fcntl.flock(self._log, fcntl.LOCK_UN)

    def _is_settled(self, path: str) -> bool:
        return path.rpartition("/")[0] in self._fresh or path in self._settled

    def _settle(self, path: str) -> None:
        if not self._is_settled(path):
            self._remember(self._settled, path)

    def _remember(self, paths: set[str], path: str) -> None:
        if len(paths) >= _MAX_REMEMBERED:
            paths.clear()
        paths.add(path)

    def _note(self, path: str) -> State | None:
        state = state_of(self._host, path)
        self.flush()
        self._write(path, time.time_ns(), "before", path, state)
        return state

    def _keep(self, path: str, state: State | None, *, may_link: bool) -> str | None:
        """Returns the content's name if it was kept by a link."""
        if state is None or not state.is_regular:
            return None
        try:
            if not os.access(state.content, os.F_OK, dir_fd=self._directory):
                self._reserve(state.size + _BLOCK)
                with opened(self._host, path) as node:
                    if store.keep(node, self._directory, state.content, may_link=may_link):
                        return state.content
        except OSError as error:
            self._write(path, time.time_ns(), "lost", state.content)
            self._lose(path, error)
        return None

    def _reserve(self, size: int) -> None:
        if self._used + size > QUOTA:
            raise OSError(errno.EDQUOT, f"the quota of {QUOTA >> 20} MiB was exceeded")
        self._used += size

    def _write(self, path: str, *entry: object) -> None:
        if self._logged > _MAX_LOG:
            return
        try:
            self._append(*entry)
            if self._logged > _MAX_LOG:
                self._append(time.time_ns(), "full")
                raise OSError(errno.EDQUOT, "the run changed too many files")
        except OSError as error:
            # With a record missing, a later one would pass for the path's first.
            self._logged = _MAX_LOG + 1
            self._used = QUOTA
            self._lose(path, error)

    def _append(self, *entry: object) -> None:
        if self._log is None:
            # The run's other sandboxes draw on the same quota.
            with os.scandir(self._directory) as kept:
                self._used = sum(each.stat().st_size + _BLOCK for each in kept)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
            name = self._log_prefix + os.urandom(4).hex() + store.LOG_SUFFIX
            self._log = os.open(name, flags, 0o600, dir_fd=self._directory)
            os.fchmod(self._log, 0o600)  # whatever umask was last adopted
            fcntl.flock(self._log, fcntl.LOCK_EX)
        line = json.dumps(entry, separators=(",", ":")).encode() + b"\n"
        self._logged += len(line)
        if os.write(self._log, line) < len(line):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _lose(self, path: str, error: OSError) -> None:
        if not self._has_lost:
            self._has_lost = True
            self._on_loss(path, f"undo cannot restore it, and maybe others: {error.strerror}")


def _is_change(entry: list[object]) -> bool:
    return entry[1] not in ("after", "full")


def _walk(path: str) -> Iterator[str]:
    yield path
    if not os.path.islink(path):
        for directory, directories, files in os.walk(path):
            yield from (f"{directory}/{name}" for name in (*directories, *files))
