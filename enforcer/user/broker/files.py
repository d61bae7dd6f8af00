"""Opening for writing, and changing a file's size or attributes.

An open is never resumed, not even in scratch: a read-only mount would not stop it from reaching a
FIFO of the host's, once another thread had rewritten the path.
"""

import errno
import fcntl
import os
import stat
from collections.abc import Callable

from enforcer.authority.denials import Denial
from enforcer.kernel import copying
from enforcer.kernel.copying import SET_ID
from enforcer.kernel.files import open_unlinked, opened, reopening_path
from enforcer.text import quoted
from enforcer.user.broker import inodes, umasks
from enforcer.user.broker.caller import Answer, Call, Handed, Resume, as_int, fail
from enforcer.user.broker.layout import Zone
from enforcer.user.broker.monitor_client import Tree
from enforcer.user.broker.parts import Parts
from enforcer.user.broker.resolve import Place
from enforcer.user.broker.routes import Route
from enforcer.user.lib.guard.door import Act
from enforcer.user.lib.guard.names import OWN_PREFIX
from enforcer.user.lib.guard.postponed import Postponed
from enforcer.user.lib.guard.site import Site

_KEPT_FLAGS = (
    os.O_ACCMODE | os.O_TRUNC | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | os.O_DIRECT | os.O_NOATIME
)
_CREATING_NEW = os.O_CREAT | os.O_EXCL
_TOUCHING = os.O_WRONLY | os.O_NONBLOCK
_DEV_TTY = os.makedev(5, 0)
_FIRST_PTY_MAJOR = 136


class Files:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._layout = parts.layout
        self._gate = parts.gate
        self._router = parts.router

    @property
    def may_resume_adjusting(self) -> bool:
        """Not once a call could turn, meanwhile, into one on a descriptor kept from a save."""
        return not self._parts.endings.exposed

    def open(self, call: Call, place: Place, flags: int, mode: int) -> Answer:
        if flags & os.O_PATH:
            return Resume  # the flags are in a register, and this one cancels all writing
        mode &= 0o7777 & ~SET_ID
        if flags & os.O_ACCMODE or not place.status:
            self._router.require_room(call, place.path)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            descriptor = self._open_nameless(call, place, flags, mode)
        elif place.status is None:
            descriptor = self._create(call, place, flags, mode)
        else:
            descriptor = self._open_existing(call, place, place.status, flags, mode)
        return Handed(descriptor, bool(flags & os.O_CLOEXEC))

    def try_creating(self, call: Call, path: str, flags: int, mode: int) -> Handed | None:
        """The commonest call of all, a new file in a standing tree, with no look before the leap.
        A link on the way, or anything else unusual, gives None and has changed nothing."""
        if not (tree := self._router.confirmed_tree(path)):
            return None
        umasks.adopt(call)
        try:
            with self._parts.door.enter(path, tree.warrant, Act.WRITE) as site:
                descriptor = site.open(flags & _KEPT_FLAGS | _CREATING_NEW, mode & 0o7777 & ~SET_ID)
        except OSError:
            return None
        self._gate.count(call, tree, path)
        self._parts.keeper.made(path)
        return Handed(descriptor, bool(flags & os.O_CLOEXEC))

    def truncate(self, call: Call, place: Place, size: int) -> Answer:
        if size >> 63:
            fail(errno.EINVAL)
        if place.status is None:
            fail(errno.ENOENT)
        if not place.is_regular:
            fail(errno.EISDIR if place.is_directory else errno.EINVAL)
        flags = os.O_WRONLY if size else os.O_WRONLY | os.O_TRUNC
        descriptor = self._open_regular(call, place, flags)
        try:
            os.ftruncate(descriptor, size)
        finally:
            os.close(descriptor)
        return None

    def minds_overwriting(self, inode: tuple[int, int]) -> bool:
        """It needs no turn: a descriptor is handed over only after its inode is known here."""
        return self._parts.keeper.is_growing(inode) or self._parts.endings.is_open(inode)

    def overwrite(self, place: Place, start: int) -> Answer:
        """A call on a descriptor that can destroy what lies past `start`, in spite of O_APPEND."""
        if place.held and place.status and start < place.status.st_size:
            self._parts.saves.overwriting(place)
        return Resume

    def check_mode(self, call: Call, place: Place, mode: int) -> None:
        if place.is_directory:
            self._router.refuse_closing(call, place.path, mode)

    def chmod(self, call: Call, place: Place, mode: int) -> Answer:
        self.check_mode(call, place, mode)
        allowed = mode if place.is_directory else mode & ~SET_ID
        # With a set-id bit it cannot be resumed: the path might turn into a handed descriptor's.
        return self.adjust(
            call, place, lambda node: os.chmod(reopening_path(node), allowed), not mode & SET_ID
        )

    def chattr(self, call: Call, place: Place, request: int, setting: bytes) -> Answer:
        if not (place.is_regular or place.is_directory):
            fail(errno.ENOTTY)
        if not place.held:
            fail(errno.EROFS)
        if self._is_past_its_save(call, place):
            fail(errno.EACCES)
        fcntl.ioctl(call.keep(copying.reader(place.node)), request, setting)
        return None

    def adjust(
        self, call: Call, place: Place, change: Callable[[int], None], may_resume: bool = True
    ) -> Answer:
        if place.status is None:
            fail(errno.ENOENT)
        path, parts = place.path, self._parts
        if place.held and self._is_past_its_save(call, place):
            fail(errno.EACCES)
        if place.held or path.startswith("/dev/pts/"):
            route: Tree | Route = Route.SCRATCH
        else:
            route = self._router.route(call, place, directory=place.is_directory)
        if route is Route.SCRATCH:
            if may_resume and self.may_resume_adjusting:
                return Resume
            if self._router.is_kernel_interface(place):
                fail(errno.EACCES)
            change(place.node)
            return None
        if route is Route.HELD:
            parts.holding.adjust(call, place, change)
        elif route is Route.COUNTED and not (
            path in parts.temps.directories or self._is_own_temp(place)
        ):
            parts.saves.adjust(call, place, change)
        else:
            with self._existing(call, place, route) as site, site.node() as node:
                if isinstance(route, Tree):
                    parts.keeper.adjusting(path)
                change(node)
        return None

    def access(self, call: Call, place: Place, mode: int) -> Answer:
        """Only advice, so it is not journalled. Tools take a no for an answer, though."""
        if as_int(mode) & ~0o7:
            fail(errno.EINVAL)
        if place.status is None:
            fail(errno.ENOENT)
        path, zone = place.path, self._layout.zone(place.path)
        is_hosts = not self._parts.mirror.is_private(path)
        if place.held or not (is_hosts or zone is Zone.SKELETON):
            return Resume
        route = self._router.quiet_route(path, zone, place.is_directory)
        if route is Route.COUNTED and not (self._parts.asks or self._could_save(place)):
            fail(errno.EACCES)
        hold = self._parts.holding.shown(place)
        if is_hosts and not hold:
            return None if self._parts.guard.host.permits(path, mode & 0o7) else fail(errno.EACCES)
        backing = self._layout.backing
        with self._parts.held.node(hold.item) if hold else opened(backing, path) as node:
            return None if os.access(reopening_path(node), mode & 0o7) else fail(errno.EACCES)

    def _could_save(self, place: Place) -> bool:
        if place.is_directory:
            return self._parts.temps.leads_to_save(place.path)
        path = place.path
        return self._is_own_temp(place) or (self._gate.names(path) and not self._gate.preview(path))

    def _create(self, call: Call, place: Place, flags: int, mode: int) -> int:
        if not flags & os.O_CREAT:
            fail(errno.ENOENT)
        if flags & os.O_DIRECTORY or place.spelling.endswith("/"):
            fail(errno.EINVAL if flags & os.O_DIRECTORY else errno.EISDIR)
        path, parts, kept = place.path, self._parts, flags & _KEPT_FLAGS
        route = self._router.route(call, place)
        if route is Route.COUNTED:
            self._router.require_parent(call, path)
            return self._create_counted(call, place, kept | flags & os.O_EXCL, mode)
        try:
            if route is Route.HELD:
                return parts.holding.open(call, place, kept, mode)
            umasks.adopt(call)
            # Always exclusive, so that nothing put there since we looked gets opened.
            if not isinstance(route, Tree):
                return open_unlinked(self._layout.view, path, kept | _CREATING_NEW, mode)
            with parts.door.enter(path, self._gate.count(call, route, path), Act.WRITE) as site:
                handed = site.open(kept | _CREATING_NEW, mode)
        except FileExistsError:
            # The overlay on /etc can go on hiding a name, so trying again there would never end.
            if flags & os.O_EXCL or path.startswith("/etc/"):
                raise
            raise Postponed from None
        parts.keeper.made(path)
        return handed

    def _create_counted(self, call: Call, place: Place, flags: int, mode: int) -> int:
        path, parts = place.path, self._parts
        if parts.saves.awaits_content(path) or not parts.is_temp_name(call, path):
            return parts.saves.write(call, place, flags, mode)
        umasks.adopt(call)
        with parts.temps.adding(call, path, is_writable=True) as site:
            return site.open(flags | _CREATING_NEW, mode)

    def _open_nameless(self, call: Call, place: Place, flags: int, mode: int) -> int:
        if not place.is_directory:
            fail(errno.ENOTDIR if place.status else errno.ENOENT)
        path, gate = place.path, self._gate
        route = self._router.route(call, place, directory=True)
        if route is Route.COUNTED and all(map(gate.preview, self._parts.temps.granted_in(path))):
            gate.insist(call, path + "/")
        umasks.adopt(call)
        flags &= _KEPT_FLAGS | os.O_TMPFILE | os.O_EXCL
        if route is Route.SCRATCH:
            return open_unlinked(self._layout.view, path, flags, mode)
        warrant = gate.count(call, route, path) if isinstance(route, Tree) else None
        with self._parts.sites.enter(
            path, warrant or gate.towards_a_save(path), Act.DIRECTORY
        ) as site:
            return site.open(flags, mode)

    def _open_existing(
        self, call: Call, place: Place, status: os.stat_result, flags: int, mode: int
    ) -> int:
        if flags & os.O_CREAT and self._parts.holding.is_seemingly_removed(place.path):
            return self._parts.holding.open(call, place, flags & _KEPT_FLAGS, mode)
        if flags & _CREATING_NEW == _CREATING_NEW:
            fail(errno.EEXIST)
        if flags & os.O_DIRECTORY and not place.is_directory:
            fail(errno.ENOTDIR)
        kind, flags = stat.S_IFMT(status.st_mode), flags & _KEPT_FLAGS
        if kind == stat.S_IFREG:
            return self._open_regular(call, place, flags)
        if kind == stat.S_IFIFO:
            return self._open_fifo(call, place, status, flags)
        if kind == stat.S_IFCHR:
            return self._open_device(call, place, status, flags)
        return fail({stat.S_IFDIR: errno.EISDIR, stat.S_IFLNK: errno.ELOOP}.get(kind, errno.ENXIO))

    def _open_regular(self, call: Call, place: Place, flags: int) -> int:
        parts = self._parts
        if self._router.is_kernel_interface(place):
            fail(errno.EACCES)
        if flags & (os.O_ACCMODE | os.O_TRUNC) == os.O_RDONLY:
            return inodes.reopen(place.node, flags)  # trapped for an O_CREAT that does nothing
        if place.held:
            # `> /dev/stdout` and the like: more of a write that is already allowed.
            if (handed := parts.saves.reopen(call, place, flags)) is not None:
                return handed
            if not os.fstat(place.node).st_nlink:
                self._refuse_superseded(call, place)
                return inodes.reopen(place.node, flags)
            if hold := parts.holding.shown(place):
                place = place._replace(path=parts.held.path_of(hold.inode) or fail(errno.EACCES))
            place = parts.resolver.by_name(call, place) or fail(errno.EACCES)
        route = self._router.route(call, place)
        if route is Route.SCRATCH:
            return inodes.reopen(place.node, flags)
        if route is Route.HELD:
            return parts.holding.open(call, place, flags, 0)
        if route is Route.COUNTED and not self._is_own_temp(place):
            return parts.saves.write(call, place, flags, 0)
        if isinstance(route, Tree) and flags == _TOUCHING and call.about("comm") == b"touch\n":
            # It only sets the times. With a descriptor that cannot write, undo needs no copy.
            with self._existing(call, place, route) as site, site.node() as node:
                parts.keeper.adjusting(place.path)
                is_regular = stat.S_ISREG(os.fstat(node).st_mode)
                return inodes.reopen(node, os.O_RDONLY) if is_regular else fail(errno.EACCES)
        if isinstance(route, Tree):
            parts.endings.finish_released(place.path)
            parts.keeper.prepare(place.path, flags=flags)
        with self._existing(call, place, route) as site, site.node() as node:
            if isinstance(route, Tree):
                parts.keeper.changing(place.path, flags)
            status = os.fstat(node)
            if not stat.S_ISREG(status.st_mode):
                fail(errno.EACCES)
            if status.st_mode & SET_ID:
                # The kernel clears these on write(2), but not on a write through a mapping.
                os.chmod(reopening_path(node), stat.S_IMODE(status.st_mode) & ~SET_ID)
            handed = inodes.reopen_dated(node, flags)
        if isinstance(route, Tree) and (file := parts.endings.file((status.st_dev, status.st_ino))):
            file.opened(route.grant.id, flags)
        return handed

    def _refuse_superseded(self, call: Call, nameless: Place) -> None:
        """A private file gets a name of ours as it gives way to the host's copy of it."""
        directory, name = os.path.split(nameless.path)
        if name.startswith(OWN_PREFIX):
            cause = "the descriptor's file has since been saved as a copy, or replaced"
            denial = Denial("cannot-replace", cause, "open the file by its name")
            self._gate.refuse(call, directory + "/", denial)

    def _open_fifo(self, call: Call, place: Place, status: os.stat_result, flags: int) -> int:
        if not (place.path.startswith("pipe:") or self._parts.is_private(status)):
            cause = f"{quoted(place.path)} is a FIFO that was made outside this run"
            remedy = "no grant opens one; have the user grant a socket or a file instead"
            self._gate.refuse(call, place.path, Denial("host-fifo", cause, remedy))
        try:
            return inodes.reopen(place.node, flags)
        except OSError as error:
            if error.errno == errno.ENXIO and not flags & os.O_NONBLOCK:
                call.yield_to_signals()
                raise Postponed from None  # no reader yet
            raise

    def _open_device(self, call: Call, place: Place, status: os.stat_result, flags: int) -> int:
        """Every mount but the view's few devices is nodev, so the kernel refuses the rest."""
        if status.st_rdev != _DEV_TTY:
            return inodes.reopen(place.node, flags)
        terminal = int(call.about("stat").rpartition(b") ")[2].split()[4])
        if os.major(terminal) != _FIRST_PTY_MAJOR:
            fail(errno.ENXIO)
        with opened(self._layout.view, f"/dev/pts/{os.minor(terminal)}") as node:
            return inodes.reopen(node, flags)

    def _existing(self, call: Call, place: Place, route: Tree | Route) -> Site:
        """For changing the inode of something in a tree, or of one of the run's own temps."""
        path, act = place.path, Act.DIRECTORY if place.is_directory else Act.WRITE
        if not isinstance(route, Tree):
            return self._parts.sites.enter(path, self._gate.towards_a_save(path), act)
        return self._parts.door.enter(path, self._gate.count(call, route, path), act)

    def _is_past_its_save(self, call: Call, held: Place) -> bool:
        """Whether only a save that has ended gave the run this descriptor on a writable mount."""
        parts = self._parts
        if held.inode not in parts.endings.exposed or parts.endings.is_open(held.inode):
            return False
        # The inode's number may have passed to a file that the run can change.
        if not os.fstat(held.node).st_nlink or parts.holding.shown(held):
            return False
        if (named := parts.resolver.by_name(call, held)) is None:
            return True
        route = self._router.quiet_route(named.path, self._layout.zone(named.path), False)
        if route is Route.SCRATCH:
            return bool(os.fstatvfs(named.node).f_flag & os.ST_RDONLY)
        return not (isinstance(route, Tree) or self._is_own_temp(named))

    def _is_own_temp(self, place: Place) -> bool:
        temp = self._parts.temps.files.get(place.path)
        return temp is not None and temp.is_writable and temp.inode == place.inode
