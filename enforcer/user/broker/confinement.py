"""Takes away the broker's own power to write by path, so that only the door can change the host."""

import os
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import NamedTuple

from enforcer.kernel import mounts, process
from enforcer.privileged.launcher import identity


class Writable(NamedTuple):
    root: int  # for the door
    # One thread that keeps the old root, for bind(2), which takes no descriptor.
    binder: Executor


def become(user: identity.Identity) -> Writable:
    """Drop all privilege, and go on in a read-only copy of the host's mounts."""
    root = os.open("/", os.O_PATH)
    read_only = mounts.open_tree(root)  # it lasts while this descriptor does
    mounts.mount_setattr(read_only, mounts.MOUNT_ATTR_RDONLY)
    identity.become(user, keeping=identity.CAP_SYS_CHROOT)
    binder = ThreadPoolExecutor(1)
    binder.submit(_stay_behind).result()
    os.fchdir(read_only)
    os.chroot(".")
    process.capset(0)
    return Writable(root, binder)


def _stay_behind() -> None:
    process.unshare(process.CLONE_FS)
    process.capset(0)
