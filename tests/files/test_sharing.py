"""A granted file has other writers too: more descriptors, other sandboxes, and the user."""

import hashlib
import re
import subprocess
from pathlib import Path

import pytest

from tests.daemon.test_lifetime import processes_of
from tests.files.support import PYTHON, names
from tests.support.people import wait_until

LARGE = 3 << 20  # too much for the broker to copy or hash in its loop


@pytest.fixture
def files(user):
    """One in the project, one in the private home and one in private scratch."""
    directories = (user.project / "d", user.home / "d", user.outside / "d")
    return [user.write(directory / "f", "old\n") for directory in directories]


@pytest.fixture
def small_disk(user):
    disk = user.mkdir(user.outside / "small")
    options = f"size=5m,uid={user.uid}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", disk], check=True)
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


def any_saves(paths):
    return [f"write {path} uses=any" for path in paths]


def end(run):
    run.process.stdin.close()
    return run.process.wait()


def other_versions(user, path):
    """The content of each copy that a collision's record names."""
    records = [r for r in user.journal("collided") if r["fields"]["path"]["value"] == str(path)]
    copies = (re.search(r"is in '(.*)'$", record["detail"]["reason"])[1] for record in records)
    return [user.bare(["cat", copy]).stdout for copy in copies]


def test_parallel_appenders_and_a_follower_lose_nothing(user, files):
    script = f"""
        for f in {" ".join(map(str, files))}; do
            exec 3< $f
            (echo a; echo b >&2; echo c >> /dev/stdout) >> $f 2>> $f
            for n in $(seq 8); do echo $n >> $f & done; wait
            wc -l <&3
        done
    """
    result = user.run(script, *any_saves(files))
    assert (result.returncode, result.stdout) == (0, "12\n" * 3)
    for path in files:
        assert sorted(path.read_text().split()) == [*"12345678abc", "old"]
    assert len(user.journal("saved")) == 30


def test_a_parent_and_its_delegate_share_a_log(user, start, files):
    run, (log, *_) = start(*any_saves(files)), files
    run.ok("; ".join(f"exec {n}>> {path}; echo 1 >&{n}" for n, path in enumerate(files, 3)))
    flags = " ".join(f"--grant '{grant}'" for grant in any_saves(files))
    script = "; ".join(f"echo 2 >> {path}" for path in files)
    run.ok(f"enforcer delegate {flags} -- sh -c '{script}'; echo 3 >&3; echo 3 >&4; echo 3 >&5")
    assert end(run) == 0
    assert [path.read_text() for path in files] == ["old\n1\n2\n3\n"] * 3
    assert user.journal("cut-off", "failed", "collided") == []
    assert names(log.parent) == ["f"]


def test_each_side_sees_the_others_edits(user, start, files):
    run = start(*any_saves(files))
    for path in files:
        run.ok(f"echo 1 >> {path}")
        user.bare(f"echo 2 >> {path}")
        assert run.ok(f"echo 3 >> {path}; cat {path}") == "old\n1\n2\n3\n"
        user.bare(f"sed -i s/old/new/ {path}")
        assert run.ok(f"test -w {path} && echo 4 >> {path}; cat {path}") == "new\n1\n2\n3\n4\n"
        run.ok(f"sed -i /1/d {path}")
        assert path.read_text() == "new\n2\n3\n4\n"
    assert end(run) == 0
    assert user.journal("collided") == []


def test_a_file_follows_the_users_renames_and_nothing_else_shows(user, start, files):
    later = user.outside / "later/new.csv"
    run = start(*(f"read {path}" for path in files), f"write '{later.parent}/*.csv'")

    def comes_to_show(path, text):
        wait_until(lambda: run.do(f"cat {path} 2>&-").output == text)

    for path in files:
        user.bare(f"mv {path} {path}~")
        comes_to_show(path, "")
        user.bare(f"echo new > {path}")
        comes_to_show(path, "new\n")
        assert run.do(f"echo x >> {path}").status == 1
    user.bare(f"mkdir {later.parent}; echo x > {later.parent}/secret; echo made > {later}")
    comes_to_show(later, "made\n")
    assert run.ok(f"ls -A {files[1].parent}; ls -A {later.parent}") == "f\nnew.csv\n"


def test_an_edit_that_the_run_overwrites_is_kept(user, start, files):
    run = start(*any_saves(files))
    for path in files:
        run.ok(f"echo 1 > {path}; echo 2 > {path}")
        for n, rewrite in enumerate(["echo 3 > $f", "echo 3 > $f.tmp; mv $f.tmp $f"]):
            user.bare(f"echo mine{n} >> {path}")
            run.ok(f"f={path}; echo more >> $f; {rewrite}")
    assert end(run) == 0
    for path in files:
        assert path.read_text() == "3\n"
        assert other_versions(user, path) == ["2\nmine0\nmore\n", "3\nmine1\nmore\n"]
        assert names(path.parent) == ["f"]


def test_an_edit_is_kept_though_the_broker_hears_of_both_closes_at_once(user, start, files):
    run = start(*any_saves(files))
    broker = processes_of(user, run.process)["enforcer-broker"]
    for path in files:
        steps = [(run.ok, "exec 3>&-"), (user.bare, f"echo mine >> {path}")]
        for n, order in enumerate((steps, steps[::-1])):
            run.ok(f"exec 3> {path}; echo {n} >&3")
            broker.suspend()
            try:
                wait_until(lambda: broker.status() == "stopped")
                for shell, command in order:
                    shell(command)
            finally:
                broker.resume()
            run.ok(f"echo last > {path}")
    assert end(run) == 0
    assert [other_versions(user, path) for path in files] == [["0\nmine\n", "1\nmine\n"]] * 3


def test_the_user_is_told_when_an_open_file_cannot_be_watched(user):
    hoard = "from ctypes import *\nwhile CDLL(None).inotify_init() >= 0: pass\nprint(); input()"
    work = "exec 3>> f; echo run >&3; exec 4>> f"
    path = user.write("f", "old\n")
    assert "inotify" not in user.run(work, "write f uses=any").stderr
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([PYTHON, "-c", hoard], **user.options(**pipes)) as hoarder:
        hoarder.stdout.readline()
        ran = user.run(work, "write f uses=any", flags=["--quiet"])
        hoarder.kill()
    assert "raise fs.inotify.max_user_instances" in ran.stderr
    assert len(user.journal("not-kept")) == 1
    assert (ran.returncode, path.read_text()) == (0, "old\nrun\nrun\n")


def test_what_is_written_to_a_replaced_file_is_kept(user, start, files):
    run = start(*any_saves(files))
    for path in files:
        run.ok(f"exec 3>> {path}; echo 1 >&3")
        user.bare(f"sed -i s/old/new/ {path}")
        run.ok(f"echo 2 >&3; exec 3>> {path}; sed -i 1a3 {path}; echo 4 >&3; exec 3>&-")
    end(run)
    for path in files:
        assert path.read_text() == "new\n3\n1\n"
        assert other_versions(user, path) == ["old\n1\n2\n", "new\n1\n4\n"]


def test_an_edit_that_an_open_save_writes_over_is_kept(user, start):
    path = user.write("f")
    run = start("write f", "write clock uses=any")
    run.ok("exec 3> f; echo 1 >&3")
    user.bare("echo mine >> f")
    # Once the broker has answered a later call, it has seen that close.
    run.ok(": > clock; echo 23456 >&3; exec 3>&-")
    end(run)
    assert (path.read_text(), other_versions(user, path)) == ("1\n23456\n", ["1\nmine\n"])


def test_a_temp_may_be_written_after_its_rename(user, start, files):
    run = start(*any_saves(files))
    for path in files:
        run.ok(f"exec 3> {path}.tmp; mv {path}.tmp {path}; head -c {LARGE} /dev/zero >&3")
        run.ok(f"echo end >> {path}; exec 3>&-; echo again >> {path}")
    assert end(run) == 0
    assert [path.read_bytes() for path in files] == [bytes(LARGE) + b"end\nagain\n"] * 3


def test_appending_needs_no_room_for_a_copy(user, small_disk):
    log = user.write(small_disk / "log", bytes(LARGE))
    inode, new = log.stat().st_ino, user.project / "new"
    script = f"echo 1 >> {log}; echo 2 >> {log}; head -c {LARGE} /dev/zero > new"
    assert user.run(script, *any_saves([log, new])).returncode == 0
    assert (log.stat().st_ino, log.read_bytes()) == (inode, bytes(LARGE) + b"1\n2\n")
    assert [record["detail"] for record in user.journal("saved")] == [
        {"size": LARGE + 2},
        {"size": LARGE + 4},
        {"size": LARGE, "sha256": hashlib.sha256(bytes(LARGE)).hexdigest()},
    ]


def test_a_large_file_with_another_name_is_copied_once(user):
    log = user.write("log", bytes(LARGE))
    (twin := user.project / "twin").hardlink_to(log)
    assert user.run("echo 1 >> log; echo 2 >> log", "write log uses=2").returncode == 0
    assert (log.read_bytes(), twin.read_bytes()) == (bytes(LARGE) + b"1\n2\n", bytes(LARGE))


def test_a_full_disk_fails_the_write_or_the_save(user, small_disk):
    target = user.write(small_disk / "f", "old\n")
    script = f"""
        head -c 6M /dev/zero > {target}.tmp; mv {target}.tmp {target}
        head -c 6M /dev/zero > {small_disk}/g || echo refused
    """
    result = user.run(script, f"write {target}", f"write {small_disk}/g")
    assert result.stdout == "refused\n"
    assert (target.read_text(), names(small_disk)) == ("old\n", ["f", "g"])
    (failed,) = user.journal("failed")
    assert "No space left" in failed["detail"]["reason"]
    assert Path(failed["detail"]["reason"].split("'")[1]).stat().st_size == 6 << 20


WRITER = """
import mmap, sys
file = open(sys.argv[1], "r+b", buffering=0)
mapping = mmap.mmap(file.fileno(), 1)
mapping[:] = b"1"
print("ready", flush=True)
input()
mapping[:] = b"2"
file.write(b"2")
"""


@pytest.mark.both_modes
@pytest.mark.parametrize("case", ["small", "large", "shared"])
def test_revocation_ends_the_runs_writes_and_not_the_users(user, files, case):
    path = user.write(files[2], bytes(LARGE if case == "large" else 1))
    run = user.start([PYTHON, "-c", WRITER, path], f"write {path}")
    assert run.stdout.readline() == "ready\n"
    script = f"exec 3>> {path}; echo; read; echo mine >&3" if case == "shared" else "echo"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["bash", "-c", script], **user.options(**pipes)) as own:
        own.stdout.readline()
        assert user.enforcer("revoke", "last").returncode == 0
        run.communicate("\n")
    assert (run.returncode == 137) == (case != "small" or user.is_rootless)
    assert path.read_bytes().rstrip(b"\0") == (b"1mine\n" if case == "shared" else b"1")
    assert len(user.journal("cut-off")) == 1


@pytest.mark.parametrize("grant", ["write ./", "write '*' uses=any"])
def test_a_moved_project_is_refused_until_it_is_back(user, start, grant):
    user.write("a", "old\n")
    run = start(grant)
    run.ok("echo 1 > b; exec 3>> a")
    changes = ["echo x > a", "echo x > new", "rm b", "chmod 600 a", "sed -i s/o/x/ a"]
    for move in ("mv project moved", "mkdir project; echo NEW > project/a; touch project/b"):
        user.bare(move, cwd=user.home)
        assert all(run.do(change).status for change in changes)
    run.ok("echo open >&3; exec 3>&-")
    assert (names(user.project), (user.project / "a").read_text()) == (["a", "b"], "NEW\n")
    user.bare("rm -r project; mv moved project", cwd=user.home)
    run.ok("echo back >> a")
    end(run)
    assert (user.project / "a").read_text() == "old\nopen\nback\n"
    assert {record["code"] for record in user.journal("denied")} == {"moved"}
    assert "renamed or replaced" in user.journal("failed")[0]["detail"]["reason"]


def test_a_held_version_that_the_users_save_displaced_is_kept(user, start):
    protected = (f".vscode/{name}.json" for name in ("settings", "tasks", "launch"))
    saved, removed, edited = (user.write(name, "old\n") for name in protected)
    run = start("write ./")
    run.ok(f"echo first | tee {saved} {edited}; exec 3> {removed}; echo first >&3")
    user.bare(f"sed -i s/old/mine/ {saved}; rm {removed}; echo mine >> {edited}")

    run.ok(f"echo second | tee -a {saved} {removed} {edited}; echo late >&3; exec 3>&-")

    assert run.ok(f"cat {saved} {edited}").split() == ["mine", "second", "first", "second"]
    assert run.close() == 0
    assert other_versions(user, saved) == ["first\n"]
    assert other_versions(user, removed) == ["first\nlate\n"]
    assert other_versions(user, edited) == []
    assert (saved.read_text(), removed.exists()) == ("mine\n", False)


def test_writes_by_a_held_files_old_name_are_kept_if_the_new_name_changes_too(user, start):
    held = user.write(".vscode/settings.json", "old\n")
    run = start("write ./")
    run.ok(f"exec 3> a; mv a {held}; echo late >&3; echo new > b; mv b {held}; exec 3>&-")
    run.ok(f"exec 3> a; mv a {held}; echo later >&3; echo more >> {held}; exec 3>&-")
    assert (run.close(), other_versions(user, held)) == (0, ["late\n", "later\n"])


def test_undo_keeps_a_copy_of_a_large_log_only_once_it_is_overwritten(user, start):
    logs = [user.write(name, "x" * LARGE) for name in ("counted", "tree/log")]
    run = start("write counted uses=any", "write tree/")

    def copies():
        kept = (user.daemon.state / "undo" / str(user.uid)).glob("*/*")
        return sum(path.lstat().st_size >= LARGE for path in kept)

    run.ok("for n in 1 2 3; do echo $n >> counted; echo $n >> tree/log; done")
    assert copies() == 0
    run.ok("for f in counted tree/log; do (echo > /dev/stdout) >> $f; done")

    assert (run.close(), copies()) == (0, 2)
    assert user.enforcer("undo", "last", "--yes").returncode == 0
    assert [log.read_text() == "x" * LARGE for log in logs] == [True, True]
