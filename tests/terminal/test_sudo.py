"""Under sudo, what reads a run's bytes is no longer root, and works as it did."""

import json
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest

import enforcer
from enforcer import shipped
from tests.support.editor import INITIALIZE, call
from tests.support.people import User, run_line

NOBODY = 65534
DROPPED = {"Uid": [str(NOBODY)] * 4, "Gid": [str(NOBODY)] * 4, "Groups": [], "CapPrm": ["0" * 16]}


@pytest.fixture(params=["daemon", "no daemon"])
def sudo(request, workspace, daemon, user_without_daemon):
    """Root, as sudo leaves it. Only root can read the code that it runs."""
    service = daemon if request.param == "daemon" else user_without_daemon.daemon
    root = User(0, workspace / "root", service)
    shutil.copytree(Path(enforcer.__file__).parent, root.home / "enforcer")
    shutil.copytree(shipped.directory("profiles"), root.home / "profiles")
    root.project = root.outside
    root.environment |= {"SUDO_UID": str(NOBODY), "PYTHONPATH": str(root.home)}
    return root


def identity(status):
    rows = (row.partition(":") for row in status.splitlines())
    return {name: values.split() for name, _, values in rows if name in DROPPED}


def identity_of(process):
    return identity(Path(f"/proc/{process.pid}/status").read_text())


def test_with_pipes(sudo):
    script = f"read; echo '{json.dumps(call('fs/read_text_file', 1))}'; head -1 >&2; read; exit 3"
    with sudo.start(script, extra_groups=[0, 4]) as run:
        print(json.dumps(INITIALIZE), file=run.stdin, flush=True)
        assert any("-32601" in line for line in run.stderr)
        assert identity_of(run) == DROPPED
        run.communicate("\n")
    assert run.returncode == 3
    with sudo.write("list", "a\nb\n").open("rb", buffering=0) as lines:
        assert sudo.run("read; echo $REPLY", stdin=lines).stdout == "a\n"
        assert lines.read() == b"b\n"


def test_a_wait_for_the_daemon_is_told(workspace, user_without_daemon):
    daemon = user_without_daemon.daemon.start()
    root = User(0, workspace / "root", daemon)
    daemon.process.send_signal(signal.SIGSTOP)
    with root.start("true", cwd=root.outside, env={"SUDO_UID": str(NOBODY)}) as run:
        said = run.stderr.readline()
        daemon.process.send_signal(signal.SIGCONT)
        run.communicate()
    daemon.stop()
    assert ("waits for the daemon" in said, run.returncode) == (True, 0)


def test_on_a_terminal(sudo, terminal):
    terminal.run(sudo, "echo ready; read; echo got $REPLY").expect(b"ready")
    assert identity_of(terminal.process) == DROPPED
    terminal.type("é\r")
    terminal.expect("got é".encode())
    assert terminal.wait() == 0
    assert terminal.modes() == terminal.first_modes


def test_ctrl_z_and_ctrl_c_reach_a_script_of_roots(sudo, terminal):
    run = shlex.join(run_line("echo ready; read; echo got $REPLY; exec sleep 60"))
    sudo.write("job", f"for i in 1 2; do {run}; done")
    terminal.shell(sudo).send("bash job\r")
    terminal.expect(b"ready")
    terminal.send("\x1a")
    terminal.expect(b"Stopped.*outer> ")
    terminal.send("fg\r")
    terminal.expect(rb"bash job.*\x1b\[\?2004h")
    terminal.send("this\n")
    terminal.expect(b"got this")
    terminal.send("\x03")
    terminal.expect(b"outer> ")
    terminal.send("exit $?\r")
    assert terminal.wait() == 128 + signal.SIGINT


@pytest.mark.needs_service("root does not read rootless state")
def test_ps_grant_and_revoke_reach_every_run_and_end_as_the_user(user, root):
    program = "from enforcer.main import main; main(); print(open('/proc/self/status').read())"

    def sudo(*arguments):
        done = root.bare([sys.executable, "-c", program, *arguments], env={"SUDO_UID": str(NOBODY)})
        assert (identity(done.stdout), done.stderr) == (DROPPED, "")
        return done.stdout

    with user.start("echo up; read") as run:
        run.stdout.readline()
        name = json.loads(user.enforcer("ps", "--json").stdout)["run"]
        assert f"{name}  {user.uid}" in sudo("ps")
        assert "granted g1" in sudo("grant", name, "connect db.example:5432")
        assert "db.example" in sudo("ps", name)
        assert "db.example" in sudo("ps", "--json")
        assert "revoked g1" in sudo("revoke", name)
        run.communicate("\n")
