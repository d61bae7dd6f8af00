"""Git's index is too large and too busy to judge at the door, so it is read when a run ends."""

import errno
import os
import re
import stat
from collections.abc import Iterator, Sequence

from enforcer.guard import gitfiles
from enforcer.guard.audit import Changes

LEADS_OUT = "it names files outside the checkout, or in .git; `git reset` makes a new index"
# Git refuses to add such a name, but does not look again when it reads the index.
_OUTSIDE = re.compile(rb"(?i)\0/|[\0/](\.\.|\.git)[\0/]")
# Listing must start no monitor, and fetch nothing for a partial clone.
_QUIETLY = ("-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "--literal-pathspecs")


def changed(changes: Changes) -> Iterator[str]:
    """The git directories with an index, and any change: an earlier run may have left one there
    while the directory was no repository."""
    for own in dict.fromkeys(changes.host.follow("/", r.own).real for r in changes.repositories):
        status = own in changes.directories and changes.host.status(f"{own}/index")
        if status and stat.S_ISREG(status.st_mode):
            yield own


def leads_out(own: str) -> bool:
    return _OUTSIDE.search(b"\0" + _listing(own, "/")) is not None


def staged(project: str, secrets: Sequence[str]) -> list[str]:
    """The user's own `git commit -a` would record the real file, for any later run to read."""
    names = _listing(f"{project}/.git", project, *secrets).split(b"\0")[:-1]
    return [f"{project}/{os.fsdecode(name)}" for name in names]


def _listing(own: str, checkout: str, *paths: str) -> bytes:
    options = (f"--git-dir={own}", f"--work-tree={checkout}", "-C", checkout, *_QUIETLY)
    listing, is_read = gitfiles.git(*options, "ls-files", "-z", "--", *paths)
    if not is_read:
        raise OSError(errno.EINVAL, "git cannot read it")
    return listing
