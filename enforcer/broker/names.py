"""Making, removing and moving names. A link or a rename needs authority at both ends.

In scratch these calls are resumed. Whatever their paths say by then, read-only mounts refuse them.
"""

import errno
import os
import stat
from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

from enforcer.broker import inodes, umasks
from enforcer.broker.caller import Answer, Call, Resume, fail
from enforcer.broker.gate import Tree
from enforcer.broker.holding import is_git
from enforcer.broker.inodes import Make
from enforcer.broker.layout import Zone
from enforcer.broker.parts import Parts
from enforcer.broker.resolve import Place
from enforcer.broker.routes import LINKING, MAKING_AN_ENDPOINT, Route
from enforcer.guard.content import content_of, link_to
from enforcer.guard.door import Act, Arrive, Change
from enforcer.guard.refusal import Refusal
from enforcer.guard.site import Site
from enforcer.kernel import copying
from enforcer.kernel.files import (
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    link_descriptor,
    renameat2,
)


class Names:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._layout = parts.layout
        self._gate = parts.gate
        self._guard = parts.guard
        self._router = parts.router
        self._keeper = parts.keeper
        self._holding = parts.holding

    def mkdir(self, call: Call, place: Place, mode: int) -> Answer:
        path, parts, mode = place.path, self._parts, mode & 0o7777
        if path in parts.made_early:
            parts.made_early.remove(path)
            return None
        _require_free(place, may_be_directory=True)
        self._router.require_room(call, path)
        route = self._router.route(call, place, directory=True)
        if route is Route.SCRATCH:
            return Resume
        umasks.adopt(call)
        if isinstance(route, Tree):
            site = self._enter(call, route, path, Act.DIRECTORY)
            os.mkdir(site.name, mode, dir_fd=site.parent)
            self._guard.created(path)
            self._keeper.made(path)
            return None
        if not parts.temps.leads_to_save(path):
            self._router.require_parent(call, path + "/")
            self._gate.insist(call, path + "/")
        with parts.temps.adding_directory(call, path) as site:
            os.mkdir(site.name, mode, dir_fd=site.parent)
        if site.is_host:
            self._keeper.made(path)
        return None

    def rmdir(self, call: Call, place: Place) -> Answer:
        if not place.is_directory:
            self._fail_in(call, place, errno.ENOTDIR) if place.status else fail(errno.ENOENT)
        if dots := _final_dots(place):
            fail(errno.EINVAL if dots == "." else errno.ENOTEMPTY)
        route = self._router.route(call, place, directory=True)
        if route is Route.SCRATCH:
            return Resume
        if not isinstance(route, Tree) and place.path not in self._parts.temps.directories:
            self._router.refuse_uncounted(call, "removing a directory", place.path + "/")
        self._require_unmounted(place)
        try:
            site = self._leave(call, route, place.path)
        except Refusal:
            # Git tries this on its own directory in passing, and expects it to fail.
            if self._guard.host.entries(place.path):
                fail(errno.ENOTEMPTY)
            raise
        with self._removing(site):
            os.rmdir(site.name, dir_fd=site.parent)
        self._guard.forget(place.path)
        self._parts.temps.forget(place.path)
        return None

    def unlink(self, call: Call, place: Place) -> Answer:
        if place.status is None:
            fail(errno.ENOENT)
        if place.spelling.endswith("/") or _final_dots(place):
            fail(errno.EISDIR if place.is_directory else errno.ENOTDIR)
        if place.is_directory:
            self._fail_in(call, place, errno.EISDIR)
        route = self._router.route(call, place)
        if route is Route.SCRATCH:
            return Resume
        self._parts.temps.verify(place.path)
        if route is not Route.COUNTED:
            self._prepare(place, may_link=True)
        if route is Route.HELD:
            self._holding.remove(call, place)
        elif isinstance(route, Tree) or place.path in self._parts.temps.files:
            self._remove(self._leave(call, route, place.path))
        else:
            call.unlinks = True
            self._parts.saves.set_aside(call, place.path)
        return None

    def symlink(self, call: Call, target: str, place: Place) -> Answer:
        if not target:
            fail(errno.ENOENT)
        _require_free(place)
        self._router.require_room(call, place.path)
        route = self._router.route(call, place, link=target)
        if route is Route.SCRATCH:
            return Resume
        if route is Route.HELD:
            self._holding.link(call, place.path, target)
        else:
            make: Make = lambda at, name: os.symlink(target, name, dir_fd=at)  # noqa: E731
            self._make(call, route, place, link_to(target), make)
        return None

    def mknod(self, call: Call, place: Place, mode: int) -> Answer:
        kind = stat.S_IFMT(mode & 0xFFFF) or stat.S_IFREG
        if kind not in (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK):
            fail(errno.EPERM)
        mode = kind | mode & 0o777
        return self.make_endpoint(call, place, lambda at, name: os.mknod(name, mode, dir_fd=at))

    def make_endpoint(self, call: Call, place: Place, make: Make) -> Answer:
        """A FIFO or a socket. The broker makes it even in scratch, to know it for the run's own."""
        _require_free(place)
        route = self._router.route(call, place)
        if route is Route.HELD or route is Route.COUNTED:
            self._router.refuse_uncounted(call, MAKING_AN_ENDPOINT, place.path)
        site = self._enter(call, route, place.path, Act.WRITE)
        umasks.adopt(call)
        make(site.parent, site.name)
        if self._layout.zone(place.path) is not Zone.SCRATCH:
            self._parts.own_endpoint(site.parent, site.name)
        if site.is_host:
            self._keeper.made(place.path)
        return None

    def link(self, call: Call, source: Place, place: Place) -> Answer:
        _require_free(place)
        if source.is_directory:
            self._fail_in(call, place, errno.EPERM)
        # An O_TMPFILE descriptor was handed over, so the run already has all of that inode.
        nameless = source.held and not os.fstat(source.node).st_nlink
        if source.held and not nameless:
            source = self._parts.resolver.by_name(call, source) or fail(errno.ENOENT)
        route = self._router.route(call, place, link=_target(source))
        if route is Route.SCRATCH:
            return Resume
        self._parts.temps.verify(source.path)
        origin = route if nameless else self._router.route(call, source)
        if route is Route.HELD and (origin is Route.HELD or isinstance(origin, Tree)):
            self._holding.copy(call, place.path, source.node)
            return None
        if isinstance(route, Tree) and origin is Route.COUNTED and is_git(call):
            fail(errno.EXDEV)  # a local clone then copies the objects, and needs no grant there
        if origin is Route.HELD:
            self._router.refuse_uncounted(call, LINKING, source.path)
        self._guard.refuse_second_name(source.path)
        node = source.node
        if not nameless:
            if not isinstance(route, Tree) and isinstance(origin, Tree):
                self._prepare(source)
            site = self._take(call, source, place, origin, Act.WRITE)
            node = call.keep(site.open(os.O_PATH | os.O_NOFOLLOW))
            if site.is_host:
                self._keeper.linking(source.path)
        elif os.fstat(node).st_dev != self._device(place):
            fail(errno.EXDEV)
        moves = [] if nameless or not isinstance(route, Tree) else [(source.path, place.path)]
        with self._keeper.moving(*moves):
            make: Make = lambda at, name: link_descriptor(node, at, name)  # noqa: E731
            self._make(call, route, place, _arrival(source), make)
        return None

    def rename(self, call: Call, old: Place, new: Place, flags: int) -> Answer:
        if flags not in (0, RENAME_NOREPLACE, RENAME_EXCHANGE):
            fail(errno.EINVAL)
        if code := _rename_error(old, new, flags):
            self._parts.resolver.require_parent(new)
            fail(code)
        route, back = self._router.route, new if flags == RENAME_EXCHANGE else None
        source = route(call, old, directory=self._in_tree(old), link=back and _target(back))
        target = route(call, new, directory=self._in_tree(old, new), link=_target(old))
        if source is Route.SCRATCH and target is Route.SCRATCH:
            return Resume
        self._parts.temps.verify(old.path, new.path)
        if flags != RENAME_EXCHANGE and old.inode != new.inode:
            self._prepare(new, may_link=True)
        if isinstance(source, Tree) and target is Route.COUNTED:
            self._prepare(old)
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
            self._require_unmounted(place)
        if source is not target:
            self._gate.count(call, source, old.path)
        origin = call.hold(door.enter(old.path, source.warrant, Act.REMOVE))
        if flags == RENAME_EXCHANGE:
            call.hold(door.enter(new.path, target.warrant, Act.REMOVE))
            call.hold(door.enter(old.path, source.warrant, _arrival(new, target)))
        site = self._enter(call, target, new.path, _arrival(old, source))
        with (
            self._keeper.moving(*((moved.path, to.path) for moved, to in moves)),
            self._removing(site, len(moves) == 1 and old.inode != new.inode),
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
                site = self._enter(call, target, new.path, _arrival(old))
                with self._keeper.moving((old.path, new.path)), self._removing(site):
                    renameat2(origin.parent, origin.name, site.parent, site.name, flags)
            else:
                self._holding.copy(call, new.path, old.node)
                self._remove(origin)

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
        origin = self._take(call, old, new, source, Act.REMOVE)
        try:
            parts.saves.replace(
                call,
                new.path,
                _arrival(old),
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
        with parts.temps.adding(call, new.path, _arrival(old)) as site:
            parts.saves.set_aside(call, old.path)
            # Not a link: the old inode may come back, and this name may lie in a tree.
            copying.duplicate(old.node, site.parent, site.name)

    def _take(self, call: Call, source: Place, to: Place, route: Tree | Route, act: Act) -> Site:
        """The end of a link or rename that the file comes from."""
        is_temp = source.path in self._parts.temps.files
        if route is Route.COUNTED and not is_temp:
            self._router.refuse_uncounted(call, LINKING, source.path)
        if route is Route.COUNTED and not self._gate.names(to.path):
            self._gate.insist(call, to.path)
        zones = {self._layout.zone(place.path) for place in (source, to)}
        is_across = len(zones) > 1 and not zones.isdisjoint((Zone.HOST, Zone.CACHE))
        if route is Route.HELD or is_across or inodes.inode_of(source.node)[0] != self._device(to):
            if not self._parts.saves.awaits_content(to.path):
                self._gate.insist(call, to.path)
            fail(errno.EXDEV)
        site = self._enter(call, route, source.path, act)
        if isinstance(route, Tree) and not self._gate.tree_over(
            to.path, naming=self._guard.protection(to.path)
        ):
            self._keeper.changing(source.path)  # a counted save swaps its inode for a copy
        return site

    def _make(
        self, call: Call, route: Tree | Route, place: Place, change: Change, make: Make
    ) -> None:
        path, parts = place.path, self._parts
        if isinstance(route, Tree):
            site = self._enter(call, route, path, change)
            make(site.parent, site.name)
            self._keeper.made(path)
            return
        self._router.require_parent(call, path)
        if parts.is_temp_name(call, path):
            with parts.temps.adding(call, path, change) as site:
                make(site.parent, site.name)
        else:
            parts.saves.replace(call, path, change, make)

    def _enter(self, call: Call, route: Tree | Route, path: str, change: Change) -> Site:
        """In a tree, in scratch, or for one of the run's temps."""
        if isinstance(route, Tree):
            warrant = self._gate.count(call, route, path)
        else:
            warrant = self._gate.towards_a_save(path)
        return call.hold(self._parts.sites.enter(path, warrant, change))

    def _leave(self, call: Call, route: Tree | Route, path: str) -> Site:
        if isinstance(route, Tree):
            return self._enter(call, route, path, Act.REMOVE)
        return call.hold(self._parts.temps.site(path))

    def _remove(self, site: Site) -> None:
        with self._removing(site):
            os.unlink(site.name, dir_fd=site.parent)
        self._parts.temps.forget(site.path)

    def _prepare(self, place: Place, *, may_link: bool = False) -> None:
        is_temp = place.path in self._parts.temps.files
        if place.is_regular and not is_temp and self._layout.zone(place.path) is Zone.HOST:
            self._keeper.prepare(place.path, may_link=may_link)

    def _removing(self, site: Site, really: bool = True) -> AbstractContextManager[None]:
        is_kept = site.is_host and site.path not in self._parts.temps.files
        return self._keeper.replacing(site.path) if really and is_kept else nullcontext()

    def _in_tree(self, moved: Place, to: Place | None = None) -> bool:
        """Whether a directory moves to or from a tree. In scratch, a grant's name stays counted."""
        return moved.is_directory and self._layout.zone((to or moved).path) is Zone.HOST

    def _fail_in(self, call: Call, place: Place, code: int) -> NoReturn:
        """The kernel looks at the directory's mode before it looks at what the name is."""
        directory = os.path.dirname(place.path)
        if self._gate.tree_over(directory) and not self._guard.host.permits(directory, os.W_OK):
            code = errno.EACCES
        fail(code)

    def _require_unmounted(self, place: Place) -> None:
        if place.path in self._layout.mount_points:
            fail(errno.EBUSY)

    def _device(self, place: Place) -> int:
        """Of the directory that a new name would be made in."""
        directory = os.path.dirname(place.path)
        if self._layout.zone(place.path) is Zone.HOST:
            return (self._guard.host.status(directory) or fail(errno.ENOENT)).st_dev
        with self._parts.sites.private(place.path) as site:
            return os.fstat(site.parent).st_dev


def _target(place: Place) -> str | None:
    return os.readlink("", dir_fd=place.node) if place.is_link else None


def _arrival(place: Place, tree: Tree | None = None) -> Change:
    """What it is for the door that this comes to lie at another path."""
    if place.is_directory:
        return Arrive(place.path, tree.warrant.origins if tree else ())
    return content_of(place.node) if place.is_link else Act.WRITE


def _require_free(place: Place, may_be_directory: bool = False) -> None:
    if place.status:
        fail(errno.EEXIST)
    if place.spelling.endswith("/") and not may_be_directory:
        fail(errno.ENOENT)


def _rename_error(old: Place, new: Place, flags: int) -> int | None:
    """In the order that the kernel finds them."""
    if _final_dots(old):
        return errno.EBUSY
    if _final_dots(new):
        return errno.EEXIST if flags == RENAME_NOREPLACE else errno.EBUSY
    if old.status is None or (flags == RENAME_EXCHANGE and new.status is None):
        return errno.ENOENT
    if flags == RENAME_NOREPLACE and new.status:
        return errno.EEXIST
    for end, kind in ((old, old), (new, new if flags == RENAME_EXCHANGE else old)):
        if end.spelling.endswith("/") and not kind.is_directory:
            return errno.ENOTDIR
    return None


def _final_dots(place: Place) -> str | None:
    name = place.spelling.rstrip("/").rpartition("/")[2]
    return name if name in (".", "..") else None
