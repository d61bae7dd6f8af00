"""Nothing but a granted connect reaches a socket that was made outside the run."""

import os
import socket

import pytest

from tests.files.support import PYTHON, attempts, hear
from tests.gateway.inside import codes, python, words
from tests.support.servers import HttpServer, TcpServer

CLIENTS = {
    "bash": "exec 3<> /dev/tcp/db.example/80 && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3",
    "python": f"{PYTHON} -c \"import urllib.request as r; r.urlopen('http://db.example').read()\"",
    "node": "node -e \"http.get('http://db.example', reply => reply.resume())\"",
    "static": "busybox wget -qO- http://db.example",
}


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_every_kind_of_program_connects_once(user, client):
    with HttpServer() as server:
        flags = server.standing_for("db.example:80") + server.standing_for("other.example:80")
        commands = [client.replace("db.", "other."), client, client + " # again"]
        assert attempts(user, commands, "connect db.example:80", flags=flags) == [client]
        assert (server.connections, len(server.seen)) == (1, 1)
    assert codes(user) == ["not-granted", "budget-spent"]


@pytest.mark.both_modes
def test_datagrams_and_abstract_sockets_stay_inside(user):
    with (
        socket.socket(type=socket.SOCK_DGRAM) as datagrams,
        socket.create_server(f"\0host-{user.uid}", family=socket.AF_UNIX) as abstract,
    ):
        datagrams.bind(("127.0.0.1", 0))
        address = datagrams.getsockname()
        script = f"""
            socket.socket(type=socket.SOCK_DGRAM).sendto(b"early", {address})
            own = socket.socket(type=socket.SOCK_DGRAM)
            own.bind({address})
            own.sendto(b"inside", {address})
            print(own.recv(9).decode())
            attempt({abstract.getsockname()!r})
        """
        result = user.run(python(script), f"connect 127.0.0.1:{address[1]}")
        assert words(result) == ["inside", "ECONNREFUSED"]
        for outside, receive in (
            (datagrams, lambda: datagrams.recv(9)),
            (abstract, abstract.accept),
        ):
            outside.setblocking(False)
            with pytest.raises(BlockingIOError):
                receive()


@pytest.mark.both_modes
def test_a_host_socket_in_a_granted_tree_is_unreachable_by_any_name(user):
    path = user.project / "host.sock"
    script = """
        os.symlink(os.path.abspath("host.sock"), "/var/tmp/link")
        os.link("host.sock", "alias")
        held = os.open("host.sock", os.O_PATH)
        for name in ("host.sock", "/var/tmp/link", "alias", f"/proc/self/fd/{held}"):
            attempt(name)
        own = socket.create_server("own.sock", family=socket.AF_UNIX)
        dial("own.sock")
        os.rename("host.sock", "own.sock")
        attempt("own.sock")
    """
    with TcpServer(address=path) as server:
        os.chown(path, user.uid, user.uid)
        assert words(user.run(python(script), "write ./")) == ["EACCES"] * 5
        assert server.connections == 0


def test_changing_an_address_during_connect_gains_nothing(user):
    script = """
        import ctypes, itertools, struct, threading
        libc = ctypes.CDLL(None)
        own = socket.create_server("/var/tmp/own.sock", family=socket.AF_UNIX)
        address = ctypes.create_string_buffer(110)
        sys.setswitchinterval(1e-5)

        def meddle():
            for name in itertools.cycle((b"/var/tmp/own.sock", b"host.sock")):
                address.raw = struct.pack("H108s", socket.AF_UNIX, name)

        threading.Thread(target=meddle, daemon=True).start()
        outcomes = []
        while len(outcomes) < 200 or len(set(outcomes)) < 2:
            with socket.socket(socket.AF_UNIX) as stream:
                outcomes.append(libc.connect(stream.fileno(), address, 110))
                if outcomes[-1] == 0:
                    own.accept()[0].close()
    """
    with TcpServer(address=user.project / "host.sock") as server:
        assert words(user.run(python(script))) == []
        assert server.connections == 0


@pytest.mark.both_modes
def test_one_runs_servers_are_out_of_anothers_reach(user):
    listening = """
        servers = socket.create_server(("", 8000)), socket.create_server("s", family=socket.AF_UNIX)
        dial("127.0.0.1", 8000), dial("s")
        print("ready", flush=True)
        input()
    """
    first = user.start(python(listening), "write ./")
    hear(first, "ready")
    second = user.run(python("attempt('127.0.0.1', 8000); attempt('s')"), "write ./")
    first.communicate("\n")
    assert words(second) == ["ECONNREFUSED", "EACCES"]
