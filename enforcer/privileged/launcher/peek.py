"""A short-lived child that tells the monitor which file one of the run's processes waits for.

Our processes are not dumpable, so it takes a capability to look. It touches no file that it names.
"""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from enforcer.kernel import process, procfs
from enforcer.privileged.processes import drop_privileges
from enforcer.protocol.launcher import Account, Blocked
from enforcer.protocol.wire import Channel

_PATH_MAX = 4096
_SAMPLES = 50
_OWN_DESCRIPTORS = "/proc/self/fd/"


def main(
    user: Account, calls: Mapping[int, str], pid: int, seeks_directory: int, monitor: Channel
) -> None:
    needed = process.CAP_SYS_PTRACE | process.CAP_DAC_READ_SEARCH
    drop_privileges(user, keeping=needed if os.geteuid() == 0 else 0)
    for _ in range(_SAMPLES if seeks_directory else 0):
        with contextlib.suppress(OSError):  # it has moved on
            for name in sorted(os.listdir(f"/proc/{pid}/fd"), key=int, reverse=True):
                flags = Path(f"/proc/{pid}/fdinfo/{name}").read_text().split()[3]
                if int(flags, 8) & (os.O_DIRECTORY | os.O_PATH) == os.O_DIRECTORY:
                    path = os.readlink(f"/proc/{pid}/fd/{name}")
                    monitor.send(Blocked(pid=pid, is_lock=False, path=path))
                    return
    for member, task in [] if seeks_directory else procfs.family_threads(pid):
        with contextlib.suppress(OSError, ValueError, KeyError):
            number, first, second, *_ = (int(n, 0) for n in (task / "syscall").read_text().split())
            path = _path(task, calls[number], first, second)
            monitor.send(Blocked(pid=member, is_lock=calls[number] == "lock", path=path))


def _path(task: Path, kind: str, first: int, second: int) -> str:
    address, text = {"path": first, "at": second}.get(kind), ""
    base = "cwd" if kind == "path" or first & 0x80000000 else f"fd/{first & 0x7FFFFFFF}"
    if address:
        with open(task / "mem", "rb", buffering=0) as memory:
            text = os.fsdecode(os.pread(memory.fileno(), _PATH_MAX, address).partition(b"\0")[0])
    if text.startswith(_OWN_DESCRIPTORS):
        number, _, text = text.removeprefix(_OWN_DESCRIPTORS).partition("/")
        base = f"fd/{int(number)}"
    return os.path.normpath(os.path.join(os.readlink(task / base), text))
