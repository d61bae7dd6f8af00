"""Adds host paths to the view of a running sandbox. It is a short-lived child of the monitor.

As at launch, it has the user's ids and no capability that bypasses file permissions. The mounts
get their masks in a namespace of our own, so the sandbox never sees them without.
"""

import contextlib
import errno
import os
import stat
from functools import partial

from enforcer.errors import EnforcerError
from enforcer.kernel import mounts, process
from enforcer.kernel.files import open_unlinked
from enforcer.privileged.launcher import identity
from enforcer.privileged.sandbox import view
from enforcer.privileged.sandbox.view import Roots
from enforcer.protocol.plan import View
from enforcer.text import quoted
from enforcer.user.lib.guard.leftovers import Leftovers, make_trees, plain_door


def main(
    addition: View, user: identity.Identity, umask: int, roots: Roots, namespace: int, log: int
) -> None:
    process.unshare(process.CLONE_NEWNS)
    mounts.make_all_private()
    os.open("/proc/self/ns/mnt", os.O_RDONLY)  # keeps our mounts alive once we have left
    identity.become(user, keeping=identity.CAP_SYS_ADMIN | identity.CAP_SYS_CHROOT)
    host = os.open("/", os.O_PATH)
    make_trees(plain_door(host), addition.missing_trees, umask, Leftovers(log))
    layers = _prepare(host, addition)

    process.setns(namespace, process.CLONE_NEWNS)
    # Python imports lazily, and must never do so from files that the sandbox wrote.
    os.fchdir(host)
    os.chroot(".")
    targets = {path: _mount_point(roots, path, mount) for path, mount in layers.items()}
    for path, mount in layers.items():
        mounts.move_mount(mount, targets[path])
    for path, target in addition.links.items():
        with contextlib.suppress(OSError):  # the real path works without it
            view.create(roots, partial(view.put_link, path=path, target=target))


def _prepare(host: int, addition: View) -> dict[str, int]:
    identity.allow_many_descriptors()
    stage, paths = view.stage(), [*addition.visible, *addition.missing_trees]
    for path in paths:
        view.attach(stage, view.clone(host, path, view.READ_ONLY), path)
    view.mask_hidden(stage, addition)
    return {path: view.clone(stage.view, path, view.READ_ONLY) for path in paths}


def _mount_point(roots: Roots, path: str, mount: int) -> int:
    is_directory = stat.S_ISDIR(os.fstat(mount).st_mode)
    make = view.make_directories if is_directory else partial(view.put_file, content=b"")
    try:
        try:
            target = open_unlinked(roots.view, path)
        except FileNotFoundError:
            view.create(roots, lambda root: make(root, path))
            target = open_unlinked(roots.view, path)
        if stat.S_ISDIR(os.fstat(target).st_mode) != is_directory:
            raise OSError(errno.EEXIST, "another kind of file")
    except OSError as error:
        raise EnforcerError(
            f"cannot show {quoted(path)}: the run has something of its own in the way"
        ) from error
    return target
