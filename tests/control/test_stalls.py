"""A file system that stops answering, or a stopped process, holds up only what depends on it."""

import contextlib
import fcntl
import os
import signal

import pytest

from tests.daemon.test_lifetime import is_gone, processes_of
from tests.support import hanging
from tests.support.hanging import Freezable, Fuse
from tests.support.people import wait_until
from tests.terminal.support import Reader


@pytest.fixture
def fuse(user):
    with contextlib.closing(Fuse(user.mkdir("mnt"), user.uid)) as mount:
        yield mount


@pytest.fixture
def freezable(user, workspace):
    with contextlib.closing(Freezable(user.mkdir("mnt"), user.uid, workspace / "image")) as mount:
        yield mount


@pytest.fixture(params=["fuse", "freezable"])
def mount(request):
    return request.getfixturevalue(request.param)


def stuck_threads(process):
    """Those that wait in a file system. FUSE's first wait is an interruptible one."""
    found = []
    for thread in process.threads():
        with contextlib.suppress(OSError), open(f"/proc/{thread.id}/wchan") as file:
            found += [thread] if file.read().startswith(("request_wait", "percpu_rwsem")) else []
    return found


def begin_stuck_write(run, path="mnt/late"):
    broker = processes_of(run.user, run.process)["enforcer-broker"]
    before = len(stuck_threads(broker))
    run.ok(f"(echo x > {path}) 2>/dev/null &")
    wait_until(lambda: len(stuck_threads(broker)) > before)


def last_words(run):
    status = run.process.wait(30)
    return status, run.output.seen.decode() + run.process.stdout.read()


def test_calls_elsewhere_go_on_beside_a_hung_mount(user, mount, start):
    run = start("write ./")
    mount.hang()
    begin_stuck_write(run)
    begin_stuck_write(run, "mnt/later")

    run.ok("echo x > /dev/null && echo x > /tmp/f && mkdir d && echo y > d/f && mv d e")

    assert (user.project / "e/f").read_text() == "y\n"
    assert mount.names() == []
    mount.recover()
    run.ok("wait")
    assert mount.names() == ["late", "later"]
    assert run.close() == 0


def test_a_stuck_call_is_refused_once_its_grant_is_revoked(user, mount, start):
    run = start("write ./")
    run.ok("echo x > mnt/early; echo x > first; sleep 0.05")
    mount.hang()
    begin_stuck_write(run)

    revoked = run.revoke()

    assert (revoked.returncode, "was ended" in revoked.stdout) == (0, False)
    mount.recover()
    assert run.do("wait $!").status == 1
    assert mount.names() == ["early"]
    assert run.close() == 0


def test_a_change_that_is_stuck_halfway_ends_the_run_at_a_revocation(user, fuse, start, echo):
    run = start("write ./", "connect db.example:5432 uses=any", flags=echo.flags)
    fuse.hang(hanging.CREATE)
    begin_stuck_write(run)
    run.ok("(echo x > queued) &")
    run.ok("echo x > /dev/null && echo x > /tmp/f && echo x > /dev/tcp/db.example/5432")
    run.output.expect(rb"changes to your files wait for '[^']*/mnt/late' to answer")
    assert "was ended" not in run.revoke("g2").stdout
    assert run.do("echo x > /dev/tcp/db.example/5432").status == 1

    revoked = run.revoke()

    status, said = last_words(run)
    assert status == 125
    for text in (revoked.stdout, said):
        assert "the run was ended: its broker did not carry out a revocation in time" in text
        assert f"'{fuse.path}/late'" in text
        assert "may still land" in text
    fuse.recover()
    assert fuse.files.get("late", b"") == b""
    assert not (user.project / "queued").exists()


def test_a_write_that_outlives_its_killed_writer_is_reported(user, freezable, start):
    run = start("write ./")
    run.ok("mkfifo /tmp/go; (exec 3> mnt/log; echo > /tmp/go; read < /tmp/go; echo x >&3) &")
    run.ok("read < /tmp/go")
    freezable.hang()
    run.ok("echo > /tmp/go")
    shell = processes_of(user, run.process)["enforcer-init"]
    wait_until(lambda: any(map(stuck_threads, shell.children(recursive=True))))

    revoked = run.revoke()

    assert f"may yet write once to '{freezable.path}/log'" in revoked.stdout
    run.process.stdin.close()
    assert "one more write may land" in last_words(run)[1]


def test_the_time_limit_ends_a_run_that_is_stuck(user, fuse, start):
    profile = user.write(user.home / "brief.toml", '[limits]\ntime = "1s"')
    run = start("write ./", flags=["--profile", profile])
    fuse.hang()
    run.begin("echo x > mnt/late & cat mnt/other")

    status, said = last_words(run)

    assert (status, "it reached its time limit of 1s" in said) == (125, True)
    fuse.recover()
    assert fuse.names() == []


def test_an_expiry_ends_the_run_if_a_worker_is_stopped(user, other_user, start):
    runs = {"enforcer-broker": start(), "enforcer-gate": start(user=other_user)}
    processes = {victim: processes_of(run.user, run.process) for victim, run in runs.items()}
    for victim, run in runs.items():
        run.ask("grant", selection="write ./ ttl=1s", cwd=str(run.user.project))
        processes[victim][victim].suspend()

    for victim, run in runs.items():
        status, said = last_words(run)

        assert (status, "did not carry out the expiry of a grant in time" in said) == (125, True)
        assert f"process {processes[victim][victim].pid}, which is stopped" in said
        wait_until(lambda victim=victim: all(map(is_gone, processes[victim].values())))


def test_a_stopped_broker_does_not_hold_up_the_end_of_a_run(user, start):
    run = start("write log")
    run.ok("exec 3> log; echo line >&3")
    processes_of(user, run.process)["enforcer-broker"].suspend()

    assert run.close() == 0
    assert (user.project / "log").read_text() == "line\n"


@pytest.mark.needs_service("only root can see what a process outside the sandbox waits for")
def test_ctrl_c_gives_up_an_end_that_is_stuck(user, fuse, terminal):
    terminal.run(user, "echo x > mnt/f; echo written; read", "write ./").expect(rb"written")
    fuse.hang()
    terminal.type("\r")
    terminal.expect(rb"waits for '[^']*/mnt[^']*' to answer; Ctrl-C gives up")

    terminal.type("\x03")

    terminal.expect(rb"was interrupted while waiting for")
    assert terminal.wait() == 125
    assert terminal.modes() == terminal.first_modes
    assert fuse.files == {"f": b"x\n"}


@pytest.mark.needs_service("only root can see what a process outside the sandbox waits for")
def test_a_launch_says_what_it_waits_for(user, other_user, root):
    """All in one, so that it waits once."""
    assert other_user.run("true").returncode == 0
    [locked] = user.daemon.state.glob(f"*/{other_user.uid}/writelog")
    searched = {"PATH": f"{user.environment['PATH']}:{user.outside}/bin"}
    home = user.mkdir(user.home / "other")
    hung = {
        user.mkdir("mnt"): {},
        user.outside: {"cwd": user.mkdir(user.home / "second"), "env": searched},
        user.mkdir(home / ".config"): {
            "cwd": user.mkdir(home / "p"),
            "env": {"HOME": str(home)},
        },
    }
    with contextlib.ExitStack() as held:
        held.callback(os.close, lock := os.open(locked, os.O_RDONLY))
        fcntl.flock(lock, fcntl.LOCK_EX)
        patient, runs = other_user.start("touch started", "write ./"), {}
        for path, options in hung.items():
            held.enter_context(contextlib.closing(Fuse(path, user.uid))).hang()
            runs[path] = user.start("touch started", "write ./", **options)
        said = f"waits for a lock on '{locked}', which process {os.getpid()} holds"
        Reader(patient.stderr.fileno()).expect(said.encode())
        assert root.run("echo x > f", "write f").returncode == 0

        for path, run in runs.items():
            Reader(run.stderr.fileno()).expect(f"the launch waits for '{path}".encode())
            run.send_signal(signal.SIGINT)
            run.communicate(timeout=30)
            assert run.returncode == 130

    patient.communicate(timeout=30)
    assert (patient.returncode, (other_user.project / "started").exists()) == (0, True)
    assert not list(user.home.rglob("started"))
