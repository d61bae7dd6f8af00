"""Moving names, which needs authority at both ends."""

import errno

from enforcer.kernel import copying
from enforcer.kernel.files import (
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    renameat2,
)
from enforcer.user.broker.caller import Answer, Call, Resume, fail
from enforcer.user.broker.dirent_ops import Names, arrival, final_dots, target_of
from enforcer.user.broker.layout import Zone
from enforcer.user.broker.monitor_client import Tree
from enforcer.user.broker.parts import Parts
from enforcer.user.broker.resolve import Place
from enforcer.user.broker.routes import Route
from enforcer.user.lib.guard.door import Act


class Renames:
    def __init__(self, parts: Parts, names: Names) -> None:
        self._parts = parts
        self._names = names
        self._layout = parts.layout
        self._gate = parts.gate
        self._router = parts.router
        self._keeper = parts.keeper
        self._holding = parts.holding

    def rename(self, call: Call, old: Place, new: Place, flags: int) -> Answer:
        if flags not in (0, RENAME_NOREPLACE, RENAME_EXCHANGE):
            fail(errno.EINVAL)
        if code := _rename_error(old, new, flags):
            self._parts.resolver.require_parent(new)
            fail(code)
        route, back = self._router.route, new if flags == RENAME_EXCHANGE else None
        source = route(call, old, directory=self._in_tree(old), link=back and target_of(back))
        target = route(call, new, directory=self._in_tree(old, new), link=target_of(old))
        if source is Route.SCRATCH and target is Route.SCRATCH:
            return Resume
        self._parts.temps.verify(old.path, new.path)
        if flags != RENAME_EXCHANGE and old.inode != new.inode:
            self._names.prepare(new, may_link=True)
        if isinstance(source, Tree) and target is Route.COUNTED:
            self._names.prepare(old)
        if isinstance(source, Tree) and isinstance(target, Tree):
            self._rename_in_trees(call, (old, source), (new, target), flags)
        elif Route.SCRATCH in (source, target) and Route.COUNTED not in (source, target):
            fail(errno.EXDEV)
        elif Route.HELD in (source, target) and Route.COUNTED not in (source, target):
            self._rename_held(call, (old, source), (new, target), flags)
        elif flags == RENAME_EXCHANGE or not (old.is_regular or old.is_link):
            paths = [
                place.path
                for place, route in ((new, target), (old, source))
                if route is not Route.SCRATCH
            ]
            self._router.refuse_uncounted(call, "this kind of rename", *paths)
        elif new.is_directory:
            fail(errno.EISDIR)
        elif old.path != new.path:
            self._rename_in_save(call, (old, source), (new, target))
        return None

    def _rename_in_trees(
        self, call: Call, leaving: tuple[Place, Tree], arriving: tuple[Place, Tree], flags: int
    ) -> None:
        (old, source), (new, target), door = leaving, arriving, self._parts.door
        moves = ((old, new), (new, old))[: 2 if flags == RENAME_EXCHANGE else 1]
        for place in (old, new):
            self._names.require_unmounted(place)
        if source is not target:
            self._gate.count(call, source, old.path)
        origin = call.hold(door.enter(old.path, source.warrant, Act.REMOVE))
        if flags == RENAME_EXCHANGE:
            call.hold(door.enter(new.path, target.warrant, Act.REMOVE))
            call.hold(door.enter(old.path, source.warrant, arrival(new, target)))
        site = self._names.enter(call, target, new.path, arrival(old, source))
        with (
            self._keeper.moving(*((moved.path, to.path) for moved, to in moves)),
            self._names.removing(site, len(moves) == 1 and old.inode != new.inode),
        ):
            renameat2(origin.parent, origin.name, site.parent, site.name, flags)
        if directories := [(moved.path, to.path) for moved, to in moves if moved.is_directory]:
            self._parts.held.note_moves(*directories)
            for _, arrived in directories:
                self._holding.moved(arrived)

    def _rename_held(
        self,
        call: Call,
        leaving: tuple[Place, Tree | Route],
        arriving: tuple[Place, Tree | Route],
        flags: int,
    ) -> None:
        """One end is protected. What arrives there is a copy, and the old name then goes."""
        (old, source), (new, target) = leaving, arriving
        if flags == RENAME_EXCHANGE:
            fail(errno.EINVAL)  # as on a file system that cannot
        if old.is_directory or new.is_directory:
            fail(errno.ENOTDIR if old.is_directory else errno.EISDIR)
        if old.inode == new.inode:
            return
        tree = source if isinstance(source, Tree) else self._gate.tree_over(old.path)
        warrant = self._gate.count(call, tree or fail(errno.EACCES), old.path)
        with self._holding.leaving(old.path, warrant) as origin:
            status = origin.status() or fail(errno.ENOENT)
            if isinstance(target, Tree) and (status.st_dev, status.st_ino) == old.inode:
                site = self._names.enter(call, target, new.path, arrival(old))
                with self._keeper.moving((old.path, new.path)), self._names.removing(site):
                    renameat2(origin.parent, origin.name, site.parent, site.name, flags)
            else:
                self._holding.copy(call, new.path, old.node)
                self._names.remove(origin)

    def _rename_in_save(
        self, call: Call, leaving: tuple[Place, Tree | Route], arriving: tuple[Place, Tree | Route]
    ) -> None:
        (old, source), (new, target), parts = leaving, arriving, self._parts
        if source is Route.COUNTED and old.path not in parts.temps.files:
            self._rename_aside(call, old, new)
            return
        if target is not Route.COUNTED:
            fail(errno.EXDEV)  # a temp on its way out: the tool can copy it
        self._router.require_parent(call, new.path)
        origin = self._names.take(call, old, new, source, Act.REMOVE)
        try:
            parts.saves.replace(
                call,
                new.path,
                arrival(old),
                lambda at, name: renameat2(origin.parent, origin.name, at, name),
                lambda at, name: renameat2(at, name, origin.parent, origin.name, RENAME_NOREPLACE),
            )
        finally:
            if origin.status() is None:
                parts.temps.forget(old.path)

    def _rename_aside(self, call: Call, old: Place, new: Place) -> None:
        """As vim does: `f` becomes `f~`, and a new `f` follows."""
        parts = self._parts
        if new.status or old.path not in parts.temps.targets(new.path):
            onto = None if self._layout.zone(new.path) is Zone.SCRATCH else new.path
            self._router.refuse_uncounted(call, "moving a file away", old.path, onto=onto)
        with parts.temps.adding(call, new.path, arrival(old)) as site:
            parts.saves.set_aside(call, old.path)
            # Not a link: the old inode may come back, and this name may lie in a tree.
            copying.duplicate(old.node, site.parent, site.name)

    def _in_tree(self, moved: Place, to: Place | None = None) -> bool:
        """Whether a directory moves to or from a tree. In scratch, a grant's name stays counted."""
        return moved.is_directory and self._layout.zone((to or moved).path) is Zone.HOST


def _rename_error(old: Place, new: Place, flags: int) -> int | None:
    """In the order that the kernel finds them."""
    if final_dots(old):
        return errno.EBUSY
    if final_dots(new):
        return errno.EEXIST if flags == RENAME_NOREPLACE else errno.EBUSY
    if old.status is None or (flags == RENAME_EXCHANGE and new.status is None):
        return errno.ENOENT
    if flags == RENAME_NOREPLACE and new.status:
        return errno.EEXIST
    for end, kind in ((old, old), (new, new if flags == RENAME_EXCHANGE else old)):
        if end.spelling.endswith("/") and not kind.is_directory:
            return errno.ENOTDIR
    return None
