"""Connects `logs` to journald. A confined process could not do that for each entry."""

import os
import socket

from enforcer import logs

_SOCKET = "/run/systemd/journal/socket"


def use_if_stderr_leads_there() -> None:
    status = os.fstat(2)
    if os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}":
        logs.uses_journald = _connect()


def take_own_connection() -> None:
    """A process that could shut an inherited one down would silence every other run's log."""
    if logs.uses_journald:
        with open(os.devnull, "wb") as nothing:
            os.dup2(nothing.fileno(), logs.JOURNALD)
            if _connect():
                os.dup2(nothing.fileno(), 2)
            else:
                logs.uses_journald = False


def _connect() -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journald:
        if is_connected := journald.connect_ex(_SOCKET) == 0:
            os.dup2(journald.fileno(), logs.JOURNALD)
    return is_connected
