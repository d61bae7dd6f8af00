import hashlib
import os
import socket
import threading

import pytest

from tests.gateway.inside import codes, free_port, python, words
from tests.support.people import wait_until
from tests.support.servers import TcpServer


def test_one_use_is_one_connection_to_that_name_and_port(user, serve):
    server = serve(TcpServer())
    flags = server.standing_for("db.example:5432", "db.example:5433", "other.example:5432")
    script = """
        attempt("other.example", 5432)
        attempt("db.example", 5433)
        attempt("DB.example.", 5432)
        attempt("db.example", 5432)
    """
    result = user.run(python(script), "connect db.example:5432", flags=flags)
    assert words(result) == ["EACCES", "EACCES", "echoed", "EACCES"]
    assert server.connections == 1
    assert codes(user) == ["not-granted", "not-granted", "budget-spent"]


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_host_port_needs_a_grant(user, serve, address):
    server = serve(TcpServer(address=address))
    script = python(f"attempt({address!r}, {server.port})")
    assert words(user.run(script)) == ["EACCES"]
    assert server.connections == 0
    assert words(user.run(script, f"connect localhost:{server.port}")) == ["echoed"]


def test_addresses_of_both_families_are_judged_as_dialled(user, serve):
    server = serve(TcpServer())
    flags = server.standing_for("192.0.2.7:80", "[2001:db8::7]:80", "192.0.2.8:80")
    script = "for host in ('::ffff:192.0.2.7', '2001:db8::7', '192.0.2.8'): attempt(host, 80)"
    grants = "connect 192.0.2.7:80", "connect [2001:db8::7]:80"
    assert words(user.run(python(script), *grants, flags=flags)) == ["echoed", "echoed", "EACCES"]
    assert server.connections == 2


def test_polling_for_an_absent_server_is_no_refusal(user):
    script = f"attempt('localhost', {free_port()}); attempt('/run/absent.sock')"
    assert words(user.run(python(script))) == ["ECONNREFUSED", "ENOENT"]
    assert codes(user) == []


def test_a_connection_that_fails_keeps_its_use(user, serve):
    port = free_port()
    script = f"attempt('127.0.0.1', {port}); input(); attempt('127.0.0.1', {port})"
    with user.start(python(script), f"connect localhost:{port}") as run:
        assert run.stdout.readline() == "ECONNREFUSED\n"
        serve(TcpServer(port=port))
        assert run.communicate("\n")[0] == "echoed\n"


def test_one_of_many_parallel_connections_wins(user, serve):
    server = serve(TcpServer())
    script = f"""
        for _ in range(4):
            os.fork()
        attempt("127.0.0.1", {server.port})
        try:
            while True:
                os.wait()
        except ChildProcessError:
            pass
    """
    result = user.run(python(script), f"connect {server.endpoint}")
    assert sorted(words(result)) == ["EACCES"] * 15 + ["echoed"]
    assert server.connections == 1


def test_a_large_stream_survives_back_pressure_and_a_half_close(user, serve):
    data = os.urandom(24 << 20)
    user.write("data", data)

    def repeat_at_the_end(stream):
        stream.sendall(b"".join(iter(lambda: stream.recv(4096), b"")))

    server = serve(TcpServer(repeat_at_the_end))
    script = f"""
        import hashlib
        stream = dial("127.0.0.1", {server.port})
        stream.sendall(open("data", "rb").read())
        stream.shutdown(socket.SHUT_WR)
        time.sleep(0.2)
        print(hashlib.sha256(rest_of(stream)).hexdigest())
    """
    result = user.run(python(script), f"connect {server.endpoint}")
    assert words(result) == [hashlib.sha256(data).hexdigest()]


def test_expiry_cuts_a_stream_at_both_ends(user, serve):
    cut = threading.Event()

    def wait(stream):
        try:
            stream.recv(1)
        finally:
            cut.set()

    server = serve(TcpServer(wait))
    script = f"""
        stream = dial("127.0.0.1", {server.port})
        try:
            stream.recv(1)
        except ConnectionResetError:
            attempt("127.0.0.1", {server.port})
        input()
    """
    with user.start(python(script), f"connect {server.endpoint} uses=any ttl=3s") as run:
        assert run.stdout.readline() == "EACCES\n"
        assert cut.wait(20)
        run.communicate("\n")
    assert server.connections == 1


def test_a_host_socket_needs_a_grant(user, serve):
    path = user.project / "service.sock"
    server = serve(TcpServer(address=path))
    script = python(f"attempt({str(path)!r})")
    assert words(user.run(script)) == ["EACCES"]
    assert server.connections == 0
    assert words(user.run(script, f"connect {path}")) == ["echoed"]


def test_a_granted_socket_that_becomes_a_link_leads_nowhere(user, serve):
    path, other = user.outside / "service.sock", user.outside / "other.sock"
    serve(TcpServer(address=path))
    bystander = serve(TcpServer(address=other))
    script = f"attempt({str(path)!r}); input(); attempt({str(path)!r})"
    with user.start(python(script), f"connect {path} uses=2") as run:
        assert run.stdout.readline() == "echoed\n"
        path.unlink()
        path.symlink_to(other)
        assert run.communicate("\n")[0].startswith("E")
    assert bystander.connections == 0


def test_no_descriptor_passes_through_a_host_socket(user, serve):
    path = user.outside / "service.sock"
    serve(TcpServer(lambda stream: socket.send_fds(stream, [b"hello"], [0]), address=path))
    script = f"print(*socket.recv_fds(dial({str(path)!r}), 100, 4)[:2])"
    assert words(user.run(python(script), f"connect {path}")) == ["b'hello'", "[]"]


SERVER = """
    server = socket.create_server(("127.0.0.1", {port}))
    print("ready", flush=True)
    while True:
        with server.accept()[0] as visitor:
            visitor.sendall(b"inside")
"""


def visit(address, port):
    try:
        with socket.create_connection((address, port), timeout=20) as stream:
            return stream.recv(100)
    except OSError:
        return None


@pytest.mark.parametrize(
    ("granted", "answers"), [(False, [None] * 3), (True, [b"inside"] * 2 + [None])]
)
def test_listen_publishes_a_port_on_the_hosts_loopback(user, granted, answers):
    port = free_port()
    grants = [f"listen {port} uses=2"] if granted else []
    with user.start(python(SERVER.format(port=port)), *grants) as run:
        try:
            assert run.stdout.readline() == "ready\n"
            assert [visit(address, port) for address in ("127.0.0.1", "::1", "::1")] == answers
        finally:
            run.terminate()
    wait_until(lambda: visit("127.0.0.1", port) is None)


def test_a_published_port_does_not_answer_for_a_server_that_is_not_up(user):
    port = free_port()
    result = user.run(python(f"attempt('127.0.0.1', {port})"), f"listen {port}")
    assert words(result) == ["ECONNREFUSED"]
    assert codes(user) == []


def test_a_port_that_is_taken_stops_the_run(user, serve):
    result = user.run("echo started", f"listen {serve(TcpServer()).port}")
    assert (result.returncode, result.stdout) == (125, "")
    assert "another program on the host has that port" in result.stderr


def test_connections_past_the_limit_are_refused_until_one_closes(user, serve):
    server = serve(TcpServer())
    script = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (1100, 1100))
        held = [dial("192.0.2.7", 80) for _ in range(1024)]
        attempt("127.0.0.1", {server.port})
        for stream in held[:2]:
            stream.shutdown(socket.SHUT_WR)
            rest_of(stream)
        attempt("127.0.0.1", {server.port})
    """
    grants = "http http://192.0.2.7/", f"connect {server.endpoint}"
    result = user.run(python(script), *grants, flags=server.standing_for("192.0.2.7:80"))
    assert words(result) == ["ENOBUFS", "echoed"]
    assert server.connections == 1
