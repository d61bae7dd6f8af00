"""Walks a path one component at a time, as openat2 would for the caller.

The kernel cannot do it for us: it would take `/` and `/proc/self` to be the broker's.
"""

import errno
import os
import re
import stat
from typing import NamedTuple

from enforcer.kernel import files, filesystems
from enforcer.kernel.file_calls import (
    RESOLVE_BENEATH,
    RESOLVE_IN_ROOT,
    RESOLVE_NO_MAGICLINKS,
    RESOLVE_NO_XDEV,
)
from enforcer.kernel.files import AT_FDCWD, RESOLVE_NO_SYMLINKS, reopening_path
from enforcer.paths import lineage
from enforcer.user.broker.resolve import proc_self_target
from enforcer.user.broker.trapped_call import Call, fail

_MAX_LINKS = 40
_CREATING_NEW = os.O_CREAT | os.O_EXCL
_ST_NOSYMFOLLOW = 0x2000
_SCOPED = RESOLVE_BENEATH | RESOLVE_IN_ROOT
# The part of /proc that is the same whoever opens it. `sys` and `sysvipc` would show the broker's
# IPC namespace, and Yama lets the broker open a `mem` that it denies the caller.
_SHARED_PROC = re.compile(r"/proc(/[^/]+|/\d+/(?!(task/\d+/)?mem\b).*)?")
_OF_A_PROCESS = re.compile(r"/proc/\d+/.*")


class WalkResult(NamedTuple):
    node: int  # O_PATH, and open until the call is answered
    missing: tuple[str, ...] = ()  # the names below `node` that do not exist
    by_magic_link: bool = False


class PathWalk:
    """Serves one call. ENOSYS means that only the caller itself can get the true result."""

    def __init__(self, call: Call, resolve: int) -> None:
        self._call = call
        self._resolve = resolve
        self._links = 0
        self._mount_ids: dict[int, int] = {}  # by descriptor; all stay open during the call
        self._real_root = self._root = self._current = self._open_proc_entry("root")
        # Under RESOLVE_BENEATH or RESOLVE_IN_ROOT, `..` pops these, so no rename can lead out.
        self._above: list[int] = []
        self._has_looked_up_root = bool(resolve & _SCOPED)
        # Under RESOLVE_NO_XDEV: whether a step crossed a mount in only one of view and host.
        self.has_met_other_mounts = False

    def find(self, directory: int, text: str, flags: int) -> WalkResult:
        creating = flags & os.O_CREAT
        follow = not flags & os.O_NOFOLLOW and flags & _CREATING_NEW != _CREATING_NEW
        self._start(directory, text)
        pending, magic = _reversed_names(text), False
        needs_directory = text.endswith("/")
        while pending:
            name, magic = pending.pop(), False
            if name in (".", ".."):
                self._step_dots(name)
                continue
            if creating and needs_directory and not pending:
                self._step_dots(".")
                fail(errno.EISDIR)
            try:
                node = self._step(name)
            except FileNotFoundError:
                return WalkResult(self._current, (name, *reversed(pending)))
            if not stat.S_ISLNK(os.fstat(node).st_mode) or not (
                pending or follow or needs_directory
            ):
                self._above.append(self._current)
                self._current = node
            elif (target := self._target(name, node, is_last=not pending)) is None:
                self._current, magic = self._through_magic_link(name), True
            else:
                needs_directory |= not pending and target.endswith("/")
                pending += _reversed_names(target)
                if target.startswith("/"):
                    self._jump_to_root()
        if needs_directory and not stat.S_ISDIR(os.fstat(self._current).st_mode):
            fail(errno.ENOTDIR)
        return WalkResult(self._current, by_magic_link=magic)

    def _start(self, directory: int, text: str) -> None:
        if not text:
            fail(errno.ENOENT)
        if text[0] != "/" or self._resolve & RESOLVE_IN_ROOT:
            try:
                self._current = self._open_proc_entry(
                    "cwd" if directory == AT_FDCWD else f"fd/{directory}"
                )
            except FileNotFoundError:
                fail(errno.EBADF)
            self._check(self._current)
            if self._resolve & _SCOPED:
                self._root = self._current
        elif self._resolve & RESOLVE_BENEATH:
            fail(errno.EXDEV)
        else:
            self._has_looked_up_root = True

    def _open_proc_entry(self, entry: str) -> int:
        link = f"/proc/{self._call.tid}/{entry}"
        node = self._call.close_later(os.open(link, os.O_PATH | os.O_DIRECTORY))
        self._call.require_waiting()
        return node

    def _step(self, name: str, flags: int = os.O_NOFOLLOW) -> int:
        node = files.openat2(self._current, name, os.O_PATH | flags, 0, RESOLVE_NO_SYMLINKS)
        self._obey_no_xdev(self._call.close_later(node))
        return self._check(node)

    def _check(self, node: int) -> int:
        """Any procfs but the run's own could hold the broker's entries."""
        if filesystems.is_procfs(node) and not (
            os.fstat(node).st_dev == os.stat("proc", dir_fd=self._real_root).st_dev
            and _SHARED_PROC.fullmatch(path_of(node))
        ):
            fail(errno.ENOSYS)
        return node

    def _step_dots(self, name: str) -> None:
        os.stat(".", dir_fd=self._current)  # it must be a directory that can be searched
        if name == ".":
            return
        self._has_looked_up_root = True
        if not self._resolve & _SCOPED:
            if not (
                os.path.sameopenfile(self._current, self._root) and self._on_mount_of(self._root)
            ):
                self._current = self._step("..")
        elif self._above:
            self._current = self._above.pop()
        elif self._resolve & RESOLVE_BENEATH:
            fail(errno.EXDEV)

    def _target(self, name: str, link: int, *, is_last: bool) -> str | None:
        """None for a magic link, which leads to a file and not to a path."""
        self._links += 1
        if self._links > _MAX_LINKS:
            fail(errno.ELOOP)
        if is_last:
            self._obey_protected_symlinks(name)
        if self._resolve & RESOLVE_NO_SYMLINKS or os.fstatvfs(link).f_flag & _ST_NOSYMFOLLOW:
            fail(errno.ELOOP)
        path = path_of(link) if filesystems.is_procfs(link) else ""
        if _OF_A_PROCESS.fullmatch(path):
            return None
        return proc_self_target(self._call, path) or os.readlink("", dir_fd=link)

    def _obey_protected_symlinks(self, name: str) -> None:
        """The kernel applies that sysctl, with EACCES, before it applies RESOLVE_NO_SYMLINKS."""
        try:
            self._step(name, 0)
        except OSError as error:
            if error.errno != errno.ELOOP:
                raise

    def _through_magic_link(self, name: str) -> int:
        node = self._call.close_later(os.open(name, os.O_PATH, dir_fd=self._current))
        if self._resolve & RESOLVE_NO_MAGICLINKS:
            fail(errno.ELOOP)
        if self._resolve & _SCOPED or (
            self._resolve & RESOLVE_NO_XDEV and not self._on_mount_of(node)
        ):
            fail(errno.EXDEV)
        return self._check(node)

    def _jump_to_root(self) -> None:
        if self._resolve & RESOLVE_BENEATH:
            fail(errno.EXDEV)
        # The kernel compares the mounts before it looks the root up.
        if self._resolve & RESOLVE_NO_XDEV and not self._has_looked_up_root:
            fail(errno.EXDEV)
        self._obey_no_xdev(self._root)
        self._current, self._above = self._root, []

    def _obey_no_xdev(self, node: int) -> None:
        """Goes by the host's mounts. Those that make up the view, such as masks, do not count."""
        if not self._resolve & RESOLVE_NO_XDEV:
            return
        crosses_in_view = not self._on_mount_of(node)
        # The view's root also stands in for directories that are mounts on the host, such as /dev.
        if not crosses_in_view and not self._on_mount_of(self._real_root):
            return
        crosses = _host_mount(path_of(self._current)) != _host_mount(path_of(node))
        self.has_met_other_mounts |= crosses != crosses_in_view
        if crosses:
            fail(errno.EXDEV)

    def _on_mount_of(self, node: int) -> bool:
        for each in {self._current, node} - self._mount_ids.keys():
            self._mount_ids[each] = filesystems.mount_id(each)
        return self._mount_ids[self._current] == self._mount_ids[node]


def path_of(node: int) -> str:
    return os.readlink(reopening_path(node))


def _host_mount(path: str) -> int | None:
    """Of the nearest directory above it, if the host has nothing there."""
    for step in (*lineage(path), "/"):
        try:
            node = files.openat2(AT_FDCWD, step, os.O_PATH | os.O_NOFOLLOW, 0, RESOLVE_NO_SYMLINKS)
        except OSError:
            continue
        try:
            return filesystems.mount_id(node)
        finally:
            os.close(node)
    return None


def _reversed_names(text: str) -> list[str]:
    return [name for name in reversed(text.split("/")) if name]
