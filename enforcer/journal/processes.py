"""Who did it. Arguments and environment are left out, as they hold credentials."""

import os
from typing import Any

import psutil

INIT_NAME = "enforcer-init"
MAX_ANCESTORS = 32
MAX_PATH = 512
_COMM_LENGTH = 15


def describe(pid: int | None) -> dict[str, Any] | None:
    """A process and its ancestors, nearest first, as far as they can still be found.

    Nothing is cached: between two calls any of them can exec, or lose its parent.
    """
    line: list[dict[str, Any]] = []
    try:
        while pid and len(line) <= MAX_ANCESTORS:
            process = psutil.Process(pid)
            with process.oneshot():
                # psutil completes a long name from the arguments.
                name = process.name()[:_COMM_LENGTH]
                line.append({"pid": pid, "name": name, "exe": _program(pid)})
                pid = None if name == INIT_NAME and _is_init(pid) else process.ppid()
    except (psutil.Error, OSError, ValueError, OverflowError):
        pass
    return {**line[0], "ancestors": line[1:]} if line else None


def _program(pid: int) -> str | None:
    # Where the kernel will not tell, psutil guesses from the arguments, which a process can forge.
    try:
        path = os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return None
    return path if len(path) <= MAX_PATH else "..." + path[-MAX_PATH:]


def _is_init(pid: int) -> bool:
    """Any process can take init's name to hide its ancestors, but not its number."""
    with open(f"/proc/{pid}/status", "rb") as status:
        return any(row.startswith(b"NSpid:") and row.endswith(b"\t1\n") for row in status)
