"""Creates and removes directory entries: mkdir, rmdir, unlink, link, symlink and mknod.

A hard link needs a grant at both ends. In scratch most of these calls continue in the kernel: if
their paths are rewritten meanwhile, the read-only mounts refuse them.
"""

import errno
import os
import stat
from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

from enforcer.kernel.files import (
    link_descriptor,
)
from enforcer.user.broker import inodes, umasks
from enforcer.user.broker.context import Context
from enforcer.user.broker.held_ops import is_git
from enforcer.user.broker.inodes import CreateAt
from enforcer.user.broker.layout import Zone
from enforcer.user.broker.monitor_client import StandingTree
from enforcer.user.broker.resolve import ResolvedPath
from enforcer.user.broker.routes import LINKING, MAKING_AN_ENDPOINT, Route
from enforcer.user.broker.trapped_call import Answer, Call, Continue, fail
from enforcer.user.lib.guard.content import content_of, link_to
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.door import Change, ChangeKind, DirectoryMove
from enforcer.user.lib.guard.refusal import Refusal


class DirentOps:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._layout = context.layout
        self._monitor = context.monitor
        self._guard = context.guard
        self._router = context.router
        self._keeper = context.keeper
        self._held_ops = context.held_ops

    def mkdir(self, call: Call, resolved: ResolvedPath, mode: int) -> Answer:
        path, context, mode = resolved.path, self._context, mode & 0o7777
        if path in context.premade_trees:
            context.premade_trees.remove(path)
            return None
        _require_free(resolved, may_be_directory=True)
        self._router.require_room(call, path)
        route = self._router.route(call, resolved, directory=True)
        if route is Route.SCRATCH:
            return Continue
        umasks.adopt(call)
        if isinstance(route, StandingTree):
            dirent = self.enter(call, route, path, ChangeKind.DIRECTORY)
            os.mkdir(dirent.name, mode, dir_fd=dirent.dirfd)
            self._guard.created(path)
            self._keeper.made(path)
            return None
        if not context.temps.leads_to_save(path):
            self._router.require_parent(call, path + "/")
            self._monitor.require_allowed(call, path + "/")
        with context.temps.adding_directory(call, path) as dirent:
            os.mkdir(dirent.name, mode, dir_fd=dirent.dirfd)
        if dirent.is_host:
            self._keeper.made(path)
        return None

    def rmdir(self, call: Call, resolved: ResolvedPath) -> Answer:
        if not resolved.is_directory:
            self._fail_unless_eacces(call, resolved, errno.ENOTDIR) if resolved.status else fail(
                errno.ENOENT
            )
        if dots := trailing_dots(resolved):
            fail(errno.EINVAL if dots == "." else errno.ENOTEMPTY)
        route = self._router.route(call, resolved, directory=True)
        if route is Route.SCRATCH:
            return Continue
        if (
            not isinstance(route, StandingTree)
            and resolved.path not in self._context.temps.directories
        ):
            self._router.refuse_uncounted(call, "removing a directory", resolved.path + "/")
        self.require_unmounted(resolved)
        try:
            dirent = self._enter_to_remove(call, route, resolved.path)
        except Refusal:
            # Git tries this on its own directory in passing, and expects it to fail.
            if self._guard.host.entries(resolved.path):
                fail(errno.ENOTEMPTY)
            raise
        with self.removing(dirent):
            os.rmdir(dirent.name, dir_fd=dirent.dirfd)
        self._guard.forget(resolved.path)
        self._context.temps.forget(resolved.path)
        return None

    def unlink(self, call: Call, resolved: ResolvedPath) -> Answer:
        if resolved.status is None:
            fail(errno.ENOENT)
        if resolved.spelling.endswith("/") or trailing_dots(resolved):
            fail(errno.EISDIR if resolved.is_directory else errno.ENOTDIR)
        if resolved.is_directory:
            self._fail_unless_eacces(call, resolved, errno.EISDIR)
        route = self._router.route(call, resolved)
        if route is Route.SCRATCH:
            return Continue
        self._context.temps.forget_if_replaced(resolved.path)
        if route is not Route.COUNTED:
            self.prepare_undo(resolved, may_link=True)
        if route is Route.HELD:
            self._held_ops.remove(call, resolved)
        elif isinstance(route, StandingTree) or resolved.path in self._context.temps.files:
            self.remove(self._enter_to_remove(call, route, resolved.path))
        else:
            call.unlinks = True
            self._context.saves.unlink(call, resolved.path)
        return None

    def symlink(self, call: Call, target: str, resolved: ResolvedPath) -> Answer:
        if not target:
            fail(errno.ENOENT)
        _require_free(resolved)
        self._router.require_room(call, resolved.path)
        route = self._router.route(call, resolved, link=target)
        if route is Route.SCRATCH:
            return Continue
        if route is Route.HELD:
            self._held_ops.link(call, resolved.path, target)
        else:
            make: CreateAt = lambda at, name: os.symlink(target, name, dir_fd=at)  # noqa: E731
            self._make(call, route, resolved, link_to(target), make)
        return None

    def mknod(self, call: Call, resolved: ResolvedPath, mode: int) -> Answer:
        kind = stat.S_IFMT(mode & 0xFFFF) or stat.S_IFREG
        if kind not in (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK):
            fail(errno.EPERM)
        mode = kind | mode & 0o777
        return self.make_endpoint(call, resolved, lambda at, name: os.mknod(name, mode, dir_fd=at))

    def make_endpoint(self, call: Call, resolved: ResolvedPath, make: CreateAt) -> Answer:
        """Makes a FIFO or a socket. Even in scratch the broker does it, to know it as the run's."""
        _require_free(resolved)
        route = self._router.route(call, resolved)
        if route is Route.HELD or route is Route.COUNTED:
            self._router.refuse_uncounted(call, MAKING_AN_ENDPOINT, resolved.path)
        dirent = self.enter(call, route, resolved.path, ChangeKind.WRITE)
        umasks.adopt(call)
        make(dirent.dirfd, dirent.name)
        if self._layout.zone(resolved.path) is not Zone.SCRATCH:
            self._context.add_endpoint(dirent.dirfd, dirent.name)
        if dirent.is_host:
            self._keeper.made(resolved.path)
        return None

    def link(self, call: Call, source: ResolvedPath, resolved: ResolvedPath) -> Answer:
        _require_free(resolved)
        if source.is_directory:
            self._fail_unless_eacces(call, resolved, errno.EPERM)
        # The broker gave the run this O_TMPFILE descriptor, so it can already write the whole
        # inode.
        nameless = source.via_fd and not os.fstat(source.node).st_nlink
        if source.via_fd and not nameless:
            source = self._context.resolver.by_name(call, source) or fail(errno.ENOENT)
        route = self._router.route(call, resolved, link=link_target(source))
        if route is Route.SCRATCH:
            return Continue
        self._context.temps.forget_if_replaced(source.path)
        origin = route if nameless else self._router.route(call, source)
        if route is Route.HELD and (origin is Route.HELD or isinstance(origin, StandingTree)):
            self._held_ops.copy(call, resolved.path, source.node)
            return None
        if isinstance(route, StandingTree) and origin is Route.COUNTED and is_git(call):
            fail(errno.EXDEV)  # a local clone then copies the objects, and needs no grant there
        if origin is Route.HELD:
            self._router.refuse_uncounted(call, LINKING, source.path)
        self._guard.refuse_hard_link(source.path)
        node = source.node
        if not nameless:
            if not isinstance(route, StandingTree) and isinstance(origin, StandingTree):
                self.prepare_undo(source)
            dirent = self.enter_source(call, source, resolved, origin, ChangeKind.WRITE)
            node = call.close_later(dirent.open(os.O_PATH | os.O_NOFOLLOW))
            if dirent.is_host:
                self._keeper.linking(source.path)
        elif os.fstat(node).st_dev != self._device(resolved):
            fail(errno.EXDEV)
        moves = (
            []
            if nameless or not isinstance(route, StandingTree)
            else [(source.path, resolved.path)]
        )
        with self._keeper.moving(*moves):
            make: CreateAt = lambda at, name: link_descriptor(node, at, name)  # noqa: E731
            self._make(call, route, resolved, change_for_move(source), make)
        return None

    def enter_source(
        self,
        call: Call,
        source: ResolvedPath,
        to: ResolvedPath,
        route: StandingTree | Route,
        act: ChangeKind,
    ) -> Dirent:
        """Checks and opens the source end of a link or a rename."""
        is_temp = source.path in self._context.temps.files
        if route is Route.COUNTED and not is_temp:
            self._router.refuse_uncounted(call, LINKING, source.path)
        if route is Route.COUNTED and not self._monitor.was_granted(to.path):
            self._monitor.require_allowed(call, to.path)
        zones = {self._layout.zone(resolved.path) for resolved in (source, to)}
        is_across = len(zones) > 1 and not zones.isdisjoint((Zone.HOST, Zone.CACHE))
        if route is Route.HELD or is_across or inodes.inode_of(source.node)[0] != self._device(to):
            if not self._context.saves.awaits_content(to.path):
                self._monitor.require_allowed(call, to.path)
            fail(errno.EXDEV)
        dirent = self.enter(call, route, source.path, act)
        if isinstance(route, StandingTree):
            self._context.linked_packages.before_move(call, dirent, to.path)
        if isinstance(route, StandingTree) and not self._monitor.tree_over(
            to.path, explicit_for=self._guard.protection(to.path)
        ):
            self._keeper.changing(source.path)  # a counted save swaps its inode for a copy
        return dirent

    def _make(
        self,
        call: Call,
        route: StandingTree | Route,
        resolved: ResolvedPath,
        change: Change,
        make: CreateAt,
    ) -> None:
        path, context = resolved.path, self._context
        if isinstance(route, StandingTree):
            dirent = self.enter(call, route, path, change)
            make(dirent.dirfd, dirent.name)
            self._keeper.made(path)
            return
        self._router.require_parent(call, path)
        if context.is_temp_name(call, path):
            with context.temps.adding(call, path, change) as dirent:
                make(dirent.dirfd, dirent.name)
        else:
            context.saves.replace(call, path, change, make)

    def enter(self, call: Call, route: StandingTree | Route, path: str, change: Change) -> Dirent:
        """Opens the entry for a change in a standing tree, in scratch, or to a temp."""
        if isinstance(route, StandingTree):
            auth = self._monitor.count_change(call, route, path)
        else:
            auth = self._monitor.authorize_temp(path)
        return call.close_dirent_later(self._context.dirents.enter(path, auth, change))

    def _enter_to_remove(self, call: Call, route: StandingTree | Route, path: str) -> Dirent:
        if isinstance(route, StandingTree):
            return self.enter(call, route, path, ChangeKind.REMOVE)
        return call.close_dirent_later(self._context.temps.enter_to_remove(path))

    def remove(self, dirent: Dirent) -> None:
        with self.removing(dirent):
            os.unlink(dirent.name, dir_fd=dirent.dirfd)
        self._context.temps.forget(dirent.path)

    def prepare_undo(self, resolved: ResolvedPath, *, may_link: bool = False) -> None:
        """Lets undo copy the file ahead of the change, which may postpone the call."""
        is_temp = resolved.path in self._context.temps.files
        if resolved.is_regular and not is_temp and self._layout.zone(resolved.path) is Zone.HOST:
            self._keeper.prepare(resolved.path, may_link=may_link)

    def removing(self, dirent: Dirent, really: bool = True) -> AbstractContextManager[None]:
        """Wraps the removal of an entry, so that undo keeps the host's file."""
        is_kept = dirent.is_host and dirent.path not in self._context.temps.files
        return self._keeper.replacing(dirent.path) if really and is_kept else nullcontext()

    def _fail_unless_eacces(self, call: Call, resolved: ResolvedPath, code: int) -> NoReturn:
        """The kernel checks the directory's permissions before the entry's type, so EACCES wins."""
        directory = os.path.dirname(resolved.path)
        if self._monitor.tree_over(directory) and not self._guard.host.permits(directory, os.W_OK):
            code = errno.EACCES
        fail(code)

    def require_unmounted(self, resolved: ResolvedPath) -> None:
        if resolved.path in self._layout.mount_points:
            fail(errno.EBUSY)

    def _device(self, resolved: ResolvedPath) -> int:
        """The device of the directory that a new entry would be made in."""
        directory = os.path.dirname(resolved.path)
        if self._layout.zone(resolved.path) is Zone.HOST:
            return (self._guard.host.status(directory) or fail(errno.ENOENT)).st_dev
        with self._context.dirents.private(resolved.path) as dirent:
            return os.fstat(dirent.dirfd).st_dev


def link_target(resolved: ResolvedPath) -> str | None:
    return os.readlink("", dir_fd=resolved.node) if resolved.is_link else None


def change_for_move(resolved: ResolvedPath, tree: StandingTree | None = None) -> Change:
    """Describes to the door what moving or linking this file to another path would be."""
    if resolved.is_directory:
        return DirectoryMove(resolved.path, tree.auth.origins if tree else ())
    return content_of(resolved.node) if resolved.is_link else ChangeKind.WRITE


def _require_free(resolved: ResolvedPath, may_be_directory: bool = False) -> None:
    if resolved.status:
        fail(errno.EEXIST)
    if resolved.spelling.endswith("/") and not may_be_directory:
        fail(errno.ENOENT)


def trailing_dots(resolved: ResolvedPath) -> str | None:
    name = resolved.spelling.rstrip("/").rpartition("/")[2]
    return name if name in (".", "..") else None
