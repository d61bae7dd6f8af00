"""What the daemon and systemd say to each other: the socket, readiness and signs of life."""

import contextlib
import os
import socket

from enforcer.errors import EnforcerError

_FIRST_PASSED = 3


def is_our_parent() -> bool:
    """Whether this process is the service's, or was forked from it."""
    return "NOTIFY_SOCKET" in os.environ


def passed_socket() -> socket.socket | None:
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return None
    if os.environ.get("LISTEN_FDS") != "1":
        raise EnforcerError("the socket unit must pass exactly one socket")
    os.set_inheritable(_FIRST_PASSED, False)
    return socket.socket(fileno=_FIRST_PASSED)


def notify(*states: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            address = "\0" + address[1:] if address.startswith("@") else address
            # While systemd is busy or re-executing, it is not watching either.
            with contextlib.suppress(OSError):
                line.sendto("\n".join(states).encode(), address)
