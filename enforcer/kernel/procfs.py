"""What anyone may read in /proc. Not through psutil, which the launcher must do without."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

_MAX_PROCESSES = 16


def family_threads(pid: int) -> Iterator[tuple[int, Path]]:
    """Each thread of a process and of its nearest descendants, with its process's pid."""
    family = [pid]
    for member in family:
        with contextlib.suppress(OSError):  # it has exited
            for task in list(Path(f"/proc/{member}/task").iterdir()):
                yield member, task
                with contextlib.suppress(OSError):
                    family += map(int, (task / "children").read_text().split())
        del family[_MAX_PROCESSES:]


def own_cgroup() -> Path:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    return Path("/sys/fs/cgroup", next((line[4:] for line in lines if line[:4] == "0::/"), ""))
