import os
import threading

from tests.gateway.inside import ANYTHING, codes, python, words
from tests.support.people import wait_until
from tests.support.servers import HttpServer, Reply, TcpServer, echo


def test_every_request_on_a_kept_connection_is_judged(user, api):
    script = """
        connection = session()
        for method, path in [
            ("GET", "/docs/a"), ("GET", "/private"), ("DELETE", "/docs/a"),
            ("HEAD", "/private"), ("HEAD", "/%64ocs/b?q=1"), ("GET", "/docs/c"),
        ]:
            print(ask(connection, method, path)[0])
    """
    result = user.run(python(script), "http https://api.example/docs/ uses=2", flags=api.flags)
    assert words(result) == ["200", "403", "403", "403", "200", "403"]
    assert [seen.target for seen in api.started] == ["/docs/a", "/docs/b?q=1"]
    assert api.connections == 1


def test_pipelined_requests_are_judged_one_by_one(user, api):
    script = """
        import re
        stream = secure()
        get = "GET {} HTTP/1.1\\r\\nHost: api.example\\r\\n{}\\r\\n".format
        last = get("/a", "Connection: close\\r\\n")
        stream.sendall((get("/a", "") + get("/b", "") + last).encode())
        print(*re.findall("HTTP/1.1 (...)", rest_of(stream).decode()))
    """
    result = user.run(python(script), "http https://api.example/a uses=any", flags=api.flags)
    assert words(result) == ["200", "403", "200"]
    assert [seen.target for seen in api.started] == ["/a", "/a"]


def test_a_refused_request_does_not_even_dial(user, api):
    user.write("data", bytes(8 << 20))
    script = "print(*ask(session(), 'PUT', '/a', open('data', 'rb').read()))"
    result = user.run(python(script), "http https://api.example/a", flags=api.flags)
    assert words(result)[0] == "403"
    assert "method=PUT" in result.stdout
    assert api.connections == 0


def test_plain_http_to_a_host_port_is_judged_too(user, serve):
    server = serve(HttpServer())
    base = f"http://localhost:{server.port}"
    script = f"curl -s {base}/a; echo; curl -so /dev/null -w '%{{http_code}}' {base}/b"
    assert words(user.run(script, f"http {base}/a uses=any")) == ["ok", "403"]
    assert [seen.target for seen in server.started] == ["/a"]


def test_large_bodies_go_through_both_ways(user, api):
    data = os.urandom(8 << 20)
    user.write("data", data)
    api.respond = lambda seen: Reply(body=iter([seen.body[:5], seen.body[5:]]))
    script = """for source in '-T data' '-T -' '-0 -T data'; do
        curl -sS $source https://api.example/a < data | (sleep 0.2; cmp - data && echo same)
    done"""
    assert words(user.run(script, ANYTHING, flags=api.flags)) == ["same"] * 3


def test_an_upload_that_breaks_is_never_completed(user, api):
    script = """
        stream = secure()
        stream.sendall(b"PUT /a HTTP/1.1\\r\\nHost: api.example\\r\\n")
        stream.sendall(b"Transfer-Encoding: chunked\\r\\n\\r\\n2\\r\\nab\\r\\n")
        input()
        stream.sendall(b"GET /b HTTP/1.1\\r\\n\\r\\n")
        print(stream.recv(100).split()[1].decode())
    """
    with user.start(python(script), ANYTHING, flags=api.flags) as run:
        wait_until(lambda: api.started)
        assert run.communicate("\n")[0] == "400\n"
    assert (len(api.started), api.seen) == (1, [])


def events(go_on):
    yield b"data: first\n\n"
    go_on.wait(30)
    yield b"data: second\n\n"


def test_events_are_passed_on_as_they_come(user, api):
    go_on = threading.Event()
    api.respond = lambda seen: Reply(body=events(go_on))
    with user.start("curl -sN https://api.example/a", ANYTHING, flags=api.flags) as run:
        assert run.stdout.readline() == "data: first\n"
        assert run.poll() is None
        go_on.set()
        assert "second" in run.stdout.read()


def test_expiry_cuts_a_response_and_later_refusals_say_why(user, api):
    go_on = threading.Event()
    api.respond = lambda seen: Reply(body=events(go_on))
    script = "curl -sN https://api.example/a || echo cut; curl -s https://api.example/a"
    result = user.run(script, "http https://api.example/a uses=any ttl=3s", flags=api.flags)
    go_on.set()
    assert result.stdout.split()[:3] == ["data:", "first", "cut"]
    assert codes(user) == ["grant-expired"]
    assert len(api.started) == 1


def raw_server(serve, public_ca, converse):
    server = serve(TcpServer(converse, tls=public_ca.context("api.example")))
    return [*server.standing_for("api.example:443"), "--upstream-ca", public_ca.path]


def test_a_client_that_leaves_ends_the_servers_stream(user, serve, public_ca):
    left = threading.Event()

    def stream_for_ever(stream):
        stream.recv(4096)
        stream.sendall(b"HTTP/1.1 200 OK\r\n\r\nfirst")
        try:
            stream.recv(1)
        finally:
            left.set()

    script = "c = session(); c.request('GET', '/'); c.getresponse().close(); c.close(); input()"
    with user.start(
        python(script), ANYTHING, flags=raw_server(serve, public_ca, stream_for_ever)
    ) as run:
        assert left.wait(20)
        run.communicate("\n")


def test_a_broken_answer_never_looks_whole(user, serve, public_ca):
    cases = [
        (b"HTTP/1.0 200 OK\r\n\r\nto the end", "200 0"),
        (b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n", "204 0"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort", "200 1"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n", "200 1"),
        (b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n", "502 0"),
        (b"SSH-2.0-server\r\n\r\n", "502 0"),
        (b"", "502 0"),
    ]

    def converse(stream):
        stream.sendall(cases[int(stream.recv(4096).split()[1][1:])][0])

    script = f"""curl -so /dev/null -w '%{{http_code}} %{{exitcode}}\\n' \\
        --cacert $NODE_EXTRA_CA_CERTS 'https://api.example/[0-{len(cases) - 1}]'"""
    result = user.run(script, ANYTHING, flags=raw_server(serve, public_ca, converse))
    outcomes = map(str.split, result.stdout.splitlines())
    assert [f"{status} {int(code != '0')}" for status, code in outcomes] == [c[1] for c in cases]


def test_a_server_that_closed_an_idle_connection_is_dialled_again(user, api):
    script = """
        connection = session()
        print(ask(connection, "GET", "/a")[0], flush=True)
        input()
        print(ask(connection, "GET", "/a")[0])
    """
    with user.start(python(script), "http https://api.example/a uses=2", flags=api.flags) as run:
        assert run.stdout.readline() == "200\n"
        api.hang_up()
        assert run.communicate("\n")[0] == "200\n"
    assert api.connections == 2


def test_stalled_clients_block_no_other(user, api):
    api.respond = lambda seen: Reply(body=bytes(32 << 20) if seen.path == "/large" else b"ok")
    script = """
        stalled = [dial("api.example", 443), secure(), secure(), secure()]
        stalled[1].sendall(b"GET / HTTP/1.1\\r\\nHo")
        stalled[2].sendall(b"PUT / HTTP/1.0\\r\\nContent-Length: 9\\r\\n\\r\\n")
        stalled[3].sendall(b"GET /large HTTP/1.1\\r\\nHost: api.example\\r\\n\\r\\n")
        stalled[3].recv(1)
        print(ask(session(), "GET", "/")[0])
    """
    assert words(user.run(python(script), ANYTHING, flags=api.flags)) == ["200"]


UPGRADE = """
    stream = secure()
    stream.sendall(
        b"GET /socket HTTP/1.1\\r\\nHost: api.example\\r\\n"
        b"Connection: Upgrade\\r\\nUpgrade: %s\\r\\n\\r\\n"
    )
    status = stream.recv(4096).split()[1].decode()
    print(status)
    if status == "101":
        stream.sendall(b"frame")
        print(stream.recv(100).decode())
"""


def switching(seen):
    if upgrade := seen.headers.get("upgrade"):
        return Reply(101, headers={"Connection": "Upgrade", "Upgrade": upgrade}, then=echo)
    return Reply()


def test_a_websocket_needs_a_grant_and_no_other_upgrade_passes(user, api):
    api.respond = switching
    script = python(UPGRADE % "websocket")
    assert words(user.run(script, "http https://api.example/other", flags=api.flags)) == ["403"]
    assert api.started == []
    assert words(user.run(script, ANYTHING, flags=api.flags)) == ["101", "frame"]
    assert words(user.run(python(UPGRADE % "h2c"), ANYTHING, flags=api.flags)) == ["200"]


def test_the_end_of_an_answer_survives_a_server_that_closes_at_once(user, serve, public_ca):
    size = 16 << 20

    def converse(stream):
        stream.recv(4096)
        stream.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + bytes(size))

    script = """
        connection = session()
        connection.request("GET", "/")
        response, size = connection.getresponse(), 0
        while piece := response.read(1 << 16):
            size += len(piece)
            time.sleep(0.002)
        print(size)
    """
    result = user.run(python(script), ANYTHING, flags=raw_server(serve, public_ca, converse))
    assert words(result) == [str(size)]


def test_a_use_that_a_kept_connection_swallows_is_reported(user, api):
    api.respond = lambda seen: api.hang_up() or Reply() if seen.method == "POST" else Reply()
    script = "connection = session(); ask(connection, 'GET', '/a'); ask(connection, 'POST', '/a')"
    result = user.run(python(script), "http https://api.example/a method=* uses=3", flags=api.flags)
    assert result.returncode == 1
    assert [seen.method for seen in api.seen] == ["GET", "POST"]
    assert len(user.journal("failed")) == 1
