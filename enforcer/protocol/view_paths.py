"""Which paths a view shows. Nothing here touches the file system."""

import hashlib
import os
import posixpath
from collections.abc import Collection, Container

from enforcer.paths import lineage
from enforcer.protocol.mounts import OWN_DIRECTORY

KERNEL_TREES = ("/proc", "/sys", "/dev")
# The sandbox makes these itself, with all that is below them.
OWN_TREES = (*KERNEL_TREES, "/etc")
# Like the home, these start empty, and host paths can be mounted below them.
SCRATCH = ("/tmp", "/var/tmp", "/run")


def within_any(path: str, directories: Container[str]) -> bool:
    """None of the directories may be `/`."""
    return any(step in directories for step in lineage(path))


def outermost(paths: Collection[str]) -> list[str]:
    return sorted(path for path in paths if not within_any(posixpath.dirname(path), paths))


def shows(visible: Collection[str], path: str, home: str) -> bool:
    """Whether the path comes with a visible one. Scratch in between covers what is below it."""
    for step in lineage(path):
        if step in visible:
            return True
        if step == home or step in SCRATCH:
            return False
    return False


def runtime_directory(uid: int) -> str:
    """The run's own XDG_RUNTIME_DIR, in scratch."""
    return f"/run/user/{uid}"


def layer_name(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def scratch_layer(path: str) -> str:
    """Where a layer over this directory lies if it is not kept."""
    return f"{OWN_DIRECTORY}/.layers/{layer_name(path)}"
