"""Answers openat2, whose flags are behind a pointer and can change after we have read them.

A call that writes is made by the broker, as any open is. One that does not continues in the kernel,
but only where Landlock forbids the sandbox's own opens to write. Changed flags then gain at most an
empty file in scratch, much as a changed path does for mkdir.

Without Landlock, the broker opens for reading too. Where it cannot give what the kernel would, the
answer is ENOSYS. The program then takes its fallback for an old kernel, or fails clearly.
"""

import contextlib
import errno
import mmap
import os
import resource
import select
import stat
from collections.abc import Callable

from enforcer.kernel import file_calls, files
from enforcer.kernel.file_calls import RESOLVE_NO_XDEV
from enforcer.kernel.files import OPEN_HOW, reopening_path
from enforcer.user.broker.change_lock import ChangeLock
from enforcer.user.broker.file_ops import FileOps
from enforcer.user.broker.openat2_walk import PathWalk, WalkResult, path_of
from enforcer.user.broker.resolve import PathResolver, ResolvedPath
from enforcer.user.broker.trapped_call import AddFd, Answer, Call, Continue, as_int, fail
from enforcer.user.lib.guard.postponed import Postponed

# Newer kernels have these two: a flag that accepts only a regular file, and its error.
_OPENAT2_REGULAR, _EFTYPE = 1 << 32, 134
# A bit that is newer still gets EINVAL, as it does on an older kernel.
_KNOWN_FLAGS = 0o37777703 | _OPENAT2_REGULAR
_KNOWN_RESOLVE = 0x3F
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_RLIMIT_LOCKS = 10


class Openat2:
    def __init__(
        self, resolver: PathResolver, file_ops: FileOps, lock: ChangeLock, may_continue: bool
    ) -> None:
        self._may_continue = may_continue
        self._resolver = resolver
        self._file_ops = file_ops
        self._lock = lock
        self._awaiting_writer: dict[int, AddFd] = {}  # by call

    def table(self) -> dict[str, Callable[..., Answer]]:
        return {"openat2": self._open, "landlock_restrict_self": _mark_landlocked}

    def _open(self, call: Call, at: int, address: int, how: int, size: int, *_: int) -> Answer:
        if reader := self._awaiting_writer.pop(call.id, None):
            return self._await_writer(call, reader)
        is_sized = OPEN_HOW.size <= size <= mmap.PAGESIZE
        if self._may_continue and is_sized and _suits_the_kernel(call, at, address, how):
            return Continue
        flags, mode, resolve = _read_how(call, how, size)
        if _is_landlocked(call):
            fail(errno.ENOSYS)
        found = PathWalk(call, resolve).find(as_int(at), call.read_string(address), flags)
        if found.missing and not (flags & os.O_CREAT and {".", ".."}.isdisjoint(found.missing)):
            fail(errno.ENOENT)
        if flags & _OPENAT2_REGULAR and not found.missing:
            _require_regular(found.node, flags)
        flags &= ~_OPENAT2_REGULAR
        if flags & _WRITING:
            return self._as_open_does(call, self._resolve(call, found), flags, mode)
        # ADDFD takes no O_PATH descriptor. A directory that is open for reading does the same
        # jobs. A file does not: closing it would drop the caller's locks.
        if flags & (os.O_PATH | os.O_DIRECTORY) == os.O_PATH:
            fail(errno.ENOSYS)
        return self._read(call, found.node, flags)

    def _as_open_does(self, call: Call, resolved: ResolvedPath, flags: int, mode: int) -> Answer:
        self._lock.acquire(call, resolved)
        answer = self._file_ops.open(call, resolved, flags & ~os.O_PATH, mode)
        return fail(errno.ENOSYS) if answer is Continue else answer

    def _resolve(self, call: Call, found: WalkResult) -> ResolvedPath:
        if found.by_magic_link:
            return self._resolver.from_node(call, found.node)
        path = path_of(found.node)
        if path.endswith(" (deleted)") and not os.fstat(found.node).st_nlink:
            fail(errno.ENOENT)
        return self._resolver.canonical(call, os.path.join(path, *found.missing))

    def _read(self, call: Call, node: int, flags: int) -> Answer:
        status = os.fstat(node)
        if stat.S_ISCHR(status.st_mode):
            # /dev/tty must be the caller's terminal.
            return self._as_open_does(call, ResolvedPath(path_of(node), node, status), flags, 0)
        waits, kept = not flags & os.O_NONBLOCK, flags & ~(os.O_PATH | os.O_NOFOLLOW)
        try:
            descriptor = os.open(reopening_path(node), kept | os.O_NONBLOCK)
        except PermissionError:
            if flags & os.O_PATH:
                fail(errno.ENOSYS)
            raise
        except BlockingIOError:
            if not waits:
                raise
            call.yield_to_signals()
            raise Postponed from None  # a file lease is being broken
        if waits:
            os.set_blocking(descriptor, True)
        reply = AddFd(descriptor, bool(flags & os.O_CLOEXEC))
        if waits and stat.S_ISFIFO(status.st_mode) and not path_of(node).startswith("pipe:"):
            return self._await_writer(call, reply)
        return reply

    def _await_writer(self, call: Call, reader: AddFd) -> Answer:
        """Postpones the call until the FIFO has a writer.

        It stays open, since writers wait for a reader.
        """
        try:
            call.require_waiting()
            if _has_had_writer(reader.descriptor):
                return reader
            call.yield_to_signals()
        except OSError:
            os.close(reader.descriptor)
            raise
        self._awaiting_writer[call.id] = reader
        raise Postponed


def _suits_the_kernel(call: Call, at: int, address: int, how: int) -> bool:
    """Whether the kernel would give the call, in the view, what it gives on the host."""
    flags, _, resolve = OPEN_HOW.unpack(call.read_memory(how, OPEN_HOW.size))
    if flags & _WRITING:
        return False
    if not resolve & RESOLVE_NO_XDEV:
        return True
    walk = PathWalk(call, resolve)
    with contextlib.suppress(OSError):  # the kernel will meet the same
        walk.find(as_int(at), call.read_string(address), flags)
    return not walk.has_met_other_mounts


def _read_how(call: Call, address: int, size: int) -> tuple[int, int, int]:
    if size < OPEN_HOW.size:
        fail(errno.EINVAL)
    if size > mmap.PAGESIZE:
        fail(errno.E2BIG)
    how = call.read_memory(address, size)
    if any(how[OPEN_HOW.size :]):
        fail(errno.E2BIG)
    flags, mode, resolve = OPEN_HOW.unpack_from(how)
    if flags & ~_KNOWN_FLAGS or resolve & ~_KNOWN_RESOLVE:
        fail(errno.EINVAL)
    try:
        # The kernel validates the flags before it finds that -1 is no directory.
        files.openat2(-1, ".", flags, mode, resolve)
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
    return flags, mode, resolve


def _require_regular(node: int, flags: int) -> None:
    """The errors of O_CREAT come first, and the open itself gives those."""
    kind = os.fstat(node).st_mode
    fails_anyway = flags & os.O_CREAT and (flags & os.O_EXCL or stat.S_ISDIR(kind))
    if not (stat.S_ISREG(kind) or fails_anyway):
        fail(_EFTYPE)


def _has_had_writer(fifo: int) -> bool:
    poller = select.poll()
    poller.register(fifo, select.POLLIN)
    return bool(poller.poll(0)) or file_calls.has_writer_or_data(fifo)


def _mark_landlocked(call: Call, *_: int) -> Answer:
    """Marks a caller that uses Landlock, since the broker's opens would bypass its rules.

    The mark is an rlimit that Linux no longer uses. Like those rules, it is inherited and cannot be
    lifted.
    """
    call.require_waiting()
    resource.prlimit(call.tid, _RLIMIT_LOCKS, (0, 0))
    return Continue


def _is_landlocked(call: Call) -> bool:
    return resource.prlimit(call.tid, _RLIMIT_LOCKS)[1] == 0
