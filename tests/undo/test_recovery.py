"""Undo after something went wrong: with its data, with the machine, or with undo itself."""

import contextlib
import fcntl
import os
import struct
import subprocess

import psutil
import pytest

from tests.faults.machine import Machine
from tests.files.support import differences, hear, snapshot, tell
from tests.support.people import ENFORCER, User, wait_until
from tests.undo.support import change, prepared, undo

_EXT4_IOC_SHUTDOWN, _WITHOUT_FLUSHING = 0x8004587D, struct.pack("I", 2)


@pytest.fixture
def machine(workspace):
    with contextlib.closing(Machine(workspace, has_one_disk=False)) as made:
        yield made


def test_a_full_state_disk_costs_only_what_changed_meanwhile_and_that_is_said_at_once(
    machine, user
):
    user = User(user.uid, machine.home_disk.directory / "user", machine.daemon)
    prepared(user, "echo old | tee early during late; touch -d yesterday *")
    script = "for file in early during late; do echo run > $file; echo done; read; done"
    with user.start(script, "write ./") as live:
        hear(live, "done")
        machine.state_disk.fill()
        tell(live)
        hear(live, "done")
        assert "during" in live.stderr.readline()
        machine.recover()
        live.communicate("\n\n")
    result = undo(user)
    assert result.returncode == 1
    assert "leave    during: its old content was not kept" in result.stdout
    assert user.bare("cat early during late").stdout == "old\nrun\nold\n"


def test_a_torn_log_and_a_damaged_copy_restore_the_rest_and_never_pass_for_success(user):
    prepared(user, "for name in a b c d; do echo old-$name > $name; done")
    change(user, "for name in a b c d; do echo run > $name; done")
    (kept,) = (user.daemon.state / "undo" / str(user.uid)).iterdir()
    (log,) = kept.glob("*.log")
    lines = [
        line[:20] + b"\0" * 9 + line[29:] if b'/b",' in line else line
        for line in log.read_bytes().splitlines(keepends=True)
    ]
    log.write_bytes(b"".join(lines)[:-9])
    (copy,) = (file for file in kept.glob("*-*") if file.read_bytes() == b"old-c\n")
    copy.write_bytes(b"\0" * 6)

    result = undo(user)
    assert result.returncode == 1
    assert "damaged" in result.stdout
    assert "leave    c: its old content was not kept" in result.stdout
    assert user.bare("cat a b c d").stdout == "old-a\nrun\nrun\nold-d\n"
    assert undo(user).returncode == 1


def test_an_undo_that_was_killed_is_finished_by_the_next(user):
    script = "for d in {10..29}; do mkdir -p old/$d lib/$d; seq $d | tee {old,lib}/$d/{1..9}; done"
    before = prepared(user, script + "; chmod 750 old/1*")
    change(user, "rm -r old; mv lib moved; echo run >> moved/20/1; mkdir -m 500 new")
    for sign in ("lib/11", "old/11"):
        options = user.options(stdout=subprocess.DEVNULL)
        with subprocess.Popen([ENFORCER, "undo", "last", "--yes"], **options) as undoing:
            while not (user.project / sign).exists() and undoing.poll() is None:
                pass
            undoing.kill()
    result = undo(user)
    assert result.returncode == 0, result.stdout
    assert differences(before, snapshot(user.project)) == {}


def test_after_a_power_cut_what_the_run_overwrote_or_deleted_comes_back(user_without_daemon):
    """The state disk loses all that was not synced, while every change to the project stays."""
    user, daemon = user_without_daemon, user_without_daemon.daemon
    image = daemon.state.with_name("disk")
    daemon.state.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-m0", image, "400M"], check=True, capture_output=True)
    mount = ["mount", "-o", "loop,noinit_itable", image, daemon.state]
    before = prepared(user, "echo precious > a; echo dear > b; mkdir d; echo moved > d/c")
    subprocess.run(mount, check=True)
    try:
        daemon.start()
        with user.start(
            "exec 3> a; echo run >&3; rm b; mv d e; echo done; read", "write ./"
        ) as live:
            hear(live, "done")
            disk = os.open(daemon.state, os.O_RDONLY)
            fcntl.ioctl(disk, _EXT4_IOC_SHUTDOWN, _WITHOUT_FLUSHING)
            os.close(disk)
            top = psutil.Process(daemon.process.pid)
            Machine.kill([top, *top.children(recursive=True), psutil.Process(live.pid)])
        daemon.process.wait()
        wait_until(lambda: subprocess.run(["umount", "-q", daemon.state]).returncode == 0)
        subprocess.run(mount, check=True)
        result = undo(user)
    finally:
        daemon.process.kill()
        subprocess.run(["umount", "--lazy", daemon.state], check=True)
    assert differences(before, snapshot(user.project)) == {}, result.stdout + result.stderr
    assert result.returncode == 1
    assert "cut short" in result.stdout
