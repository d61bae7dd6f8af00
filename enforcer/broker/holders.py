"""Ends the processes that still hold a file which the run may no longer write."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Callable, Iterator

from enforcer.broker.layout import Layout
from enforcer.errors import EnforcerError

Wanted = Callable[[str, tuple[int, int]], bool]  # given a file's path and its inode

_STOP_SECONDS = 5
_SWITCHES = re.compile(rb"^\w+_ctxt_switches:\s*(\d+)", re.MULTILINE)
_IN_FLIGHT = re.compile(rb"^scm_fds:\s*[1-9]", re.MULTILINE)


def end(layout: Layout, wanted: Wanted) -> int:
    """Returns how many were killed. All stand still meanwhile, so that none can pass it on."""
    proc = os.open("proc", os.O_RDONLY | os.O_DIRECTORY, dir_fd=layout.view)
    base = f"/proc/self/fd/{proc}"
    paused: set[str] = set()
    killed: set[str] = set()
    searched = None
    try:
        deadline = time.monotonic() + _STOP_SECONDS
        # A timer's SIGCONT can wake a process, so a search counts only if none ran during it.
        while (moving := _moving(base)) or searched != _switches(base):
            if time.monotonic() > deadline:
                raise EnforcerError("the run was ended, as it would not pause for a revocation")
            # Parents first, and last to go on, or they would take the pause for a Ctrl-Z.
            for pid in sorted(moving, key=int):
                _signal(f"{base}/{pid}", signal.SIGSTOP)
            paused |= moving
            if not moving:
                searched = _switches(base)
                for pid in _processes(base):
                    if pid != "1" and _holds(f"{base}/{pid}", wanted):
                        _signal(f"{base}/{pid}", signal.SIGKILL)
                        killed.add(pid)
        for pid in sorted(paused, key=int, reverse=True):
            _signal(f"{base}/{pid}", signal.SIGCONT)
        return len(killed)
    finally:
        os.close(proc)


def _processes(base: str) -> list[str]:
    return [name for name in os.listdir(base) if name.isdigit()]


def _signal(process: str, number: int) -> None:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        descriptor = os.open(process, os.O_RDONLY)
        try:
            signal.pidfd_send_signal(descriptor, number)
        finally:
            os.close(descriptor)


def _entries(directory: str) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        yield from (f"{directory}/{name}" for name in os.listdir(directory))


def _read(path: str) -> bytes:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError), open(path, "rb") as file:
        return file.read()
    return b""


def _moving(base: str) -> set[str]:
    return {pid for pid in _processes(base) if _is_moving(f"{base}/{pid}")}


def _switches(base: str) -> dict[str, list[bytes]]:
    """How often each thread has left the processor."""
    tasks = (task for pid in _processes(base) for task in _entries(f"{base}/{pid}/task"))
    return {task: _SWITCHES.findall(_read(f"{task}/status")) for task in tasks}


def _is_moving(process: str) -> bool:
    for task in _entries(f"{process}/task"):
        state = _read(f"{task}/stat").rpartition(b") ")[2][:1]
        # A vfork parent sleeps in state D until its child, which we stopped, goes on.
        if state in (b"R", b"S") or (state == b"D" and not _stop_is_pending(task)):
            return True
    return False


def _stop_is_pending(task: str) -> bool:
    pending = re.search(rb"^ShdPnd:\s*(\w+)", _read(f"{task}/status"), re.MULTILINE)
    others_stopped = any(b") T " in _read(f"{t}/stat") for t in _entries(os.path.dirname(task)))
    return others_stopped or not pending or bool(int(pending[1], 16) >> (signal.SIGSTOP - 1) & 1)


def _holds(process: str, wanted: Wanted) -> bool:
    try:
        return any(_task_holds(task, wanted) for task in _entries(f"{process}/task"))
    except PermissionError:
        # A zombie holds nothing. Any other process that we cannot look into might.
        return b") Z " not in _read(f"{process}/stat") or len(os.listdir(f"{process}/task")) > 1


def _task_holds(task: str, wanted: Wanted) -> bool:
    for link in (f"{task}/exe", *_entries(f"{task}/fd")):
        with contextlib.suppress(FileNotFoundError):
            path, status = os.readlink(link), os.stat(link)
            if path.startswith("socket:"):
                # A descriptor in a socket's queue could be anything.
                if _IN_FLIGHT.search(_read(f"{task}/fdinfo/{os.path.basename(link)}")):
                    return True
            elif wanted(path, (status.st_dev, status.st_ino)) and not _is_read_only(link):
                return True
    for line in _read(f"{task}/maps").split(b"\n"):
        _, access, _, device, number, name = [*line.split(maxsplit=5), *[b""] * 6][:6]
        if access.endswith(b"s"):
            inode = os.makedev(*(int(part, 16) for part in device.split(b":"))), int(number)
            if wanted(os.fsdecode(name).replace("\\012", "\n"), inode):
                return True
    return False


def _is_read_only(link: str) -> bool:
    return bool(os.statvfs(link).f_flag & os.ST_RDONLY)
