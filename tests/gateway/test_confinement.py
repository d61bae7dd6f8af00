"""A gateway whose parsers have been subverted can reach neither files nor programs."""

import os
import pty
import select
import socket
import stat
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.daemon.test_lifetime import processes_of
from tests.files.support import hear
from tests.support.isolation import CHECKOUT

# Runs one statement as the gateway runs its own work, or bare, and prints how that went.
PROBE = """
import asyncio, ctypes, errno, fcntl, importlib, os, socket, sys
from enforcer.kernel import process
from enforcer.user.gateway.process import confinement  # and all else that the gateway imports

libc = ctypes.CDLL(None, use_errno=True)

def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "failed")
    return result

async def work():
    try:
{statement}
        said = "done"
    except OSError as error:
        said = errno.errorcode[error.errno]
    os.write(2, said.encode())
    os._exit(0)

process.prctl(process.PR_SET_NO_NEW_PRIVS, 1)
{runner}(work())
"""


def probe_line(statement, confined):
    runner = "confinement.run" if confined else "asyncio.run"
    script = PROBE.format(statement=textwrap.indent(statement, " " * 8), runner=runner)
    return [sys.executable, "-c", script]


def attempt(user, statement, *, confined=True, **options):
    return user.bare(probe_line(statement, confined), **options).stderr


def has_caller(listener):
    return bool(select.select([listener], [], [], 0)[0])


@pytest.fixture
def me(user_without_daemon):
    return user_without_daemon


@pytest.mark.both_modes
def test_the_gateway_of_a_real_run_is_confined_and_holds_no_file(user):
    run = user.start("echo ready; read")
    hear(run, "ready")
    processes = processes_of(user, run)

    def status(name):
        lines = Path(f"/proc/{processes[name].pid}/status").read_text().splitlines()
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}

    gateway, planner = status("enforcer-gate"), status("enforcer-plan")
    held = Path(f"/proc/{processes['enforcer-gate'].pid}/fd").iterdir()
    kinds = {stat.S_IFMT(link.stat().st_mode) for link in held if link.name != "2"}
    run.communicate("\n")

    assert int(gateway["Seccomp_filters"]) == int(planner["Seccomp_filters"]) + 2
    for each in (gateway, planner):
        assert (each["Uid"].split(), int(each["CapPrm"], 16)) == ([str(user.uid)] * 4, 0)
    assert stat.S_IFSOCK in kinds
    assert not kinds & {stat.S_IFREG, stat.S_IFDIR}


@pytest.mark.parametrize(
    ("opening", "outcome"),
    [
        ("os.open('secret', os.O_RDONLY)", "EACCES"),
        # The form that OpenSSL uses returns a descriptor, but not of that file.
        ("checked(libc.open(b'secret', os.O_RDONLY))", "done"),
    ],
)
def test_no_file_is_read(me, opening, outcome):
    me.write("secret", "precious ")
    statement = f"os.write(2, os.read({opening}, 100))"
    assert attempt(me, statement) == outcome
    assert attempt(me, statement, confined=False) == "precious done"


@pytest.mark.parametrize(
    ("statement", "outcome"),
    [
        ("open('made', 'w')", "EACCES"),
        ("checked(libc.open(b'made', os.O_WRONLY | os.O_CREAT, 0o600))", "done"),
        ("os.mkdir('made')", "ENOSYS"),
        ("os.rename('old', 'made')", "ENOSYS"),
        ("socket.socketpair()[0].bind('made')", "ENOSYS"),
        ("os.execv('/bin/sh', ['sh', '-c', ': > made; printf done >&2'])", "ENOSYS"),
    ],
)
def test_no_file_is_made_and_no_program_is_started(me, statement, outcome):
    me.write("old")
    assert attempt(me, statement) == outcome
    assert not (me.project / "made").exists()
    assert attempt(me, statement, confined=False) == "done"
    assert (me.project / "made").exists()


def test_threads_start_and_are_confined_but_processes_do_not(me):
    forking = "os.fork() or os._exit(0)"
    assert attempt(me, forking) == "EPERM"
    assert attempt(me, forking, confined=False) == "done"
    assert attempt(me, "await asyncio.to_thread(sum, [])") == "done"
    assert attempt(me, "await asyncio.to_thread(open, 'made', 'w')") == "EACCES"
    assert not (me.project / "made").exists()


def test_tcp_connects_but_no_unix_socket_does(me):
    path = me.project / "bus"
    with socket.create_server(str(path), family=socket.AF_UNIX) as bus:
        path.chmod(0o777)
        connecting = "socket.socket(socket.AF_UNIX).connect('bus')"
        assert attempt(me, connecting) == "EAFNOSUPPORT"
        assert attempt(me, "socket.socketpair()[0].connect('bus')") == "EISCONN"
        assert not has_caller(bus)
        assert attempt(me, connecting, confined=False) == "done"
        assert has_caller(bus)
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert attempt(me, f"socket.socket().connect({server.getsockname()})") == "done"
        assert has_caller(server)


@pytest.mark.parametrize(
    ("sender", "outcome"),
    [
        ("socket.socketpair(type=socket.SOCK_DGRAM)[0]", "EPROTONOSUPPORT"),
        ("socket.socket(fileno=1)", "ENOTSOCK"),  # inherited, as the daemon's log may be
    ],
)
def test_no_datagram_reaches_a_path(me, sender, outcome):
    path = me.project / "notify"
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log,
    ):
        receiver.bind(str(path))
        path.chmod(0o777)
        for confined, expected in ((True, outcome), (False, "done")):
            line = probe_line(f"{sender}.sendto(b'x', 'notify')", confined)
            ran = subprocess.run(line, stdout=log, stderr=subprocess.PIPE, **me.options())
            assert (ran.stderr, has_caller(receiver)) == (expected, not confined)


def test_no_other_process_is_signalled_or_traced(me):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, **me.options()) as other:
        killing = f"os.kill({other.pid}, 9)"
        assert attempt(me, killing) == "ENOSYS"
        assert attempt(me, f"fcntl.fcntl(2, fcntl.F_SETOWN, {other.pid})") == "EPERM"
        assert attempt(me, f"checked(libc.ptrace(0x4206, {other.pid}, 0, 0))") == "ENOSYS"  # SEIZE
        assert other.poll() is None
        assert attempt(me, killing, confined=False) == "done"
        assert other.wait() == -9


@pytest.mark.parametrize(("confined", "said"), [(True, b"EBADF"), (False, b"done")])
def test_a_terminal_on_stderr_is_written_but_not_read(me, confined, said):
    keyboard, terminal = pty.openpty()
    os.fchown(terminal, me.uid, me.uid)
    os.write(keyboard, b"typed\n")
    subprocess.run(probe_line("os.read(2, 100)", confined), stderr=terminal, **me.options())
    shown = b""
    while not shown.removeprefix(b"typed\r\n"):
        shown += os.read(keyboard, 1000)
    os.close(keyboard)
    os.close(terminal)
    assert shown == b"typed\r\n" + said


def test_what_is_loaded_on_first_use_needs_no_file(me):
    folder = CHECKOUT / "enforcer/integrations"
    files = [*folder.glob("*/*reader.py"), *CHECKOUT.glob("enforcer/user/gateway/**/[!_]*.py")]
    modules = [".".join(file.relative_to(CHECKOUT).with_suffix("").parts) for file in files]
    assert "enforcer.integrations.github.graphql_reader" in modules
    statement = f"""
from enforcer.authority.kinds.endpoint import canonical_host
import json
for name in {modules}:
    importlib.import_module(name)
assert canonical_host("B\\u00fccher.example") == "xn--bcher-kva.example"
assert json.loads("[1]".encode("utf-16")) == [1]
"""
    assert attempt(me, statement) == "done"
