"""Talking to the monitor from inside a run."""

import socket

from enforcer.errors import EnforcerError
from enforcer.locations import RUN_SOCKET
from enforcer.protocol.wire import LARGE, Channel, ChannelClosed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from enforcer.protocol import sandbox


def connect() -> Channel:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(RUN_SOCKET)
    except OSError as error:
        connection.close()
        raise EnforcerError("this command works only inside `enforcer run`") from error
    return Channel(connection, LARGE)


def exchange(monitor: Channel, request: "sandbox.Request") -> "Any":
    """Use it through a `sandbox.Ask`, which gives the reply its type."""
    try:
        monitor.send(request)
        return monitor.receive()
    except ChannelClosed as error:
        raise EnforcerError("the run's monitor did not accept the request") from error


def asker(monitor: Channel) -> "sandbox.Ask":
    return lambda request: exchange(monitor, request)
