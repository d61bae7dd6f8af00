"""A program may write and exit. What it sent still arrives, and nothing else delays the end."""

import socket
import threading

import pytest

from tests.gateway.inside import ANYTHING, free_port, python
from tests.support.people import wait_until
from tests.support.servers import HttpServer, Reply, TcpServer

# Fills every buffer on the way, says how much that took, and leaves.
FLOOD = """
    stream.settimeout(0.3)
    sent = 0
    try:
        while True:
            sent += stream.send(bytes(1 << 16))
    except TimeoutError:
        print(sent, flush=True)
    os._exit(0)
"""


def size_of(stream):
    return sum(map(len, iter(lambda: stream.recv(1 << 16), b"")))


@pytest.fixture
def go_on():
    event = threading.Event()
    yield event
    event.set()


def test_a_stream_is_delivered_after_the_run_is_over(user, serve, go_on):
    sizes = []
    server = serve(TcpServer(lambda stream: go_on.wait(30) and sizes.append(size_of(stream))))
    script = f"\n    stream = dial('127.0.0.1', {server.port}){FLOOD}"
    with user.start(python(script), f"connect {server.endpoint}") as run:
        sent = int(run.stdout.readline())
        go_on.wait(0.3)
        go_on.set()
    assert wait_until(lambda: sizes) == [sent]
    assert (run.returncode, user.journal("cut-off")) == (0, [])


def test_a_visitor_gets_a_servers_last_words(user):
    port = free_port()
    script = f"""
    server = socket.create_server(("127.0.0.1", {port}))
    print(flush=True)
    stream = server.accept()[0]{FLOOD}"""
    with user.start(python(script), f"listen {port}") as run:
        run.stdout.readline()
        with socket.create_connection(("127.0.0.1", port), timeout=20) as visitor:
            sent = int(run.stdout.readline())
            assert size_of(visitor) == sent


def test_a_stream_that_is_never_taken_is_reported(user, serve, go_on):
    server = serve(TcpServer(lambda stream: go_on.wait(60)))
    script = f"\n    stream = dial('127.0.0.1', {server.port}){FLOOD}"
    result = user.run(python(script), f"connect {server.endpoint}")
    (record,) = user.journal("cut-off")
    assert record["operation"] == "connect"
    assert "did not take all that was sent" in result.stderr


@pytest.mark.parametrize("size", [2, 6 << 20])
def test_a_request_whose_answer_is_not_awaited_arrives(user, api, serve, go_on, size):
    plain = serve(HttpServer())
    api.respond = plain.respond = lambda seen: go_on.wait(60) and Reply()
    script = f"""
        stream = secure() if os.fork() else dial("api.example", 80)
        head = b"PUT /a HTTP/1.1\\r\\nHost: api.example\\r\\nContent-Length: {size}\\r\\n\\r\\n"
        stream.sendall(head + bytes({size}))
        os._exit(0)
    """
    flags = [*api.flags, *plain.standing_for("api.example:80")]
    grants = [f"http {scheme}://api.example/a method=PUT" for scheme in ("http", "https")]
    # The pipe keeps the run going until both senders have left.
    command = ["bash", "-c", '"$@" | cat', "-", *python(script)]
    result = user.run(command, *grants, flags=flags)
    wait_until(lambda: api.seen and plain.seen)
    assert len(api.seen[0].body) == len(plain.seen[0].body) == size
    assert (result.returncode, user.journal("cut-off", "failed")) == (0, [])


def test_silent_servers_do_not_hold_the_run(user, api, serve, go_on):
    api.respond = lambda seen: go_on.wait(60) and Reply()
    server = serve(TcpServer(lambda stream: go_on.wait(60)))
    script = f"""
        opaque, idle, waiting = dial("127.0.0.1", {server.port}), secure(), session()
        waiting.request("GET", "/")
        input()
    """
    with user.start(python(script), ANYTHING, f"connect {server.endpoint}", flags=api.flags) as run:
        wait_until(lambda: api.seen)
        run.communicate("\n")
    assert (run.returncode, user.journal("cut-off", "failed")) == (0, [])
