"""Under sudo, a command needs root only to connect. It drops root before it reads a reply."""

import os
import pwd

from enforcer.errors import EnforcerError
from enforcer.text import quoted

TYPE_CHECKING = False  # `enforcer run` imports this before it greets the daemon
if TYPE_CHECKING:
    from collections.abc import Iterable

    from enforcer.protocol.wire import Channel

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


def drop_root(uid: int, channels: "Iterable[Channel]", timeout: float | None = None) -> None:
    """Drops root permanently. Import what is still needed first, since the user may be unable to
    read our files."""
    import select

    from enforcer.user.lib.terminal.stream_copy import wait_ready

    try:
        gid = pwd.getpwuid(uid).pw_gid
    except KeyError:
        gid = _NO_GROUP
    for channel in channels:
        # A monitor checks the caller's identity before it first replies, so wait for that.
        wait_ready(channel.fileno(), select.POLLIN, timeout)
    try:
        os.setgroups([])
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, uid)
    except OSError as error:
        raise EnforcerError(f"cannot drop root to become uid {uid}: {error.strerror}") from error
