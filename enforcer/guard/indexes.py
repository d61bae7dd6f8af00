"""Git's index is too large and too busy to judge at the door, so it is read when a run ends."""

import errno
import os
import re
import stat
from collections.abc import Iterator

from enforcer.guard import gitfiles
from enforcer.guard.audit import Changes
from enforcer.guard.findings import STAGED, UNIGNORED, Finding
from enforcer.guard.guard import Setting

LEADS_OUT = "it names files outside the checkout, or in .git; `git reset` makes a new index"
# Git refuses to add such a name, but does not look again when it reads the index.
_OUTSIDE = re.compile(rb"(?i)\0/|[\0/](\.\.|\.git)[\0/]")
# Listing must start no monitor, and fetch nothing for a partial clone.
_QUIETLY = ("-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "--literal-pathspecs")
# Each with the endings of the paths that decide it, and the options that make `ls-files` tell.
_WAYS_INTO_A_COMMIT = {
    STAGED: (("/index",), ("--cached",)),
    UNIGNORED: (("/.gitignore", "/info/exclude"), ("--others", "--exclude-standard")),
}


def changed(changes: Changes) -> Iterator[str]:
    """The git directories with an index, and any change: an earlier run may have left one there
    while the directory was no repository."""
    for own in dict.fromkeys(changes.host.follow("/", r.own).real for r in changes.repositories):
        status = own in changes.directories and changes.host.status(f"{own}/index")
        if status and stat.S_ISREG(status.st_mode):
            yield own


def leads_out(own: str) -> bool:
    return _OUTSIDE.search(b"\0" + _git(own, "/", *_QUIETLY, "ls-files", "-z")) is not None


def committable_secrets(changes: Changes, setting: Setting) -> Iterator[Finding]:
    """The user's own commit would record the real file, for any later run to read."""
    project, secrets = setting.project, setting.untracked_secrets
    for reason, (endings, options) in _WAYS_INTO_A_COMMIT.items():
        if project and secrets and any(path.casefold().endswith(endings) for path in changes.paths):
            command = (*gitfiles.including(setting.git_configs), *_QUIETLY, "ls-files", "-z")
            listing = _git(
                f"{project}/.git", project, *command, *options, "--", *secrets, home=setting.home
            )
            for name in listing.split(b"\0")[:-1]:
                yield Finding("flagged", f"{project}/{os.fsdecode(name)}", reason)


def _git(own: str, checkout: str, *command: str, home: str = "/") -> bytes:
    options = (f"--git-dir={own}", f"--work-tree={checkout}", "-C", checkout)
    printed, succeeded = gitfiles.git(*options, *command, home=home)
    if not succeeded:
        raise OSError(errno.EINVAL, "git cannot read it")
    return printed
