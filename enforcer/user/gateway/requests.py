"""The one normalisation of a request. Whatever two servers could read differently is refused."""

import re
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

import h11

from enforcer.authority.codes import Code
from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.web import (
    DEFAULT_PORTS,
    has_dot_segment,
    join_authority,
    split_authority,
)
from enforcer.integrations.common import refusals
from enforcer.protocol.http import Headers, Request, Response, Unreadable
from enforcer.text import quoted

MAX_HEAD = 64 * 1024
MAX_TARGET = 16 * 1024
MAX_HEADERS = 200

HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authenticate proxy-authorization "
    b"te trailer transfer-encoding upgrade http2-settings".split()
)
_DROPPED = HOP_BY_HOP | frozenset(
    # The gateway writes these itself.
    b"host content-length expect "
    # With a credential of its own choice, the sandbox could act in an attacker's account.
    b"authorization cookie x-api-key api-key x-goog-api-key private-token x-auth-token "
    # A server behind a balancer believes these over the Host header.
    b"forwarded x-forwarded-host x-forwarded-server x-forwarded-prefix x-host".split()
)
_OVERRIDES = frozenset(
    b"x-http-method-override x-http-method x-method-override "
    b"x-original-method x-original-url x-original-uri x-rewrite-url".split()
)
_METHOD = re.compile(rb"[A-Z][A-Z-]{0,31}")
_LOOSE_LINE = re.compile(rb"\n(?:(?<!\r\n)|[ \t])|\r(?!\n)")
_BAD_IN_PATH = re.compile(r"//|\\|%(?![0-9A-Fa-f]{2})|%[01]|%7[Ff]")
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_METHOD_PARAMETER = re.compile(r"(?:^|[&;])(?:[_.]method|\$httpmethod)=", re.IGNORECASE)


class Site(NamedTuple):
    """What a process dialled."""

    scheme: str
    hosts: tuple[str, ...]  # a name, or a loopback address and `localhost`
    port: int


class Incoming(NamedTuple):
    request: Request
    length: int | None  # of the body; None: chunked


def refusal(code: Code, cause: str, remedy: str, status: int = 400) -> Unreadable:
    denial = Denial(code, cause, remedy)
    return Unreadable(denial, answer(denial, status))


def answer(denial: Denial, status: int) -> Response:
    return refusals.as_text(denial)._replace(status=status)


def ambiguous(cause: str) -> Unreadable:
    return refusal("ambiguous-request", cause, "send it as plain HTTP/1.1, with one meaning")


def too_large(what: str, limit: int, status: int) -> Unreadable:
    cause = f"{what} is over the limit of {limit}"
    return refusal("request-too-large", cause, "send a smaller request", status)


def normalise(
    event: h11.Request, head: bytes, site: Site, secret_headers: frozenset[bytes]
) -> Incoming:
    """`head` is what h11 parsed `event` from. Raises Unreadable."""
    headers = list(event.headers)
    if len(head) > MAX_HEAD:
        raise too_large("the size of the headers in bytes", MAX_HEAD, 431)
    if len(headers) > MAX_HEADERS:
        raise too_large("the number of headers", MAX_HEADERS, 431)
    if _LOOSE_LINE.search(head):
        raise ambiguous("a header is folded, or a line does not end in CRLF")
    if event.http_version not in (b"1.1", b"1.0"):
        raise ambiguous("the request is not HTTP/1.1")
    # TRACE would hand the credential back.
    if not _METHOD.fullmatch(event.method) or event.method in (b"CONNECT", b"TRACE", b"TRACK"):
        raise refusal("bad-method", "that method is never carried", "use another", 405)
    named = dict(headers)
    length = _length(event, named)
    path, query = _target(event.target.decode("ascii"))
    options = tokens(headers, b"connection")
    websocket = b"upgrade" in options and b"websocket" in tokens(headers, b"upgrade")
    if websocket and event.method != b"GET":
        raise ambiguous("a WebSocket starts with GET")
    kept = []
    for name, value in headers:
        # CGI and its heirs read `_` as `-`.
        plain = name.replace(b"_", b"-")
        if plain in _OVERRIDES:
            raise _overriding(f"the header {name.decode()}")
        if not (plain in _DROPPED or plain in secret_headers or name in options):
            kept.append((name, value))
    host = _host(named.get(b"host"), site)
    method = event.method.decode()
    return Incoming(
        Request(site.scheme, host, site.port, method, path, query, kept, websocket), length
    )


def tokens(headers: Headers, wanted: bytes) -> set[bytes]:
    lists = (value.lower().split(b",") for name, value in headers if name == wanted)
    return {token.strip() for listed in lists for token in listed}


def mismatch(what: str, host: str, site: Site) -> Unreadable:
    cause = f"{what} names {quoted(host[:300])}, but {site.hosts[0]}:{site.port} was dialled"
    return refusal("host-mismatch", cause, "connect to the host that the request is for", 421)


def _overriding(what: str) -> Unreadable:
    cause = f"{what} would change the request after it was judged"
    return refusal("method-override", cause, "leave it out, and send the real method and path")


def _length(event: h11.Request, named: dict[bytes, bytes]) -> int | None:
    length: int | None = int(named.get(b"content-length", 0))
    if b"transfer-encoding" in named:
        if b"content-length" in named or event.http_version != b"1.1":
            raise ambiguous("Transfer-Encoding is given with Content-Length, or in HTTP/1.0")
        length = None
    # A server that expects no body would take it for a second request, which nobody judged.
    if length != 0 and event.method in (b"GET", b"HEAD"):
        raise ambiguous(f"a {event.method.decode()} request has a body")
    return length


def _host(header: bytes | None, site: Site) -> str:
    if header is None:  # HTTP/1.0
        return site.hosts[0]
    written = header.decode("latin-1")
    for host in site.hosts:
        if written == join_authority(host, site.port, DEFAULT_PORTS[site.scheme]):
            return host
    try:
        host, port = split_authority(written, DEFAULT_PORTS[site.scheme])
    except Malformed:
        raise ambiguous("the Host header is not HOST or HOST:PORT") from None
    if host not in site.hosts or port != site.port:
        raise mismatch("the Host header", written, site)
    return host


def _target(target: str) -> tuple[str, str]:
    if len(target) > MAX_TARGET:
        raise too_large("the length of the URL", MAX_TARGET, 414)
    path, _, query = target.partition("?")
    if not path.startswith("/") or "#" in target:
        raise ambiguous("the request's target is not a path")
    if _BAD_IN_PATH.search(path):
        raise ambiguous("the path holds '//', a backslash, a control character or a stray '%'")
    if "%" in path:
        try:
            unquote(path, errors="strict")
        except UnicodeError:
            raise ambiguous("the path is not UTF-8") from None
        path = _ESCAPE.sub(_unescape_unreserved, path)
    if has_dot_segment(path):
        raise ambiguous("the path holds '.' or '..'")
    if query and _METHOD_PARAMETER.search(unquote_plus(query)):
        raise _overriding("a method parameter in the query")
    return path, query


def _unescape_unreserved(escape: re.Match[str]) -> str:
    character = chr(int(escape[1], 16))
    return character if _UNRESERVED.fullmatch(character) else escape[0]
