"""What a descriptor that a run keeps open can still do, and what it cannot destroy."""

import contextlib
import os
import subprocess

from tests.files.support import PYTHON, names
from tests.files.test_sharing import LARGE, any_saves, other_versions
from tests.support.hanging import Fuse

# `hold SCRIPT` runs it in a process that writes to its descriptor 3 again at `release`.
HOLDING = """
    mkfifo /tmp/ready /tmp/go; exec 8<> /tmp/ready 9<> /tmp/go
    hold() { (eval "$1"; echo >&8; read -u 9; echo late >&3) & read -u 8; }
    release() { seq 20 >&9; wait; }
"""


@contextlib.contextmanager
def held_by_user(user, path):
    """Yields a way to append a line, with no close."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    script = f"exec 3>> {path}; echo; while read line; do echo $line >&3; echo; done"
    with subprocess.Popen(["bash", "-c", script], **user.options(**pipes)) as own:
        own.stdout.readline()
        yield lambda line: (print(line, file=own.stdin, flush=True), own.stdout.readline())


def contents(user, *paths):
    return [(user.project / path).read_text() for path in paths]


def revoke(run, *grants):
    for grant in grants:
        assert run.revoke(grant).returncode == 0


def test_a_tree_and_a_save_cover_each_other_only_while_they_may(user, start):
    paths = ["a/f", "b/f", "c/f", "d/f", "e/f"]
    for path in paths:
        user.write(path, "")
    run = start(*(f"write {path}" for path in paths), "write linked")
    run.ok(HOLDING + "for d in a b c e; do hold 'exec 3>> $d/f; echo 1 >&3'; done")
    with held_by_user(user, "d/f"):
        run.ok("echo 1 >> d/f")
        for tree in "abcde":
            run.give(f"write {tree}/")
        run.ok("for d in b c; do : > $d/used; done; hold 'exec 3>> d/f'; hold 'exec 3>> e/f'")
        run.ok("hold 'exec 3> d/x; ln d/x linked'")
        revoke(run, "g1", "g7", "g2", "g9", "g10", "g11")
        run.ok("release")
    assert contents(user, *paths, "d/x") == ["1\n", "1\nlate\n", "1\nlate\n", "1\n", "1\n", ""]


def test_a_closed_save_neither_covers_nor_ends_a_later_one(user, start):
    paths = ["shared", "foreign", "overlapping", "allowed"]
    for path in paths:
        user.write(path, "", 0o666)
    for path in ("foreign", "allowed"):
        os.chown(user.project / path, 0, 0)
    run = start(*(f"write {path}" for path in paths))
    with held_by_user(user, "shared"):
        run.ok(HOLDING + "echo 1 | tee -a shared foreign allowed; exec 4>> overlapping")
        for path in paths:
            run.give(f"write {path}")
            run.ok(f"hold 'exec 3>> {path} 4>&-'")
        run.ok("echo 1 >&4; exec 4>&-")
        revoke(run, "g5", "g6", "g7", "g4")
        run.ok("release")
    assert contents(user, *paths) == ["1\n", "1\n", "1\n", "1\nlate\n"]


DESTROYING = """
import ctypes, fcntl, os, sys
libc = ctypes.CDLL(None)
for path in sys.argv[1:]:
    file = os.open(path, os.O_WRONLY | os.O_APPEND)
    flags = fcntl.fcntl(file, fcntl.F_GETFL)
    match os.path.basename(path):
        case "truncate": os.ftruncate(file, 0)
        case "punch": assert not libc.fallocate(file, 3, ctypes.c_long(0), ctypes.c_long(9))
        case "clear": fcntl.fcntl(file, fcntl.F_SETFL, flags & ~os.O_APPEND)
        case "zero": fcntl.fcntl(file, fcntl.F_SETFL, 0)
        case "untrapped": fcntl.fcntl(file, fcntl.F_SETFL, os.O_NONBLOCK)
    os.write(file, b"new")
"""


def test_undo_restores_what_an_appender_destroys_or_says_that_it_cannot(user):
    ways = ("truncate", "punch", "clear", "zero")
    paths = [user.write(f"{top}/{way}", "x" * LARGE) for top in ("tree", "counted") for way in ways]
    untrapped = user.write("tree/untrapped", "x" * LARGE)
    command = [PYTHON, "-c", DESTROYING, *paths, untrapped]
    assert user.run(command, "write tree/", "write 'counted/*' uses=4").returncode == 0
    assert not any(path.read_text().startswith("x") for path in paths)

    undone = user.enforcer("undo", "last", "--yes")

    assert [path for path in paths if path.read_text() != "x" * LARGE] == []
    assert undone.returncode == 1
    assert "untrapped: its old content was not kept" in undone.stdout


def test_an_edit_beside_an_append_descriptor_is_kept(user, start):
    rewrites = [
        "echo new > $f",
        "echo new > $f.tmp; mv $f.tmp $f",
        "rm $f; echo new > $f",
        "echo new > /dev/fd/3",
        f"{PYTHON} -SIc 'import os; os.ftruncate(3, 0)'",
    ]
    paths = [user.write(top / "f", "") for top in (user.project, user.outside)]
    run = start(*any_saves(paths), "write g uses=any")
    for path in paths:
        for rewrite in rewrites:
            for edit in (":", f"echo mine >> {path}"):
                run.ok(f"f={path}; : > $f; exec 3>> $f; echo 1 >&3")
                # Within one tick of the clock the order is unknown, and a second copy is kept.
                user.bare(f"{edit}; sleep 0.02")
                run.ok(f"{rewrite}; exec 3>&-")
    with held_by_user(user, "g") as append:
        run.ok("echo 1 >> g")
        run.ok(f": >> {paths[0]}")  # by its answer, the broker has seen that close
        append("mine")
        run.ok("echo new > g")
    run.close()
    for path in (*paths, user.project / "g"):
        assert other_versions(user, path) == ["1\nmine\n"] * (5 if path in paths else 1)


MAPPING = """
import mmap, os
with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
    mapping[4:5] = b"1"
    os.write(8, b"\\n"), os.read(9, 1)
    mapping[5:6] = b"2"
"""


def test_lines_that_a_files_successor_lacks_are_kept(user, start):
    paths = [user.write(name, "old\n..\n") for name in ("mapped", "stale", "current")]
    user.write("map.py", MAPPING)
    run = start(*any_saves(paths))
    run.ok(f"{HOLDING} {PYTHON} map.py & read -u 8")
    run.ok("exec 3>> stale 4>> current; echo 1 >&3; echo 1 >&4")
    user.bare("sleep .05; sed -i s/old/new/ mapped current; sed -i /1/d stale")
    run.ok("release; exec 3>&- 4>&-")
    run.close()
    assert [other_versions(user, path) for path in paths] == [["old\n12\n"], ["old\n..\n1\n"], []]


def test_a_temp_is_known_by_its_inode(user, start):
    outside = user.write(user.outside / "f", "")
    run = start("write f", "write g", f"write {outside} uses=any")
    run.ok(f"echo 1 > {outside}.tmp; exec 4< {outside}.tmp; mv {outside}.tmp {outside}")
    assert run.do("echo lost >> /dev/fd/4").status == 1
    run.ok(HOLDING + "for t in f.tmp f.part g.tmp; do hold 'exec 3> $t'; done; : > f.new; : > f~")
    user.bare("mv f.tmp moved; ln f.part linked; mv g.tmp allowed")
    user.bare("for t in f.new f~; do rm $t; echo mine > $t; done")
    assert run.do("rm f~").status == 1
    revoke(run, "g1")
    run.ok("release")
    run.close()
    assert names(user.project) == ["allowed", "f.new", "f~", "linked", "moved"]
    assert contents(user, *names(user.project)) == ["late\n", "mine\n", "mine\n", "", ""]


def test_an_idle_save_on_a_hung_mount_holds_up_nothing(user, start):
    with contextlib.closing(Fuse(user.mkdir("mnt"), user.uid)) as fuse:
        run = start("write mnt/log", "write other", "write unused")
        run.ok(HOLDING + "hold 'exec 3> mnt/log'")
        fuse.hang()
        try:
            run.ok("echo 1 > other")
            revoke(run, "g3")
        finally:
            fuse.recover()
        run.ok("release")
        run.close()
        assert (contents(user, "other"), fuse.files) == (["1\n"], {"log": b"late\n"})
