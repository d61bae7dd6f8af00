"""Decodes each trapped file syscall, resolves its paths and passes it to an operation."""

import errno
import os
import struct
from collections.abc import Callable

from enforcer.kernel import file_calls
from enforcer.kernel.copying import SET_ID
from enforcer.kernel.file_calls import AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW
from enforcer.kernel.files import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, reopening_path
from enforcer.kernel.statx import cached_inode
from enforcer.seccomp.sandbox_policy import CHATTR_REQUESTS
from enforcer.user.broker import umasks
from enforcer.user.broker.change_lock import ChangeLock
from enforcer.user.broker.dirent_ops import DirentOps
from enforcer.user.broker.file_ops import FileOps, is_unmapped_group
from enforcer.user.broker.renames import RenameOps
from enforcer.user.broker.resolve import PathResolver, ResolvedPath
from enforcer.user.broker.trapped_call import AddFd, Answer, Call, Continue, as_int, fail

Handler = Callable[..., Answer]

_AT_EACCESS = 0x200
_XATTR_SIZE_MAX = 65536
_CREATING_NEW = os.O_CREAT | os.O_EXCL
_CREATING_PLAINLY = os.O_CREAT | os.O_PATH | os.O_TMPFILE
_CREAT = os.O_CREAT | os.O_WRONLY | os.O_TRUNC


class FileSyscalls:
    """Each handler takes the call and its six registers, and resolves paths before it locks."""

    def __init__(
        self,
        resolver: PathResolver,
        file_ops: FileOps,
        dirent_ops: DirentOps,
        renames: RenameOps,
        lock: ChangeLock,
    ) -> None:
        self._lock = lock
        self._resolver = resolver
        self._file_ops = file_ops
        self._dirent_ops = dirent_ops
        self._renames = renames

    def table(self) -> dict[str, Handler]:
        at, entry, by_fd, dirent_ops = self._at, self._entry, self._by_fd, self._dirent_ops
        cwd, no_follow = AT_FDCWD, AT_SYMLINK_NOFOLLOW
        chmod, chown, times = self._chmod, self._chown, self._times
        set_xattr, remove_xattr = self._set_xattr, self._remove_xattr
        return {
            "openat": self._open,
            "open": lambda c, p, flags, mode, *_: self._open(c, cwd, p, flags, mode),
            "creat": lambda c, p, mode, *_: self._open(c, cwd, p, _CREAT, mode),
            "ioctl": self._chattr,
            "ftruncate": lambda c, fd, size, *_: self._overwrite(c, fd, size),
            "fallocate": lambda c, fd, _, start, *__: self._overwrite(c, fd, start),
            "fcntl": lambda c, fd, *_: self._overwrite(c, fd, 0),
            "pwritev2": lambda c, fd, *_: self._overwrite(c, fd, 0),
            "umask": umasks.on_umask_call,
            "truncate": lambda c, p, size, *_: self._file_ops.truncate(c, at(c, cwd, p), size),
            "access": lambda c, p, mode, *_: self._access(c, cwd, p, mode),
            "faccessat": lambda c, d, p, mode, *_: self._access(c, d, p, mode),
            "faccessat2": self._access,
            "mkdir": lambda c, p, mode, *_: dirent_ops.mkdir(c, entry(c, cwd, p), mode),
            "mkdirat": lambda c, d, p, mode, *_: dirent_ops.mkdir(c, entry(c, d, p), mode),
            "mknod": lambda c, p, mode, *_: dirent_ops.mknod(c, entry(c, cwd, p), mode),
            "mknodat": lambda c, d, p, mode, *_: dirent_ops.mknod(c, entry(c, d, p), mode),
            "rmdir": lambda c, p, *_: dirent_ops.rmdir(c, entry(c, cwd, p)),
            "unlink": lambda c, p, *_: dirent_ops.unlink(c, entry(c, cwd, p)),
            "unlinkat": self._unlink,
            "rename": lambda c, old, new, *_: self._rename(c, cwd, old, cwd, new),
            "renameat": lambda c, d, old, e, new, *_: self._rename(c, d, old, e, new),
            "renameat2": self._rename,
            "link": lambda c, old, new, *_: self._link(c, cwd, old, cwd, new),
            "linkat": self._link,
            "symlink": lambda c, to, p, *_: dirent_ops.symlink(
                c, c.read_string(to), entry(c, cwd, p)
            ),
            "symlinkat": lambda c, to, d, p, *_: dirent_ops.symlink(
                c, c.read_string(to), entry(c, d, p)
            ),
            "chmod": lambda c, p, mode, *_: chmod(c, at(c, cwd, p), mode),
            "fchmod": self._fchmod,
            "fchmodat": lambda c, d, p, mode, *_: chmod(c, at(c, d, p), mode),
            "fchmodat2": lambda c, d, p, mode, flags, *_: chmod(c, at(c, d, p, flags), mode),
            "chown": lambda c, p, *ids: chown(c, at(c, cwd, p), *ids),
            "lchown": lambda c, p, *ids: chown(c, at(c, cwd, p, no_follow), *ids),
            "fchown": self._fchown,
            "fchownat": lambda c, d, p, uid, gid, flags, _: chown(c, at(c, d, p, flags), uid, gid),
            "utime": lambda c, p, when, *_: times(c, cwd, p, _from_utimbuf(c, when)),
            "utimes": lambda c, p, when, *_: times(c, cwd, p, _from_timevals(c, when)),
            "futimesat": lambda c, d, p, when, *_: times(c, d, p, _from_timevals(c, when)),
            "utimensat": self._utimensat,
            "setxattr": lambda c, p, *rest: set_xattr(c, at(c, cwd, p), *rest),
            "lsetxattr": lambda c, p, *rest: set_xattr(c, at(c, cwd, p, no_follow), *rest),
            "fsetxattr": lambda c, fd, *rest: set_xattr(c, by_fd(c, fd), *rest),
            "removexattr": lambda c, p, name, *_: remove_xattr(c, at(c, cwd, p), name),
            "lremovexattr": lambda c, p, name, *_: remove_xattr(c, at(c, cwd, p, no_follow), name),
            "fremovexattr": lambda c, fd, name, *_: remove_xattr(c, by_fd(c, fd), name),
        }

    def _at(self, call: Call, directory: int, address: int, flags: int = 0) -> ResolvedPath:
        return self._locked(call, self._find(call, directory, address, flags))

    def _entry(self, call: Call, directory: int, address: int) -> ResolvedPath:
        return self._locked(call, self._find_entry(call, directory, address))

    def _by_fd(self, call: Call, descriptor: int) -> ResolvedPath:
        return self._locked(call, self._resolver.opened(call, as_int(descriptor)))

    def _locked(self, call: Call, resolved: ResolvedPath) -> ResolvedPath:
        self._lock.acquire(call, resolved)
        return resolved

    def _find(self, call: Call, directory: int, address: int, flags: int) -> ResolvedPath:
        if as_int(flags) & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW):
            fail(errno.EINVAL)
        text = call.read_string(address)
        if not text and flags & AT_EMPTY_PATH:
            return self._resolver.descriptor(call, as_int(directory))
        follow = not flags & AT_SYMLINK_NOFOLLOW or text.endswith("/")
        return self._resolver.path(call, as_int(directory), text, follow=follow)

    def _find_entry(self, call: Call, directory: int, address: int) -> ResolvedPath:
        return self._resolver.entry(call, as_int(directory), call.read_string(address))

    def _open(self, call: Call, at: int, address: int, flags: int, mode: int, *_: int) -> Answer:
        text, creating = call.read_string(address), bool(flags & os.O_CREAT)
        if flags & _CREATING_PLAINLY == os.O_CREAT:
            path = self._resolver.as_spelled(call, as_int(at), text)
            if path and (reply := self._try_creating(call, path, flags, mode)):
                return reply
        follow = not flags & os.O_NOFOLLOW and flags & _CREATING_NEW != _CREATING_NEW
        if text.endswith("/"):
            if creating and not flags & os.O_PATH:
                self._resolver.require_parent(self._resolver.entry(call, as_int(at), text))
                fail(errno.EISDIR)
            follow = True
        resolved = self._resolver.path(call, as_int(at), text, follow=follow, creating=creating)
        return self._file_ops.open(call, self._locked(call, resolved), flags, mode)

    def _try_creating(self, call: Call, path: str, flags: int, mode: int) -> AddFd | None:
        had_lock = call.has_lock
        if not self._lock.try_acquire(call, path):
            return None
        reply = self._file_ops.try_creating(call, path, flags, mode)
        if not (reply or had_lock):
            self._lock.release(call)  # the name may be a link to anywhere
        return reply

    def _access(
        self, call: Call, at: int, address: int, mode: int, flags: int = 0, *_: int
    ) -> Answer:
        resolved = self._find(call, at, address, flags & ~_AT_EACCESS)
        self._lock.acquire(call, resolved, changes=False)
        return self._file_ops.access(call, resolved, mode)

    def _unlink(self, call: Call, at: int, address: int, flags: int, *_: int) -> Answer:
        if as_int(flags) & ~AT_REMOVEDIR:
            fail(errno.EINVAL)
        remove = self._dirent_ops.rmdir if flags & AT_REMOVEDIR else self._dirent_ops.unlink
        return remove(call, self._entry(call, at, address))

    def _rename(
        self, call: Call, old_at: int, old: int, new_at: int, new: int, flags: int = 0, *_: int
    ) -> Answer:
        source = self._find_entry(call, old_at, old)
        self._resolver.require_parent(source)
        target = self._find_entry(call, new_at, new)
        self._lock.acquire(call, source, target)
        return self._renames.rename(call, source, target, as_int(flags))

    def _link(
        self, call: Call, old_at: int, old: int, new_at: int, new: int, flags: int = 0, *_: int
    ) -> Answer:
        following = 0 if flags & AT_SYMLINK_FOLLOW else AT_SYMLINK_NOFOLLOW
        source = self._find(call, old_at, old, flags & ~AT_SYMLINK_FOLLOW | following)
        if source.status is None:
            fail(errno.ENOENT)
        target = self._find_entry(call, new_at, new)
        self._lock.acquire(call, source, target)
        return self._dirent_ops.link(call, source, target)

    def _continue_if_writable(self, call: Call, descriptor: int) -> type[Continue] | None:
        """A descriptor on a writable mount is in scratch or is ours, so the call may continue."""
        if not self._file_ops.may_continue_setattr:
            return None
        try:
            mount = os.statvfs(f"/proc/{call.tid}/fd/{descriptor}")
        except OSError:
            return None
        return None if mount.f_flag & os.ST_RDONLY else Continue

    def _overwrite(self, call: Call, descriptor: int, start: int) -> Answer:
        """For ftruncate and other calls that can destroy data through an open descriptor.

        They always continue, since having the descriptor is the permission. A thread that swaps it
        meanwhile can only make undo miss a copy, and undo verifies the content that it relies on.
        """
        try:
            inode = cached_inode(f"/proc/{call.tid}/fd/{as_int(descriptor)}")
            if not self._file_ops.tracks_overwrites(inode):
                return Continue
            resolved = self._resolver.opened(call, as_int(descriptor))
        except OSError:
            return Continue  # not open for writing: let the kernel give its own error
        return self._file_ops.overwrite(self._locked(call, resolved), start)

    def _chmod(self, call: Call, resolved: ResolvedPath, mode: int) -> Answer:
        return self._file_ops.chmod(call, resolved, mode & 0o7777)

    def _fchmod(self, call: Call, descriptor: int, mode: int, *_: int) -> Answer:
        continued = None if mode & SET_ID else self._continue_if_writable(call, descriptor)
        return continued or self._chmod(call, self._by_fd(call, descriptor), mode)

    def _utimensat(
        self, call: Call, at: int, address: int, when: int, flags: int, *_: int
    ) -> Answer:
        continued = None if address else self._continue_if_writable(call, at)
        return continued or self._times(
            call, at, address, call.read_memory(when, 32) if when else None, flags
        )

    def _chattr(self, call: Call, descriptor: int, request: int, address: int, *_: int) -> Answer:
        if self._file_ops.may_continue_setattr:
            return Continue
        request &= 0xFFFFFFFF
        argument = call.read_memory(address, CHATTR_REQUESTS[request])
        return self._file_ops.chattr(call, self._by_fd(call, descriptor), request, argument)

    def _fchown(self, call: Call, descriptor: int, uid: int, gid: int, *_: int) -> Answer:
        continued = None if is_unmapped_group(gid) else self._continue_if_writable(call, descriptor)
        return continued or self._chown(call, self._by_fd(call, descriptor), uid, gid)

    def _chown(self, call: Call, resolved: ResolvedPath, uid: int, gid: int, *_: int) -> Answer:
        return self._file_ops.chown(call, resolved, uid, gid)

    def _times(
        self, call: Call, at: int, address: int, when: bytes | None, flags: int = 0
    ) -> Answer:
        if not address and as_int(at) == AT_FDCWD:
            fail(errno.EFAULT)
        resolved = self._at(call, at, address, flags) if address else self._by_fd(call, at)
        return self._file_ops.set_attributes(
            call, resolved, lambda node: file_calls.utimensat(node, when)
        )

    def _set_xattr(
        self,
        call: Call,
        resolved: ResolvedPath,
        name: int,
        value: int,
        size: int,
        flags: int,
        *_: int,
    ) -> Answer:
        if size > _XATTR_SIZE_MAX:
            fail(errno.E2BIG)
        argument = call.read_string(name), call.read_memory(value, size), as_int(flags)
        if argument[0] == "system.posix_acl_access":
            # An ACL sets the mode too. The owner's entry comes first.
            owner = int.from_bytes(argument[1][6:8], "little") if size > 4 else 0o7
            self._file_ops.check_mode(call, resolved, owner << 6)
        return self._file_ops.set_attributes(
            call, resolved, lambda node: os.setxattr(reopening_path(node), *argument)
        )

    def _remove_xattr(self, call: Call, resolved: ResolvedPath, name: int) -> Answer:
        text = call.read_string(name)
        return self._file_ops.set_attributes(
            call, resolved, lambda node: os.removexattr(reopening_path(node), text)
        )


def _from_utimbuf(call: Call, address: int) -> bytes | None:
    if not address:
        return None
    accessed, modified = struct.unpack("2q", call.read_memory(address, 16))
    return struct.pack("4q", accessed, 0, modified, 0)


def _from_timevals(call: Call, address: int) -> bytes | None:
    if not address:
        return None
    accessed, accessed_us, modified, modified_us = struct.unpack(
        "4q", call.read_memory(address, 32)
    )
    if not (0 <= accessed_us < 10**6 and 0 <= modified_us < 10**6):
        fail(errno.EINVAL)
    return struct.pack("4q", accessed, accessed_us * 1000, modified, modified_us * 1000)
