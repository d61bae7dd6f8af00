"""Where a sandbox's masks are now. One goes along when the user renames its file or directory."""

from enforcer.kernel.mountinfo import mounts_of
from enforcer.paths import is_within
from enforcer.protocol.mounts import MASKS


def masked_paths(proc: str) -> set[str]:
    """`proc` is the sandbox's own /proc. Raises OSError if its init is gone."""
    return {mount.path for mount in mounts_of(f"{proc}/1") if is_within(mount.root, MASKS)}
