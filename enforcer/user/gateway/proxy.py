"""The user's own company proxy, as their environment names it."""

import asyncio
import base64
import errno
import socket
from collections.abc import Mapping
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

import h11

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.endpoint import canonical_host
from enforcer.errors import EnforcerError
from enforcer.ip_addresses import is_loopback, literal


class Proxy(NamedTuple):
    host: str
    port: int
    headers: list[tuple[bytes, bytes]]  # its own login, if it has one

    async def tunnel(self, stream: socket.socket, endpoint: str) -> None:
        loop = asyncio.get_running_loop()
        http = h11.Connection(h11.CLIENT)
        headers = [(b"host", endpoint.encode()), *self.headers]
        request = h11.Request(method="CONNECT", target=endpoint, headers=headers)
        await loop.sock_sendall(stream, http.send(request))
        try:
            while not isinstance(event := http.next_event(), h11.Response):
                if event is h11.NEED_DATA:
                    # Byte by byte, for what follows the answer belongs to the tunnel.
                    http.receive_data(await loop.sock_recv(stream, 1))
        except h11.ProtocolError:
            raise OSError(errno.ECONNREFUSED, "the proxy's answer is not HTTP") from None
        if not 200 <= event.status_code < 300:
            raise OSError(errno.ECONNREFUSED, f"the proxy answered {event.status_code}")


class Proxies:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._by_scheme = {scheme: _proxy(environment, scheme) for scheme in ("http", "https")}
        exempt = environment.get("no_proxy") or environment.get("NO_PROXY", "")
        self._exempt = exempt.lower().replace(",", " ").split()

    def choose(self, scheme: str | None, host: str, port: int) -> Proxy | None:
        proxy = self._by_scheme.get(scheme or "")
        if not proxy or is_loopback(host) or any(_exempts(e, host, port) for e in self._exempt):
            return None
        if isinstance(proxy, str):
            raise OSError(errno.ENETUNREACH, proxy)
        return proxy


def _proxy(environment: Mapping[str, str], scheme: str) -> Proxy | str | None:
    """A string says why it cannot be used. That fails connections, not runs that need none."""
    for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY"):
        if url := environment.get(name, "").strip():
            try:
                return _parse(url)
            except (EnforcerError, ValueError):
                # The value is not shown, since it may hold a password.
                return f"{name} is not http://[USER:PASSWORD@]HOST:PORT, so it cannot be used"
    return None


def _parse(url: str) -> Proxy:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if parts.scheme != "http":
        raise Malformed("only an HTTP proxy is supported")
    headers = []
    if parts.username is not None:
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        headers.append((b"proxy-authorization", b"Basic " + base64.b64encode(login)))
    return Proxy(canonical_host(parts.hostname or "."), parts.port or 80, headers)


def _exempts(entry: str, host: str, port: int) -> bool:
    entry = entry.removesuffix(f":{port}")
    if entry == "*":
        return True
    if address := literal(host):
        try:
            return address in ip_network(entry.strip("[]"), strict=False)
        except ValueError:
            return False
    return f".{host}".endswith("." + entry.lstrip("*").strip("."))
