"""One boot of a real systemd, with enforcer installed from its wheel."""

import json
import re

import pytest

from tests.service.container import VENV
from tests.support.people import wait_until

pytestmark = [pytest.mark.needs_root, pytest.mark.timeout(600)]

INSTALL = f"{VENV}/bin/enforcer install"
VARIED = """
/usr/bin/python3 -m http.server --bind 127.0.0.1 8000 >/dev/null 2>&1 &
trap "kill $!" EXIT
until curl -so /dev/null localhost:8000; do sleep 0.05; done
enforcer run --grant 'write varied/' --grant 'http http://localhost:8000/' -- bash -c '
echo up; read; cat /var/tmp/shown; curl -so /dev/null -w "%{http_code} " localhost:8000
mkdir varied; enforcer delegate --grant "write varied/" -- bash -c "echo delegated > varied/file"
cat varied/file'
"""
LIMITED = """
printf '[limits]\\nmemory = "100M"\\nprocesses = 10' > ../limits.toml
enforcer run --profile ../limits.toml --grant 'write after.txt' -- /usr/bin/python3 -c '
import os, signal
if not os.fork():
    b"x" * 300_000_000
    os._exit(0)
print("status", os.wait()[1])
started = 0
try:
    while started < 20:
        os.fork() or signal.pause()
        started += 1
except BlockingIOError:
    pass
print("started", started)
open("after.txt", "w").write("saved")'
"""


def test_the_life_of_the_service(machine):
    """One test, so that parallel workers do not each boot a machine."""
    code_that_others_can_change_is_refused(machine)
    it_installs_and_can_be_repeated(machine)
    the_hardening_leaves_runs_what_they_need(machine)
    two_users_get_runs_of_their_own(machine)
    an_mcp_server_is_under_the_ceiling(machine)
    a_restart_ends_no_run(machine)
    limits_bite_or_are_said(machine)
    logs_are_fields(machine)
    it_uninstalls(machine)


def state_of(machine, unit):
    return machine.run(f"systemctl is-active {unit}").stdout.strip()


def main_pid(machine):
    return machine.output("systemctl show -P MainPID enforcer.service")


def waiting_run(machine, user, name):
    script = f"grep ^0:: /proc/self/cgroup; read; echo {user} > {name}; echo x > refused.txt"
    run = machine.start(f"enforcer run --grant 'write {name}' -- bash -c '{script}; true'", user)
    group = run.stdout.readline().strip()
    assert group, run.communicate()
    return run, group


def assert_it_finishes(machine, run, user, name):
    _, errors = run.communicate("\n")
    project = machine.file(f"/home/{user}/project")
    assert (run.returncode, (project / name).read_text()) == (0, f"{user}\n"), errors
    assert not (project / "refused.txt").exists()


def code_that_others_can_change_is_refused(machine):
    assert "needs root" in machine.run(INSTALL, "alice").stderr
    result = machine.run(f"chown alice {VENV}/pyvenv.cfg; {INSTALL}; chown root {VENV}/pyvenv.cfg")
    assert "pyvenv.cfg' belongs to uid 1001" in result.stderr
    assert not machine.file("/etc/systemd/system/enforcer.service").exists()


def it_installs_and_can_be_repeated(machine):
    assert "wrote /etc/systemd/system/enforcer.service" in machine.output(INSTALL)
    verified = machine.run("systemd-analyze verify enforcer.socket enforcer.service")
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    assert machine.output("systemctl is-enabled enforcer.socket") == "enabled"
    assert state_of(machine, "enforcer.service") == "inactive"
    assert "FAIL" not in machine.output("enforcer doctor", "alice")
    assert state_of(machine, "enforcer.service") == "active"

    def last_sign():
        return machine.output("systemctl show -P WatchdogTimestampMonotonic enforcer.service")

    first = last_sign()
    wait_until(lambda: last_sign() != first)


def the_hardening_leaves_runs_what_they_need(machine):
    machine.file("/var/tmp/shown").write_text("revealed\n")
    for user in ("alice", "root"):
        run = machine.start(VARIED, user)
        assert run.stdout.readline() == "up\n", run.communicate()
        machine.output("enforcer grant last 'read /var/tmp/shown'", user)
        output, errors = run.communicate("\n")
        assert output.split() == ["revealed", "200", "delegated"], errors
        machine.output("enforcer undo last --yes && test ! -e varied", user)


def two_users_get_runs_of_their_own(machine):
    machine.file("/etc/enforcer/policy.toml").write_text(
        '[access]\nusers = ["alice"]\ngroups = ["enforcer"]\n'
        '[ceiling]\nallow = ["read", "write ~/", "mcp.*"]\n[limits]\nruns = 1\n'
    )
    assert "may not start runs" in machine.run("enforcer run -- true", "bob").stderr
    machine.output("sed -i '/^enforcer:/s/$/bob/' /etc/group")
    beyond = machine.run("HOME=/tmp enforcer run --grant 'write /tmp/x' -- true", "bob")
    assert "ceiling" in beyond.stderr
    misspelt = machine.run("enforcer run --grant 'wrte x' -- true", "bob")
    assert "did you mean 'write'" in misspelt.stderr
    runs = {user: waiting_run(machine, user, "own.txt") for user in ("alice", "bob")}
    for (user, (run, group)), uid in zip(runs.items(), (1001, 1002), strict=True):
        assert re.fullmatch(rf"0::/user.slice/user-{uid}.slice/enforcer-run-.*\.scope", group)
        assert_it_finishes(machine, run, user, "own.txt")
        assert "intact" in machine.output("enforcer journal verify --json", user)
    assert machine.run("ls /var/lib/enforcer/runs/1001", "bob").returncode != 0
    confined = machine.run("setpriv --no-new-privs enforcer run -- true", "bob")
    assert "more confined" in confined.stderr


def an_mcp_server_is_under_the_ceiling(machine):
    """Here, because only this machine has an /etc/enforcer/profiles to describe it in."""
    for tree, status in (("/var/tmp/", 125), ("./", 0)):
        text = f'[mcp.notes]\ncommand = ["cat"]\ngrants = ["write {tree}"]'
        machine.file("/etc/enforcer/profiles/notes.toml").write_text(text)
        result = machine.run("enforcer run --profile notes -- true", "bob")
        assert (result.returncode, "/var/tmp" in result.stderr) == (status, bool(status)), result


def a_restart_ends_no_run(machine):
    run, _ = waiting_run(machine, "alice", "survived.txt")
    before = main_pid(machine)
    machine.install_wheel()
    assert "wrote" not in machine.output(INSTALL)
    restarted = main_pid(machine)
    assert restarted not in ("0", before)
    machine.output(f"kill -KILL {restarted}")
    # The new daemon has never heard of the run, and still counts it.
    assert "as many runs" in machine.run("enforcer run -- true", "alice").stderr
    assert "survived.txt" in machine.output("enforcer ps --json", "alice")
    assert_it_finishes(machine, run, "alice", "survived.txt")

    run, group = waiting_run(machine, "bob", "stopped.txt")
    machine.output(f"systemctl stop {group.rpartition('/')[2]}")
    run.communicate("\n")
    assert run.returncode != 0
    assert not machine.file("/home/bob/project/stopped.txt").exists()
    assert "intact" in machine.output("enforcer journal verify --json", "bob")


def limits_bite_or_are_said(machine):
    """Which of the two depends on the kernel's controllers. `make test-kernel` has both."""
    controllers = machine.output("cat /sys/fs/cgroup/cgroup.controllers").split()
    result = machine.run(LIMITED, "alice")
    print(f"controllers: {controllers}\n{result.stdout}{result.stderr}")
    assert machine.file("/home/alice/project/after.txt").read_text() == "saved"
    memory = ("status 9", "reached its memory limit of 100M")
    if "memory" not in controllers:
        memory = ("status 0", "limits.memory is not applied: cgroup v2 has no memory controller")
    processes = ("started 9", "reached its limit of 10 processes")
    if "pids" not in controllers:
        processes = ("started 20", "limits.processes is not applied")
    assert result.stdout.splitlines() == [memory[0], processes[0]]
    assert memory[1] in result.stderr
    assert processes[1] in result.stderr


def logs_are_fields(machine):
    shown = machine.output("enforcer journal show last --json", "alice")
    run = json.loads(shown.splitlines()[0])["run"]
    found = machine.output(f"journalctl --sync; journalctl -o json ENFORCER_RUN={run}")
    entries = {entry["ENFORCER_EVENT"]: entry for entry in map(json.loads, found.splitlines())}
    assert entries["run started"]["ENFORCER_UID"] == "1001"
    finished = entries["run finished"]
    assert (finished["ENFORCER_STATUS"], finished["PRIORITY"]) == ("0", "6")
    assert "Traceback" not in machine.output("journalctl")
    wait_until(lambda: not machine.output("systemctl list-units --all -q 'enforcer-run-*'"))


def it_uninstalls(machine):
    run, _ = waiting_run(machine, "bob", "last.txt")
    assert "removed /usr/local/bin/enforcer" in machine.output(f"{INSTALL} --uninstall")
    assert "removed" not in machine.output(f"{INSTALL} --uninstall")
    assert_it_finishes(machine, run, "bob", "last.txt")
    assert machine.output("find /etc -name '*enforcer*'") == "/etc/enforcer"
    assert state_of(machine, "enforcer.service") == "inactive"
    assert "rootless" in machine.run(f"{VENV}/bin/enforcer run -- true", "bob").stderr
    assert "intact" in machine.output(f"{VENV}/bin/enforcer journal verify --json", "bob")
