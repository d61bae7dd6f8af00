"""Tells what one of the run's own processes is waiting for. It touches none of those files."""

import contextlib
import signal
import time
from pathlib import Path
from typing import cast

from enforcer.kernel.procfs import family_threads
from enforcer.protocol.launcher import Blocked
from enforcer.protocol.wire import ChannelClosed
from enforcer.seccomp.filters import number_of
from enforcer.service.monitor.launcher_client import Launcher
from enforcer.text import quoted

_MAX_NAMED = 3
_CPUCLOCK_SCHED = 2
_PEEK_SECONDS = 0.5
# How each call's first arguments name its file.
_CALLS = {
    "path": """open stat lstat access readlink statfs chdir execve mkdir rmdir unlink rename chmod
        truncate getxattr lgetxattr listxattr llistxattr setxattr removexattr""",
    "at": """openat openat2 newfstatat statx faccessat faccessat2 readlinkat mkdirat mknodat
        unlinkat renameat renameat2 linkat fchmodat fchownat utimensat open_tree""",
    "descriptor": """read pread64 write pwrite64 getdents64 fstat fstatfs fsync fdatasync ftruncate
        fallocate fchmod fchown flistxattr fsetxattr copy_file_range sendfile""",
    "lock": "flock",
}


def file_calls() -> dict[int, str]:
    kinds = {number_of(name): kind for kind, names in _CALLS.items() for name in names.split()}
    return {number: kind for number, kind in kinds.items() if number is not None}


def processor_time(pid: int) -> int:
    """In nanoseconds, with its children's. While that grows, the process is not stuck."""
    total = 0
    for each in {pid, *(member for member, _ in family_threads(pid))}:
        with contextlib.suppress(OSError):
            total += time.clock_gettime_ns(~each << 3 | _CPUCLOCK_SCHED)
    return total


def obstacle(launcher: Launcher, pid: int) -> str | None:
    """What it, or a child, waits for: words to follow "waits for"."""
    stopped = {member for member, task in family_threads(pid) if _is_stopped(task)}
    found = [f"process {member}, which is stopped" for member in sorted(stopped)]
    for blocked in _peek(launcher, pid, seeks_directory=False):
        path = blocked["path"]
        if blocked["pid"] in stopped:
            continue
        if blocked["is_lock"]:
            holder = _lock_holder(blocked["pid"])
            held = f", which process {holder} holds" if holder else ""
            found.append(f"a lock on {quoted(path)}{held}")
        elif path.startswith("/") and not path.startswith(("/proc/", "/dev/pts/")):
            found.append(f"{quoted(path)} to answer")
    return ", and ".join(list(dict.fromkeys(found))[:_MAX_NAMED]) or None


def while_waiting(launcher: Launcher, pid: int) -> str:
    found = obstacle(launcher, pid)
    return f" while waiting for {found}" if found else ""


def open_directory(launcher: Launcher, pid: int) -> str | None:
    """Where a process that searches a tree has got to."""
    return next((each["path"] for each in _peek(launcher, pid, seeks_directory=True)), None)


def _peek(launcher: Launcher, pid: int, *, seeks_directory: bool) -> list[Blocked]:
    found: list[Blocked] = []
    with contextlib.suppress(OSError):
        helper, channel = launcher.start("peek", pid, int(seeks_directory))
        with channel.socket, contextlib.suppress(ChannelClosed):
            channel.socket.settimeout(_PEEK_SECONDS)
            while "path" in (message := channel.receive()):
                found.append(cast(Blocked, message))
        launcher.tell("signal", helper, signal.SIGKILL)
    return found


def _is_stopped(task: Path) -> bool:
    with contextlib.suppress(OSError):
        return (task / "stat").read_bytes().rpartition(b") ")[2][:1] in (b"T", b"t")
    return False


def _lock_holder(waiter: int) -> str | None:
    """Each lock is listed with those who wait for it below."""
    holder = None
    for line in Path("/proc/locks").read_text().splitlines():
        pid = line.split()[-4]
        if "->" not in line:
            holder = pid
        elif pid == str(waiter):
            return holder
    return None
