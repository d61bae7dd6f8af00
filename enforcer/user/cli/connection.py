"""Reaches the daemon or, for root where none listens, a monitor started for this one run."""

import os
import sys

from enforcer import locations
from enforcer.errors import EnforcerError
from enforcer.protocol.wire import LARGE, Channel
from enforcer.text import quoted

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MONITOR_DESCRIPTOR = 3


class Connection:
    """`with Connection() as channel:`. Leaving waits for a monitor that was started here."""

    def __init__(self, path: str | None = None, *, may_start_monitor: bool = False) -> None:
        path = path or locations.control_socket()
        self._monitor: int | None = None
        try:
            self._channel = Channel.connect(path, LARGE)
        except (FileNotFoundError, ConnectionRefusedError):
            if not may_start_monitor or os.geteuid() != 0:
                instead = ", or run this command with sudo" if may_start_monitor else ""
                raise EnforcerError(
                    f"no daemon is listening on {quoted(path)}\n"
                    "set one up with `sudo enforcer install`, "
                    f"or start `sudo enforcer daemon`{instead}"
                ) from None
            self._start_monitor()
        except OSError as error:
            reason = error.strerror or str(error)
            raise EnforcerError(f"cannot reach the daemon on {quoted(path)}: {reason}") from error

    def __enter__(self) -> Channel:
        return self._channel

    def __exit__(self, *_: object) -> None:
        self._channel.close()
        if self._monitor is not None:
            try:
                os.waitpid(self._monitor, 0)
            except ChildProcessError:
                return  # Our caller ignores SIGCHLD, so the kernel has reaped it.

    def _start_monitor(self) -> None:
        self._channel, theirs = Channel.pair(LARGE)
        environment = {
            "ENFORCER_SOCKET": locations.control_socket(),
            "ENFORCER_STATE_DIR": locations.state_directory(),
            "PATH": _SYSTEM_PATH,
        }
        module = "enforcer.privileged.startup.standalone"
        try:
            self._monitor = os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-m", module, str(_MONITOR_DESCRIPTOR)],
                environment,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    *((os.POSIX_SPAWN_CLOSE, other) for other in _inherited()),
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), _MONITOR_DESCRIPTOR),
                ],
                setsid=True,
            )
        except OSError as error:
            raise EnforcerError(f"cannot start a monitor: {error.strerror}") from error
        finally:
            theirs.close()


def _inherited() -> list[int]:
    """What our caller left open beyond the standard three. None of it may reach a run."""
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        try:
            if descriptor > 2 and os.get_inheritable(descriptor):
                found.append(descriptor)
        except OSError:
            continue  # The listing's own descriptor.
    return found
