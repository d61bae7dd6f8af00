"""Who did it. Arguments and environment are left out, as they hold credentials."""

import contextlib
import os

from enforcer.journal.events import INIT_NAME
from enforcer.protocol.processes import Described, Process, ProcessInfo
from enforcer.protocol.wire import Channel, ChannelClosed

MAX_ANCESTORS = 32
MAX_PATH = 512


def serve(monitor: Channel) -> None:
    with contextlib.suppress(ChannelClosed):
        while True:
            monitor.send(
                Described(process=describe_own(os.getuid(), int(monitor.receive()["pid"])))
            )


def describe_own(uid: int, pid: int) -> ProcessInfo | None:
    """A worker names the pid, and the journal should tell of no other user's process."""
    try:
        return describe(pid) if os.stat(f"/proc/{pid}").st_uid == uid else None
    except OSError:
        return None


def describe(pid: int | None) -> ProcessInfo | None:
    """A process and its ancestors, nearest first, as far as they can still be found.

    Nothing is cached: between two calls any of them can exec, or lose its parent.
    """
    line: list[Process] = []
    try:
        while pid and len(line) <= MAX_ANCESTORS:
            # Not psutil, which completes a long name from the process's memory, and can block.
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
                head, _, tail = stat.read(512).rpartition(b") ")
            name = os.fsdecode(head.partition(b"(")[2])
            line.append({"pid": pid, "name": name, "exe": _program(pid)})
            pid = None if name == INIT_NAME and _is_init(pid) else int(tail.split(None, 2)[1])
    except (OSError, ValueError, IndexError):
        pass
    return {**line[0], "ancestors": line[1:]} if line else None


def _program(pid: int) -> str | None:
    try:
        path = os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return None
    return path if len(path) <= MAX_PATH else "..." + path[-MAX_PATH:]


def _is_init(pid: int) -> bool:
    """Any process can take init's name to hide its ancestors, but not its number."""
    with open(f"/proc/{pid}/status", "rb") as status:
        return any(row.startswith(b"NSpid:") and row.endswith(b"\t1\n") for row in status)
