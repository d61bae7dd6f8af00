"""Decides which of the host's caches a run gets under a private, writable layer."""

import os
from collections.abc import Collection, Sequence

from enforcer.kernel.mountinfo import Mount, mounts_of
from enforcer.paths import is_within
from enforcer.protocol.view_paths import OWN_TREES, outermost, within_any
from enforcer.user.lib.planning.launch_dirs import is_too_wide

MAX_LAYERS = 64
# A layer takes both of the levels to which the kernel stacks file systems.
_STACKED = (b"overlay", b"ecryptfs")


def choose(
    caches: Collection[str], own: Collection[str], masked: Collection[str], home: str
) -> tuple[list[str], list[str], dict[str, str]]:
    """Those to layer, those that can only be read, and why the rest cannot be had.

    `own` are directories in which a change is meant for the host.
    """
    wanted = outermost(
        {
            path
            for path in caches
            if os.path.isdir(path)
            and not is_too_wide(path, home)
            and not any(within_any(path, others) for others in (own, masked, OWN_TREES))
        }
    )
    mounts = mounts_of("/proc/self") if wanted else []
    obstacles = {path: _obstacle(path, mounts, masked) for path in wanted[:MAX_LAYERS]}
    obstacles |= dict.fromkeys(wanted[MAX_LAYERS:], f"a run has at most {MAX_LAYERS} layers")
    # One that the user cannot write either, such as a system's, is just as it is outside.
    foreign = {path for path in wanted if not os.access(path, os.W_OK)}
    cold = {path: why for path, why in obstacles.items() if why and path not in foreign}
    layers = [path for path in wanted if not obstacles[path] and path not in foreign]
    return layers, sorted(foreign), cold


def _obstacle(path: str, mounts: Sequence[Mount], masked: Collection[str]) -> str | None:
    if os.stat(path).st_uid != os.getuid():
        return "it is another user's"
    if any(mount.path != path and is_within(mount.path, path) for mount in mounts):
        return "something is mounted in it"
    above = [mount for mount in reversed(mounts) if is_within(path, mount.path)]
    if (mount := max(above, key=lambda each: len(each.path), default=None)) is None:
        return None
    if mount.kind in _STACKED:
        return f"no layer can be laid over {mount.kind.decode()}"
    # The mask would fall off when the server's file is replaced.
    if mount.is_remote and any(is_within(secret, path) for secret in masked):
        return "it holds a hidden file, on a network's file system"
    return None
