"""A channel to whoever listens on a socket file."""

import socket

from enforcer.protocol.wire import LARGE, Channel


def connect(path: str) -> Channel:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        return Channel.from_descriptor(connection.detach(), LARGE)
