"""Opens the outside end of a connection. It is called only after a verdict."""

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from itertools import chain, zip_longest

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.endpoint import canonical_host
from enforcer.ip_addresses import is_loopback, literal
from enforcer.protocol.gateway import Routes
from enforcer.user.gateway.address_guard import AddressGuard
from enforcer.user.gateway.address_guard import DestinationRefused as DestinationRefused
from enforcer.user.gateway.proxy import Proxies, Proxy
from enforcer.user.gateway.tasks import set_no_delay, writable

# Less than a lease's life, so that the reserved use is still good when the dial succeeds.
DIAL_SECONDS = 20
_SECONDS_BEFORE_NEXT_ADDRESS = 3

Resolve = Callable[[str], Awaitable[list[str]]]
Connect = Callable[[str, int], Awaitable[socket.socket]]


async def system_connect(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    stream = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        code = stream.connect_ex((host.strip("[]"), port))
        if code == errno.EINPROGRESS:
            await writable(stream.fileno())
            code = stream.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
        set_no_delay(stream)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    except BaseException:
        stream.close()
        raise
    return stream


class Dialler:
    def __init__(
        self,
        routes: Routes,
        proxies: Proxies,
        resolve: Resolve,
        connect: Connect = system_connect,
        private_domains: Sequence[str] = (),
    ) -> None:
        self.guard = AddressGuard(private_domains)
        self._routes = routes
        self._proxies = proxies
        self._resolve = resolve
        self._connect = connect

    def proxy_for(self, scheme: str | None, host: str, port: int) -> Proxy | None:
        return None if self._route(host, port) else self._proxies.choose(scheme, host, port)

    def is_direct(self, host: str, port: int) -> bool:
        """Whether this is the loopback, or an endpoint that `--connect-to` redirects."""
        return is_loopback(host) or self._route(host, port) is not None

    async def dial(
        self,
        host: str,
        port: int,
        scheme: str | None,
        has_connect_grant: Callable[[str], bool],
        named_by: str | None = None,
    ) -> socket.socket:
        """Raises DestinationRefused or OSError. A proxied "http" stream ends at the proxy."""
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                if proxy := self.proxy_for(scheme, host, port):
                    await self._check_for_proxy(host, port)
                    return await self._through(proxy, f"{host}:{port}", tunnel=scheme != "http")
                if route := self._route(host, port):
                    return await self._first(await self._addresses(route[0]), route[1])
                addresses = await self._addresses(host)
                # No wildcard covers `localhost` or a private address, so the user wrote those.
                if not literal(host) and host != "localhost":
                    addresses = self.guard.allowed(
                        host, port, addresses, has_connect_grant, named_by
                    )
                return await self._first(addresses, port)
        except TimeoutError:
            raise OSError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT)) from None

    async def _check_for_proxy(self, host: str, port: int) -> None:
        """The proxy resolves the name again, so this catches only what we can see from here."""
        if not literal(host) and self.guard.is_runs_choice(host, port):
            with contextlib.suppress(OSError):  # often only the proxy can resolve public names
                self.guard.require_all(host, port, await self._addresses(host))

    def _route(self, host: str, port: int) -> tuple[str, int] | None:
        keys = KINDS["endpoint"].keys(f"{host}:{port}") if self._routes else ()
        return next((self._routes[key] for key in keys if key in self._routes), None)

    async def _addresses(self, host: str) -> list[str]:
        if literal(host):
            return [host]
        if host == "localhost":
            return ["127.0.0.1", "[::1]"]
        answers = (answer.partition("%")[0] for answer in await self._resolve(host))
        found = list(dict.fromkeys(map(canonical_host, answers)))
        # Families take turns, so that a broken one costs a single wait.
        first = [address for address in found if (":" in address) == (":" in found[0])]
        second = [address for address in found if address not in first]
        return [address for address in chain(*zip_longest(first, second)) if address]

    async def _first(self, addresses: list[str], port: int) -> socket.socket:
        failures = []
        for address in addresses:
            last = address == addresses[-1]
            try:
                async with asyncio.timeout(None if last else _SECONDS_BEFORE_NEXT_ADDRESS):
                    return await self._connect(address, port)
            except OSError as error:
                failures.append(error)
        raise failures[0] if failures else OSError(errno.EHOSTUNREACH, "the name has no address")

    async def _through(self, proxy: Proxy, endpoint: str, *, tunnel: bool) -> socket.socket:
        stream = await self._first(await self._addresses(proxy.host), proxy.port)
        try:
            if tunnel:
                await proxy.tunnel(stream, endpoint)
        except BaseException:
            stream.close()
            raise
        return stream
