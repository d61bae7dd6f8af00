"""`device` grants. The nodes are other names for /dev/zero, or belong to no driver."""

import os
import shlex
import stat
import subprocess
import sys

import pytest

from enforcer.user.lib.planning.devices import driver_problem

USUAL = ("null", "zero", "full", "random", "urandom", "tty")
ZERO = os.makedev(1, 5)
UNASSIGNED = os.makedev(60, 0)  # kept for local experiments

OPEN = """
import errno, os, sys
for path in sys.argv[1:]:
    try:
        path = path.format(os.getpid())
        device = os.open(path, os.O_RDWR)
        print(os.write(device, b"name"), os.read(device, 1).hex(), sep="")
    except OSError as error:
        print(errno.errorcode[error.errno])
"""
THREAD_NAME = "/proc/self/task/{}/comm"


def opening(*paths):
    return [sys.executable, "-IS", "-c", OPEN, *paths]


def node(path, device=ZERO, mode=0o666, kind=stat.S_IFCHR):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.mknod(path, kind, device)
    os.chmod(path, mode)


@pytest.fixture
def dev(user):
    """A /dev with a made-up GPU, in the tests' own mount namespace."""
    usual = {f"/dev/{name}": os.stat(f"/dev/{name}").st_rdev for name in USUAL}
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", "/dev"], check=True)
    try:
        for path, device in usual.items():
            node(path, device)
        for name in ("nvidia0", "nvidiactl", "nvidia-uvm", "nvidia-caps/cap2", "other"):
            node(f"/dev/{name}")
        node("/dev/nvidia-caps/cap1", mode=0o400)
        node("/dev/nvidia-read", mode=0o644)
        node("/dev/disk", UNASSIGNED, kind=stat.S_IFBLK)
        node("/dev/unknown", UNASSIGNED)
        os.symlink("other", "/dev/link")
        yield
    finally:
        subprocess.run(["umount", "--lazy", "/dev"], check=True)


@pytest.mark.both_modes
def test_granted_nodes_open_with_the_users_own_access(user, dev):
    paths = "nvidia0", "nvidia-caps/cap2", "nvidia-read", "nvidia-caps/cap1", "other"
    probe = shlex.join(opening("/dev/nvidia0", "/dev/nvidia-uvm"))
    script = f"""
        {shlex.join(opening(*(f"/dev/{path}" for path in paths), THREAD_NAME))}
        enforcer delegate --grant 'device /dev/nvidia0' -- {probe}
        enforcer delegate --grant 'device /dev/other' -- true || echo refused
        echo $CUDA_VISIBLE_DEVICES
    """
    result = user.run(script, "device /dev/nvidia*", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert result.stdout.split() == [
        *("400", "400", "EACCES", "ENOENT", "ENOENT", "4"),
        *("400", "ENOENT", "refused", "1"),
    ], result.stderr
    assert "'/dev/nvidia-caps/cap1' is closed to you" in result.stderr
    granted = [record["selection"] for record in user.journal("granted")]
    assert granted == ["device /dev/nvidia*", "device /dev/nvidia0"]


def test_a_run_without_the_grant_is_told_of_it_and_cannot_get_it_later(user, dev):
    script = shlex.join(opening("/dev/nvidiactl", THREAD_NAME)) + "; read"
    with user.start(script, "device /dev/other", "device /dev/absent*") as run:
        assert [run.stdout.readline() for _ in range(2)] == ["ENOENT\n", "EACCES\n"]
        later = user.enforcer("grant", "last", "device /dev/nvidia0")
        revoked = user.enforcer("revoke", "last", "g1")
        said = run.communicate("\n")[1]
    assert "only to `enforcer run`" in later.stderr
    assert "stays visible" in revoked.stderr
    assert "--grant 'device /dev/nvidia*'" in said
    assert "no device matches '/dev/absent*'" in said


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("selection", "cause"),
    [
        ("device /dev/disk", "is a block device"),
        ("device /dev/unk*", "could be a way out"),
        ("device /dev/link", "name '/dev/other'"),
        ("device /dev/tty", "could be a way out"),
        ("device notes.txt", "below /dev"),
        ("device /dev/other ttl=1h", "stays for the run"),
    ],
)
def test_what_is_no_such_device_stops_the_launch(user, dev, selection, cause):
    result = user.run("echo started", selection)
    assert (result.returncode, result.stdout) == (125, "")
    assert cause in result.stderr


def test_drivers_are_told_apart_by_number():
    allowed = {"nvidia0": (195, 0), "nvidiactl": (195, 255), "renderD128": (226, 128)}
    others = {"card0": (226, 0), "mem": (1, 1), "kmsg": (1, 11), "tty1": (4, 1), "pts/0": (136, 0)}
    others |= {"ttyUSB0": (188, 0), "event0": (13, 64), "tun": (10, 200), "uinput": (10, 223)}
    found = {name for name, numbers in (allowed | others).items() if not driver_problem(*numbers)}
    assert found == allowed.keys()
