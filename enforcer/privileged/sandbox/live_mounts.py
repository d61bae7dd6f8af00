"""The mount helper: a short-lived process that adds mounts to running sandboxes."""

import contextlib
import errno
import os
import stat
from collections.abc import Sequence
from typing import cast

from enforcer.errors import EnforcerError
from enforcer.kernel import mounts, process
from enforcer.kernel.files import open_unlinked, opened
from enforcer.privileged.processes import drop_privileges
from enforcer.privileged.sandbox import view
from enforcer.privileged.sandbox.start import Handles, Sandboxing
from enforcer.protocol.mounts import Entry, Hold, LiveMount, Mirror, Reveal, Roots
from enforcer.protocol.wire import LARGE, Channel
from enforcer.text import quoted

_ITSELF = os.O_PATH | os.O_NOFOLLOW


def main(run: Sandboxing, undo_path: str, sandboxes: Sequence[Handles], monitor: Channel) -> None:
    run.enter_user_namespace()
    mounts.enter_private_namespace()
    os.open("/proc/self/ns/mnt", os.O_RDONLY)  # keeps our mounts alive once we have left
    drop_privileges(run.user, keeping=process.CAP_SYS_ADMIN | process.CAP_SYS_CHROOT)
    process.allow_many_descriptors()
    monitor.limit = LARGE
    order, undo = cast(LiveMount, monitor.receive()), os.open(undo_path, os.O_PATH)
    host = view.open_host()
    try:
        if order["type"] == "hold":
            _hold(order, undo, host, sandboxes)
        elif order["type"] == "mirror":
            _mirror(order, host, sandboxes[0])
        elif order["type"] == "reveal":
            _reveal(order, monitor.take_descriptor(), host, sandboxes[0])
        else:
            _enter_beside(order["path"], host, sandboxes[0])
            view.put(sandboxes[0].backing, order["entries"], monitor.take_descriptor())
            view.mask(sandboxes[0].view, order["masks"])
    except OSError as error:
        raise EnforcerError(error.strerror) from error
    monitor.send({"type": "done"})


def _hold(order: Hold, undo: int, host: int, sandboxes: Sequence[Handles]) -> None:
    # Only what is attached to our own namespace can be cloned, so that comes first.
    clones = [view.clone(undo, f"held/{order['item']:d}", flags=_ITSELF) for _ in sandboxes]
    for number, (sandbox, clone) in enumerate(zip(sandboxes, clones, strict=True)):
        with contextlib.suppress(*() if number == order["required"] else (OSError,)):
            parent = _enter_beside(order["path"], host, sandbox)
            name = os.path.basename(order["path"])
            mounts.move_mount(clone, open_unlinked(parent, name, _ITSELF))


def _mirror(order: Mirror, host: int, sandbox: Handles) -> None:
    clones = {}
    # An editor can take a file's name away at any point. The broker then asks again.
    for path, name in order["names"].items():
        with contextlib.suppress(FileNotFoundError), opened(host, path) as file:
            if stat.S_ISREG(os.fstat(file).st_mode):
                clones[f"{os.path.dirname(path)}/{name}"] = view.clone(file, "/")
    _enter(sandbox, host)
    for path, clone in clones.items():
        with contextlib.suppress(FileNotFoundError), opened(sandbox.view, path) as target:
            mounts.move_mount(clone, target)


def _reveal(order: Reveal, contents: int, host: int, sandbox: Handles) -> None:
    # The mounts get their masks in our own namespace, so the sandbox never sees them without.
    stage, roots, targets = view.stage(order, contents), Roots(sandbox.view, sandbox.backing), {}
    for path in order["visible"]:
        mounts.move_mount(mount := view.clone(host, path), view.mount_point(stage, path, mount))
    view.mask(stage.view, order["masks"])
    trees = {path: view.clone(stage.view, path) for path in order["visible"]}
    _enter(sandbox, host)
    for path, mount in trees.items():
        try:
            targets[mount] = view.mount_point(roots, path, mount)
        except OSError as error:
            cause = "the run has something of its own in the way"
            raise EnforcerError(f"cannot show {quoted(path)}: {cause}") from error
    for mount, target in targets.items():
        mounts.move_mount(mount, target)
    for path, to in order["links"].items():
        with contextlib.suppress(OSError):  # the real path works without it
            view.create(roots, Entry("link", path, target=to))


def _enter_beside(path: str, host: int, sandbox: Handles) -> int:
    """Returns the path's directory in the sandbox."""
    real = os.fstat(open_unlinked(host, os.path.dirname(path)))
    _enter(sandbox, host)
    parent = open_unlinked(sandbox.view, os.path.dirname(path))
    # A run can build a look-alike of the host's directory in its scratch.
    if not os.path.samestat(real, os.fstat(parent)):
        raise OSError(errno.ESTALE, "the run sees another directory there")
    return parent


def _enter(sandbox: Handles, host: int) -> None:
    process.setns(sandbox.namespace, process.CLONE_NEWNS)
    # Python imports lazily, and must never do so from files that the sandbox wrote.
    os.fchdir(host)
    os.chroot(".")
