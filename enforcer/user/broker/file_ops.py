"""Opens files for writing, and changes their size or attributes.

An open never continues in the kernel, not even in scratch. Another thread could rewrite its path to
a FIFO of the host's, and a read-only mount does not stop that open.
"""

import errno
import fcntl
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack

from enforcer.authority.denials import Denial
from enforcer.kernel import copying
from enforcer.kernel.copying import SET_ID
from enforcer.kernel.file_calls import fchown
from enforcer.kernel.files import open_unlinked, opened, reopening_path
from enforcer.text import quoted
from enforcer.user.broker import gpus, inodes, umasks
from enforcer.user.broker.context import Context
from enforcer.user.broker.layout import Zone
from enforcer.user.broker.monitor_client import StandingTree
from enforcer.user.broker.resolve import ResolvedPath
from enforcer.user.broker.routes import Route
from enforcer.user.broker.trapped_call import AddFd, Answer, Call, Continue, as_int, fail
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.door import ChangeKind
from enforcer.user.lib.guard.names import OWN_PREFIX
from enforcer.user.lib.guard.postponed import Postponed

_KEPT_FLAGS = (
    os.O_ACCMODE | os.O_TRUNC | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | os.O_DIRECT | os.O_NOATIME
)
_CREATING_NEW = os.O_CREAT | os.O_EXCL
_TOUCH_FLAGS = os.O_WRONLY | os.O_NONBLOCK
_DEV_TTY = os.makedev(5, 0)
_FIRST_PTY_MAJOR = 136
_OVERFLOW_GID = 65534
_NO_SUCH_GROUP = Denial(
    "unmapped-group",
    "a rootless run cannot give a file any group but your primary one",
    "check the file's group, and use `chgrp` outside the sandbox; the service has no such limit",
)


class FileOps:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._layout = context.layout
        self._monitor = context.monitor
        self._router = context.router

    @property
    def may_continue_setattr(self) -> bool:
        """False once a thread could redirect a call to a descriptor kept from a save."""
        return not self._context.open_files.writable_inodes

    def open(self, call: Call, resolved: ResolvedPath, flags: int, mode: int) -> Answer:
        if flags & os.O_PATH:
            return Continue  # the flags are in a register, and this one cancels all writing
        mode &= 0o7777 & ~SET_ID
        if flags & os.O_ACCMODE or not resolved.status:
            self._router.require_room(call, resolved.path)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            descriptor = self._open_tmpfile(call, resolved, flags, mode)
        elif resolved.status is None:
            descriptor = self._create(call, resolved, flags, mode)
        else:
            descriptor = self._open_existing(call, resolved, resolved.status, flags, mode)
        return AddFd(descriptor, bool(flags & os.O_CLOEXEC))

    def try_creating(self, call: Call, path: str, flags: int, mode: int) -> AddFd | None:
        """Fast path for the commonest call: a new file in a standing tree, with no path resolution.

        A symlink on the way, or anything else unusual, gives None and changes nothing.
        """
        if not (tree := self._router.confirmed_tree(path)):
            return None
        umasks.adopt(call)
        try:
            with self._context.door.enter(path, tree.auth, ChangeKind.WRITE) as dirent:
                descriptor = dirent.open(
                    flags & _KEPT_FLAGS | _CREATING_NEW, mode & 0o7777 & ~SET_ID
                )
        except OSError:
            return None
        self._monitor.count_change(call, tree, path)
        self._context.keeper.made(path)
        return AddFd(descriptor, bool(flags & os.O_CLOEXEC))

    def truncate(self, call: Call, resolved: ResolvedPath, size: int) -> Answer:
        if size >> 63:
            fail(errno.EINVAL)
        if resolved.status is None:
            fail(errno.ENOENT)
        if not resolved.is_regular:
            fail(errno.EISDIR if resolved.is_directory else errno.EINVAL)
        flags = os.O_WRONLY if size else os.O_WRONLY | os.O_TRUNC
        descriptor = self._open_regular(call, resolved, flags)
        try:
            os.ftruncate(descriptor, size)
        finally:
            os.close(descriptor)
        return None

    def tracks_overwrites(self, inode: tuple[int, int]) -> bool:
        """Needs no lock, since an inode is recorded here before the run gets its descriptor."""
        return self._context.keeper.is_growing(inode) or self._context.open_files.is_open(inode)

    def overwrite(self, resolved: ResolvedPath, start: int) -> Answer:
        """For a call on a descriptor that can destroy data past `start`, in spite of O_APPEND."""
        if resolved.via_fd and resolved.status and start < resolved.status.st_size:
            self._context.saves.overwriting(resolved)
        return Continue

    def check_mode(self, call: Call, resolved: ResolvedPath, mode: int) -> None:
        if resolved.is_directory:
            self._router.refuse_closing(call, resolved.path, mode)

    def chmod(self, call: Call, resolved: ResolvedPath, mode: int) -> Answer:
        self.check_mode(call, resolved, mode)
        allowed = mode if resolved.is_directory else mode & ~SET_ID
        # With a set-id bit it must not continue: its path could be rewritten to a descriptor of
        # ours.
        return self.set_attributes(
            call, resolved, lambda node: os.chmod(reopening_path(node), allowed), not mode & SET_ID
        )

    def chattr(self, call: Call, resolved: ResolvedPath, request: int, argument: bytes) -> Answer:
        if not (resolved.is_regular or resolved.is_directory):
            fail(errno.ENOTTY)
        if not resolved.via_fd:
            fail(errno.EROFS)
        if self._is_past_its_save(call, resolved):
            fail(errno.EACCES)
        fcntl.ioctl(call.close_later(copying.reader(resolved.node)), request, argument)
        return None

    def chown(self, call: Call, resolved: ResolvedPath, uid: int, gid: int) -> Answer:
        is_unmapped = is_unmapped_group(gid)
        try:
            return self.set_attributes(
                call, resolved, lambda node: fchown(node, uid, gid), not is_unmapped
            )
        except OSError as error:
            # `sed -i` and `cp -p` keep quiet about this error.
            is_hosts = self._context.layout.zone(resolved.path) is Zone.HOST
            if is_unmapped and error.errno == errno.EINVAL and is_hosts:
                self._context.monitor.record_refusal(call, resolved.path, _NO_SUCH_GROUP)
            raise

    def set_attributes(
        self,
        call: Call,
        resolved: ResolvedPath,
        change: Callable[[int], None],
        may_continue: bool = True,
    ) -> Answer:
        """Applies a chmod, chown, utimes or xattr change to the file that the route selects."""
        if resolved.status is None:
            fail(errno.ENOENT)
        path, context = resolved.path, self._context
        if resolved.via_fd and self._is_past_its_save(call, resolved):
            fail(errno.EACCES)
        if resolved.via_fd or path.startswith("/dev/pts/"):
            route: StandingTree | Route = Route.SCRATCH
        else:
            route = self._router.route(call, resolved, directory=resolved.is_directory)
        if route is Route.SCRATCH:
            if may_continue and self.may_continue_setattr:
                return Continue
            if self._router.is_kernel_interface(resolved):
                fail(errno.EACCES)
            change(resolved.node)
            return None
        if route is Route.HELD:
            context.held_ops.set_attributes(call, resolved, change)
        elif route is Route.COUNTED and not (
            path in context.temps.directories or self._is_own_temp(resolved)
        ):
            context.saves.set_attributes(call, resolved, change)
        else:
            with self._enter_existing(call, resolved, route) as dirent, dirent.node() as node:
                if isinstance(route, StandingTree):
                    context.keeper.adjusting(path)
                change(node)
        return None

    def access(self, call: Call, resolved: ResolvedPath, mode: int) -> Answer:
        """Answers access(2). It is only advice, so not journalled, but tools give up on a no."""
        if as_int(mode) & ~0o7:
            fail(errno.EINVAL)
        if resolved.status is None:
            fail(errno.ENOENT)
        path, zone = resolved.path, self._layout.zone(resolved.path)
        is_on_host = not self._context.file_mounts.is_private(path)
        if resolved.via_fd or not (is_on_host or zone is Zone.SKELETON):
            return Continue
        route = self._router.classify(path, zone, resolved.is_directory)
        if route is Route.COUNTED and not (self._context.may_ask or self._could_save(resolved)):
            fail(errno.EACCES)
        hold = self._context.held_ops.hold_at(resolved)
        if is_on_host and not hold:
            return (
                None if self._context.guard.host.permits(path, mode & 0o7) else fail(errno.EACCES)
            )
        backing = self._layout.backing
        with self._context.held.node(hold.item) if hold else opened(backing, path) as node:
            return None if os.access(reopening_path(node), mode & 0o7) else fail(errno.EACCES)

    def _could_save(self, resolved: ResolvedPath) -> bool:
        if resolved.is_directory:
            return self._context.temps.leads_to_save(resolved.path)
        path = resolved.path
        return self._is_own_temp(resolved) or (
            self._monitor.was_granted(path) and not self._monitor.preview(path)
        )

    def _create(self, call: Call, resolved: ResolvedPath, flags: int, mode: int) -> int:
        if not flags & os.O_CREAT:
            if denial := gpus.missing_grant(resolved.path):
                self._monitor.record_refusal(call, resolved.path, denial, "device")
            fail(errno.ENOENT)
        if flags & os.O_DIRECTORY or resolved.spelling.endswith("/"):
            fail(errno.EINVAL if flags & os.O_DIRECTORY else errno.EISDIR)
        path, context, kept = resolved.path, self._context, flags & _KEPT_FLAGS
        route = self._router.route(call, resolved)
        if route is Route.COUNTED:
            self._router.require_parent(call, path)
            return self._create_counted(call, resolved, kept | flags & os.O_EXCL, mode)
        try:
            if route is Route.HELD:
                return context.held_ops.open(call, resolved, kept, mode)
            umasks.adopt(call)
            # Always exclusive, so that nothing put there since we looked gets opened.
            if not isinstance(route, StandingTree):
                return open_unlinked(self._layout.view, path, kept | _CREATING_NEW, mode)
            with context.door.enter(
                path, self._monitor.count_change(call, route, path), ChangeKind.WRITE
            ) as dirent:
                fd = dirent.open(kept | _CREATING_NEW, mode)
        except FileExistsError:
            # The overlay on /etc can go on hiding a name, so trying again there would never end.
            if flags & os.O_EXCL or path.startswith("/etc/"):
                raise
            raise Postponed from None
        context.keeper.made(path)
        return fd

    def _create_counted(self, call: Call, resolved: ResolvedPath, flags: int, mode: int) -> int:
        path, context = resolved.path, self._context
        if context.saves.awaits_content(path) or not context.is_temp_name(call, path):
            return context.saves.write(call, resolved, flags, mode)
        umasks.adopt(call)
        with context.temps.adding(call, path, is_writable=True) as dirent:
            return dirent.open(flags | _CREATING_NEW, mode)

    def _open_tmpfile(self, call: Call, resolved: ResolvedPath, flags: int, mode: int) -> int:
        if not resolved.is_directory:
            fail(errno.ENOTDIR if resolved.status else errno.ENOENT)
        path, monitor = resolved.path, self._monitor
        route = self._router.route(call, resolved, directory=True)
        if route is Route.COUNTED and all(
            map(monitor.preview, self._context.temps.granted_in(path))
        ):
            monitor.require_allowed(call, path + "/")
        umasks.adopt(call)
        flags &= _KEPT_FLAGS | os.O_TMPFILE | os.O_EXCL
        if route is Route.SCRATCH:
            return open_unlinked(self._layout.view, path, flags, mode)
        auth = monitor.count_change(call, route, path) if isinstance(route, StandingTree) else None
        with self._context.dirents.enter(
            path, auth or monitor.authorize_temp(path), ChangeKind.DIRECTORY
        ) as dirent:
            return dirent.open(flags, mode)

    def _open_existing(
        self, call: Call, resolved: ResolvedPath, status: os.stat_result, flags: int, mode: int
    ) -> int:
        if flags & os.O_CREAT and self._context.held_ops.is_removal_faked(resolved.path):
            return self._context.held_ops.open(call, resolved, flags & _KEPT_FLAGS, mode)
        if flags & _CREATING_NEW == _CREATING_NEW:
            fail(errno.EEXIST)
        if flags & os.O_DIRECTORY and not resolved.is_directory:
            fail(errno.ENOTDIR)
        kind, flags = stat.S_IFMT(status.st_mode), flags & _KEPT_FLAGS
        if kind == stat.S_IFREG:
            return self._open_regular(call, resolved, flags)
        if kind == stat.S_IFIFO:
            return self._open_fifo(call, resolved, status, flags)
        if kind == stat.S_IFCHR:
            return self._open_device(call, resolved, status, flags)
        return fail({stat.S_IFDIR: errno.EISDIR, stat.S_IFLNK: errno.ELOOP}.get(kind, errno.ENXIO))

    def _open_regular(self, call: Call, resolved: ResolvedPath, flags: int) -> int:
        context = self._context
        if self._router.is_kernel_interface(resolved):
            descriptor = gpus.open_thread_name(self._layout.view, resolved.path)
            return fail(errno.EACCES) if descriptor is None else descriptor
        if flags & (os.O_ACCMODE | os.O_TRUNC) == os.O_RDONLY:
            return inodes.reopen(resolved.node, flags)  # trapped for an O_CREAT that does nothing
        if resolved.via_fd:
            # `> /dev/stdout` and the like: more of a write that is already allowed.
            if (fd := context.saves.reopen(call, resolved, flags)) is not None:
                return fd
            if not os.fstat(resolved.node).st_nlink:
                self._refuse_superseded(call, resolved)
                return _reopen_private(resolved, flags)
            if hold := context.held_ops.hold_at(resolved):
                resolved = resolved._replace(
                    path=context.held.path_of(hold.inode) or fail(errno.EACCES)
                )
            resolved = context.resolver.by_name(call, resolved) or fail(errno.EACCES)
        route = self._router.route(call, resolved)
        if route is Route.SCRATCH:
            return _reopen_private(resolved, flags)
        if route is Route.HELD:
            return context.held_ops.open(call, resolved, flags, 0)
        if route is Route.COUNTED and not self._is_own_temp(resolved):
            return context.saves.write(call, resolved, flags, 0)
        if (
            isinstance(route, StandingTree)
            and flags == _TOUCH_FLAGS
            and call.read_proc("comm") == b"touch\n"
        ):
            # It only sets the times. With a descriptor that cannot write, undo needs no copy.
            with self._enter_existing(call, resolved, route) as dirent, dirent.node() as node:
                context.keeper.adjusting(resolved.path)
                is_regular = stat.S_ISREG(os.fstat(node).st_mode)
                return inodes.reopen(node, os.O_RDONLY) if is_regular else fail(errno.EACCES)
        if isinstance(route, StandingTree):
            context.open_files.finish_released(resolved.path)
            context.keeper.prepare(resolved.path, flags=flags)
        with self._enter_existing(call, resolved, route) as dirent, ExitStack() as stack:
            if isinstance(route, StandingTree):
                context.keeper.changing(resolved.path, flags)
            status = os.fstat(node := stack.enter_context(dirent.node()))
            if not stat.S_ISREG(status.st_mode):
                fail(errno.EACCES)
            _clear_set_id(node, status)
            fd = inodes.reopen_updating_ctime(node, flags)
        if isinstance(route, StandingTree) and (
            file := context.open_files.file((status.st_dev, status.st_ino))
        ):
            file.note_open(route.grant.id, flags)
        return fd

    def _refuse_superseded(self, call: Call, nameless: ResolvedPath) -> None:
        """A private file is renamed to one of our own names when the host's copy replaces it."""
        directory, name = os.path.split(nameless.path)
        if name.startswith(OWN_PREFIX):
            cause = "the descriptor's file has since been saved as a copy, or replaced"
            denial = Denial("cannot-replace", cause, "open the file by its name")
            self._monitor.refuse(call, directory + "/", denial)

    def _open_fifo(
        self, call: Call, resolved: ResolvedPath, status: os.stat_result, flags: int
    ) -> int:
        if not (resolved.path.startswith("pipe:") or self._context.is_private(status)):
            cause = f"{quoted(resolved.path)} is a FIFO that was made outside this run"
            remedy = "no grant opens one; have the user grant a socket or a file instead"
            self._monitor.refuse(call, resolved.path, Denial("host-fifo", cause, remedy))
        try:
            return inodes.reopen(resolved.node, flags)
        except OSError as error:
            if error.errno == errno.ENXIO and not flags & os.O_NONBLOCK:
                call.yield_to_signals()
                raise Postponed from None  # no reader yet
            raise

    def _open_device(
        self, call: Call, resolved: ResolvedPath, status: os.stat_result, flags: int
    ) -> int:
        """Every mount but the view's few devices is nodev, so the kernel refuses the rest."""
        if status.st_rdev != _DEV_TTY:
            return inodes.reopen(resolved.node, flags)
        terminal = int(call.read_proc("stat").rpartition(b") ")[2].split()[4])
        if os.major(terminal) != _FIRST_PTY_MAJOR:
            fail(errno.ENXIO)
        with opened(self._layout.view, f"/dev/pts/{os.minor(terminal)}") as node:
            return inodes.reopen(node, flags)

    def _enter_existing(
        self, call: Call, resolved: ResolvedPath, route: StandingTree | Route
    ) -> Dirent:
        """Opens the entry of an existing file in a standing tree, or of one of the run's temps."""
        path, act = (
            resolved.path,
            ChangeKind.DIRECTORY if resolved.is_directory else ChangeKind.WRITE,
        )
        if not isinstance(route, StandingTree):
            return self._context.dirents.enter(path, self._monitor.authorize_temp(path), act)
        auth = self._monitor.count_change(call, route, path)
        with ExitStack() as on_failure:
            dirent = on_failure.enter_context(self._context.door.enter(path, auth, act))
            self._context.linked_packages.detach(call, dirent)
            on_failure.pop_all()
        return dirent

    def _is_past_its_save(self, call: Call, via_fd: ResolvedPath) -> bool:
        """Whether only a save that has ended gave the run this descriptor on a writable mount."""
        context = self._context
        if via_fd.inode not in context.open_files.writable_inodes or context.open_files.is_open(
            via_fd.inode
        ):
            return False
        # The inode number may have been reused for a file that the run can change.
        if not os.fstat(via_fd.node).st_nlink or context.held_ops.hold_at(via_fd):
            return False
        if (named := context.resolver.by_name(call, via_fd)) is None:
            return True
        route = self._router.classify(named.path, self._layout.zone(named.path), False)
        if route is Route.SCRATCH:
            return bool(os.fstatvfs(named.node).f_flag & os.ST_RDONLY)
        return not (isinstance(route, StandingTree) or self._is_own_temp(named))

    def _is_own_temp(self, resolved: ResolvedPath) -> bool:
        temp = self._context.temps.files.get(resolved.path)
        return temp is not None and temp.is_writable and temp.inode == resolved.inode


def _reopen_private(resolved: ResolvedPath, flags: int) -> int:
    """An openat2 that was let through can have made an empty file with any mode."""
    if resolved.status:
        _clear_set_id(resolved.node, resolved.status)
    return inodes.reopen(resolved.node, flags)


def _clear_set_id(node: int, status: os.stat_result) -> None:
    """The kernel clears these bits on write(2), but not on a write through a mapping."""
    if status.st_mode & SET_ID:
        os.chmod(reopening_path(node), stat.S_IMODE(status.st_mode) & ~SET_ID)


def is_unmapped_group(gid: int) -> bool:
    """Whether it may be one of the user's groups that a user namespace cannot name."""
    return as_int(gid) == _OVERFLOW_GID and _OVERFLOW_GID in os.getgroups()
