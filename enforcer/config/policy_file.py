"""Opens the administrator's `policy.toml`. The launcher does that, as it may be root's alone."""

import os
import stat

from enforcer.errors import EnforcerError
from enforcer.text import printable

DEFAULT_RUNS = 256
MAX_BYTES = 256 * 1024
BROKEN = "nothing is allowed until an administrator repairs the policy:\n"


def path() -> str:
    directory = os.environ.get("ENFORCER_CONFIG_DIR") or "/etc/enforcer"
    return os.path.join(os.path.abspath(directory), "policy.toml")


def open_checked() -> int | None:
    """None if there is no such file."""
    for place in (os.path.dirname(file := path()), file):
        try:
            status = os.stat(place)
            if status.st_uid != 0 or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                remedy = "run `chown root` and `chmod go-w` on it"
                raise OSError(0, f"someone other than root can change it; {remedy}")
            if place == file:
                return os.open(file, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            if not isinstance(error, FileNotFoundError) or os.path.islink(place):
                raise EnforcerError(f"{BROKEN}{printable(place)}: {error.strerror}") from error
    return None
