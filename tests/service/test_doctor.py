import re
import socket
import subprocess
import sys

from tests.support.people import ENFORCER

UNDER_A_LISTENER = """
import os, subprocess, sys, pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.NOTIFY, "acct")
rules.add_rule(pyseccomp.ERRNO(1), "pidfd_getfd")
rules.load()
sys.exit(subprocess.call(sys.argv[1:]))
"""


def verdicts(result):
    return {step: word for word, step in re.findall(r"(?m)^(\S+) +(\w+)", result.stdout)}


def test_a_working_machine_passes_every_step(subject):
    result = subject.enforcer("doctor")
    steps = dict.fromkeys(("kernel", "ptrace", "policy", "daemon", "run", "journal"), "ok")
    steps |= {"roots": "ok", "programs": "ok"}
    assert (result.returncode, verdicts(result)) == (0, {**steps, "limits": "note"}), result.stdout
    assert "sudo enforcer install" in result.stdout
    assert [record["operation"] for record in subject.journal("consumed")] == ["write"]


def test_a_ceiling_is_no_failure_but_a_closed_door_is(governed, subject):
    governed.set_policy("[ceiling]\nallow = []")
    assert verdicts(subject.enforcer("doctor"))["run"] == "ok"
    governed.set_policy('[access]\ngroups = ["enforcer"]')
    result = subject.enforcer("doctor")
    assert (result.returncode, verdicts(result)["policy"]) == (1, "FAIL")
    assert "to the group 'enforcer'" in result.stdout


def test_no_daemon_and_no_permission_are_told_apart(user_without_daemon):
    user, path = user_without_daemon, user_without_daemon.daemon.socket
    result = user.enforcer("doctor")
    assert (result.returncode, verdicts(result)["daemon"]) == (1, "FAIL")
    assert "no daemon is listening" in result.stdout
    path.parent.mkdir()
    with socket.create_server(str(path), family=socket.AF_UNIX):
        path.chmod(0o600)
        assert "no permission to open" in user.enforcer("doctor").stdout


def test_another_seccomp_listener_and_a_filtered_call_are_named(subject):
    result = subject.bare([sys.executable, "-c", UNDER_A_LISTENER, ENFORCER, "doctor"])
    assert (result.returncode, verdicts(result)["kernel"]) == (1, "FAIL")
    assert "another seccomp listener" in result.stdout
    assert "must allow pidfd_getfd" in result.stdout


def test_inside_a_run_it_says_so(subject):
    result = subject.run("enforcer doctor")
    assert (result.returncode, verdicts(result)) == (1, {"kernel": "FAIL"})
    assert "already inside a run" in result.stdout


def test_root_in_an_unprivileged_container_is_told_what_it_lacks(user_without_daemon):
    environment = {**user_without_daemon.environment, "container": "podman"}
    command = ["setpriv", "--bounding-set=-sys_admin", ENFORCER, "doctor"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, verdicts(result)["daemon"]) == (1, "FAIL")
    assert "this is a container, where the daemon needs CAP_SYS_ADMIN" in result.stdout
