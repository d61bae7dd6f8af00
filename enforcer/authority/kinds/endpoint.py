"""Network endpoints: `host:port`, `[address]:port`, `*.domain:port`, or a Unix socket's path."""

import ipaddress
import re
from collections.abc import Iterable

import idna

from enforcer.authority.kinds.base import Kind, Malformed, Origin, without_wildcard
from enforcer.authority.kinds.path import absolute
from enforcer.text import quoted

_HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# Resolvers read `127.1` and `0x7f000001` as addresses, so these cannot pass as names.
_NUMERIC_LABEL = re.compile(r"[0-9]+|0x[0-9a-f]*")
_LOCALHOST = ("127.0.0.1", "[::1]")


class Port(Kind):
    is_selectable = False

    def pattern(self, text: str, origin: Origin) -> str:
        return str(port_number(text))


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
        if not host.startswith("*."):
            return f"{canonical_host(host)}:{port_number(port)}"
        domain = canonical_host(host[2:])
        if "." not in domain or _address(domain):
            raise Malformed(f"{quoted(host)} is too wide; use a domain such as *.example.org")
        return f"*.{domain}:{port_number(port)}"

    def returned(self, text: str, origin: Origin) -> str:
        endpoint = self.pattern(without_wildcard(text), origin)
        if endpoint.startswith("/"):
            raise Malformed("a selector cannot choose a socket; name it in a grant")
        require_name(endpoint.rpartition(":")[0])
        return endpoint

    def covers(self, pattern: str, value: str) -> bool:
        return pattern in self.keys(value)

    def keys(self, value: str) -> Iterable[str]:
        host, _, port = value.rpartition(":")
        if value.startswith("/"):
            return (value,)
        if host in _LOCALHOST:
            return (value, f"localhost:{port}")
        labels = host.split(".")
        domains = (".".join(labels[start:]) for start in range(1, len(labels) - 1))
        return (value, *(f"*.{domain}:{port}" for domain in domains))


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
