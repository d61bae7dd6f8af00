"""What the gateway may not do on the host's network: Unix sockets, listening and name look-ups."""

import errno
import os
import socket
import stat
from collections.abc import Iterable, Mapping, Sequence

import psutil

from enforcer.authority.kinds.endpoint import canonical_host, ports_of
from enforcer.config.agents import Agent
from enforcer.errors import EnforcerError
from enforcer.ip_addresses import host_listens
from enforcer.kernel.files import open_unlinked, reopening_path
from enforcer.protocol.plan import Offer
from enforcer.protocol.view_paths import within_any

_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)


class HostNetwork:
    """Knows what the user has ever named in this run. The monitor checks uses and expiry."""

    def __init__(self, agents: Mapping[str, Agent], forbidden: Sequence[str]) -> None:
        self.optional = {(each, name) for name, agent in agents.items() for each in agent.needless}
        self._forbidden = forbidden
        self._endpoints: set[str] = set()
        self._ports: set[int] = set()

    def allow(self, offers: Iterable[Offer]) -> None:
        """A selector can choose neither a socket nor a port, so the offers hold them all."""
        for selection, _ in offers:
            if selection.operation == "connect" and not selection.selectors:
                self._endpoints.add(selection.patterns["endpoint"])
            elif selection.operation == "listen":
                self._ports.update(ports_of(selection.patterns["port"]))

    def connect(self, path: str) -> socket.socket:
        is_named = path.startswith("/") and path in self._endpoints
        if not is_named or within_any(path, self._forbidden):
            raise PermissionError(errno.EACCES, "no grant names that socket")
        found = _find_socket(path)
        stream = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            stream.connect(reopening_path(found))
        except OSError:
            stream.close()
            raise
        finally:
            os.close(found)
        return stream

    def listen(self, port: int) -> list[socket.socket]:
        if port not in self._ports:
            raise PermissionError(errno.EACCES, "no grant names that port")
        return _listen(port)

    def is_optional(self, endpoint: str, pid: int) -> bool:
        """Any process can take the agent's name, but all that it gains is a refusal."""
        try:
            return (endpoint, psutil.Process(pid).name()) in self.optional
        except psutil.Error:
            return False


def look_up(name: str) -> list[str]:
    """Here, since the C library may open files, load modules and ask nscd or systemd-resolved."""
    try:
        found = socket.getaddrinfo(canonical_host(name), None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise OSError(errno.EHOSTUNREACH, f"cannot resolve {name}: {error.strerror}") from None
    return [str(entry[4][0]) for entry in found]


def has_server(at: str | int) -> bool:
    return host_listens(at) if isinstance(at, int) else _socket_exists(at)


def _socket_exists(path: str) -> bool:
    try:
        os.close(_find_socket(path))
    except OSError:
        return False
    return True


def _find_socket(path: str) -> int:
    """No link is followed, so the path that was judged is the one that is reached."""
    root = os.open("/", os.O_PATH)
    try:
        found = open_unlinked(root, path)
    finally:
        os.close(root)
    if not stat.S_ISSOCK(os.fstat(found).st_mode):
        os.close(found)
        raise OSError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
    return found


def _listen(port: int) -> list[socket.socket]:
    listeners: list[socket.socket] = []
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            listeners.append(socket.create_server((address, port), family=family, backlog=128))
        except OSError as error:
            if listeners and error.errno in _NO_IPV6:
                continue
            for listener in listeners:
                listener.close()
            why = {
                errno.EADDRINUSE: "another program on the host has that port",
                errno.EACCES: "only root may use a port that low",
            }.get(error.errno or 0, str(error.strerror))
            raise EnforcerError(f"cannot listen on {port}: {why}; choose another") from error
    return listeners
