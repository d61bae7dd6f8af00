"""Network endpoints: `HOST:PORTS`, or a Unix socket's path.

HOST is a name, an address, `*.domain`, or `*` for any public host. PORTS is `N`, `N-M` or `*`.
"""

import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache

import idna

from enforcer.authority.kinds.base import Kind, Malformed, Origin, without_wildcard
from enforcer.authority.kinds.path import absolute
from enforcer.ip_addresses import is_public, literal
from enforcer.text import quoted

_HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# Resolvers read `127.1` and `0x7f000001` as addresses, so these cannot pass as names.
_NUMERIC_LABEL = re.compile(r"[0-9]+|0x[0-9a-f]*")
_LOCALHOST = ("127.0.0.1", "[::1]")
_ALL_PORTS = range(1, 65536)
ANY = "*"


class Port(Kind):
    is_selectable = False

    def pattern(self, text: str, origin: Origin) -> str:
        return _port_pattern(text)

    def covers(self, pattern: str, value: str) -> bool:
        wide, narrow = ports_of(pattern), ports_of(value)
        return narrow[0] in wide and narrow[-1] in wide

    def key(self, pattern: str) -> str:
        return pattern if pattern.isdecimal() else ANY

    def keys(self, value: str) -> Iterable[str]:
        return (value, ANY) if value.isdecimal() else (ANY,)


_PORT = Port()


class Endpoint(Kind):
    def pattern(self, text: str, origin: Origin) -> str:
        if text.startswith(("/", "./", "../", "~")):
            if "*" in text or "\\" in text:
                raise Malformed("a socket's path cannot hold '*' or a backslash")
            return absolute(text, origin)
        if "://" in text:
            raise Malformed(f"{quoted(text)} is a URL; write HOST:PORT, such as example.org:443")
        host, colon, port = text.rpartition(":")
        if not colon or text.endswith("]"):
            raise Malformed(f"{quoted(text)} has no port; write {quoted(text + ':PORT')}")
        if ":" in host and not host.startswith("["):
            raise Malformed("an IPv6 address goes in brackets, such as [2001:db8::1]:443")
        return f"{host_pattern(host)}:{_port_pattern(port)}"

    def returned(self, text: str, origin: Origin) -> str:
        endpoint = self.pattern(without_wildcard(text), origin)
        if endpoint.startswith("/"):
            raise Malformed("a selector cannot choose a socket; name it in a grant")
        host, _, port = endpoint.rpartition(":")
        require_name(host)
        return f"{host}:{port_number(port)}"

    def covers(self, pattern: str, value: str) -> bool:
        if pattern.startswith("/") or value.startswith("/"):
            return pattern == value
        (hosts, _, ports), (host, _, port) = pattern.rpartition(":"), value.rpartition(":")
        return hosts in patterns_over(host) and _PORT.covers(ports, port)

    def is_standing(self, pattern: str) -> bool:
        """Nobody who leaves the host or the port open means a single connection."""
        host, _, ports = pattern.rpartition(":")
        return not pattern.startswith("/") and (host == ANY or _is_range(ports))

    def key(self, pattern: str) -> str:
        host, _, ports = pattern.rpartition(":")
        return pattern if pattern.startswith("/") else f"{host}:{_PORT.key(ports)}"

    def keys(self, value: str) -> Iterable[str]:
        """The narrowest comes first."""
        if value.startswith("/"):
            return (value,)
        host, _, port = value.rpartition(":")
        return [f"{hosts}:{key}" for hosts in patterns_over(host) for key in _PORT.keys(port)]


def host_pattern(text: str) -> str:
    if text == ANY:
        return text
    if not text.startswith("*."):
        return canonical_host(text)
    domain = canonical_host(text[2:])
    if "." not in domain or _address(domain):
        raise Malformed(
            f"{quoted(text)} is too wide; use a domain such as *.example.org, or * for any host"
        )
    return f"*.{domain}"


@lru_cache(maxsize=256)
def patterns_over(host: str) -> tuple[str, ...]:
    """The host patterns that cover this host or pattern, narrowest first."""
    if host in _LOCALHOST:
        return (host, "localhost")
    if not host:
        return ()
    try:
        if address := literal(host):
            return (host, ANY) if is_public(address) else (host,)
    except ValueError:
        return (host,)
    labels = host.split(".")
    domains = [f"*.{'.'.join(labels[start:])}" for start in range(1, len(labels) - 1)]
    # Whether a name is public is known only once it is resolved, so the gateway checks that.
    return tuple(dict.fromkeys([host, *domains, *[ANY] * (labels[-1] != "localhost")]))


def ports_of(pattern: str) -> range:
    """Of text that is no pattern, just port 0, which no pattern holds."""
    if pattern == ANY:
        return _ALL_PORTS
    found = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", pattern)
    return (found and range(int(found[1]), int(found[2] or found[1]) + 1)) or range(1)


def _is_range(ports: str) -> bool:
    return len(ports_of(ports)) > 1


def _port_pattern(text: str) -> str:
    if text == ANY:
        return text
    start, dash, end = text.partition("-")
    first, last = port_number(start), port_number(end if dash else start)
    if first > last:
        raise Malformed(f"{quoted(text)} runs backwards; write {last}-{first}")
    if range(first, last + 1) == _ALL_PORTS:
        return ANY
    return str(first) if first == last else f"{first}-{last}"


def port_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise Malformed(f"{quoted(text)} is not a port from 1 to 65535")
    return int(text)


def canonical_host(text: str) -> str:
    """A lower-case ASCII name with no final dot, or an address. IPv6 is in brackets."""
    if address := _address(text):
        return address
    try:
        name = text.lower() if text.isascii() else idna.encode(text, uts46=True).decode()
    except UnicodeError as error:
        raise Malformed(f"{quoted(text)} is not a host name: {error}") from error
    name = name.removesuffix(".")
    last_label = name.rpartition(".")[2]
    if len(name) > 253 or not _HOST_NAME.fullmatch(name) or _NUMERIC_LABEL.fullmatch(last_label):
        raise Malformed(f"{quoted(text)} is neither a host name nor an address")
    return name


def require_name(host: str) -> None:
    """The gateway checks what a name resolves to, but assumes that the user chose an address."""
    if _address(host) or host.rpartition(".")[2] == "localhost":
        raise Malformed("a selector cannot choose an address or localhost; name it in a grant")


def _address(text: str) -> str | None:
    try:
        address = ipaddress.ip_address(text[1:-1] if text[:1] + text[-1:] == "[]" else text)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    return None if address.scope_id else str(address.ipv4_mapped or f"[{address}]")
