"""The gateway can have of the planner only what the launch or a grant has named."""

import errno
import select
import socket
import subprocess
import sys

import pytest

from enforcer.protocol.gateway import (
    ConnectSocket,
    Done,
    Listen,
    Listing,
    LockLogin,
    ReadLogin,
    Sockets,
    WritePin,
)
from enforcer.protocol.wire import ChannelClosed

SERVER = f"""
[mcp.notes]
command = ["{sys.executable}", "-c", "import os; print(os.environ['NOTES_TOKEN'])"]
credentials = [{{ name = "notes", variables = ["NOTES_TOKEN"] }}]
"""


@pytest.fixture
def with_server(me, start_planner):
    me.write(me.home / ".config/enforcer/profiles/tools.toml", SERVER)
    return start_planner(profiles=["tools"])


def test_only_a_granted_socket_is_connected(me, start_planner):
    paths = [me.outside / "granted", me.outside / "other"]
    granted, other = (socket.create_server(str(path), family=socket.AF_UNIX) for path in paths)
    with granted, other:
        for path in paths:
            path.chmod(0o777)
        planner = start_planner(grants=[f"connect {paths[0]}"])
        for path in (paths[1], f"{paths[0]}/../other"):
            assert planner.ask(ConnectSocket(path=str(path))).errno == errno.EACCES
        assert isinstance(planner.ask(ConnectSocket(path=str(paths[0]))), Sockets)
        assert select.select([granted, other], [], [], 0)[0] == [granted]


def test_only_a_granted_port_is_opened(start_planner):
    planner = start_planner(grants=["listen 18080"])
    assert planner.ask(Listen(port=18081)).errno == errno.EACCES
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", 18081))
    assert isinstance(planner.ask(Listen(port=18080)), Sockets)
    socket.create_connection(("127.0.0.1", 18080)).close()


def test_a_login_that_the_run_does_not_use_stays_unread(me, start_planner):
    me.write(me.home / ".claude/.credentials.json", '{"claudeAiOauth": {"accessToken": "real"}}')
    scope, *_ = start_planner(profiles=["claude"]).setup["secrets"]["logins"]
    assert start_planner(profiles=["claude"]).ask(ReadLogin(scope=scope)).access == "real"
    planner = start_planner()
    for request in (ReadLogin, LockLogin):
        assert planner.ask(request(scope=scope)).errno == errno.EACCES


def test_only_a_declared_server_is_pinned(me, with_server):
    def pin(server):
        return with_server.ask(WritePin(server=server, listing=Listing({}), accepted=True))

    before = set(me.home.rglob("*"))
    assert [pin(name).errno for name in ("other", "../notes")] == [errno.EACCES] * 2
    assert set(me.home.rglob("*")) == before
    assert isinstance(pin("notes"), Done)
    assert len(list(me.home.rglob("notes-*.json"))) == 1


def test_a_server_starts_only_as_planned(me, with_server):
    command = with_server.outcome["servers"]["notes"]["command"]
    planned = with_server.setup["servers"]["notes"]["start"]

    def start(line, credentials):
        ran = subprocess.run(
            command, input=f"{line}\n{credentials}\n", capture_output=True, **me.options()
        )
        return ran.returncode, ran.stdout

    token = '{"NOTES_TOKEN": "given"}'
    assert start(planned, token) == (0, "given\n")
    assert start(planned.replace("import os;", "import os; print(1);"), token) == (1, "")
    assert start(planned, '{"NOTES_TOKEN": "given", "PYTHONPATH": "."}') == (1, "")


def test_an_unknown_request_ends_the_planner(start_planner):
    planner = start_planner()
    planner.gateway.send({"type": "read-file", "path": "secret"})
    with pytest.raises(ChannelClosed):
        planner.monitor.receive()
    assert planner.process.wait() == 0
