"""Garbage and stalled clients on the control socket."""

import contextlib
import json
import os
import random
import socket
import subprocess
import sys

import psutil
import pytest

from enforcer.privileged.launcher.listener import SPARE_CONNECTIONS
from tests.support.people import ENFORCER, wait_until

GREETING = b'{"type":"run","version":1}\n'
GARBAGE = [
    b"",
    b"\n",
    b"GET / HTTP/1.1\r\n\r\n",
    random.Random(0).randbytes(5000),
    b"[" * 100_000 + b"\n",
    b"x" * 300_000,
    b'{"type":"run","version":1',
    b'{"type":"run","version":' + b"9" * 5000 + b"}\n",
    b'{"type":"run","version":1,"sudo_uid":-1}\n',
    b'{"type":"check","version":1,"id":1}\n',
    GREETING,  # with no launch to go with it
]
HOLD = """
import socket, sys
held = [socket.socket(socket.AF_UNIX) for _ in range(int(sys.argv[2]))]
for each in held:
    each.connect(sys.argv[1])
print(held[-1].recv(4096).decode(), end="", flush=True)
sys.stdin.read()
"""


def connect(daemon):
    stream = socket.socket(socket.AF_UNIX)
    stream.connect(str(daemon.socket))
    return stream


def last_words(stream):
    said = b""
    with stream, contextlib.suppress(ConnectionError):
        while data := stream.recv(4096):
            said += data
    return [json.loads(line) for line in said.splitlines()]


def monitors(daemon):
    return psutil.Process(daemon.process.pid).children()


def test_garbage_starts_nothing_and_harms_nobody(governed, subject):
    logged = governed.log.stat().st_size
    streams = [connect(governed) for _ in GARBAGE]
    for stream, content in zip(streams, GARBAGE, strict=True):
        with contextlib.suppress(ConnectionError):
            stream.sendall(content)
            stream.shutdown(socket.SHUT_WR)
    assert {message["type"] for each in streams for message in last_words(each)} == {"failed"}
    assert "crashed" not in governed.log.read_text()[logged:]

    streams = [connect(governed)]
    with open(os.devnull) as no_socket:
        socket.send_fds(streams[-1], [GREETING], [no_socket.fileno()])
    streams.append(connect(governed))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        socket.send_fds(streams[-1], [GREETING], [theirs.fileno()])
        ours.sendall(b'{"command": 7}\n')
    assert [last_words(each)[-1]["type"] for each in streams] == ["failed", "failed"]
    assert not (governed.state / "runs/0").exists()
    assert subject.run("echo fine").stdout == "fine\n"
    wait_until(lambda: not monitors(governed))


@pytest.mark.timeout(120)
def test_stalled_clients_are_few_and_are_dropped(governed, subject, other_subject):
    governed.set_policy("[limits]\nruns = 1")
    silent, dripping = connect(governed), connect(governed)
    dripping.sendall(b'{"type":')
    command = [sys.executable, "-c", HOLD, str(governed.socket), str(SPARE_CONNECTIONS + 5)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **subject.options(**pipes)) as holder:
        assert "connections to the daemon" in holder.stdout.readline()
        assert len(monitors(governed)) <= SPARE_CONNECTIONS + 3
        assert other_subject.run("echo fine").stdout == "fine\n"
        assert last_words(silent) == last_words(dripping) == []
        wait_until(lambda: not monitors(governed))
        assert subject.run("echo fine").stdout == "fine\n"


def test_a_socket_that_another_program_holds_is_left_alone(user_without_daemon):
    daemon = user_without_daemon.daemon
    daemon.socket.parent.mkdir()
    with socket.create_server(str(daemon.socket), family=socket.AF_UNIX):
        inode = daemon.socket.stat().st_ino
        second = subprocess.run([ENFORCER, "daemon"], env=daemon.environment, capture_output=True)
        assert b"another daemon already listens" in second.stderr
        assert daemon.socket.stat().st_ino == inode
