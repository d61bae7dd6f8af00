"""Emulates openat2. Its flags are behind a pointer, so it never continues, even for reading.

Where the broker cannot give what the kernel would, the answer is ENOSYS. The program then takes its
fallback for an old kernel, or fails with a clear error.
"""

import errno
import mmap
import os
import resource
import select
import stat
from collections.abc import Callable

from enforcer.kernel import file_calls, files
from enforcer.kernel.files import OPEN_HOW, reopening_path
from enforcer.user.broker.change_lock import ChangeLock
from enforcer.user.broker.file_ops import FileOps
from enforcer.user.broker.openat2_walk import PathWalk, WalkResult, path_of
from enforcer.user.broker.resolve import PathResolver, ResolvedPath
from enforcer.user.broker.trapped_call import AddFd, Answer, Call, Continue, as_int, fail
from enforcer.user.lib.guard.postponed import Postponed

# As of Linux 6.1. A newer bit gets EINVAL, as it does there.
_KNOWN_FLAGS = 0o37777703
_KNOWN_RESOLVE = 0x3F
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_CREATING_NEW = os.O_CREAT | os.O_EXCL
_RLIMIT_LOCKS = 10


class Openat2:
    def __init__(self, resolver: PathResolver, file_ops: FileOps, lock: ChangeLock) -> None:
        self._resolver = resolver
        self._file_ops = file_ops
        self._lock = lock
        self._awaiting_writer: dict[int, AddFd] = {}  # by call

    def table(self) -> dict[str, Callable[..., Answer]]:
        return {"openat2": self._open, "landlock_restrict_self": _mark_landlocked}

    def _open(self, call: Call, at: int, address: int, how: int, size: int, *_: int) -> Answer:
        if reader := self._awaiting_writer.pop(call.id, None):
            return self._await_writer(call, reader)
        flags, mode, resolve = _read_how(call, how, size)
        # ADDFD takes no O_PATH descriptor. A directory that is open for reading does the same
        # jobs. A file does not: closing it would drop the caller's locks.
        if _is_landlocked(call) or flags & (os.O_PATH | os.O_DIRECTORY) == os.O_PATH:
            fail(errno.ENOSYS)
        text, creating = call.read_string(address), bool(flags & os.O_CREAT)
        follow = not flags & os.O_NOFOLLOW and flags & _CREATING_NEW != _CREATING_NEW
        found = PathWalk(call, resolve).find(as_int(at), text, follow=follow, creating=creating)
        if found.missing and (not creating or not {".", ".."}.isdisjoint(found.missing)):
            fail(errno.ENOENT)
        if flags & _WRITING:
            return self._as_open_does(call, self._resolve(call, found), flags, mode)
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
