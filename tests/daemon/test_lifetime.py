"""Nothing outlives a run, whichever of its processes dies, and however."""

import contextlib
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.files.support import hear, names, snapshot
from tests.support.disks import fill
from tests.support.people import wait_until

# Leaves a detached process, a temp, an empty directory, an unlinked file and an open save.
HALF_DONE = """
    setsid sleep 600 <&- >&- 2>&- &
    echo x > a.tmp; mkdir new; rm old; exec 3> log; echo line >&3
    echo ready; wait
"""
GRANTS = ["write a", "write new/f", "write old", "write log", "write missing/tree/"]


def processes_of(user, run):
    """The run's, by name. They all descend from the launcher, which is the broker's parent."""
    [broker] = [process for process in user.serving() if is_broker_of(user, process)]
    launcher = broker.parent()
    found = {}
    for process in launcher.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found[process.name()] = process
    monitor = found.pop("enforcer-mon")
    return {**found, "launcher": launcher, "monitor": monitor, "client": psutil.Process(run.pid)}


def is_broker_of(user, process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name() == "enforcer-broker" and process.uids().real == user.uid


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    "victim",
    [
        "client",
        "launcher",
        "monitor",
        None,
        *(f"enforcer-{n}" for n in ("broker", "gate", "plan", "init", "jrnl")),
    ],
)
def test_a_death_ends_the_run_and_leaves_nothing(user, victim):
    user.write("old", "precious")
    mounts = Path("/proc/self/mountinfo").read_text()
    run = user.start(HALF_DONE, *GRANTS)
    hear(run, "ready")
    wait_until(lambda: "sleep" in processes_of(user, run))
    processes = processes_of(user, run)

    processes[victim or "bash"].kill()

    run.wait()
    wait_until(lambda: all(map(is_gone, processes.values())))
    _, summary = run.communicate()
    assert run.returncode == {"client": -signal.SIGKILL, None: 137}.get(victim, 125), summary
    assert "Traceback" not in summary
    assert {name: entry[3] for name, entry in snapshot(user.project).items()} == {
        "old": b"precious",
        "log": b"line\n",
    }
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert len(user.journal("consumed")) == 2
    assert len(user.journal("finished")) == (victim not in ("monitor", "enforcer-jrnl"))
    assert ("its launcher died" in summary) == (victim == "launcher")


def test_the_next_run_clears_up_when_all_died_at_once(user):
    user.write("old", "precious")
    run = user.start(HALF_DONE, *GRANTS)
    hear(run, "ready")
    processes = processes_of(user, run)
    ours = [processes[name] for name in ("monitor", "enforcer-broker")]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in ours:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    wait_until(lambda: all(map(is_gone, processes.values())))
    run.communicate()

    assert user.run("true").returncode == 0

    assert names(user.project) == ["log", "old"]
    assert (user.project / "old").read_text() == "precious"


def test_a_run_goes_on_when_the_listener_dies(user_without_daemon):
    user = user_without_daemon
    listener = user.daemon.start().process
    run = user.start("echo ready; read; echo 1 > f; echo 2 > f", "write f")
    hear(run, "ready")
    listener.kill()
    listener.wait()
    refused = user.run("echo x > g", "write g")
    assert (refused.returncode, "no daemon" in refused.stderr) == (125, True)

    run.communicate("\n")

    assert names(user.project) == ["f"]
    assert (user.project / "f").read_text() == "1\n"
    assert user.enforcer("journal", "verify", "last").returncode == 0


@pytest.fixture
def small_disk(user_without_daemon):
    daemon = user_without_daemon.daemon
    daemon.state.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m,mode=755", "x", daemon.state], check=True
    )
    daemon.start()
    yield daemon.state
    daemon.stop()
    subprocess.run(["umount", "--lazy", daemon.state], check=True)


def test_a_full_journal_disk_denies(user_without_daemon, small_disk):
    user = user_without_daemon
    # The journal has allocated room for some more records.
    script = "echo x > f0; echo ready; read; for n in $(seq 200); do echo x > f$n; done"
    run = user.start(script, "write f* uses=999")
    hear(run, "ready")
    fill(small_disk)

    _, summary = run.communicate("\n")
    fill(small_disk)  # a journal that ends gives back what it had allocated ahead
    another = user.run("echo x > g", "write g")

    (small_disk / "filler").unlink()
    saved = names(user.project)
    assert "f0" in saved
    assert not {"f200", "g"} & set(saved)
    assert (another.returncode, "Traceback" in another.stderr) == (125, False)
    assert "journal" in summary
    recorded = {Path(each["fields"]["path"]["value"]).name for each in user.journal("consumed")}
    assert set(saved) <= recorded
