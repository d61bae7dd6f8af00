"""What programs that use a GPU need of the broker, besides having the device opened."""

import os
import re

from enforcer.authority.denials import Denial, allowed_by
from enforcer.kernel.files import open_unlinked

_THREAD_NAME = re.compile(r"/proc/[0-9]+/task/[0-9]+/comm")
# The node that a library opens first, and the selection that it then needs.
_SELECTIONS = {
    "/dev/nvidiactl": "device /dev/nvidia*",
    "/dev/kvm": "device /dev/kvm",
}


def open_thread_name(view: int, path: str) -> int | None:
    """CUDA gives up if it cannot name its threads. As /proc is read-only, the name is dropped."""
    if not _THREAD_NAME.fullmatch(path):
        return None
    if not os.access("dev/nvidiactl", os.F_OK, dir_fd=view):
        return None
    return open_unlinked(view, "/dev/null", os.O_RDWR)


def missing_grant(path: str) -> Denial | None:
    """For a node that the view lacks. Many programs would fall back on the CPU without a word."""
    if path not in _SELECTIONS or not os.path.exists(path):
        return None
    return allowed_by(_SELECTIONS[path], "not-granted", f"you have not allowed using {path!a}")
