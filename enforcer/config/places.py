"""Where a launch stands: the user's home, working directory and project."""

import os
import pwd
from collections.abc import Container, Mapping
from typing import NamedTuple

from enforcer.authority.kinds.base import Origin
from enforcer.errors import EnforcerError
from enforcer.paths import is_within, lineage
from enforcer.text import quoted

KERNEL_TREES = ("/proc", "/sys", "/dev")
# The sandbox makes these itself, with all that is below them.
OWN_TREES = (*KERNEL_TREES, "/etc")
# Like the home, these start empty, and host paths can be mounted below them.
SCRATCH = ("/tmp", "/var/tmp", "/run")


class Places(NamedTuple):
    """All are free of links."""

    cwd: str
    home: str
    project: str | None

    @property
    def origin(self) -> Origin:
        return Origin(self.cwd, self.home)

    @property
    def base(self) -> str:
        """What a profile's relative view paths start from."""
        return self.project or self.cwd


def locate(cwd: str, environment: Mapping[str, str]) -> Places:
    if not os.path.isabs(cwd) or not os.path.isdir(cwd):
        raise EnforcerError(f"the working directory {quoted(cwd)} is gone or closed to this user")
    cwd, home = os.path.realpath(cwd), _home(environment)
    candidates = [path for path in lineage(cwd) if not too_wide(path, home)]
    repositories = (path for path in candidates if os.path.lexists(f"{path}/.git"))
    return Places(cwd, home, next(repositories, cwd if cwd in candidates else None))


def too_wide(directory: str, home: str) -> bool:
    """Whether showing this unasked would show much that is not one piece of work."""
    return within_any(directory, KERNEL_TREES) or any(
        is_within(shared, directory) for shared in (home, "/etc", *SCRATCH)
    )


def within_any(path: str, directories: Container[str]) -> bool:
    """None of the directories may be `/`."""
    return any(step in directories for step in lineage(path))


def _home(environment: Mapping[str, str]) -> str:
    try:
        home = environment.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        raise EnforcerError("HOME is not set and this user has no passwd entry; set HOME") from None
    real = os.path.realpath(home)
    if not os.path.isabs(home) or real == "/" or within_any(real, OWN_TREES):
        raise EnforcerError(f"{quoted(home)} cannot be a home; set HOME to a directory of your own")
    return real
