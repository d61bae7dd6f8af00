"""The daemon: accepts a connection and forks a monitor for it. It holds no run's state, so runs
go on when it stops."""

import contextlib
import fcntl
import gc
import os
import signal
import socket
import struct
from collections import Counter

import structlog

from enforcer import locations
from enforcer.daemon import identity, monitor
from enforcer.errors import EnforcerError
from enforcer.text import quoted
from enforcer.wire import Channel, ChannelClosed

MAX_RUNS_PER_USER = 256

log = structlog.get_logger()


def serve() -> None:
    path = locations.control_socket()
    server = _listen(path)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    gc.collect()
    gc.freeze()
    log.info("listening", socket=path, state=locations.state_directory())
    monitors: dict[int, int] = {}  # pid -> uid
    try:
        while True:
            _accept(server, monitors)
    except KeyboardInterrupt:
        os.unlink(path)
        log.info("stopped")


def _listen(path: str) -> socket.socket:
    server = socket.socket(socket.AF_UNIX)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # Held until we exit, so that a socket file found here is surely a dead daemon's.
        lock = os.open(path + ".lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        mask = os.umask(0o111)
        server.bind(path)
        os.umask(mask)
    except BlockingIOError:
        raise EnforcerError(f"another daemon already listens on {quoted(path)}") from None
    except OSError as error:
        raise EnforcerError(f"cannot listen on {quoted(path)}: {error}") from error
    server.listen(socket.SOMAXCONN)
    server.settimeout(1)
    return server


def _accept(server: socket.socket, monitors: dict[int, int]) -> None:
    try:
        connection, _ = server.accept()
    except TimeoutError:
        connection = None
    while monitors and (pid := os.waitpid(-1, os.WNOHANG)[0]):
        monitors.pop(pid, None)
    if connection is None:
        return
    with connection, contextlib.suppress(ChannelClosed):
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        uid = struct.unpack("iII", credentials)[1]
        client = Channel(connection)
        if Counter(monitors.values())[uid] >= MAX_RUNS_PER_USER:
            client.send({"type": "failed", "message": f"you already have {MAX_RUNS_PER_USER} runs"})
            return
        try:
            pid = identity.spawn(monitor.PROCESS_NAME, lambda: _monitor(connection), [], client)
        except OSError as error:
            client.send({"type": "failed", "message": f"the daemon cannot fork: {error.strerror}"})
            return
        monitors[pid] = uid


def _monitor(connection: socket.socket) -> None:
    os.setsid()
    monitor.serve(connection)
