"""Tells from /proc what one of the run's own processes is waiting for.

It touches none of the files that it names.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from enforcer.kernel.files import AT_FDCWD
from enforcer.kernel.process import MemoryReader
from enforcer.seccomp.filters import number_of
from enforcer.text import quoted

_PATH_MAX = 4096
_MAX_NAMED = 3
_MAX_PROCESSES = 16
_SAMPLES = 50
_CPUCLOCK_SCHED = 2
_OWN_DESCRIPTOR = re.compile(r"/proc/self/fd/(\d+)")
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


def processor_time(pid: int) -> int:
    """In nanoseconds, with its children's. While that grows, the process is not stuck."""
    total = 0
    for each in _family(pid):
        with contextlib.suppress(OSError):
            total += time.clock_gettime_ns(~each << 3 | _CPUCLOCK_SCHED)
    return total


def obstacle(pid: int) -> str | None:
    """What it, or a child, waits for: words to follow "waits for"."""
    found: dict[str, None] = {}
    for each in _family(pid):
        for task in _tasks(each):
            with contextlib.suppress(OSError, ValueError):  # it has moved on
                if what := _obstacle(each, task):
                    found[what] = None
    return ", and ".join(list(found)[:_MAX_NAMED]) or None


def directory_in_hand(pid: int) -> str | None:
    """Where a process that searches a tree has got to."""
    for _ in range(_SAMPLES):
        with contextlib.suppress(OSError):
            for number in sorted(os.listdir(f"/proc/{pid}/fd"), key=int, reverse=True):
                flags = Path(f"/proc/{pid}/fdinfo/{number}").read_text().split()[3]
                if int(flags, 8) & (os.O_DIRECTORY | os.O_PATH) == os.O_DIRECTORY:
                    return os.readlink(f"/proc/{pid}/fd/{number}")
    return None


def _family(pid: int) -> list[int]:
    family = [pid]
    for member in family:
        for task in _tasks(member):
            with contextlib.suppress(OSError):
                family += map(int, (task / "children").read_text().split())
        del family[_MAX_PROCESSES:]
    return family


def _tasks(pid: int) -> Iterator[Path]:
    with contextlib.suppress(OSError):
        yield from list(Path(f"/proc/{pid}/task").iterdir())


def _obstacle(pid: int, task: Path) -> str | None:
    if (task / "stat").read_bytes().rpartition(b") ")[2][:1] in (b"T", b"t"):
        return f"process {pid}, which is stopped"
    number, first, second, *_ = (int(word, 0) for word in (task / "syscall").read_text().split())
    descriptor = (first & 0x7FFFFFFF) - (first & 0x80000000)
    match _kinds().get(number):
        case "path":
            path = _joined(task, AT_FDCWD, _text(task, first))
        case "at":
            path = _joined(task, descriptor, _text(task, second) if second else "")
        case "descriptor":
            path = os.readlink(task / f"fd/{descriptor}")
        case "lock":
            holder = _lock_holder(pid)
            held = f", which process {holder} holds" if holder else ""
            return f"a lock on {quoted(os.readlink(task / f'fd/{descriptor}'))}{held}"
        case _:
            return None
    is_file = path.startswith("/") and not path.startswith(("/proc/", "/dev/pts/"))
    return f"{quoted(path)} to answer" if is_file else None


def _joined(task: Path, directory: int, text: str) -> str:
    if own := _OWN_DESCRIPTOR.match(text):
        directory, text = int(own[1]), text[own.end() :].lstrip("/")
    base = os.readlink(task / ("cwd" if directory == AT_FDCWD else f"fd/{directory}"))
    return os.path.normpath(os.path.join(base, text))


def _text(task: Path, address: int) -> str:
    data = MemoryReader(_PATH_MAX).read(int(task.name), address, _PATH_MAX)
    return os.fsdecode(data.partition(b"\0")[0])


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


@cache
def _kinds() -> dict[int | None, str]:
    return {number_of(name): kind for kind, names in _CALLS.items() for name in names.split()}
