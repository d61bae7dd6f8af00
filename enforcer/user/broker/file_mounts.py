"""Mounts single granted files whose directory the run does not see, such as `/tmp/out.txt`.

The host's file is mounted, read-only, on a placeholder in a private directory. A mount stays with
its inode, so it is made again whenever the host's file is replaced.
"""

import contextlib
import errno
import glob
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from enforcer import clock
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import as_glob
from enforcer.authority.kinds.path import fixed_prefix, leads_through
from enforcer.authority.state import Grant
from enforcer.kernel import inotify
from enforcer.kernel.file_calls import RENAME_EXCHANGE, renameat2
from enforcer.kernel.files import make_directories, opened
from enforcer.paths import lineage
from enforcer.user.broker.inodes import Staging
from enforcer.user.broker.layout import PRIVATE, Layout, Zone
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.broker.watches import Watches
from enforcer.user.lib.guard.dirent import Dirent

_EVENTS = inotify.IN_CREATE | inotify.IN_DELETE | inotify.IN_MOVED_FROM | inotify.IN_MOVED_TO
_POLL_SECONDS = 0.2
_FILES_PER_MESSAGE = 100
_CHARACTERS_PER_MESSAGE = 20_000


class _File(NamedTuple):
    device: int
    inode: int
    target: str | None  # of a link, which is copied and not mounted


class _Shown(NamedTuple):
    host: _File
    view: _File | None


class FileMounts:
    def __init__(
        self, layout: Layout, monitor: MonitorClient, staging: Staging, watches: Watches
    ) -> None:
        self.needs_polling = False  # an inotify watch failed, as when the user has none left
        # Paths where the run sees a private file that has yet to be copied to the host.
        self.pending_copy_out: set[str] = set()
        self._layout = layout
        self._monitor = monitor
        self._staging = staging
        self._watches = watches
        self._host = os.open("/", os.O_PATH)
        self._shown: dict[str, _Shown] = {}
        self._tracked: set[str] = set()  # tracked even while the host has no such file
        self._grants: list[Grant] = []
        self._kept: dict[str, str] = {}  # a spare name for each file of a cache that is granted
        self._watched: set[str] = set()
        self._failed: set[str] = set()
        self._next_poll = 0.0
        self._is_closed = False

    def track_mounted(self, mounted: Iterable[str]) -> None:
        """Tracks the single files among these paths, which are already mounted in the view."""
        for path in mounted:
            # Not in a cache, where the name may belong to a file that later runs need.
            is_alone = self._layout.zone(os.path.dirname(path)) in (Zone.SCRATCH, Zone.SKELETON)
            if is_alone and (file := _file_at(self._layout.view, path)):
                self._shown[path] = _Shown(file, file)
                self._tracked.add(path)
        self._make_writable()

    def add_grant(self, grant: Grant) -> None:
        """The files that the grant covers are mounted at the next refresh."""
        pattern = grant.patterns["path"]
        prefix = fixed_prefix(pattern)
        self._layout.hide_granted_secrets(pattern)
        self._make_writable()
        if self._layout.zone(prefix) in PRIVATE:
            self._grants.append(grant)
            self._keep_cached(pattern)
            self._make_directories(deepest_directory(prefix))

    def is_private(self, path: str) -> bool:
        """Whether what the run sees at this path, if anything, is a file of its own."""
        return self._layout.zone(path) is not Zone.HOST and path not in self._shown

    def on_changes(self, changed: Collection[str]) -> None:
        is_due = self.needs_polling and clock.now() >= self._next_poll
        if is_due or "" in changed or any(map(self._leads_to_files, changed)):
            self.refresh_all()
        else:
            self.try_refresh(changed)

    def refresh_all(self) -> None:
        self.needs_polling, self._next_poll = False, clock.now() + _POLL_SECONDS
        patterns = self._live_patterns()
        directories = {os.path.dirname(path) for path in (*self._shown, *self._tracked)}
        for pattern in patterns:
            directories.add(os.path.dirname(fixed_prefix(pattern)))
            while (pattern := os.path.dirname(pattern)) != "/":
                directories.update(glob.iglob(as_glob(pattern)))
        self._watch(directories)
        matches = (path for pattern in patterns for path in glob.iglob(as_glob(pattern)))
        self.try_refresh({*self._shown, *self._tracked, *matches})

    def try_refresh(self, paths: Iterable[str]) -> None:
        """Like `refresh`, but reports errors, since there is no waiting call to fail."""
        stale = self._stale(paths)
        try:
            self._show(stale)
        except OSError as error:
            for path in self._stale(stale).keys() - self._failed:
                self._failed.add(path)
                reason = f"the run could not be shown the file as it now is: {error.strerror}"
                self._monitor.report("failed", path, reason=reason)

    def refresh(self, path: str) -> bool:
        """Brings the view up to date with the host. Returns whether it was behind."""
        stale = self._stale([path])
        self._show(stale)
        return bool(stale)

    @contextlib.contextmanager
    def replacing(self, path: str) -> Iterator[tuple[int, str]]:
        """Yields a dirfd and a name.

        What is made there becomes the run's private file at the path.
        """
        name = self._spare_name(path)
        with self._dirent(path) as dirent:
            yield dirent.dirfd, name
            _put_in_place(dirent, name)
        self._shown.pop(path, None)

    def node(self, path: str) -> contextlib.AbstractContextManager[int]:
        """The run's own file at the path, on a writable mount."""
        return opened(self._root(path), path)

    def remove(self, path: str) -> None:
        self.pending_copy_out.discard(path)
        self._shown.pop(path, None)
        with contextlib.suppress(FileNotFoundError), self._dirent(path) as dirent:
            os.unlink(dirent.name, dir_fd=dirent.dirfd)

    def close(self) -> None:
        """Called when the sandbox is gone. Removes placeholders from caches, which outlast it."""
        self._is_closed = True
        for path in list(self._shown):
            if self._layout.zone(path) is Zone.CACHE:
                with contextlib.suppress(OSError):
                    self.remove(path)
        for path, spare in self._kept.items():
            with contextlib.suppress(OSError), self._dirent(path) as dirent:
                os.rename(spare, dirent.name, src_dir_fd=dirent.dirfd, dst_dir_fd=dirent.dirfd)
                _remove(dirent.dirfd, spare)  # it stays if both were names of one file

    def _keep_cached(self, pattern: str) -> None:
        """Sets aside cached files that a grant covers, so that the cache gets them back later."""
        found = {f"/{each}" for each in glob.iglob(as_glob(pattern)[1:], dir_fd=self._layout.view)}
        cached = {path for path in found if self._layout.zone(path) is Zone.CACHE}
        for path in cached.difference(self._kept, self._shown):
            with contextlib.suppress(OSError), self._dirent(path) as dirent:
                spare, here = self._spare_name(path), dirent.dirfd
                os.link(dirent.name, spare, src_dir_fd=here, dst_dir_fd=here, follow_symlinks=False)
                self._kept[path] = spare

    def _make_writable(self) -> None:
        for path in self._tracked:
            is_alone = self._layout.zone(os.path.dirname(path)) in PRIVATE
            if (
                is_alone
                and self._layout.zone(path) is Zone.HOST
                and self._monitor.was_granted(path)
            ):
                self._layout.unshow(path)

    def _live_patterns(self) -> list[str]:
        return [grant.patterns["path"] for grant in self._grants if self._is_live(grant)]

    def _is_live(self, grant: Grant) -> bool:
        return grant.id not in self._monitor.ended

    def _leads_to_files(self, path: str) -> bool:
        if path in self._watched:
            return True
        deeper = (each for each in self._live_patterns() if each.count("/") > path.count("/"))
        return any(leads_through(pattern, path) for pattern in deeper)

    def _watch(self, directories: Collection[str]) -> None:
        self._watched = {step for each in directories for step in (*lineage(each), "/")}
        for directory in self._watched:
            try:
                self._watches.add_directory(directory, _EVENTS)
            except OSError as error:
                self.needs_polling |= directory in directories or error.errno != errno.EACCES

    def _is_tracked(self, path: str) -> bool:
        if self._is_closed or path in self.pending_copy_out or not self._is_granted(path):
            return False
        layout = self._layout
        if layout.zone(os.path.dirname(path)) not in PRIVATE or layout.is_secret(path):
            return False
        zone = layout.zone(path)
        return zone in PRIVATE or (zone is Zone.HOST and path in self._tracked)

    def _is_granted(self, path: str) -> bool:
        patterns = (g.patterns["path"] for g in self._monitor.grants_near(path) if self._is_live(g))
        is_known = path in self._shown or path in self._tracked
        return is_known or any(KINDS["path"].covers(pattern, path) for pattern in patterns)

    def _stale(self, paths: Iterable[str]) -> dict[str, _File | None]:
        """What the host has at each path where the run sees something else."""
        stale = {}
        for path in filter(self._is_tracked, paths):
            # Where we cannot look, as through a link, the run keeps what it sees.
            with contextlib.suppress(OSError):
                file, seen = _file_at(self._host, path), _file_at(self._layout.view, path)
                if self._shown.get(path) != (file and _Shown(file, seen)):
                    stale[path] = file
        return stale

    def _show(self, files: dict[str, _File | None]) -> None:
        batch: dict[str, _File] = {}
        for path, file in files.items():
            if file is None:
                self.remove(path)
                continue
            self._make_directories(os.path.dirname(path))
            if file.target is not None:
                with self.replacing(path) as (parent, name):
                    os.symlink(file.target, name, dir_fd=parent)
                self._shown[path] = _Shown(file, _file_at(self._layout.view, path))
                continue
            batch[path] = file
            if len(batch) >= _FILES_PER_MESSAGE or sum(map(len, batch)) > _CHARACTERS_PER_MESSAGE:
                self._mount(batch)
                batch = {}
        if batch:
            self._mount(batch)

    def _mount(self, files: dict[str, _File]) -> None:
        """Mounts on a spare name first, so that a reader always finds the old file or the new."""
        names = {path: self._spare_name(path) for path in files}
        placeholders = {}
        with contextlib.ExitStack() as stack:
            dirents = {path: stack.enter_context(self._dirent(path)) for path in files}
            for path, dirent in dirents.items():
                os.mknod(names[path], stat.S_IFREG, dir_fd=dirent.dirfd)
                stack.callback(_remove, dirent.dirfd, names[path])
                placeholders[path] = _file_at(dirent.dirfd, names[path])
            self._monitor.mount_files(names)
            for path, dirent in dirents.items():
                seen = _file_at(self._layout.view, f"{os.path.dirname(path)}/{names[path]}")
                if seen is None:
                    raise OSError(errno.ESTALE, "the run sees another directory there")
                # If nothing was mounted, the host's file has changed again, and inotify will say
                # so.
                if seen != placeholders[path]:
                    _put_in_place(dirent, names[path])
                    self._shown[path] = _Shown(files[path], seen)
        self._failed.difference_update(files)

    def _spare_name(self, path: str) -> str:
        return os.path.basename(self._staging.name_beside(path))

    def _dirent(self, path: str) -> Dirent:
        return Dirent.at(self._root(path), path)

    def _root(self, path: str) -> int:
        return self._layout.private_root(os.path.dirname(path))

    def _make_directories(self, directory: str) -> None:
        make_directories(self._layout.private_root(directory), directory)
        self._layout.add_skeleton(directory)


def deepest_directory(path: str) -> str:
    return next(filter(os.path.isdir, lineage(path)), "/")


def _file_at(root: int, path: str) -> _File | None:
    """None unless it is a regular file or a link."""
    try:
        with opened(root, path) as node:
            status = os.fstat(node)
            if stat.S_ISLNK(status.st_mode):
                return _File(status.st_dev, status.st_ino, os.readlink("", dir_fd=node))
    except (FileNotFoundError, NotADirectoryError):
        return None
    return _File(status.st_dev, status.st_ino, None) if stat.S_ISREG(status.st_mode) else None


def _put_in_place(dirent: Dirent, name: str) -> None:
    """A plain rename would detach the old mount first, and show its placeholder for a moment."""
    old = dirent.status()
    flags = RENAME_EXCHANGE if old and not stat.S_ISDIR(old.st_mode) else 0
    renameat2(dirent.dirfd, name, dirent.dirfd, dirent.name, flags)
    _remove(dirent.dirfd, name)


def _remove(directory: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=directory)
