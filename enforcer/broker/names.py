"""Making, removing and moving names. A link or a rename needs authority at both ends.

In scratch these calls are resumed. Whatever their paths say by then, read-only mounts refuse them.
"""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

from enforcer.authority.denials import Denial
from enforcer.broker import inodes, umasks
from enforcer.broker.caller import Answer, Call, Resume, fail
from enforcer.broker.gate import Tree
from enforcer.broker.layout import Zone
from enforcer.broker.parts import Parts
from enforcer.broker.resolve import Place
from enforcer.broker.routes import Route
from enforcer.kernel import copying
from enforcer.kernel.files import (
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    link_descriptor,
    open_unlinked,
    opened,
    renameat2,
)
from enforcer.text import quoted

Make = Callable[[int, str], None]  # given a directory and a name in it


class Names:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._layout = parts.layout
        self._gate = parts.gate
        self._guard = parts.guard
        self._router = parts.router
        self._keeper = parts.keeper

    def mkdir(self, call: Call, place: Place, mode: int) -> Answer:
        path, parts, mode = place.path, self._parts, mode & 0o7777
        if path in parts.made_early:
            parts.made_early.remove(path)
            return None
        _require_free(place, may_be_directory=True)
        route = self._router.route(call, place, directory=True)
        if route is Route.SCRATCH:
            return Resume
        umasks.adopt(call)
        if isinstance(route, Tree):
            self._admit(call, route, path)
            parent, name = self._site(call, path)
            os.mkdir(name, mode, dir_fd=parent)
            self._guard.created(path)
            self._keeper.made(path, directory=True)
            return None
        if not parts.temps.leads_to_save(path):
            self._router.require_parent(call, path + "/")
            self._gate.insist(call, path + "/")
        parent, name = self._site(call, path)
        with parts.temps.adding_directory(call, path):
            os.mkdir(name, mode, dir_fd=parent)
        if self._layout.zone(path) is Zone.HOST:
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
        if isinstance(route, Tree):
            self._gate.count(call, route, place.path)
        elif place.path not in self._parts.temps.directories:
            self._router.refuse_uncounted(call, "removing a directory", place.path + "/")
        self._require_unmounted(place)
        parent, name = self._site(call, place.path)
        with self._removing(place.path):
            os.rmdir(name, dir_fd=parent)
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
        path, parts = place.path, self._parts
        route = self._router.route(call, place)
        if route is Route.SCRATCH:
            return Resume
        if isinstance(route, Tree):
            self._gate.count(call, route, path)
        elif route is Route.VETTED and parts.vetter.allows(call, path, b""):
            parts.vetter.count(call, path)
        elif path not in parts.temps.files:
            call.unlinks = True
            parts.saves.set_aside(call, path)
            return None
        self._remove(call, path)
        return None

    def symlink(self, call: Call, target: str, place: Place) -> Answer:
        if not target:
            fail(errno.ENOENT)
        _require_free(place)
        route = self._router.route(call, place)
        if route is Route.SCRATCH:
            return Resume
        self._guard_link(call, place.path)
        self._make(call, route, place, lambda at, name: os.symlink(target, name, dir_fd=at))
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
        if isinstance(route, Tree):
            self._admit(call, route, place.path)
        elif route is not Route.SCRATCH:
            self._router.refuse_uncounted(call, "making a FIFO or a socket", place.path)
        umasks.adopt(call)
        parent, name = self._site(call, place.path)
        make(parent, name)
        if self._layout.zone(place.path) is not Zone.SCRATCH:
            self._parts.own_endpoint(parent, name)
        if isinstance(route, Tree):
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
        route = self._router.route(call, place)
        if route is Route.SCRATCH:
            return Resume
        node = source.node
        if not nameless:
            self._take(call, source, place, self._router.route(call, source))
            node = call.keep(
                open_unlinked(
                    self._layout.root(source.path), source.path, os.O_PATH | os.O_NOFOLLOW
                )
            )
        elif os.fstat(node).st_dev != os.fstat(self._site(call, place.path)[0]).st_dev:
            fail(errno.EXDEV)
        if source.is_link:
            self._guard_link(call, place.path)
        with self._moving(route, *([] if nameless else [(source.path, place.path)])):
            self._make(call, route, place, lambda at, name: link_descriptor(node, at, name))
        return None

    def rename(self, call: Call, old: Place, new: Place, flags: int) -> Answer:
        if flags not in (0, RENAME_NOREPLACE, RENAME_EXCHANGE):
            fail(errno.EINVAL)
        if code := _rename_error(old, new, flags):
            self._parts.resolver.require_parent(new)
            fail(code)
        source, target = self._router.route(call, old), self._router.route(call, new)
        if source is Route.SCRATCH and target is Route.SCRATCH:
            return Resume
        if isinstance(source, Tree) and isinstance(target, Tree):
            self._rename_in_trees(call, (old, source), (new, target), flags)
        elif Route.SCRATCH in (source, target) and Tree in (type(source), type(target)):
            fail(errno.EXDEV)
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
        (old, source), (new, target) = leaving, arriving
        moves = ((old, new), (new, old))[: 2 if flags == RENAME_EXCHANGE else 1]
        for moved, to in moves:
            if moved.is_link:
                self._guard_link(call, to.path)
            if moved.is_directory:
                self._router.refuse_moving_secrets(call, moved.path)
            if moved.is_directory and (found := self._guard.moved_with(moved.path, to.path)):
                self._refuse_protected(call, found, f"renaming {quoted(moved.path)} would change")
        if source is not target:
            self._gate.count(call, source, old.path)
        self._admit(call, target, new.path)
        for place in (old, new):
            self._require_unmounted(place)
            if old.is_directory or new.is_directory:
                self._guard.forget(place.path)
        with (
            self._keeper.moving(*((moved.path, to.path) for moved, to in moves)),
            self._removing(new.path, len(moves) == 1 and old.inode != new.inode),
        ):
            renameat2(*self._site(call, old.path), *self._site(call, new.path), flags)

    def _rename_in_save(
        self, call: Call, leaving: tuple[Place, Tree | Route], arriving: tuple[Place, Tree | Route]
    ) -> None:
        (old, source), (new, target), parts = leaving, arriving, self._parts
        if source in (Route.COUNTED, Route.VETTED) and old.path not in parts.temps.files:
            self._rename_aside(call, old, new)
            return
        if target is Route.SCRATCH or isinstance(target, Tree):
            fail(errno.EXDEV)  # a temp on its way out: the tool can copy it
        self._router.require_parent(call, new.path)
        if old.is_link:
            self._guard_link(call, new.path)
        self._take(call, old, new, source)
        if (
            target is Route.VETTED
            and old.is_regular
            and parts.vetter.replace(call, new.path, old.node)
        ):
            self._remove(call, old.path)
            return
        origin = self._site(call, old.path)
        parts.saves.replace(call, new.path, lambda at, name: renameat2(*origin, at, name))
        parts.temps.forget(old.path)

    def _rename_aside(self, call: Call, old: Place, new: Place) -> None:
        """As vim does: `f` becomes `f~`, and a new `f` follows."""
        parts = self._parts
        if new.status or old.path not in parts.temps.targets(new.path):
            onto = None if self._layout.zone(new.path) is Zone.SCRATCH else new.path
            self._router.refuse_uncounted(call, "moving a file away", old.path, onto=onto)
        with parts.temps.adding(call, new.path):
            backup = parts.saves.set_aside(call, old.path)
            with opened(self._layout.root(backup), backup) as node:
                # Not a link: the old inode may come back, and this name may lie in a tree.
                copying.duplicate(node, *self._site(call, new.path))

    def _take(self, call: Call, source: Place, to: Place, route: Tree | Route) -> None:
        """Check the end of a link or rename that the file comes from."""
        if isinstance(route, Tree):
            self._gate.count(call, route, source.path)
            if not self._gate.tree_over(to.path, inside=self._guard.anchor(to.path)):
                self._keeper.changing(source.path)  # a counted save swaps its inode for a copy
        elif route is not Route.SCRATCH and source.path not in self._parts.temps.files:
            self._router.refuse_uncounted(call, "linking to a file", source.path)
        elif route is not Route.SCRATCH and not self._gate.names(to.path):
            self._gate.insist(call, to.path)
        same_root = self._layout.root(source.path) == self._layout.root(to.path)
        if (
            not same_root
            or inodes.inode_of(source.node)[0] != os.fstat(self._site(call, to.path)[0]).st_dev
        ):
            if not self._parts.saves.awaits_content(to.path):
                self._gate.insist(call, to.path)
            fail(errno.EXDEV)

    def _make(self, call: Call, route: Tree | Route, place: Place, make: Make) -> None:
        path, parts = place.path, self._parts
        if isinstance(route, Tree):
            self._admit(call, route, path)
            make(*self._site(call, path))
            self._keeper.made(path)
            return
        self._router.require_parent(call, path)
        if parts.is_temp_name(call, path):
            with parts.temps.adding(call, path):
                make(*self._site(call, path))
        else:
            parts.saves.replace(call, path, make)

    def _admit(self, call: Call, tree: Tree, path: str) -> None:
        self._parts.vetter.before_creating(call, path)
        self._gate.count(call, tree, path)

    def _remove(self, call: Call, path: str) -> None:
        parent, name = self._site(call, path)
        with self._removing(path):
            os.unlink(name, dir_fd=parent)
        self._parts.temps.forget(path)

    def _removing(self, path: str, really: bool = True) -> AbstractContextManager[None]:
        is_kept = self._layout.zone(path) is Zone.HOST and path not in self._parts.temps.files
        return self._keeper.replacing(path) if really and is_kept else nullcontext()

    def _moving(self, route: Tree | Route, *moves: tuple[str, str]) -> AbstractContextManager[None]:
        return self._keeper.moving(*moves) if isinstance(route, Tree) else nullcontext()

    def _guard_link(self, call: Call, path: str) -> None:
        if self._guard.leads_to_protected(path):
            self._refuse_protected(call, path, "a link would redirect what lies below")

    def _refuse_protected(self, call: Call, path: str, what: str) -> None:
        """Unless the user granted that very directory."""
        owns = (path, self._guard.anchor(path) or path)
        trees = (self._gate.tree_over(path, inside=own) for own in owns)
        # A delegate's or a server's tree is a narrower copy, chosen from inside the run.
        if not any(tree and tree.grant.parent is None for tree in trees):
            cause = f"{what} {quoted(path)}, which holds or is a protected name"
            remedy = "change the files in place, each under a grant of its own"
            self._gate.refuse(call, path, Denial("protected", cause, remedy))

    def _fail_in(self, call: Call, place: Place, code: int) -> NoReturn:
        """The kernel looks at the directory's mode before it looks at what the name is."""
        if self._gate.tree_over(os.path.dirname(place.path)):
            parent, _ = self._site(call, place.path)
            code = code if os.access(".", os.W_OK, dir_fd=parent) else errno.EACCES
        fail(code)

    def _require_unmounted(self, place: Place) -> None:
        if place.path in self._layout.mount_points:
            fail(errno.EBUSY)

    def _site(self, call: Call, path: str) -> tuple[int, str]:
        directory, _, name = path.rpartition("/")
        root = self._layout.root(path)
        return call.keep(open_unlinked(root, directory, os.O_PATH | os.O_DIRECTORY)), name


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
