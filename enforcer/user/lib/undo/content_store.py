"""Puts the content of files in a run's store. Large ones are read in a thread, ahead of time."""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from enforcer.kernel import copying
from enforcer.kernel.files import link_descriptor, opened
from enforcer.kernel.filesystems import mount_id
from enforcer.user.lib.guard.postponed import Postponed
from enforcer.user.lib.undo import store
from enforcer.user.lib.undo.quota import LARGE, Priority, Quota
from enforcer.user.lib.undo.store import FileState

_MAX_JOBS = 4
_MAX_ATTEMPTS = 2
_UNCLAIMED_SECONDS = 10


class StoredContent(NamedTuple):
    name: str
    digest: str | None = None  # of a copy that is not synced yet
    is_link: bool = False


class _Job:
    """Copies a large file into `directory` in a thread. With no directory, it only hashes it."""

    def __init__(
        self, node: int, state: FileState, directory: int | None, attempt: int = 1
    ) -> None:
        self.state, self.attempt = state, attempt
        self.digest = ""
        self.error: OSError | None = None
        self.done_at: float | None = None
        with contextlib.ExitStack() as files:
            self.source = files.enter_context(open(copying.reader(node), "rb")).fileno()
            self.copy = None if directory is None else store.open_tmpfile(directory)
            if self.copy is not None:
                files.callback(os.close, self.copy)
            self.close = files.pop_all().close
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def _work(self) -> None:
        try:
            if self.copy is None:
                self.digest = store.digest(self.source, self.state.size)
            else:
                copying.copy_content(self.source, self.copy)
                os.fsync(self.copy)
        except OSError as error:
            self.error = error
        finally:
            self.done_at = time.monotonic()


class ContentStore:
    def __init__(self, directory: int, on_eviction: Callable[[str, OSError], None]) -> None:
        self.quota = Quota(directory, on_eviction)
        self._directory = directory
        self._jobs: dict[tuple[int, int, bool], _Job] = {}  # by inode, and whether it is copied

    def has(self, state: FileState) -> bool:
        return os.access(state.content, os.F_OK, dir_fd=self._directory)

    def can_link(self, node: int) -> bool:
        status = os.fstat(node)
        is_own = status.st_nlink == 1 and status.st_uid == os.geteuid()
        is_near = status.st_dev == os.fstat(self._directory).st_dev
        return is_own and is_near and mount_id(node) == mount_id(self._directory)

    def prepare(self, node: int, state: FileState, priority: Priority | None) -> None:
        """Raises Postponed until a large file is copied or, with no `priority`, hashed."""
        self.drop_unclaimed()
        key = (*state.identity, priority is not None)
        if job := self._jobs.get(key):
            if job.done_at is None:
                raise Postponed
            if job.error or job.state.stamp == state.stamp or job.attempt >= _MAX_ATTEMPTS:
                return
            self._jobs.pop(key).close()
        if sum(each.done_at is None for each in self._jobs.values()) < _MAX_JOBS:
            self._jobs[key] = self._start(node, state, priority, job.attempt + 1 if job else 1)
        raise Postponed

    def drop_unclaimed(self) -> None:
        """Drops finished copies whose call never came back: it was refused, or its process
        killed."""
        for key, job in list(self._jobs.items()):
            if job.done_at and time.monotonic() > job.done_at + _UNCLAIMED_SECONDS:
                self._jobs.pop(key).close()

    def digest(self, node: int, state: FileState) -> tuple[FileState, str]:
        """Returns a large file's state when it was hashed, and its digest."""
        job = self._claim(node, state, None)
        job.close()
        return state._replace(size=job.state.size, modified=job.state.modified), job.digest

    def keep(
        self, path: str, node: int, state: FileState, priority: Priority, *, may_link: bool
    ) -> StoredContent:
        name = state.content
        if self.has(state):
            if state.size > LARGE or self._holds(name, node):
                return StoredContent(name)
            name += "-" + os.urandom(4).hex()  # two versions, within one tick of the clock
        self.quota.require(priority, state.size)
        if may_link and store.try_linking(node, self._directory, name):
            kept = StoredContent(name, is_link=True)
        elif state.size > LARGE:
            kept = self._copy_large(node, state, priority, name)
        else:
            kept = self._copy_small(node, state, priority, name)
        self.quota.charge(priority, path, name, state.size)
        return kept

    def _holds(self, name: str, node: int) -> bool:
        with opened(self._directory, name) as kept:
            return _read(kept) == _read(node)

    def _copy_small(
        self, node: int, state: FileState, priority: Priority, name: str
    ) -> StoredContent:
        self.quota.require_room(priority, state.size)
        data = _read(node)
        with open(store.open_tmpfile(self._directory), "wb") as copy:
            copy.write(data)
            copy.flush()
            link_descriptor(copy.fileno(), self._directory, name)
        return StoredContent(name, hashlib.sha256(data).hexdigest())

    def _copy_large(
        self, node: int, state: FileState, priority: Priority, name: str
    ) -> StoredContent:
        job = self._claim(node, state, priority)
        with contextlib.closing(job):
            assert job.copy is not None
            if job.state.stamp != state.stamp:  # still being written, usually at its end
                os.lseek(job.copy, at := job.state.size, os.SEEK_SET)
                while at < state.size and (sent := os.sendfile(job.copy, job.source, at, LARGE)):
                    at += sent
            link_descriptor(job.copy, self._directory, name)
        return StoredContent(name)

    def _start(
        self, node: int, state: FileState, priority: Priority | None, attempt: int = 1
    ) -> _Job:
        if priority is None:
            return _Job(node, state, None, attempt)
        self.quota.require(priority, state.size)
        running = (job for job in self._jobs.values() if job.copy and job.done_at is None)
        self.quota.require_room(priority, state.size + sum(job.state.size for job in running))
        return _Job(node, state, self._directory, attempt)

    def _claim(self, node: int, state: FileState, priority: Priority | None) -> _Job:
        """Takes the finished job. This blocks only if the caller did not call `prepare` first."""
        job = self._jobs.pop((*state.identity, priority is not None), None)
        if job and job.state.stamp != state.stamp and job.attempt < _MAX_ATTEMPTS:
            job.thread.join()
            job.close()
            job = None
        job = job or self._start(node, state, priority)
        job.thread.join()
        if job.error:
            job.close()
            raise job.error
        return job


def _read(node: int) -> bytes:
    with open(copying.reader(node), "rb") as file:
        return file.read(2 * LARGE)
