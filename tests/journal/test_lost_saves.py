"""A save that did not reach its file is said even under --quiet, and never ends in status 0."""

import subprocess

import pytest

from tests.daemon.test_lifetime import is_gone, processes_of
from tests.files.support import hear, tell
from tests.support.disks import small_disk
from tests.support.people import wait_until

QUIET = ["--quiet"]


@pytest.fixture
def cramped(user):
    """Out of the run's view, so a temp there is private and the program's own writes succeed."""
    with small_disk(user.outside / "cramped", f"size=64k,uid={user.uid}") as directory:
        yield directory


def replacing(target, size):
    return f"head -c {size}K /dev/zero > {target}.tmp; mv {target}.tmp {target} 2>&-; true"


@pytest.mark.parametrize(("size", "status", "expected"), [(1, 0, 0), (999, 0, 125), (999, 7, 7)])
def test_a_lost_save_turns_success_into_failure(user, cramped, size, status, expected):
    target = cramped / "out"
    script = f"{replacing(target, size)}; exit {status}"
    result = user.run(script, f"write {target}", flags=QUIET)
    is_saved = target.exists() and target.stat().st_size == size * 1024
    assert (result.returncode, is_saved) == (expected, size == 1)
    assert result.stderr.count(f"could not save '{target}'") == (not is_saved)
    assert user.journal("finished")[0]["status"] == expected


def test_a_delegates_loss_fails_it_and_the_run_that_ignores_it(user, cramped):
    grant = f"write {cramped}/out"
    inner = replacing(cramped / "out", 999)
    script = f"enforcer delegate --grant '{grant}' -- sh -c '{inner}' 2>&1; echo status $?"
    result = user.run(script, grant, flags=QUIET)
    assert result.returncode == 125
    assert "could not save" in result.stdout
    assert result.stdout.endswith("status 125\n")


def test_many_losses_and_other_outcomes_do_not_hide_each_other(user, cramped):
    temps = "for n in $(seq 100000 100011); do : > kept.$n.tmp; done"
    losses = f"for n in $(seq 12); do {replacing(cramped / '$n.out', 99)}; done"
    result = user.run(
        f"{temps}; {losses}", "write kept", f"write {cramped}/*.out uses=12", flags=QUIET
    )
    assert result.returncode == 125
    assert (result.stderr.count("could not save"), result.stderr.count("discarded '")) == (8, 8)
    assert result.stderr.count("and 4 more like that") == 2


def test_a_revocation_in_the_middle_of_a_save_is_said_at_once(user):
    script = "exec 3> log; echo early >&3; echo ready; read; echo late >&3"
    run = user.start(script, "write log", flags=QUIET)
    hear(run, "ready")
    assert user.enforcer("revoke", "last").returncode == 0
    assert f"cut off '{user.project}/log'" in run.stderr.readline()
    run.communicate("\n")
    assert (run.returncode, (user.project / "log").read_text()) == (125, "early\n")


def test_a_broker_that_dies_after_the_command_fails_the_run(user):
    target = user.outside / "out"
    script = f"exec 3> {target}; echo work >&3; echo ready; read"
    run = user.start(script, f"write {target}", flags=QUIET, stderr=subprocess.STDOUT)
    hear(run, "ready")
    processes = processes_of(user, run)
    processes["enforcer-broker"].suspend()
    tell(run)
    wait_until(lambda: is_gone(processes["enforcer-init"]))
    processes["enforcer-broker"].kill()
    said = run.communicate()[0]
    assert (run.returncode, target.read_text()) == (125, "work\n")
    assert f"could not save '{target}': the broker died" in said
