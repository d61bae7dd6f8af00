"""Decodes each trapped file call into one of a few requests."""

import errno
import os
import struct
from collections.abc import Callable

from enforcer.kernel import files as kernel
from enforcer.kernel.copying import SET_ID
from enforcer.kernel.files import (
    AT_EMPTY_PATH,
    AT_FDCWD,
    AT_REMOVEDIR,
    AT_SYMLINK_FOLLOW,
    AT_SYMLINK_NOFOLLOW,
    reopening_path,
)
from enforcer.kernel.statx import cached_inode
from enforcer.seccomp.sandbox_policy import CHATTR_REQUESTS
from enforcer.user.broker import umasks
from enforcer.user.broker.caller import Answer, Call, Handed, Resume, as_int, fail
from enforcer.user.broker.dirent_ops import Names
from enforcer.user.broker.files import Files
from enforcer.user.broker.openat2 import Openat2
from enforcer.user.broker.renames import Renames
from enforcer.user.broker.resolve import Place, Resolver
from enforcer.user.broker.turn import Turn

Handler = Callable[..., Answer]

_AT_EACCESS = 0x200
_XATTR_SIZE_MAX = 65536
_CREATING_NEW = os.O_CREAT | os.O_EXCL
_CREATING_PLAINLY = os.O_CREAT | os.O_PATH | os.O_TMPFILE
_CREAT = os.O_CREAT | os.O_WRONLY | os.O_TRUNC


class FileCalls:
    """Each handler takes the call and its six registers. It finds its paths before the turn."""

    def __init__(
        self, resolver: Resolver, files: Files, names: Names, renames: Renames, turn: Turn
    ) -> None:
        self._turn = turn
        self._resolver = resolver
        self._files = files
        self._names = names
        self._renames = renames

    def table(self) -> dict[str, Handler]:
        at, entry, held, names = self._at, self._entry, self._held, self._names
        cwd, no_follow = AT_FDCWD, AT_SYMLINK_NOFOLLOW
        chmod, chown, times = self._chmod, self._chown, self._times
        set_xattr, remove_xattr = self._set_xattr, self._remove_xattr
        resumed = self._if_writable
        return {
            **Openat2(self._resolver, self._files, self._turn).table(),
            "openat": self._open,
            "open": lambda c, p, flags, mode, *_: self._open(c, cwd, p, flags, mode),
            "creat": lambda c, p, mode, *_: self._open(c, cwd, p, _CREAT, mode),
            "ioctl": self._chattr,
            "ftruncate": lambda c, fd, size, *_: self._overwrite(c, fd, size),
            "fallocate": lambda c, fd, _, start, *__: self._overwrite(c, fd, start),
            "fcntl": lambda c, fd, *_: self._overwrite(c, fd, 0),
            "pwritev2": lambda c, fd, *_: self._overwrite(c, fd, 0),
            "umask": umasks.changing,
            "truncate": lambda c, p, size, *_: self._files.truncate(c, at(c, cwd, p), size),
            "access": lambda c, p, mode, *_: self._access(c, cwd, p, mode),
            "faccessat": lambda c, d, p, mode, *_: self._access(c, d, p, mode),
            "faccessat2": self._access,
            "mkdir": lambda c, p, mode, *_: names.mkdir(c, entry(c, cwd, p), mode),
            "mkdirat": lambda c, d, p, mode, *_: names.mkdir(c, entry(c, d, p), mode),
            "mknod": lambda c, p, mode, *_: names.mknod(c, entry(c, cwd, p), mode),
            "mknodat": lambda c, d, p, mode, *_: names.mknod(c, entry(c, d, p), mode),
            "rmdir": lambda c, p, *_: names.rmdir(c, entry(c, cwd, p)),
            "unlink": lambda c, p, *_: names.unlink(c, entry(c, cwd, p)),
            "unlinkat": self._unlink,
            "rename": lambda c, old, new, *_: self._rename(c, cwd, old, cwd, new),
            "renameat": lambda c, d, old, e, new, *_: self._rename(c, d, old, e, new),
            "renameat2": self._rename,
            "link": lambda c, old, new, *_: self._link(c, cwd, old, cwd, new),
            "linkat": self._link,
            "symlink": lambda c, to, p, *_: names.symlink(c, c.text(to), entry(c, cwd, p)),
            "symlinkat": lambda c, to, d, p, *_: names.symlink(c, c.text(to), entry(c, d, p)),
            "chmod": lambda c, p, mode, *_: chmod(c, at(c, cwd, p), mode),
            "fchmod": self._fchmod,
            "fchmodat": lambda c, d, p, mode, *_: chmod(c, at(c, d, p), mode),
            "fchmodat2": lambda c, d, p, mode, flags, *_: chmod(c, at(c, d, p, flags), mode),
            "chown": lambda c, p, *ids: chown(c, at(c, cwd, p), *ids),
            "lchown": lambda c, p, *ids: chown(c, at(c, cwd, p, no_follow), *ids),
            "fchown": lambda c, fd, *ids: resumed(c, fd) or chown(c, held(c, fd), *ids),
            "fchownat": lambda c, d, p, uid, gid, flags, _: chown(c, at(c, d, p, flags), uid, gid),
            "utime": lambda c, p, when, *_: times(c, cwd, p, _from_utimbuf(c, when)),
            "utimes": lambda c, p, when, *_: times(c, cwd, p, _from_timevals(c, when)),
            "futimesat": lambda c, d, p, when, *_: times(c, d, p, _from_timevals(c, when)),
            "utimensat": self._utimensat,
            "setxattr": lambda c, p, *rest: set_xattr(c, at(c, cwd, p), *rest),
            "lsetxattr": lambda c, p, *rest: set_xattr(c, at(c, cwd, p, no_follow), *rest),
            "fsetxattr": lambda c, fd, *rest: set_xattr(c, held(c, fd), *rest),
            "removexattr": lambda c, p, name, *_: remove_xattr(c, at(c, cwd, p), name),
            "lremovexattr": lambda c, p, name, *_: remove_xattr(c, at(c, cwd, p, no_follow), name),
            "fremovexattr": lambda c, fd, name, *_: remove_xattr(c, held(c, fd), name),
        }

    def _at(self, call: Call, directory: int, address: int, flags: int = 0) -> Place:
        return self._in_turn(call, self._find(call, directory, address, flags))

    def _entry(self, call: Call, directory: int, address: int) -> Place:
        return self._in_turn(call, self._find_entry(call, directory, address))

    def _held(self, call: Call, descriptor: int) -> Place:
        return self._in_turn(call, self._resolver.opened(call, as_int(descriptor)))

    def _in_turn(self, call: Call, place: Place) -> Place:
        self._turn.take(call, place)
        return place

    def _find(self, call: Call, directory: int, address: int, flags: int) -> Place:
        if as_int(flags) & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW):
            fail(errno.EINVAL)
        text = call.text(address)
        if not text and flags & AT_EMPTY_PATH:
            return self._resolver.descriptor(call, as_int(directory))
        follow = not flags & AT_SYMLINK_NOFOLLOW or text.endswith("/")
        return self._resolver.path(call, as_int(directory), text, follow=follow)

    def _find_entry(self, call: Call, directory: int, address: int) -> Place:
        return self._resolver.entry(call, as_int(directory), call.text(address))

    def _open(self, call: Call, at: int, address: int, flags: int, mode: int, *_: int) -> Answer:
        text, creating = call.text(address), bool(flags & os.O_CREAT)
        if flags & _CREATING_PLAINLY == os.O_CREAT:
            path = self._resolver.as_spelled(call, as_int(at), text)
            if path and (handed := self._try_creating(call, path, flags, mode)):
                return handed
        follow = not flags & os.O_NOFOLLOW and flags & _CREATING_NEW != _CREATING_NEW
        if text.endswith("/"):
            if creating and not flags & os.O_PATH:
                self._resolver.require_parent(self._resolver.entry(call, as_int(at), text))
                fail(errno.EISDIR)
            follow = True
        place = self._resolver.path(call, as_int(at), text, follow=follow, creating=creating)
        return self._files.open(call, self._in_turn(call, place), flags, mode)

    def _try_creating(self, call: Call, path: str, flags: int, mode: int) -> Handed | None:
        had_turn = call.has_turn
        if not self._turn.take_unresolved(call, path):
            return None
        handed = self._files.try_creating(call, path, flags, mode)
        if not (handed or had_turn):
            self._turn.give_back(call)  # the name may be a link to anywhere
        return handed

    def _access(
        self, call: Call, at: int, address: int, mode: int, flags: int = 0, *_: int
    ) -> Answer:
        place = self._find(call, at, address, flags & ~_AT_EACCESS)
        self._turn.take(call, place, changes=False)
        return self._files.access(call, place, mode)

    def _unlink(self, call: Call, at: int, address: int, flags: int, *_: int) -> Answer:
        if as_int(flags) & ~AT_REMOVEDIR:
            fail(errno.EINVAL)
        remove = self._names.rmdir if flags & AT_REMOVEDIR else self._names.unlink
        return remove(call, self._entry(call, at, address))

    def _rename(
        self, call: Call, old_at: int, old: int, new_at: int, new: int, flags: int = 0, *_: int
    ) -> Answer:
        source = self._find_entry(call, old_at, old)
        self._resolver.require_parent(source)
        target = self._find_entry(call, new_at, new)
        self._turn.take(call, source, target)
        return self._renames.rename(call, source, target, as_int(flags))

    def _link(
        self, call: Call, old_at: int, old: int, new_at: int, new: int, flags: int = 0, *_: int
    ) -> Answer:
        following = 0 if flags & AT_SYMLINK_FOLLOW else AT_SYMLINK_NOFOLLOW
        source = self._find(call, old_at, old, flags & ~AT_SYMLINK_FOLLOW | following)
        if source.status is None:
            fail(errno.ENOENT)
        target = self._find_entry(call, new_at, new)
        self._turn.take(call, source, target)
        return self._names.link(call, source, target)

    def _if_writable(self, call: Call, descriptor: int) -> type[Resume] | None:
        """A descriptor on a writable mount is in scratch or was handed: the kernel can go on."""
        if not self._files.may_resume_adjusting:
            return None
        try:
            mount = os.statvfs(f"/proc/{call.tid}/fd/{descriptor}")
        except OSError:
            return None
        return None if mount.f_flag & os.ST_RDONLY else Resume

    def _overwrite(self, call: Call, descriptor: int, start: int) -> Answer:
        """Always resumed, since the descriptor is its own authority. A thread that swaps it
        meanwhile can only cost undo a copy, and undo checks the content that it relies on."""
        try:
            inode = cached_inode(f"/proc/{call.tid}/fd/{as_int(descriptor)}")
            if not self._files.minds_overwriting(inode):
                return Resume
            place = self._resolver.opened(call, as_int(descriptor))
        except OSError:
            return Resume  # it is not open for writing, and the kernel has its own word for that
        return self._files.overwrite(self._in_turn(call, place), start)

    def _chmod(self, call: Call, place: Place, mode: int) -> Answer:
        return self._files.chmod(call, place, mode & 0o7777)

    def _fchmod(self, call: Call, descriptor: int, mode: int, *_: int) -> Answer:
        resumed = None if mode & SET_ID else self._if_writable(call, descriptor)
        return resumed or self._chmod(call, self._held(call, descriptor), mode)

    def _utimensat(
        self, call: Call, at: int, address: int, when: int, flags: int, *_: int
    ) -> Answer:
        resumed = None if address else self._if_writable(call, at)
        return resumed or self._times(
            call, at, address, call.memory(when, 32) if when else None, flags
        )

    def _chattr(self, call: Call, descriptor: int, request: int, address: int, *_: int) -> Answer:
        if self._files.may_resume_adjusting:
            return Resume
        request &= 0xFFFFFFFF
        setting = call.memory(address, CHATTR_REQUESTS[request])
        return self._files.chattr(call, self._held(call, descriptor), request, setting)

    def _chown(self, call: Call, place: Place, uid: int, gid: int, *_: int) -> Answer:
        return self._files.adjust(call, place, lambda node: kernel.fchown(node, uid, gid))

    def _times(
        self, call: Call, at: int, address: int, when: bytes | None, flags: int = 0
    ) -> Answer:
        if not address and as_int(at) == AT_FDCWD:
            fail(errno.EFAULT)
        place = self._at(call, at, address, flags) if address else self._held(call, at)
        return self._files.adjust(call, place, lambda node: kernel.utimensat(node, when))

    def _set_xattr(
        self, call: Call, place: Place, name: int, value: int, size: int, flags: int, *_: int
    ) -> Answer:
        if size > _XATTR_SIZE_MAX:
            fail(errno.E2BIG)
        setting = call.text(name), call.memory(value, size), as_int(flags)
        if setting[0] == "system.posix_acl_access":
            # An ACL sets the mode too. The owner's entry comes first.
            owner = int.from_bytes(setting[1][6:8], "little") if size > 4 else 0o7
            self._files.check_mode(call, place, owner << 6)
        return self._files.adjust(
            call, place, lambda node: os.setxattr(reopening_path(node), *setting)
        )

    def _remove_xattr(self, call: Call, place: Place, name: int) -> Answer:
        text = call.text(name)
        return self._files.adjust(
            call, place, lambda node: os.removexattr(reopening_path(node), text)
        )


def _from_utimbuf(call: Call, address: int) -> bytes | None:
    if not address:
        return None
    accessed, modified = struct.unpack("2q", call.memory(address, 16))
    return struct.pack("4q", accessed, 0, modified, 0)


def _from_timevals(call: Call, address: int) -> bytes | None:
    if not address:
        return None
    accessed, accessed_us, modified, modified_us = struct.unpack("4q", call.memory(address, 32))
    if not (0 <= accessed_us < 10**6 and 0 <= modified_us < 10**6):
        fail(errno.EINVAL)
    return struct.pack("4q", accessed, accessed_us * 1000, modified, modified_us * 1000)
