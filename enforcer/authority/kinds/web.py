"""URLs, where a trailing slash selects all below it, and HTTP methods.

`https://*/` and `https://*.domain/` select whole sites, on the hosts that an endpoint would.
"""

import re
from collections.abc import Iterable
from urllib.parse import quote, unquote, unquote_to_bytes

from enforcer.authority.kinds.base import Kind, Malformed, Origin, without_wildcard
from enforcer.authority.kinds.endpoint import (
    ANY,
    canonical_host,
    host_pattern,
    patterns_over,
    port_number,
    require_name,
)
from enforcer.text import quoted

DEFAULT_PORTS = {"http": 80, "https": 443}
_INDEXED_SLASHES = 12  # URLs that differ only deeper down share a key
_URL = re.compile(r"(https?)://([^/]*)(.*)", re.IGNORECASE | re.DOTALL)
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([^:]*))?")
_SITES = re.compile(r"(https?)://(\*(?:\.[^/:*]+)?)(?::([^/]*))?/?", re.IGNORECASE)
_ORIGIN = re.compile(r"(https?://)(\[[^\]]*\]|[^:/]*)((?::[0-9]+)?/)")


class Url(Kind):
    def pattern(self, text: str, origin: Origin) -> str:
        if "?" in text or "#" in text:
            raise Malformed("a URL is selected by its path; leave out the '?' or '#' part")
        if sites := _SITES.fullmatch(text):
            scheme = sites[1].lower()
            port = DEFAULT_PORTS[scheme] if sites[3] is None else port_number(sites[3])
            return join_url(scheme, host_pattern(sites[2]), port, "/")
        if "*" in text:
            raise Malformed(
                "a URL takes '*' only as in https://*/ or https://*.example.org/; "
                "a trailing slash selects all below it"
            )
        scheme, host, port, path = split_url(text)
        if has_dot_segment(path):
            raise Malformed(f"{quoted(text)} has '.' or '..' in its path; spell it out")
        return join_url(scheme, host, port, path)

    def returned(self, text: str, origin: Origin) -> str:
        url = self.pattern(without_wildcard(re.split(r"[?#]", text)[0]), origin)
        require_name(split_url(url)[1])
        return url

    def covers(self, pattern: str, value: str) -> bool:
        if "*" in pattern:
            return pattern in sites_over(value)
        return value.startswith(pattern) if pattern.endswith("/") else pattern == value

    def is_standing(self, pattern: str) -> bool:
        return is_any_site(pattern)

    def key(self, pattern: str) -> str:
        *start, rest = pattern.split("/", _INDEXED_SLASHES)
        return pattern if len(start) < _INDEXED_SLASHES else pattern.removesuffix(rest)

    def keys(self, value: str) -> Iterable[str]:
        key = self.key(value)
        while key.count("/") > 2:
            yield key
            key = key[: key.rfind("/", 0, -1) + 1]
        yield from (each for each in sites_over(value) if each != value)


class BaseUrl(Url):
    """Where an API or an index starts. It covers itself only; the slash is implied."""

    is_selectable = False  # a credential would follow it

    def pattern(self, text: str, origin: Origin) -> str:
        if "*" in text:
            raise Malformed("an API or an index takes no '*'; name each one")
        return super().pattern(text, origin).removesuffix("/") + "/"

    def covers(self, pattern: str, value: str) -> bool:
        return pattern == value


class Methods(Kind):
    """`GET,HEAD`, or `*` for any."""

    is_selectable = False

    def pattern(self, text: str, origin: Origin) -> str:
        if not re.fullmatch(r"\*|[A-Za-z-]+(?:, *[A-Za-z-]+)*", text):
            raise Malformed(f"{quoted(text)} is not a list of methods such as GET,POST")
        return ",".join(sorted({method.strip() for method in text.upper().split(",")}))

    def covers(self, pattern: str, value: str) -> bool:
        return pattern == "*" or set(value.split(",")) <= set(pattern.split(","))

    def key(self, pattern: str) -> str:
        return ""

    def keys(self, value: str) -> Iterable[str]:
        return ("",)


def sites_over(url: str) -> list[str]:
    """The patterns with a '*' that cover this URL or pattern, narrowest first."""
    if not (parts := _ORIGIN.match(url)):
        return []
    scheme, host, rest = parts.groups()
    return [scheme + hosts + rest for hosts in patterns_over(host) if hosts.startswith(ANY)]


def host_of(url: str) -> str | None:
    """Of a canonical URL or pattern."""
    parts = _ORIGIN.match(url)
    return parts[2] if parts else None


def is_any_site(pattern: str) -> bool:
    return host_of(pattern) == ANY


def split_url(text: str) -> tuple[str, str, int, str]:
    """Scheme, host, port and path."""
    url = _URL.fullmatch(text)
    if not url:
        raise Malformed(f"{quoted(text)} is not a URL that starts with https:// or http://")
    scheme = url[1].lower()
    return scheme, *split_authority(url[2], DEFAULT_PORTS[scheme]), url[3] or "/"


def split_authority(text: str, default_port: int = 443) -> tuple[str, int]:
    if "@" in text:
        raise Malformed("a URL cannot hold a user name or password; use --credential")
    parts = _AUTHORITY.fullmatch(text)
    if not parts:
        raise Malformed(f"{quoted(text)} is not HOST or HOST:PORT")
    return canonical_host(parts[1]), default_port if parts[2] is None else port_number(parts[2])


def join_authority(host: str, port: int, default_port: int = 443) -> str:
    return host if port == default_port else f"{host}:{port}"


def join_url(scheme: str, host: str, port: int, path: str) -> str:
    """One spelling for each URL. An encoded slash stays distinct from a real one."""
    segments = (
        quote(unquote_to_bytes(segment.encode(errors="surrogateescape")), safe="!$&'()+,;=:@")
        for segment in path.split("/")
    )
    return f"{scheme}://{join_authority(host, port, DEFAULT_PORTS[scheme])}{'/'.join(segments)}"


def has_dot_segment(path: str) -> bool:
    """Servers differ on `..%2f`, `..;` and `..\\`, and some decode twice. All count here."""
    return not {".", ".."}.isdisjoint(re.split(r"[/\\;]", unquote(unquote(path))))
