"""Reaches the daemon. Root where none listens, and a user where none is installed, start a
launcher for this one command.

Until the channel is wanted, this uses only `_socket`. `socket` and `json` are slow to import,
and the daemon can start a run's processes meanwhile.
"""

import _socket
import os
import sys

from enforcer import locations, rootless
from enforcer.errors import EnforcerError
from enforcer.text import printable, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess

    from enforcer.protocol.wire import Channel

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MAX_LOG = 64 * 1024


class Connection:
    """`with Connection() as channel:`. Leaving waits for a launcher that was started here."""

    def __init__(
        self, path: str | None = None, *, may_start: bool = False, is_rootless: bool | None = None
    ) -> None:
        """`is_rootless` is for a command about one run, which went one way or the other."""
        path = path or locations.control_socket()
        self._launcher: subprocess.Popen[bytes] | None = None
        try:
            self._socket = self._start(True) if is_rootless else _connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            if may_start and os.geteuid() == 0:
                self._socket = self._start(False)
            elif may_start and is_rootless is None and rootless.applies():
                self._socket = self._start(True)
            else:
                raise EnforcerError(_no_daemon(path)) from None
        except OSError as error:
            reason = error.strerror or str(error)
            raise EnforcerError(f"cannot reach the daemon on {quoted(path)}: {reason}") from error

    @property
    def is_own_launcher(self) -> bool:
        return self._launcher is not None

    def greet(self, line: str) -> int:
        """Sends a message ahead, with one end of a new socket pair. Returns the other end."""
        ours, theirs = _socket.socketpair()
        rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, theirs.fileno().to_bytes(4, sys.byteorder)
        try:
            self._socket.sendmsg([line.encode() + b"\n"], [rights])
        except OSError:
            pass  # The daemon's reason is waiting on the channel.
        finally:
            theirs.close()
        return ours.detach()

    def __enter__(self) -> "Channel":
        from enforcer.protocol.wire import LARGE, Channel

        self._channel = Channel.from_descriptor(self._socket.detach(), LARGE)
        return self._channel

    def __exit__(self, *_: object) -> None:
        self._channel.close()
        if self._launcher is not None:
            import contextlib

            self._launcher.wait()
            with open(self._log, "rb") as log, contextlib.suppress(OSError):
                log.seek(0)
                os.write(2, log.read(_MAX_LOG))

    def _start(self, is_rootless: bool) -> _socket.socket:
        if os.path.exists(locations.RUN_SOCKET):
            raise EnforcerError("this is a run already; in here, see `enforcer delegate`")
        from enforcer import interpreter

        interpreter.require_usable()
        import subprocess

        from enforcer.kernel.file_calls import memfd_create

        # Not our stderr, which a process that is stuck in the kernel would keep open after us.
        self._log = memfd_create("log")
        ours, theirs = _socket.socketpair()
        environment = {
            "ENFORCER_SOCKET": locations.control_socket(),
            "ENFORCER_STATE_DIR": locations.state_directory(),
            "PATH": _SYSTEM_PATH,
            **(rootless.settings() if is_rootless else {}),
        }
        module = "enforcer.privileged.startup.standalone"
        try:
            # Nothing else that our caller left open is passed on, so none of it can reach a run.
            self._launcher = subprocess.Popen(
                [sys.executable, "-I", "-m", module, str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        except OSError as error:
            raise EnforcerError(f"cannot start a launcher: {error.strerror}") from error
        finally:
            theirs.close()
        return ours


def _connect(path: str) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(path)
    return connection


def _no_daemon(path: str) -> str:
    cause, sign = f"no daemon is listening on {quoted(path)}", rootless.sign_of_service()
    if sign is None:
        return f"{cause}\nset one up with `sudo enforcer install`, or run this command with sudo"
    return (
        f"{cause}\n{printable(sign)} says that one should be, so runs do not go rootless\n"
        "start it with `sudo systemctl start enforcer.socket` or `sudo enforcer daemon`, "
        "set it up with `sudo enforcer install`, or run this command with sudo"
    )
