"""Under sudo, a command needs root only to be let in. It drops root before it reads an answer."""

import os
import pwd
import select
from collections.abc import Iterable

from enforcer.errors import EnforcerError
from enforcer.protocol.wire import Channel
from enforcer.text import quoted
from enforcer.user.lib.terminal.pumps import ready

_NO_GROUP = 65534


def caller() -> int | None:
    """The user who called sudo, if we are root on their behalf."""
    text = os.environ.get("SUDO_UID")
    if os.geteuid() != 0 or not text:
        return None
    # Falling back to root would give the run more than was meant.
    if not (text.isascii() and text.isdigit() and len(text) <= 10 and int(text) < 2**32 - 1):
        raise EnforcerError(f"SUDO_UID is {quoted(text)}, which is not a user id")
    return int(text) or None


def drop_root(uid: int, channels: Iterable[Channel], patience: float | None = None) -> None:
    """For good. Import what is still needed first: the user may be unable to read our files."""
    try:
        gid = pwd.getpwuid(uid).pw_gid
    except KeyError:
        gid = _NO_GROUP
    for channel in channels:
        # A monitor checks that its caller still is who connected, and speaks only after that.
        ready(channel.fileno(), select.POLLIN, patience)
    try:
        os.setgroups([])
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, uid)
    except OSError as error:
        raise EnforcerError(f"cannot drop root to become uid {uid}: {error.strerror}") from error
