"""The daemon: accepts a connection and forks a monitor for it. It holds no run's state, so runs
go on when it stops."""

import contextlib
import errno
import fcntl
import gc
import os
import signal
import socket
import struct
from collections import Counter
from pathlib import Path

import structlog

from enforcer import clock, locations
from enforcer.admin import policy
from enforcer.errors import EnforcerError
from enforcer.privileged.launcher import identity, retention, systemd
from enforcer.protocol.wire import Channel, ChannelClosed
from enforcer.service.monitor import process
from enforcer.text import quoted

# How many monitors a user may have beyond the policy's runs: those that wait for a greeting.
SPARE_CONNECTIONS = 32
_TICK_SECONDS = 1
_NOBODY = -1

log = structlog.get_logger()


def serve() -> None:
    passed = systemd.passed_socket()
    server = passed or _listen(locations.control_socket())
    path = os.environ["ENFORCER_SOCKET"] = server.getsockname()
    server.settimeout(_TICK_SECONDS)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    gc.collect()
    gc.freeze()
    children: dict[int, int] = {}  # pid -> the uid that it serves
    next_sign = next_clearing = clock.now()
    try:
        systemd.notify("READY=1")
        log.info("listening", socket=path, state=locations.state_directory())
        while True:
            if clock.now() >= next_sign:
                next_sign = clock.now() + _TICK_SECONDS
                systemd.notify("WATCHDOG=1")
            if clock.now() >= next_clearing:
                next_clearing = clock.now() + retention.INTERVAL_SECONDS
                _start_clearing(children)
            _accept(server, children)
    except KeyboardInterrupt:
        systemd.notify("STOPPING=1")
        # Systemd's socket stays, and holds new callers until the next daemon takes them.
        if not passed:
            os.unlink(path)
        log.info("stopped")


def _listen(path: str) -> socket.socket:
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


def _start_clearing(children: dict[int, int]) -> None:
    def work() -> None:
        os.nice(19)
        retention.clear(Path(locations.state_directory()))

    with contextlib.suppress(BlockingIOError):
        children[identity.spawn("enforcer-clear", work, [])] = _NOBODY


def _accept(server: socket.socket, children: dict[int, int]) -> None:
    try:
        connection, _ = server.accept()
    except TimeoutError:
        connection = None
    while children and (pid := os.waitpid(-1, os.WNOHANG)[0]):
        children.pop(pid, None)
    if connection is None:
        return
    with connection, contextlib.suppress(ChannelClosed):
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        uid = struct.unpack("iII", credentials)[1]
        client = Channel(connection)
        try:
            _require_room(Counter(children.values())[uid])
            pid = identity.spawn(process.PROCESS_NAME, lambda: _monitor(connection), [], client)
        except EnforcerError as error:
            client.send({"type": "failed", "message": str(error)})
        except OSError as error:
            client.send({"type": "failed", "message": f"the daemon cannot fork: {error.strerror}"})
        else:
            children[pid] = uid


def _require_room(connections: int) -> None:
    """Reading the policy here also spares each monitor the parsing."""
    if connections >= policy.current().limits.runs + SPARE_CONNECTIONS:
        raise EnforcerError(f"you already have {connections} connections to the daemon")


def _monitor(connection: socket.socket) -> None:
    os.setsid()
    process.serve(connection)
