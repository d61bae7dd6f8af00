"""Accepts each connection and forks a launcher for it. It holds no run's state, so runs go on
when it stops."""

import contextlib
import os
import select
import signal
import socket
import time
import tomllib
from collections import Counter

from enforcer import logs
from enforcer.config import policy_file
from enforcer.errors import EnforcerError
from enforcer.privileged.launcher import greeting, peers, retention, state
from enforcer.privileged.processes import spawn
from enforcer.privileged.programs import Programs
from enforcer.protocol.wire import Channel, ChannelClosed

# How many launchers a user may have beyond the policy's runs: those that wait for a greeting.
SPARE_CONNECTIONS = 32
_TICK_SECONDS = 1
_NOBODY = -1


def serve(server: socket.socket, programs: Programs) -> None:
    stop, tell = os.pipe()
    for number in (signal.SIGTERM, signal.SIGINT):
        # Not by raising, since a hook that runs after a fork would swallow the exception.
        signal.signal(number, lambda *_: os.write(tell, b"x"))
    notify_systemd("READY=1")
    logs.info("listening", socket=server.getsockname(), state=str(state.top()))
    children: dict[int, int] = {}  # pid -> the uid that it serves
    next_clearing, ready = time.monotonic(), list[int]()
    while stop not in ready:
        while children and (pid := os.waitpid(-1, os.WNOHANG)[0]):
            children.pop(pid, None)
        if server.fileno() in ready:
            with contextlib.suppress(BlockingIOError, ChannelClosed), server.accept()[0] as caller:
                _hand_over(Channel(caller), children, programs)
        if time.monotonic() >= next_clearing:
            next_clearing = time.monotonic() + retention.INTERVAL_SECONDS
            with contextlib.suppress(BlockingIOError):
                children[spawn("enforcer-clear", lambda: retention.clear(programs), [])] = _NOBODY
        notify_systemd("WATCHDOG=1")
        ready = select.select([server.fileno(), stop], [], [], _TICK_SECONDS)[0]


def notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        # While systemd is busy or re-executing, it is not watching either.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line, contextlib.suppress(OSError):
            line.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def _hand_over(client: Channel, children: dict[int, int], programs: Programs) -> None:
    uid = peers.credentials(client.socket)[1]
    try:
        count = Counter(children.values())[uid]
        if count >= SPARE_CONNECTIONS and count >= _runs_allowed() + SPARE_CONNECTIONS:
            raise EnforcerError(f"you already have {count} connections to the daemon")
        pid = spawn(greeting.PROCESS_NAME, lambda: greeting.serve(client, programs), [], client)
        children[pid] = uid
    except EnforcerError as error:
        client.send({"type": "failed", "message": str(error)})
    except OSError as error:
        client.send({"type": "failed", "message": f"the daemon cannot fork: {error.strerror}"})


def _runs_allowed() -> int:
    """Only a bound on processes. The monitor is what validates the policy, and applies it."""
    file = open(policy_file.open_checked() or os.devnull, encoding="utf-8-sig")  # noqa: SIM115
    with file, contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return int(tomllib.loads(file.read(policy_file.MAX_BYTES))["limits"]["runs"])
    return policy_file.DEFAULT_RUNS
