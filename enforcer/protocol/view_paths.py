"""Which paths a view shows. Nothing here touches the file system."""

import posixpath
from collections.abc import Collection, Container

from enforcer.paths import lineage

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
