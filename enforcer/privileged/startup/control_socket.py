"""The socket that the daemon listens on: systemd's, or one of its own."""

import contextlib
import errno
import fcntl
import os
import socket

from enforcer.errors import EnforcerError
from enforcer.text import quoted

_FIRST_PASSED = 3


def from_systemd() -> socket.socket | None:
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return None
    if os.environ.get("LISTEN_FDS") != "1":
        raise EnforcerError("the socket unit must pass exactly one socket")
    os.set_inheritable(_FIRST_PASSED, False)
    return socket.socket(fileno=_FIRST_PASSED)


def listen(path: str) -> socket.socket:
    server = socket.socket(socket.AF_UNIX)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # Held until we exit, so that two daemons cannot both take a socket file for a dead one's.
        lock = os.open(path + ".lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _remove_if_dead(path)
        mask = os.umask(0o111)
        server.bind(path)
        os.umask(mask)
    except BlockingIOError:
        raise EnforcerError(f"another daemon already listens on {quoted(path)}") from None
    except OSError as error:
        raise EnforcerError(f"cannot listen on {quoted(path)}: {error}") from error
    server.listen(socket.SOMAXCONN)
    return server


def _remove_if_dead(path: str) -> None:
    """Systemd listens without taking the lock."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(path) in (0, errno.EAGAIN):
            raise BlockingIOError
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
