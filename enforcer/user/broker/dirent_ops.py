"""Making and removing names. A link needs authority at both ends.

In scratch these calls are resumed. Whatever their paths say by then, read-only mounts refuse them.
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
from enforcer.user.broker.caller import Answer, Call, Resume, fail
from enforcer.user.broker.holding import is_git
from enforcer.user.broker.inodes import Make
from enforcer.user.broker.layout import Zone
from enforcer.user.broker.monitor_client import Tree
from enforcer.user.broker.parts import Parts
from enforcer.user.broker.resolve import Place
from enforcer.user.broker.routes import LINKING, MAKING_AN_ENDPOINT, Route
from enforcer.user.lib.guard.content import content_of, link_to
from enforcer.user.lib.guard.door import Act, Arrive, Change
from enforcer.user.lib.guard.refusal import Refusal
from enforcer.user.lib.guard.site import Site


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
            site = self.enter(call, route, path, Act.DIRECTORY)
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
        if dots := final_dots(place):
            fail(errno.EINVAL if dots == "." else errno.ENOTEMPTY)
        route = self._router.route(call, place, directory=True)
        if route is Route.SCRATCH:
            return Resume
        if not isinstance(route, Tree) and place.path not in self._parts.temps.directories:
            self._router.refuse_uncounted(call, "removing a directory", place.path + "/")
        self.require_unmounted(place)
        try:
            site = self._leave(call, route, place.path)
        except Refusal:
            # Git tries this on its own directory in passing, and expects it to fail.
            if self._guard.host.entries(place.path):
                fail(errno.ENOTEMPTY)
            raise
        with self.removing(site):
            os.rmdir(site.name, dir_fd=site.parent)
        self._guard.forget(place.path)
        self._parts.temps.forget(place.path)
        return None

    def unlink(self, call: Call, place: Place) -> Answer:
        if place.status is None:
            fail(errno.ENOENT)
        if place.spelling.endswith("/") or final_dots(place):
            fail(errno.EISDIR if place.is_directory else errno.ENOTDIR)
        if place.is_directory:
            self._fail_in(call, place, errno.EISDIR)
        route = self._router.route(call, place)
        if route is Route.SCRATCH:
            return Resume
        self._parts.temps.verify(place.path)
        if route is not Route.COUNTED:
            self.prepare(place, may_link=True)
        if route is Route.HELD:
            self._holding.remove(call, place)
        elif isinstance(route, Tree) or place.path in self._parts.temps.files:
            self.remove(self._leave(call, route, place.path))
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
        site = self.enter(call, route, place.path, Act.WRITE)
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
        route = self._router.route(call, place, link=target_of(source))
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
                self.prepare(source)
            site = self.take(call, source, place, origin, Act.WRITE)
            node = call.keep(site.open(os.O_PATH | os.O_NOFOLLOW))
            if site.is_host:
                self._keeper.linking(source.path)
        elif os.fstat(node).st_dev != self._device(place):
            fail(errno.EXDEV)
        moves = [] if nameless or not isinstance(route, Tree) else [(source.path, place.path)]
        with self._keeper.moving(*moves):
            make: Make = lambda at, name: link_descriptor(node, at, name)  # noqa: E731
            self._make(call, route, place, arrival(source), make)
        return None

    def take(self, call: Call, source: Place, to: Place, route: Tree | Route, act: Act) -> Site:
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
        site = self.enter(call, route, source.path, act)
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
            site = self.enter(call, route, path, change)
            make(site.parent, site.name)
            self._keeper.made(path)
            return
        self._router.require_parent(call, path)
        if parts.is_temp_name(call, path):
            with parts.temps.adding(call, path, change) as site:
                make(site.parent, site.name)
        else:
            parts.saves.replace(call, path, change, make)

    def enter(self, call: Call, route: Tree | Route, path: str, change: Change) -> Site:
        """In a tree, in scratch, or for one of the run's temps."""
        if isinstance(route, Tree):
            warrant = self._gate.count(call, route, path)
        else:
            warrant = self._gate.towards_a_save(path)
        return call.hold(self._parts.sites.enter(path, warrant, change))

    def _leave(self, call: Call, route: Tree | Route, path: str) -> Site:
        if isinstance(route, Tree):
            return self.enter(call, route, path, Act.REMOVE)
        return call.hold(self._parts.temps.site(path))

    def remove(self, site: Site) -> None:
        with self.removing(site):
            os.unlink(site.name, dir_fd=site.parent)
        self._parts.temps.forget(site.path)

    def prepare(self, place: Place, *, may_link: bool = False) -> None:
        is_temp = place.path in self._parts.temps.files
        if place.is_regular and not is_temp and self._layout.zone(place.path) is Zone.HOST:
            self._keeper.prepare(place.path, may_link=may_link)

    def removing(self, site: Site, really: bool = True) -> AbstractContextManager[None]:
        is_kept = site.is_host and site.path not in self._parts.temps.files
        return self._keeper.replacing(site.path) if really and is_kept else nullcontext()

    def _fail_in(self, call: Call, place: Place, code: int) -> NoReturn:
        """The kernel looks at the directory's mode before it looks at what the name is."""
        directory = os.path.dirname(place.path)
        if self._gate.tree_over(directory) and not self._guard.host.permits(directory, os.W_OK):
            code = errno.EACCES
        fail(code)

    def require_unmounted(self, place: Place) -> None:
        if place.path in self._layout.mount_points:
            fail(errno.EBUSY)

    def _device(self, place: Place) -> int:
        """Of the directory that a new name would be made in."""
        directory = os.path.dirname(place.path)
        if self._layout.zone(place.path) is Zone.HOST:
            return (self._guard.host.status(directory) or fail(errno.ENOENT)).st_dev
        with self._parts.sites.private(place.path) as site:
            return os.fstat(site.parent).st_dev


def target_of(place: Place) -> str | None:
    return os.readlink("", dir_fd=place.node) if place.is_link else None


def arrival(place: Place, tree: Tree | None = None) -> Change:
    """What it is for the door that this comes to lie at another path."""
    if place.is_directory:
        return Arrive(place.path, tree.warrant.origins if tree else ())
    return content_of(place.node) if place.is_link else Act.WRITE


def _require_free(place: Place, may_be_directory: bool = False) -> None:
    if place.status:
        fail(errno.EEXIST)
    if place.spelling.endswith("/") and not may_be_directory:
        fail(errno.ENOENT)


def final_dots(place: Place) -> str | None:
    name = place.spelling.rstrip("/").rpartition("/")[2]
    return name if name in (".", "..") else None
