"""Talking to the monitor from inside a run."""

import socket

from enforcer.errors import EnforcerError
from enforcer.locations import RUN_SOCKET
from enforcer.protocol.wire import LARGE, Channel, ChannelClosed, Message


def connect() -> Channel:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(RUN_SOCKET)
    except OSError as error:
        connection.close()
        raise EnforcerError("this command works only inside `enforcer run`") from error
    return Channel(connection, LARGE)


def ask(monitor: Channel, message: Message) -> Message:
    try:
        monitor.send(message)
        return monitor.receive()
    except ChannelClosed as error:
        raise EnforcerError("the run's monitor did not accept the request") from error
