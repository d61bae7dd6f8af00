"""What was judged is what is sent, and a request with two meanings is never sent."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.protocol.http import Unreadable
from enforcer.user.gateway.clients import BodyBudget, Client, HeldBody
from enforcer.user.gateway.requests import Site, normalise
from tests.gateway.inside import ANYTHING, python, words

SITE = Site("https", ("api.example",), 443)


def request(line="POST /a HTTP/1.1", *headers, body=""):
    return "\r\n".join([line, "Host: api.example", *headers, "", body]).encode("latin-1")


def get(target):
    return request(f"GET {target} HTTP/1.1")


def post(*headers, body=""):
    return request("POST /a HTTP/1.1", *headers, body=body)


CHUNKED = "Transfer-Encoding: chunked"
REFUSED = {
    "length and chunks": post("Content-Length: 5", CHUNKED, body="0\r\n\r\n"),
    "two lengths": post("Content-Length: 1", "Content-Length: 2", body="ab"),
    "signed length": post("Content-Length: +2", body="ab"),
    "other coding": post("Transfer-Encoding: gzip, chunked", body="0\r\n\r\n"),
    "chunks twice": post(CHUNKED, CHUNKED, body="0\r\n\r\n"),
    "chunks in 1.0": request("POST /a HTTP/1.0", CHUNKED, body="0\r\n\r\n"),
    "bad chunk size": post(CHUNKED, body="0x2\r\nab\r\n0\r\n\r\n"),
    "bad chunk end": post(CHUNKED, body="2\r\nabXX0\r\n\r\n"),
    "space before colon": post("Transfer-Encoding : chunked"),
    "folded header": post("X-A: b", " c"),
    "bare newline": post("X-A: b\nX-B: c"),
    "bare return": post("X-A: b\rX-B: c"),
    "body on GET": request("GET /a HTTP/1.1", "Content-Length: 2", body="ab"),
    "two hosts": post("Host: other.example"),
    "no host": b"GET /a HTTP/1.1\r\n\r\n",
    "user in host": b"GET /a HTTP/1.1\r\nHost: me@api.example\r\n\r\n",
    "override": post("X-HTTP-Method-Override: DELETE"),
    "override with underscores": post("X_HTTP_Method_Override: DELETE"),
    "override of the path": post("X-Original-URL: /admin"),
    "override in the query": request("POST /a?x=1&%5Fmethod=DELETE HTTP/1.1"),
    "lower-case method": request("get /a HTTP/1.1"),
    "TRACE": request("TRACE /a HTTP/1.1"),
    "CONNECT": request("CONNECT other.example:443 HTTP/1.1"),
    "HTTP/2": request("GET /a HTTP/2.0"),
    "whole URL": get("https://other.example/a"),
    "long URL": get("/" + "a" * 17_000),
    "long head": post("X-A: " + "a" * 66_000),
    "many headers": post(*["X-A: b"] * 201),
    **{
        path: get(path)
        for path in (
            *["/a/../b", "/a/%2e%2E/b", "/a/./b", "/a/..%2fb", "/a/..;/b", "/a/%252e%252e/b"],
            *["//b/c", "/a\\b", "/a%00", "/a%0d%0aX", "/a%zz", "/a%c0%ae", "/a#b", "/\xe9"],
        )
    },
}


class Feed:
    def __init__(self, data, size):
        self._pieces = (data[start : start + size] for start in range(0, len(data), size))

    async def read(self):
        return next(self._pieces, b"")


def read(data, size=1 << 20, limit=1000, allowance=None):
    async def whole():
        client = Client(Feed(data, size))
        incoming = normalise(*await client.head(), SITE, frozenset([b"x-own-key"]))
        body = HeldBody(client, incoming.length, allowance or BodyBudget())
        try:
            return incoming.request, await body.whole(limit)
        finally:
            body.release()

    return asyncio.run(whole())


@pytest.mark.parametrize("name", REFUSED)
def test_refused_whole_and_byte_by_byte(name):
    for size in (1 << 20, 1 + len(REFUSED[name]) // 1000):
        with pytest.raises(Unreadable):
            read(REFUSED[name], size)


def test_none_of_them_reaches_the_server(user, api):
    user.write("requests", repr([*REFUSED.values(), get("/fine")]))
    script = """
        for request in eval(open("requests").read()):
            with secure() as stream:
                stream.sendall(request)
                print(stream.recv(100).split()[1].decode())
    """
    *refused, allowed = words(user.run(python(script), ANYTHING, flags=api.flags))
    assert [status[0] for status in refused] == ["4"] * len(REFUSED)
    assert allowed == "200"
    assert [seen.target for seen in api.started] == ["/fine"]


@given(st.integers(1, 200), st.binary(max_size=20))
def test_a_request_reads_the_same_in_any_pieces_and_before_any_junk(size, junk):
    data = post(CHUNKED, "X-A: b", body="2;x=y\r\nab\r\n1\r\nc\r\n0\r\nX-Late: d\r\n\r\n")
    found, body = read(data + junk, size)
    assert (found.headers, body) == ([(b"x-a", b"b")], b"abc")


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("/%64ocs/%7Ea", "/docs/~a"),
        ("/@scope%2fname", "/@scope%2fname"),
        ("/%C3%A9%20", "/%C3%A9%20"),
    ],
)
def test_a_path_has_one_spelling(written, sent):
    assert read(get(written))[0].path == read(get(sent))[0].path == sent


def test_credentials_and_hop_by_hop_headers_are_dropped():
    names = ["Authorization", "Cookie", "X-Api-Key", "X_Own_Key", "X-Forwarded-Host", "X-Hop"]
    found, _ = read(post(*[f"{n}: x" for n in names], "Connection: X-Hop", "Upgrade: h2c", "A: b"))
    assert (found.headers, found.websocket) == ([(b"a", b"b")], False)


def test_held_bodies_have_limits():
    data = post(CHUNKED, body="20000\r\n" + "a" * 0x20000 + "\r\n0\r\n\r\n")
    assert len(read(data, 4096, limit=0x20000)[1]) == 0x20000
    with pytest.raises(Unreadable, match="size of the body"):
        read(data, 4096, limit=0x20000 - 1)
    allowance = BodyBudget()
    allowance.left = 1000
    with pytest.raises(Unreadable, match="all bodies"):
        read(data, 4096, limit=0x20000, allowance=allowance)
    assert allowance.left == 1000
