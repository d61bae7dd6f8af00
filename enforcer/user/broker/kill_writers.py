"""Kills the processes that still have a file open which the run may no longer write.

It reads the sandbox's own /proc by hand. psutil can be pointed there only by a global setting,
stats each open file, which blocks on a hung mount, and does not report pending signals.
"""

import contextlib
import os
import re
import signal
import time
from collections.abc import Callable, Iterator

from enforcer.errors import EnforcerError
from enforcer.kernel.files import reopening_path
from enforcer.kernel.filesystems import mount_id
from enforcer.kernel.mountinfo import mounts_of
from enforcer.kernel.process import pidfd_send_signal
from enforcer.kernel.statx import cached_inode
from enforcer.protocol.messages import MAX_UNFINISHED
from enforcer.user.broker.inodes import is_written_by
from enforcer.user.broker.layout import Layout, Zone
from enforcer.user.broker.monitor_client import MonitorClient

FileFilter = Callable[[str, tuple[int, int]], bool]  # given a file's path and its inode

_STOP_SECONDS = 3
_DYING_SECONDS = 0.5
_MAX_SEARCHES = 3
_SWITCHES = re.compile(rb"^\w+_ctxt_switches:\s*(\d+)", re.MULTILINE)
_FLAGS = re.compile(rb"^flags:\s*(\d+)", re.MULTILINE)
_PENDING = re.compile(rb"^(?:Sig|Shd)Pnd:\s*(\w+)", re.MULTILINE)
_IN_FLIGHT = re.compile(rb"^scm_fds:\s*[1-9]", re.MULTILINE)


def kill_matching(layout: Layout, wanted: FileFilter) -> int:
    """Kills each process that has a matching file open, and returns how many.

    The whole sandbox is stopped meanwhile, so that no process can pass the descriptor on.
    """
    base = _proc(layout)
    paused: set[str] = set()
    killed: set[str] = set()
    searched = None
    deadline = time.monotonic() + _STOP_SECONDS
    # A timer's SIGCONT can wake a process, so a search counts only if none ran during it.
    while (unstopped := _unstopped(base)) or searched != _context_switches(base):
        if time.monotonic() > deadline:
            raise EnforcerError("it would not pause for a revocation")
        # Stop parents first and continue them last, or they would take the pause for a Ctrl-Z.
        for pid in sorted(unstopped, key=int):
            _signal(f"{base}/{pid}", signal.SIGSTOP)
        paused |= unstopped
        if not unstopped:
            searched, read_only = _context_switches(base), _read_only_mounts(base)
            for pid in _processes(base):
                if pid != "1" and _process_has_open(f"{base}/{pid}", wanted, read_only):
                    _signal(f"{base}/{pid}", signal.SIGKILL)
                    killed.add(pid)
    for pid in sorted(paused, key=int, reverse=True):
        _signal(f"{base}/{pid}", signal.SIGCONT)
    return len(killed)


def is_writing(layout: Layout, inode: tuple[int, int]) -> bool:
    """Whether a process has it open for writing.

    A descriptor that is being passed on can be missed.
    """
    for pid in _processes(base := _proc(layout)):
        with contextlib.suppress(OSError):
            if is_written_by(f"{base}/{pid}", inode):
                return True
    return False


def is_closed_by_all(layout: Layout, inode: tuple[int, int]) -> bool:
    """Whether it is certain that no process has it open.

    Nothing is paused, so a search counts only if no process ran during it.
    """
    if is_writing(layout, inode):  # the usual answer, and much quicker
        return False
    base = _proc(layout)
    read_only = _read_only_mounts(base)
    for _ in range(_MAX_SEARCHES):
        before = _context_switches(base)
        processes = (f"{base}/{pid}" for pid in _processes(base) if pid != "1")
        if any(
            _process_has_open(each, lambda _, other: other == inode, read_only)
            for each in processes
        ):
            return False
        if all(_state(task) != b"R" for task in before) and before == _context_switches(base):
            return True
    return False


def are_all_stuck(layout: Layout) -> bool:
    """After a sandbox is killed: whether none of its processes is making progress towards exit."""
    before = _context_switches(base := _proc(layout))
    time.sleep(_DYING_SECONDS)
    return before == _context_switches(base) and all(_state(task) != b"R" for task in before)


def report_unfinished(layout: Layout, monitor: MonitorClient) -> list[str]:
    """A kill does not stop a write that waits in the kernel. Returns the files that may get one."""
    deadline = time.monotonic() + _DYING_SECONDS
    while (paths := _files_of_dying_tasks(layout)) and time.monotonic() < deadline:
        time.sleep(0.01)
    for path in paths:
        reason = "its writer was killed while stuck in the kernel, so one more write may land"
        monitor.report("cut-off", path, reason=reason)
    return paths


def _files_of_dying_tasks(layout: Layout) -> list[str]:
    paths: set[str] = set()
    for task in _tasks(_proc(layout)):
        if _is_pending(task, signal.SIGKILL) and _state(task) != b"R":
            with contextlib.suppress(PermissionError, FileNotFoundError, ProcessLookupError):
                paths.update(map(os.readlink, filter(_is_for_writing, _entries(f"{task}/fd"))))
    return sorted(path for path in paths if layout.zone(path) is Zone.HOST)[:MAX_UNFINISHED]


def _proc(layout: Layout) -> str:
    return f"{reopening_path(layout.view)}/proc"


def _tasks(base: str) -> Iterator[str]:
    return (task for pid in _processes(base) for task in _entries(f"{base}/{pid}/task"))


def _state(task: str) -> bytes:
    return _read(f"{task}/stat").rpartition(b") ")[2][:1]


def _is_pending(task: str, number: int) -> bool:
    """True also for a task that is gone."""
    masks = _PENDING.findall(_read(f"{task}/status"))
    return not masks or any(int(mask, 16) >> (number - 1) & 1 for mask in masks)


def _processes(base: str) -> list[str]:
    return [name for name in os.listdir(base) if name.isdigit()]


def _signal(process: str, number: int) -> None:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        descriptor = os.open(process, os.O_RDONLY)
        try:
            pidfd_send_signal(descriptor, number)
        finally:
            os.close(descriptor)


def _entries(directory: str) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        yield from (f"{directory}/{name}" for name in os.listdir(directory))


def _read(path: str) -> bytes:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError), open(path, "rb") as file:
        return file.read()
    return b""


def _unstopped(base: str) -> set[str]:
    return {pid for pid in _processes(base) if _is_unstopped(f"{base}/{pid}")}


def _context_switches(base: str) -> dict[str, list[bytes]]:
    """How often each thread has left the processor."""
    return {task: _SWITCHES.findall(_read(f"{task}/status")) for task in _tasks(base)}


def _is_unstopped(process: str) -> bool:
    for task in _entries(f"{process}/task"):
        state = _state(task)
        # A vfork parent sleeps in state D until its child, which we stopped, goes on.
        if state in (b"R", b"S") or (state == b"D" and not _stop_is_pending(task)):
            return True
    return False


def _stop_is_pending(task: str) -> bool:
    others_stopped = any(_state(other) == b"T" for other in _entries(os.path.dirname(task)))
    return others_stopped or _is_pending(task, signal.SIGSTOP)


def _process_has_open(process: str, wanted: FileFilter, read_only: set[int]) -> bool:
    try:
        return any(_task_has_open(task, wanted, read_only) for task in _entries(f"{process}/task"))
    except PermissionError:
        # A zombie holds nothing. Any other process that we cannot look into might.
        return b") Z " not in _read(f"{process}/stat") or len(os.listdir(f"{process}/task")) > 1


def _task_has_open(task: str, wanted: FileFilter, read_only: set[int]) -> bool:
    """Does not contact the files' own file systems, any of which may have stopped responding."""
    for link in (f"{task}/exe", *_entries(f"{task}/fd")):
        with contextlib.suppress(FileNotFoundError):
            if (path := os.readlink(link)).startswith("socket:"):
                # A descriptor in a socket's queue could be anything.
                if _IN_FLIGHT.search(_fdinfo(link)):
                    return True
            elif wanted(path, cached_inode(link)) and not _is_read_only(link, read_only):
                return True
    for line in _read(f"{task}/maps").split(b"\n"):
        _, access, _, device, number, name = [*line.split(maxsplit=5), *[b""] * 6][:6]
        if access.endswith(b"s"):
            inode = os.makedev(*(int(part, 16) for part in device.split(b":"))), int(number)
            if wanted(os.fsdecode(name).replace("\\012", "\n"), inode):
                return True
    return False


def _read_only_mounts(base: str) -> set[int]:
    try:
        return {mount.id for mount in mounts_of(f"{base}/1") if mount.is_read_only}
    except OSError:
        return set()  # init is gone


def _is_read_only(link: str, read_only: set[int]) -> bool:
    node = os.open(link, os.O_PATH)
    try:
        if mount_id(node) in read_only:
            return True
        # A mount that has been taken out of the view is not listed.
        return not _is_for_writing(link) and bool(os.fstatvfs(node).f_flag & os.ST_RDONLY)
    finally:
        os.close(node)


def _is_for_writing(link: str) -> bool:
    flags = _FLAGS.search(_fdinfo(link)) if not link.endswith("/exe") else None
    return flags is not None and int(flags[1], 8) & os.O_ACCMODE != os.O_RDONLY


def _fdinfo(link: str) -> bytes:
    task, _, number = link.rpartition("/fd/")
    return _read(f"{task}/fdinfo/{number}")
