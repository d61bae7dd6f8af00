"""Renames files and directories. A rename needs a grant at both ends."""

import errno

from enforcer.kernel import copying
from enforcer.kernel.file_calls import RENAME_EXCHANGE, RENAME_NOREPLACE, renameat2
from enforcer.user.broker.context import Context
from enforcer.user.broker.dirent_ops import DirentOps, change_for_move, link_target, trailing_dots
from enforcer.user.broker.layout import Zone
from enforcer.user.broker.monitor_client import StandingTree
from enforcer.user.broker.resolve import ResolvedPath
from enforcer.user.broker.routes import Route
from enforcer.user.broker.trapped_call import Answer, Call, Continue, fail
from enforcer.user.lib.guard.door import ChangeKind


class RenameOps:
    def __init__(self, context: Context, dirent_ops: DirentOps) -> None:
        self._context = context
        self._dirent_ops = dirent_ops
        self._layout = context.layout
        self._monitor = context.monitor
        self._router = context.router
        self._keeper = context.keeper
        self._held_ops = context.held_ops

    def rename(self, call: Call, old: ResolvedPath, new: ResolvedPath, flags: int) -> Answer:
        if flags not in (0, RENAME_NOREPLACE, RENAME_EXCHANGE):
            fail(errno.EINVAL)
        if code := _rename_error(old, new, flags):
            self._context.resolver.require_parent(new)
            fail(code)
        route, back = self._router.route, new if flags == RENAME_EXCHANGE else None
        source = route(call, old, directory=self._in_tree(old), link=back and link_target(back))
        target = route(call, new, directory=self._in_tree(old, new), link=link_target(old))
        if source is Route.SCRATCH and target is Route.SCRATCH:
            self._context.discards.moved_in_scratch(old.path, new.path)
            return Continue
        self._context.temps.forget_if_replaced(old.path, new.path)
        if flags != RENAME_EXCHANGE and old.inode != new.inode:
            self._dirent_ops.prepare_undo(new, may_link=True)
        if isinstance(source, StandingTree) and target is Route.COUNTED:
            self._dirent_ops.prepare_undo(old)
        if isinstance(source, StandingTree) and isinstance(target, StandingTree):
            self._rename_in_trees(call, (old, source), (new, target), flags)
        elif Route.SCRATCH in (source, target) and Route.COUNTED not in (source, target):
            if target is Route.SCRATCH:
                self._context.discards.moving_out(old.path, new.path)
            fail(errno.EXDEV)
        elif Route.HELD in (source, target) and Route.COUNTED not in (source, target):
            self._rename_held(call, (old, source), (new, target), flags)
        elif flags == RENAME_EXCHANGE or not (old.is_regular or old.is_link):
            paths = [
                resolved.path
                for resolved, route in ((new, target), (old, source))
                if route is not Route.SCRATCH
            ]
            self._router.refuse_uncounted(call, "this kind of rename", *paths)
        elif new.is_directory:
            fail(errno.EISDIR)
        elif old.path != new.path:
            self._rename_in_save(call, (old, source), (new, target))
        return None

    def _rename_in_trees(
        self,
        call: Call,
        leaving: tuple[ResolvedPath, StandingTree],
        arriving: tuple[ResolvedPath, StandingTree],
        flags: int,
    ) -> None:
        (old, source), (new, target), door = leaving, arriving, self._context.door
        moves = ((old, new), (new, old))[: 2 if flags == RENAME_EXCHANGE else 1]
        for resolved in (old, new):
            self._dirent_ops.require_unmounted(resolved)
        if source is not target:
            self._monitor.count_change(call, source, old.path)
        origin = call.close_dirent_later(door.enter(old.path, source.auth, ChangeKind.REMOVE))
        if flags == RENAME_EXCHANGE:
            call.close_dirent_later(door.enter(new.path, target.auth, ChangeKind.REMOVE))
            call.close_dirent_later(door.enter(old.path, source.auth, change_for_move(new, target)))
        dirent = self._dirent_ops.enter(call, target, new.path, change_for_move(old, source))
        for moved, to in ((origin, new), (dirent, old))[: len(moves)]:
            self._context.linked_packages.before_move(call, moved, to.path)
        with (
            self._keeper.moving(*((moved.path, to.path) for moved, to in moves)),
            self._dirent_ops.removing(dirent, len(moves) == 1 and old.inode != new.inode),
        ):
            renameat2(origin.dirfd, origin.name, dirent.dirfd, dirent.name, flags)
        if directories := [(moved.path, to.path) for moved, to in moves if moved.is_directory]:
            self._context.held.note_moves(*directories)
            for _, arrived in directories:
                self._held_ops.directory_moved(arrived)

    def _rename_held(
        self,
        call: Call,
        leaving: tuple[ResolvedPath, StandingTree | Route],
        arriving: tuple[ResolvedPath, StandingTree | Route],
        flags: int,
    ) -> None:
        """One end is protected, so the file is copied and its old name is then removed."""
        (old, source), (new, target) = leaving, arriving
        if flags == RENAME_EXCHANGE:
            fail(errno.EINVAL)  # as on a file system that cannot
        if old.is_directory or new.is_directory:
            fail(errno.ENOTDIR if old.is_directory else errno.EISDIR)
        if old.inode == new.inode:
            return
        tree = source if isinstance(source, StandingTree) else self._monitor.tree_over(old.path)
        auth = self._monitor.count_change(call, tree or fail(errno.EACCES), old.path)
        with self._held_ops.removing(old.path, auth) as origin:
            status = origin.status() or fail(errno.ENOENT)
            if isinstance(target, StandingTree) and (status.st_dev, status.st_ino) == old.inode:
                dirent = self._dirent_ops.enter(call, target, new.path, change_for_move(old))
                self._context.linked_packages.before_move(call, origin, new.path)
                with self._keeper.moving((old.path, new.path)), self._dirent_ops.removing(dirent):
                    renameat2(origin.dirfd, origin.name, dirent.dirfd, dirent.name, flags)
            else:
                self._held_ops.copy(call, new.path, old.node)
                self._dirent_ops.remove(origin)

    def _rename_in_save(
        self,
        call: Call,
        leaving: tuple[ResolvedPath, StandingTree | Route],
        arriving: tuple[ResolvedPath, StandingTree | Route],
    ) -> None:
        (old, source), (new, target), context = leaving, arriving, self._context
        if source is Route.COUNTED and old.path not in context.temps.files:
            self._rename_aside(call, old, new)
            return
        if target is not Route.COUNTED:
            fail(errno.EXDEV)  # a temp on its way out: the tool can copy it
        self._router.require_parent(call, new.path)
        origin = self._dirent_ops.enter_source(call, old, new, source, ChangeKind.REMOVE)
        try:
            context.saves.replace(
                call,
                new.path,
                change_for_move(old),
                lambda at, name: renameat2(origin.dirfd, origin.name, at, name),
                lambda at, name: renameat2(at, name, origin.dirfd, origin.name, RENAME_NOREPLACE),
            )
        finally:
            if origin.status() is None:
                context.temps.forget(old.path)

    def _rename_aside(self, call: Call, old: ResolvedPath, new: ResolvedPath) -> None:
        """As vim does: `f` becomes `f~`, and a new `f` follows."""
        context = self._context
        if new.status or old.path not in context.temps.targets(new.path):
            onto = None if self._layout.zone(new.path) is Zone.SCRATCH else new.path
            self._router.refuse_uncounted(call, "moving a file away", old.path, onto=onto)
        with context.temps.adding(call, new.path, change_for_move(old)) as dirent:
            context.saves.unlink(call, old.path)
            # Not a link: the old inode may come back, and this name may lie in a tree.
            copying.duplicate(old.node, dirent.dirfd, dirent.name)

    def _in_tree(self, moved: ResolvedPath, to: ResolvedPath | None = None) -> bool:
        """Whether a directory moves to or from a tree. In scratch, a grant's name stays counted."""
        return moved.is_directory and self._layout.zone((to or moved).path) is Zone.HOST


def _rename_error(old: ResolvedPath, new: ResolvedPath, flags: int) -> int | None:
    """Checks for errors in the kernel's order."""
    if trailing_dots(old):
        return errno.EBUSY
    if trailing_dots(new):
        return errno.EEXIST if flags == RENAME_NOREPLACE else errno.EBUSY
    if old.status is None or (flags == RENAME_EXCHANGE and new.status is None):
        return errno.ENOENT
    if flags == RENAME_NOREPLACE and new.status:
        return errno.EEXIST
    for end, kind in ((old, old), (new, new if flags == RENAME_EXCHANGE else old)):
        if end.spelling.endswith("/") and not kind.is_directory:
            return errno.ENOTDIR
    return None
