"""The normalisation of an HTTP request. The input is its head.

It is refused as unreadable, or else is for the host that was dialled, carries no credential of the
sandbox's, stays where it was judged however a server decodes its path, and normalises to itself.
"""

import posixpath
from urllib.parse import unquote

import h11

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.web import join_url
from enforcer.protocol.http import Request, Unreadable
from enforcer.user.gateway.requests import Site, normalise
from fuzz.world import ORIGIN

SEEDS = [
    b"GET /docs/a%20b/%41?x=1&y=%2e HTTP/1.1\r\nHost: Example.org.:443\r\nCookie: a=b",
    b"POST /docs/..a;b/%252e HTTP/1.1\r\nHost: example.org\r\nTransfer-Encoding: chunked",
    b"GET /docs/ HTTP/1.0\r\nConnection: upgrade, x-a\r\nUpgrade: websocket\r\nX-A: 1",
]
WORDS = b"%2e %2E %2f %5c %25 %c0%ae %ef%bc%8e .. ; %3b _method= Authorization: X_Api_Key:".split()
_SITE = Site("https", ("example.org",), 443)


def check(data: bytes) -> None:
    if not (request := _normal(data + b"\r\n\r\n")):
        return
    assert (request.host, request.port) == ("example.org", 443)
    names = {name.replace(b"_", b"-") for name, _ in request.headers}
    assert names.isdisjoint({b"authorization", b"cookie", b"x-api-key", b"host", b"x-secret"})
    url = join_url("https", request.host, request.port, request.path)
    assert KINDS["url"].pattern(url, ORIGIN) == url
    if KINDS["url"].covers("https://example.org/docs/", url):
        for path in (request.path, unquote(request.path), unquote(unquote(request.path))):
            read = posixpath.normpath(path.replace("\\", "/").replace(";", "/"))
            assert f"{read}/".startswith("/docs/"), request.path
    line = f"{request.method} {request.path}?{request.query} HTTP/1.0\r\n\r\n"
    again = _normal(line.encode())
    assert again and (again.path, again.query) == (request.path, request.query), line


def _normal(head: bytes) -> Request | None:
    connection = h11.Connection(h11.SERVER)
    connection.receive_data(head)
    try:
        event = connection.next_event()
        if not isinstance(event, h11.Request):
            return None
        return normalise(event, head, _SITE, frozenset({b"x-secret"})).request
    except (h11.RemoteProtocolError, Unreadable):
        return None
