"""Ends the processes that go on filling a full cache through a file that they already had open.

No ordinary file system can make such a write fail. One that only keeps a file open is left alone.
Not through psutil, which stats every open file, and so would block on a hung mount.
"""

import contextlib
import os
import signal
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from enforcer import clock
from enforcer.kernel.files import reopening_path
from enforcer.kernel.process import pidfd_send_signal
from enforcer.paths import is_within

SLACK = 1 << 20  # what open files may still grow by, together
_FIRST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.25
_BLOCK = 512
# What we cannot measure counts as growing this many bytes a second, so it has a tenth of one.
_ASSUMED_RATE = 10 * SLACK


class _OpenFile(NamedTuple):
    path: str
    size: int
    holders: set[str]


def end_growing(sandbox_proc: int, caches: Sequence[str]) -> Iterator[str]:
    """Yields each file whose writers it kills, for ever."""
    proc = reopening_path(sandbox_proc)
    first_sizes: dict[int | str, int] = {}
    pause = _FIRST_PAUSE_SECONDS
    while True:
        began, files = clock.now(), _open_files(proc, caches)
        first_sizes = {inode: first_sizes.get(inode, file.size) for inode, file in files.items()}
        growth = {inode: max(file.size - first_sizes[inode], 0) for inode, file in files.items()}
        excess = sum(growth.values()) - SLACK
        for inode in sorted(growth, key=growth.__getitem__, reverse=True):
            if excess <= 0:
                break
            yield files[inode].path  # first, since the run may end with its writer
            for process in files[inode].holders:
                _kill(process)
            excess -= growth[inode]
            del first_sizes[inode]
        time.sleep(max(pause, clock.now() - began))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _open_files(proc: str, caches: Sequence[str]) -> dict[int | str, _OpenFile]:
    """By inode, those that are open or mapped for writing. By process, what cannot be measured."""
    files: dict[int | str, _OpenFile] = {}
    assumed = int(clock.now() * _ASSUMED_RATE)
    # Not init, which is ours.
    for process in (
        f"{proc}/{name}" for name in os.listdir(proc) if name.isdigit() and name != "1"
    ):
        try:
            links = _links(process)
        except PermissionError:  # it runs a program that its user may not read
            files[process] = _OpenFile(caches[0], assumed, {process})
            continue
        for link in links:
            with contextlib.suppress(OSError):  # it was closed meanwhile
                # Only then is the file itself touched, which elsewhere could be on a hung mount.
                path = os.readlink(link)
                is_cached = any(is_within(path, cache) for cache in caches)
                if not (is_cached and os.lstat(link).st_mode & stat.S_IWUSR):
                    continue
                # It takes a capability to follow a link in map_files.
                is_mapped = "/map_files/" in link
                if is_mapped and path.endswith(" (deleted)"):
                    files[process] = _OpenFile(path, assumed, {process})
                    continue
                status = os.stat(
                    f"{link.partition('/map_files/')[0]}/root{path}" if is_mapped else link
                )
                file = _OpenFile(path, status.st_blocks * _BLOCK, set())
                files.setdefault(status.st_ino, file).holders.add(process)
    return files


def _links(process: str) -> list[str]:
    """Those of its first live thread, since a leader that has exited shows none."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has exited
        for thread in os.listdir(f"{process}/task"):
            view = f"{os.path.dirname(process)}/{thread}"
            if Path(view, "stat").read_bytes().rpartition(b") ")[2][:1] != b"Z":
                folders = (f"{view}/fd", f"{view}/map_files")
                return [f"{folder}/{name}" for folder in folders for name in os.listdir(folder)]
    return []


def _kill(process: str) -> None:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        descriptor = os.open(process, os.O_RDONLY)
        try:
            pidfd_send_signal(descriptor, signal.SIGKILL)
        finally:
            os.close(descriptor)
