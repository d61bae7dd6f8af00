"""A server inside a run gets one hint about `listen`, and a test suite's servers get none."""

import shlex
import socket
import sys

import pytest

from tests.agents.test_hooks import after, hook, said
from tests.support.people import stderr_line

SERVER = """
import socket, sys
def serve(port, family=socket.AF_INET):
    return socket.create_server(("", port), family=family)

with serve(0) as probe:
    free = probe.getsockname()[1]
throwaway = [serve(0), serve(free), socket.socket(type=socket.SOCK_DGRAM)]
throwaway[-1].bind(("", 8201))
serve(8202).close()
granted, server = serve({granted}), serve({port}, socket.AF_INET6)
print(flush=True)
server.accept()[0].sendall(b"hello")
"""


def listen(*ports):
    """A command that leaves servers on these ports behind."""
    code = (
        f"import os, signal, socket; s = [socket.create_server(('', p)) for p in {ports}]; "
        "os.fork() or signal.pause()"
    )
    return f"{shlex.join([sys.executable, '-Sc', code])} >/dev/null 2>&1\n"


@pytest.mark.both_modes
def test_the_user_is_told_once_and_the_grant_opens_the_port(user):
    port, granted = (10_000 + user.uid % 10_000 * 2 + each for each in (0, 1))
    command = [sys.executable, "-Sc", SERVER.format(port=port, granted=granted)]
    with user.start(command, f"listen {granted}") as run:
        try:
            hint = stderr_line(run)
            assert f"the server on port {port} " in hint and f"--grant 'listen {port}'" in hint
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port))
            line = hint.partition("to open it: ")[2].partition(", or ")[0]
            assert user.enforcer(*shlex.split(line)[1:]).returncode == 0
            with socket.create_connection(("127.0.0.1", port)) as visitor:
                assert visitor.recv(5) == b"hello"
            assert "the server on port" not in run.stderr.read()
        finally:
            run.kill()


def test_the_agent_is_told_once_of_a_server_that_outlives_its_call(user):
    closed = shlex.join([sys.executable, "-Sc", "import socket; socket.create_server(('', 8300))"])
    asked = hook(after("Bash"))
    script = f"{closed}\n{asked}{listen(0, 8301)}{asked}{asked}{listen(*range(8310, 8330))}{asked}"

    gone, told, again, suite = said(user.run(script))

    assert "port 8301" in told and "--grant 'listen 8301'" in told and told.count("port") == 1
    assert gone is again is suite is None
