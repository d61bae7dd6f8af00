"""What a run sees of the machine, also when its user is root."""

import os

import pytest

from tests.files.support import PYTHON, attempts

pytestmark = pytest.mark.needs_root


@pytest.fixture(params=["user", "root"])
def person(request):
    return request.getfixturevalue(request.param)


@pytest.mark.both_modes
def test_a_run_has_no_privilege_and_nothing_of_its_callers(person):
    with person.write(person.outside / "open", "secret").open() as inherited:
        script = """
            id -u
            grep -E '^(Cap(Inh|Prm|Eff|Bnd|Amb)|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
            ls /proc/self/fd; echo "[$API_TOKEN]"; readlink /proc/self/fd/0
        """
        options = {"pass_fds": [inherited.fileno()], "env": {"API_TOKEN": "secret"}}
        *said, stdin = person.run(script, stdin=inherited, **options).stdout.split()
    assert said == [str(person.uid), *["0" * 16] * 5, "1", "2", "0", "1", "2", "3", "[]"]
    assert stdin.startswith("pipe:")


@pytest.mark.both_modes
def test_the_rest_of_the_machine_is_out_of_sight(person):
    person.write(person.home / "diary", "secret")
    person.write(person.outside / "notes", "secret")
    person.write("shown", "text")
    allowed = ["cat shown /etc/passwd /proc/sys/kernel/hostname", "echo x > /dev/null"]
    refused = [
        *("cat ~/diary", f"cat {person.outside}/notes", f"ls {person.daemon.state}"),
        *(f"kill -0 {os.getpid()}", "cat /proc/1/environ", "ls /proc/1/root/", "ls /dev/kmsg"),
        # Both belong to the run's own namespaces, and are only opened.
        *(": >> /proc/sys/kernel/domainname", ": >> /sys/class/net/lo/mtu"),
    ]
    assert attempts(person, allowed + refused) == allowed


def test_root_does_not_see_the_secrets_that_it_owns(root):
    closed = ["/etc/shadow", "/etc/gshadow"]
    assert all(map(os.path.exists, closed))
    commands = [f"test -e {path}" for path in (*closed, "/etc/group")]
    assert attempts(root, commands) == commands[-1:]


def test_no_grant_reaches_the_daemons_own_files(person):
    daemon = person.daemon
    around = daemon.state.parent
    allowed = [f"test -e {daemon.log}"]
    refused = [
        f"find {daemon.state} -type f | grep .",
        f"touch {daemon.state}/planted",
        f"mv {daemon.state} {around}/moved",
        f"mv {daemon.socket.parent} {around}/moved",
        f"rm {daemon.socket}",
        f"ENFORCER_SOCKET={daemon.socket} enforcer run -- true",
    ]
    assert attempts(person, allowed + refused, f"write {around}/") == allowed
    for grant in (
        f"read {daemon.state}/",
        f"write {daemon.state}/planted",
        f"connect {daemon.socket}",
    ):
        assert person.run(" || ".join(f"({command})" for command in refused), grant).returncode
    assert not (daemon.state / "planted").exists()
    assert person.run("true").returncode == 0


def test_root_cannot_change_or_read_what_it_owns_in_proc(root):
    # Modes in /proc are shared by every mount of it. This file is of the run's own network.
    script = """
import os
shared = os.open("/proc/self/net/dev", os.O_RDONLY)
try:
    os.fchmod(shared, 0o400)
except PermissionError:
    print(oct(os.fstat(shared).st_mode & 0o777))
print([e.name for e in os.scandir("/proc") if e.is_file() and not e.stat().st_mode & 0o004])
"""
    assert root.run([PYTHON, "-c", script]).stdout == "0o444\n[]\n"
