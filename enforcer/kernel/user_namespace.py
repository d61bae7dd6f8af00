"""A user namespace, which gives an ordinary user capabilities over what they make in it."""

import os
from pathlib import Path

from enforcer.kernel.process import CLONE_NEWUSER, unshare


def enter(*, as_root: bool = False) -> None:
    """A new one, in which only the caller's own ids are mapped: each to itself, or to 0."""
    uid, gid = os.geteuid(), os.getegid()
    unshare(CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{0 if as_root else uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{0 if as_root else gid} {gid} 1")
