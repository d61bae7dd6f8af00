"""Caches keep to their user's quota, leave room for journals, and can be listed and cleared."""

import json

import pytest

from tests.files.support import PYTHON, hear, tell
from tests.support.disks import daemon_on_small_disk, fill, free_bytes
from tests.support.people import User

MEGABYTE = 1 << 20


def listed(user, *options):
    result = user.enforcer("cache", "list", "--json", *options)
    assert result.returncode == 0, result.stderr
    return {each["path"]: each for each in map(json.loads, result.stdout.splitlines())}


def test_past_the_quota_writes_fail_until_there_is_room(governed, subject, other_subject):
    governed.set_policy('[limits]\ncaches = "4M"')
    within = subject.run("head -c 3M /dev/zero > ~/.cache/a", flags=["--quiet"])
    assert (within.returncode, within.stderr) == (0, "")
    elsewhere = subject.mkdir(subject.home / "elsewhere")
    beyond = subject.run("fallocate -l 3M ~/.npm/b", flags=["--quiet"], cwd=elsewhere)
    assert "quota of 4M is used up" in beyond.stderr
    assert other_subject.run("echo x > ~/.cache/c").returncode == 0

    script = """
        echo x > ~/.cache/c; echo x >> ~/.cache/a; mkdir ~/.npm/d; ls ~/.cache; echo x > /tmp/x
        rm ~/.cache/a; until echo x 2>&- > ~/.cache/c; do sleep 0.05; done
    """
    result = subject.run(script)
    assert (result.returncode, result.stdout) == (0, "a\n")
    assert result.stderr.count("Disk quota exceeded") == 3
    assert "enforcer cache clear" in result.stderr


def test_who_goes_on_writing_is_killed_and_who_only_holds_a_file_is_not(governed, subject):
    governed.set_policy('[limits]\ncaches = "4M"')
    writer = "import os, time\nwhile os.write(1, bytes(1 << 18)): time.sleep(0.005)"
    script = f'{PYTHON} -c "{writer}" > ~/.cache/big; echo $?; exec 3>&-'
    result = subject.run(f"exec 3> ~/.cache/lock; ({script})", flags=["--quiet"])
    assert (result.returncode, result.stdout) == (125, "137\n")
    assert f"cut off '{subject.home}/.cache/big'" in result.stderr


MAPPER = """
import ctypes, os, sys, time
mmap = ctypes.CDLL(None).mmap
mmap.restype, mmap.argtypes = ctypes.c_void_p, [ctypes.c_size_t] * 6
os.ftruncate(file := os.open(path := sys.argv[1], os.O_RDWR | os.O_CREAT), 1 << 28)
start = mmap(0, 1 << 28, 3, 1, file, 0)
os.close(file)
for offset in range(0, 1 << 28, 1 << 18):
    ctypes.memset(start + offset, 1, 1 << 18)
    time.sleep(0.005)
"""


@pytest.mark.parametrize(
    "writer",
    [
        f"{PYTHON} -c '{MAPPER}' ~/.cache/big",
        "install -m 111 /bin/busybox /tmp/sh; /tmp/sh -c 'for n in `seq 999`; do "
        "printf %0262144d; usleep 5000; done' > ~/.cache/big",
    ],
    ids=["through a mapping", "from a program that cannot be inspected"],
)
def test_a_writer_that_shows_no_descriptor_is_killed_too(governed, subject, writer):
    governed.set_policy('[limits]\ncaches = "4M"')
    result = subject.run(f"{writer}; echo $?", flags=["--quiet"])
    assert (result.returncode, result.stdout) == (125, "137\n"), result.stderr
    assert listed(subject)["~/.cache"]["size"] < 200 * MEGABYTE


@pytest.mark.parametrize(
    "greed",
    [
        "while :; do head -c 99M /dev/zero >> ~/.cache/model; sleep 0.1; done",
        "fallocate -l $(df -B1 --output=avail ~/.cache | tail -1) ~/.cache/model; sleep 600",
    ],
)
def test_a_cache_that_takes_the_disk_stops_no_other_run(workspace, user, other_user, greed):
    with daemon_on_small_disk(workspace / "small", "48m") as daemon:
        greedy, other = (User(each.uid, each.home.parent, daemon) for each in (user, other_user))
        live = other.start("echo ready; read; echo x > live", "write live")
        hear(live, "ready")
        with greedy.start(f"exec 2>&-; {greed}", flags=["--quiet"]) as run:
            assert "disk is nearly full" in run.stderr.readline()
            later = other.run("echo x > later", "write later")
            live.communicate("\n")
            run.terminate()
        assert (later.returncode, live.returncode) == (0, 0), later.stderr
        assert other.enforcer("journal", "verify", "last").returncode == 0
        assert greedy.enforcer("cache", "clear").returncode == 0
        assert free_bytes(daemon.state) > 32 * MEGABYTE
        assert other.run("echo x > ~/.cache/f").returncode == 0


def test_near_the_floor_a_large_cache_stops_and_a_small_one_goes_on(workspace, user, other_user):
    with daemon_on_small_disk(workspace / "small", "48m") as daemon:
        large, small = (User(each.uid, each.home.parent, daemon) for each in (user, other_user))
        assert "disk is nearly full" in large.run("fallocate -l 22M ~/.cache/model").stderr
        assert "No space left" in large.run("echo x > ~/.cache/f").stderr
        assert small.run("echo x > ~/.cache/f; cat ~/.cache/f").stdout == "x\n"


def test_the_reserve_is_taken_back_once_there_is_room(workspace, user):
    with daemon_on_small_disk(workspace / "small", "48m") as daemon:
        user = User(user.uid, user.home.parent, daemon)
        assert user.run("true").returncode == 0
        at_first = free_bytes(daemon.state)
        filler = fill(daemon.state)
        assert user.run("echo x > f", "write f").returncode == 0
        filler.unlink()
        assert free_bytes(daemon.state) > at_first + MEGABYTE // 2
        assert user.run("true").returncode == 0
        assert free_bytes(daemon.state) <= at_first


def test_clearing_copes_with_hostile_contents_and_touches_nothing_else(subject, other_subject):
    dear = subject.write("dear/file", "precious")
    deep = "import os\nfor _ in range(1500): os.mkdir('deep'); os.chdir('deep')"
    script = f"""
        cd ~/.cache; ln -s {dear.parent} link; ln -s / root; mkfifo fifo
        mkdir closed; head -c 2M /dev/zero > closed/$'\\n\\e[2J'; chmod 0 closed
        {PYTHON} -c "{deep}" 2>&-; chmod 0 .
    """
    assert subject.run(script).returncode == 0
    assert other_subject.run("echo theirs > ~/.cache/f").returncode == 0
    cache = listed(subject)["~/.cache"]
    assert (cache["project"], cache["size"] > 2 * MEGABYTE) == (str(subject.project), True)

    assert "only root" in other_subject.enforcer("cache", "clear", "--uid", str(subject.uid)).stderr
    assert "no cache of yours" in other_subject.enforcer("cache", "clear", cache["id"]).stderr
    assert subject.enforcer("cache", "clear").returncode == 0

    assert listed(subject) == {}
    assert list((subject.daemon.state / "trash").iterdir()) == []
    assert dear.read_text() == "precious"
    assert subject.run("ls -A ~/.cache").stdout == ""
    assert other_subject.run("cat ~/.cache/f").stdout == "theirs\n"


def test_a_cache_in_use_stays_and_a_history_goes_only_when_named(subject, workspace):
    profile = subject.write(subject.outside / "p.toml", '[view]\npersistent = ["~/.notes"]')
    script = "echo kept > ~/.cache/f; echo ready; read; cat ~/.cache/f"
    run = subject.start(script, flags=["--profile", profile])
    hear(run, "ready")
    refused = subject.enforcer("cache", "clear", "--all")
    assert refused.returncode == 1
    assert refused.stderr.count("a run is using") == len(listed(subject)) >= 3
    tell(run)
    assert run.communicate()[0] == "kept\n"

    assert subject.enforcer("cache", "clear").returncode == 0
    administrator = User(0, workspace / "root", subject.daemon)
    (left,) = listed(administrator, "--uid", str(subject.uid)).values()
    assert left["path"] == "~/.notes"
    assert subject.enforcer("cache", "clear", left["id"][:6]).returncode == 0
    assert listed(subject) == {}


@pytest.mark.parametrize("grant", ["read ~/.cache/d/f", "write ~/.cache/d/*", "write ~/.cache/d/"])
def test_a_grant_in_a_cache_spares_what_is_kept_there(user, grant):
    user.write(user.home / ".cache/d/f", "host")
    assert user.run("cat ~/.cache/d/f", grant).stdout == "host"
    user.run("mkdir -p ~/.cache/d; printf kept > ~/.cache/d/f")
    granted = user.run("cat ~/.cache/d/f", grant)
    assert (granted.stdout, "is not kept" in granted.stderr) == ("host", "*" in grant)
    assert user.run("cat ~/.cache/d/f").stdout == "kept"
