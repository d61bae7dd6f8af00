"""Where a tool that needs hard links keeps its cache, for a project on another disk than home."""

import os

from enforcer.paths import lineage


def project_volume(project: str, home: str) -> str | None:
    """The highest directory on the project's mount that the user can write. None on home's."""
    try:
        if (mount := _mount_of(project)) == _mount_of(home):
            return None
        same = (each for each in lineage(project) if _mount_of(each) == mount)
        return min((each for each in same if os.access(each, os.W_OK)), key=len, default=project)
    except OSError:
        return None


def _mount_of(directory: str) -> str:
    """Not the device: no hard link joins two mounts of one file system either."""
    descriptor = os.open(directory, os.O_PATH)
    try:
        with open(f"/proc/self/fdinfo/{descriptor}") as facts:
            return next(line for line in facts if line.startswith("mnt_id:"))
    finally:
        os.close(descriptor)
