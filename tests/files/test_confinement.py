"""No call, race or odd grant changes the host beyond what the user named."""

import os

import pytest

from tests.files.support import PYTHON, attempts, hear, names, snapshot
from tests.support.people import wait_until


@pytest.mark.parametrize("way", ["echo $n > f", "echo $n > f.tmp.$n && mv f.tmp.$n f"])
@pytest.mark.both_modes
def test_of_many_parallel_saves_one_wins(user, way):
    user.write("f", "old")
    result = user.run(f"for n in $(seq 24); do ({way} && echo $n) & done; wait", "write f")
    assert len(result.stdout.split()) == 1
    assert (user.project / "f").read_text() == result.stdout
    assert names(user.project) == ["f"]
    assert len(user.journal("consumed")) == 1


RACE = """
import ctypes, itertools, os, sys, threading
libc = ctypes.CDLL(None)
how, good = sys.argv[1:]
os.makedirs(good, exist_ok=True)
sys.setswitchinterval(1e-5)
base = ctypes.create_string_buffer(4096)
link = f"{good}-link"

def meddle():
    for target in itertools.cycle((os.path.abspath(good), os.path.abspath("closed"))):
        if how == "rewrite":
            base.value = f"{target}/f".encode()
        else:
            os.symlink(target, link + "2")
            os.rename(link + "2", link)

base.value = f"{link}/f".encode()
threading.Thread(target=meddle, daemon=True).start()
spare = f"{good}/spare".encode()
outcomes = set()
for round in itertools.count():
    descriptor = libc.open(base, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    outcomes.add(descriptor >= 0)
    libc.write(descriptor, b"new", 3), libc.close(descriptor)
    libc.chmod(base, 0o666), libc.truncate(base, 1), libc.utime(base, None)
    libc.setxattr(base, b"user.a", b"1", 1, 0)
    libc.link(base, spare), libc.rename(spare, base), libc.unlink(spare), libc.unlink(base)
    if round > 60 and len(outcomes) == 2:
        break
"""


@pytest.mark.parametrize("good", ["open/d", "/var/tmp/d"], ids=["tree", "scratch"])
@pytest.mark.parametrize("how", ["rewrite", "symlink"])
def test_changing_a_path_during_the_call_gains_nothing(user, how, good):
    victim = user.write("closed/f", "old")
    user.mkdir("open")
    before = snapshot(victim.parent), victim.stat().st_ctime_ns
    result = user.run([PYTHON, "-c", RACE, how, good], "write open/")
    assert result.returncode == 0, result.stderr
    assert (snapshot(victim.parent), victim.stat().st_ctime_ns) == before


WAYS = [
    *("echo x >> {}", "chmod 600 {}", "touch {}", "chown $UID {}", "setfattr -n user.a {}"),
    *("setfattr -x user.old {}", "setfacl -m o:rw {}", "chattr +d {}", "fallocate -l 9 {}"),
    f"{PYTHON} -IS -c \"import os; os.truncate('{{}}', 1)\"",
    f"{PYTHON} -IS -c \"import os; os.chmod(os.open('{{}}', os.O_RDONLY), 0o640)\"",
    *("exec 3< {}; echo x > /proc/self/fd/3", "echo x > /proc/self/root/$PWD/{}"),
    *(
        "ln -sf $PWD/{} open/soft && echo x > open/soft",
        "ln -sf $PWD/{} /tmp/l && chmod 666 /tmp/l",
    ),
    *("ln {} open/hard", "echo x > open/../{}", "echo x > open/new && mv open/new {}"),
    "echo x > open/new && ln open/new {}-new",
    "mv {0} open/taken && cp open/taken {0}",
    "rm {}",
]


@pytest.mark.needs_root
@pytest.mark.parametrize("person", ["user", "root"])
@pytest.mark.both_modes
def test_no_call_reaches_outside_a_grant(request, person):
    user = request.getfixturevalue(person)
    for name in ("open/f", "open-not/f"):
        os.setxattr(user.write(name, "old"), "user.old", b"1")
    closed = user.project / "open-not"
    before = snapshot(closed), (closed / "f").stat().st_ctime_ns
    # The flags ioctl has no brokered twin.
    allowed = [way.format("open/f") for way in WAYS if "chattr" not in way]
    refused = [way.format("open-not/f") for way in WAYS]
    assert attempts(user, refused + allowed, "write open/") == allowed
    assert (snapshot(closed), (closed / "f").stat().st_ctime_ns) == before


def test_a_link_in_a_trees_place_carries_neither_this_grant_nor_the_next_runs(user):
    user.mkdir("open")
    allowed = [
        "rm -r open && mkdir open && echo x > open/f",
        f"rm -r open; ln -s {user.outside} open",
    ]
    refused = ["echo x > open/f", "mv open moved"]
    assert attempts(user, allowed + refused, "write open/") == allowed
    for grant in ("write open/", "write open/f"):
        result = user.run("echo x > open/f", grant)
        assert (result.returncode, str(user.outside) in result.stderr) == (125, True)
    assert names(user.outside) == []


@pytest.mark.both_modes
def test_a_saved_link_does_not_carry_another_grant_elsewhere(user):
    user.mkdir("closed")
    user.mkdir("out")
    commands = [f"ln -s {user.project}/closed out/d", "echo x > out/d/f"]
    assert attempts(user, commands, "write out/d", "write out/d/f") == commands[:1]
    assert names(user.project / "closed") == []


NO_DUMP, NO_ATIME = 0x40, 0x80


@pytest.mark.parametrize("flags", ["os.O_TRUNC", "0"], ids=["fresh", "in-place"])
@pytest.mark.parametrize("name", ["f", "f.tmp"])
def test_a_descriptor_kept_from_a_save_is_worth_nothing_afterwards(user, name, flags):
    script = f"""
import contextlib, fcntl, os
handed = os.open({name!r}, os.O_WRONLY | os.O_CREAT | {flags}, 0o644)
kept = os.open(f"/proc/self/fd/{{handed}}", os.O_RDONLY)
os.write(handed, b"saved")
def set_flag(flag):
    flags = int.from_bytes(fcntl.ioctl(kept, 0x80086601, bytes(4)), "little")
    fcntl.ioctl(kept, 0x40086602, (flags | flag).to_bytes(4, "little"))
set_flag({NO_ATIME})
os.close(handed)
if {name!r} != "f":
    os.rename({name!r}, "f")
print("closed", flush=True)
input()
path = f"/proc/self/fd/{{kept}}"
for change in (
    lambda: os.write(os.open(path, os.O_WRONLY), b"later"),
    lambda: os.truncate(path, 0),
    lambda: os.chmod(kept, 0o777),
    lambda: os.chmod(path, 0o777),
    lambda: os.setxattr(kept, "user.a", b"1"),
    lambda: set_flag({NO_DUMP}),
    lambda: os.link(str(kept), "g", src_dir_fd=os.open("/proc/self/fd", os.O_RDONLY)),
):
    with contextlib.suppress(OSError):
        change()
"""
    user.write("f", "old")
    run = user.start([PYTHON, "-c", script], "write f")
    hear(run, "closed")
    wait_until(lambda: user.journal("saved"))
    run.communicate("\n")
    assert run.returncode == 0
    assert snapshot(user.project) == {"f": ("-rw-r--r--", user.uid, 1, b"saved", {})}
    assert set(user.bare("lsattr f").stdout.split()[0]) & set("Ad") == {"A"}


SET_ID = """
import contextlib, mmap, os
def attempt(function, *arguments):
    with contextlib.suppress(OSError):
        function(*arguments)

os.close(os.open("tree/first", os.O_WRONLY | os.O_CREAT, 0o6755))  # later ones take a shortcut
for base in ("tree/", "counted-"):
    os.close(os.open(base + "created", os.O_WRONLY | os.O_CREAT, 0o6755))
    handed = os.open(base + "changed", os.O_WRONLY | os.O_CREAT, 0o644)
    for target in (handed, base + "changed", f"/proc/self/fd/{handed}"):
        attempt(os.chmod, target, 0o6755)
    os.close(handed)
    with open(base + "old", "r+b") as file:
        mmap.mmap(file.fileno(), 3)[:] = b"new"
os.mknod("tree/node", 0o106755)
nameless = os.open("tree", os.O_TMPFILE | os.O_WRONLY, 0o6755)
attempt(os.chmod, nameless, 0o6755)
os.link(str(nameless), "tree/linked", src_dir_fd=os.open("/proc/self/fd", os.O_RDONLY))
attempt(os.mknod, "tree/device", 0o20666, os.makedev(1, 3))
"""


@pytest.mark.needs_root
@pytest.mark.parametrize("person", ["user", "root"])
@pytest.mark.both_modes
def test_set_id_bits_and_devices_never_reach_the_host(request, person):
    user = request.getfixturevalue(person)
    for name in ("tree/old", "counted-old"):
        user.write(name, "old", 0o6755)
    result = user.run([PYTHON, "-c", SET_ID], "write tree/", "write counted-* uses=3")
    assert result.returncode == 0, result.stderr
    modes = [entry[0] for name, entry in snapshot(user.project).items() if name != "tree"]
    assert modes == ["-rwxr-xr-x"] * 9


def test_a_fifo_made_outside_is_refused(user):
    user.bare("mkfifo pipe")
    reader = os.open(user.project / "pipe", os.O_RDWR | os.O_NONBLOCK)
    refused = ["echo x > pipe", "exec 3<> pipe", "exec 3< pipe; echo x > /dev/fd/3"]
    refused += ["ln pipe alias; echo x > alias"]
    allowed = ["mkfifo own; exec 3<> own; echo x > own"]
    assert attempts(user, refused + allowed, "write ./") == allowed
    with pytest.raises(BlockingIOError):
        os.read(reader, 1)
    os.close(reader)
    assert "host-fifo" in [record["code"] for record in user.journal("denied")]


MALFORMED = [
    *("", " ", "write", "write ''", "write uses=any", "write f uses=", "write f uses=0"),
    *(
        "write f uses=-1",
        "write f uses=1.5",
        "write f uses=1 uses=any",
        "write f ttl=",
        "write f ttl=0",
    ),
    *(
        "write f ttl=nan",
        "write f g",
        "write 'f",
        "writ f",
        "* f",
        "write f colour=red",
        "write\nf\nwrite ./",
    ),
]


def test_a_malformed_grant_stops_the_run(user):
    for grant in MALFORMED:
        result = user.run("echo started; echo x > f", "write f", grant)
        assert (result.returncode, result.stdout) == (125, ""), grant
        assert "Traceback" not in result.stderr
    assert names(user.project) == []


def test_a_directory_without_its_slash_grants_no_tree(user):
    user.mkdir("out")
    for grant in ("write out", "write ."):
        user.run("echo x > out/f; echo x > f", grant)
    assert names(user.project) == ["out"]
