"""Mounts single files in running sandboxes: held files, masks, and granted files of the host's.

It is a short-lived child of the monitor. It has the user's ids, and no capability that bypasses
file permissions.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from enforcer.kernel import mounts, process
from enforcer.kernel.files import open_unlinked, opened
from enforcer.privileged.launcher import identity
from enforcer.privileged.sandbox import view
from enforcer.privileged.sandbox.view import Roots
from enforcer.protocol.plan import View


class Target(NamedTuple):
    roots: Roots
    namespace: int
    view: View
    is_required: bool  # otherwise it may well not see the path


def main(user: identity.Identity, path: str, item: str | None, targets: Sequence[Target]) -> None:
    """`item` is the held file's path on the host."""
    identity.become(user, keeping=identity.CAP_SYS_ADMIN | identity.CAP_SYS_CHROOT)
    host = os.open("/", os.O_PATH)
    directory, name = os.path.split(path)
    real = os.fstat(open_unlinked(host, directory))
    # Only what is attached to our own namespace can be cloned, so that comes first.
    clones = [_clone(host, item) if item else None for _ in targets]
    for target, clone in zip(targets, clones, strict=True):
        _enter(target.namespace, host)
        with contextlib.suppress(*() if target.is_required else (OSError,)):
            parent = open_unlinked(target.roots.view, directory)
            # A run can build a look-alike of the host's directory in its scratch.
            if not os.path.samestat(real, os.fstat(parent)):
                raise OSError(errno.ESTALE, "the run sees another directory there")
            if clone is None:
                view.mask_again(target.roots, target.view, path)
            else:
                mounts.move_mount(clone, open_unlinked(parent, name, os.O_PATH | os.O_NOFOLLOW))


def mirror(user: identity.Identity, names: Mapping[str, str], target: Target) -> None:
    """Mount each of the host's files on the placeholder of that name in the same directory."""
    identity.become(user, keeping=identity.CAP_SYS_ADMIN | identity.CAP_SYS_CHROOT)
    host, clones = os.open("/", os.O_PATH), {}
    # An editor can take a file's name away at any point. The broker then asks again.
    for path, name in names.items():
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISREG(os.fstat(clone := _clone(host, path)).st_mode):
                clones[f"{os.path.dirname(path)}/{name}"] = clone
    _enter(target.namespace, host)
    for path, clone in clones.items():
        with contextlib.suppress(FileNotFoundError), opened(target.roots.view, path) as placeholder:
            mounts.move_mount(clone, placeholder)


def _enter(namespace: int, host: int) -> None:
    process.setns(namespace, process.CLONE_NEWNS)
    # Python imports lazily, and must never do so from files that the sandbox wrote.
    os.fchdir(host)
    os.chroot(".")


def _clone(host: int, item: str) -> int:
    with opened(host, item) as node:  # it may be a link, which is mounted as one
        mount = mounts.open_tree(node)
    mounts.mount_setattr(mount, view.READ_ONLY)
    return mount
