import contextlib
import hashlib
import os
import shutil
from pathlib import Path

import pytest

from enforcer.user.lib.guard.content import MAX_BYTES, link_to
from enforcer.user.lib.guard.known import KnownContent
from tests.accept.support import accept, content, file, held_directory, hold
from tests.files.support import snapshot
from tests.support.people import ENFORCER, run_line
from tests.terminal.support import Terminal
from tests.undo.support import undo

SAMPLE = Path(__file__).with_name("format-1")
TASKS = ".vscode/tasks.json"


@contextlib.contextmanager
def asked(user, *arguments):
    with contextlib.closing(Terminal()) as terminal:
        terminal.start(user, [ENFORCER, "accept", "last", *arguments])
        terminal.expect(rb"Accept \d+ files?\? \[y/N\] ")
        yield terminal


def is_known(user, name, wanted, project=None):
    directory = os.open(user.daemon.state / "users" / str(user.uid), os.O_PATH)
    try:
        project = project or str(user.project)
        return KnownContent(directory, project).has(f"{project}/{name}", wanted)
    finally:
        os.close(directory)


@pytest.mark.both_modes
def test_files_are_shown_journalled_applied_known_and_undone(user):
    user.write(TASKS, "same\nold\n")
    user.write("tool", "x\n")
    before = snapshot(user.project)
    files = {
        TASKS: file("same\nnew\n"),
        "made/deep/er/caf\udce9\n": file("#!/bin/sh\n", 0o755),
        "link": link_to("tool"),
        "tool": file("x\n", 0o755),
    }
    hold(user, files, "mkdir made; echo run > plain")
    (held_directory(user) / "1").chmod(0o6755)
    after_the_run = snapshot(user.project)
    shown = user.enforcer("accept", "last")
    assert (shown.returncode, snapshot(user.project)) == (1, after_the_run)
    assert f"held: {TASKS}\nwhy: a tool runs it\n" in shown.stdout
    assert "@@ -1,2 +1,2 @@\n same\n-old\n+new\n" in shown.stdout
    assert "Add --yes" in shown.stdout
    assert not user.journal("accepted")
    assert not is_known(user, TASKS, files[TASKS])

    assert accept(user).returncode == 0
    assert {name: content(user.project / name) for name in files} == files
    assert all(is_known(user, name, new) for name, new in files.items())
    again = accept(user)
    assert (again.returncode, again.stdout.startswith("Nothing waits")) == (0, True)
    assert sorted(
        (record["fields"]["path"]["value"], record["detail"]["sha256"], record["uid"])
        for record in user.journal("accepted")
    ) == sorted(
        (f"{user.project}/{name}", hashlib.sha256(new.data).hexdigest(), user.uid)
        for name, new in files.items()
    )
    assert user.enforcer("journal", "verify", "last").returncode == 0

    assert undo(user).returncode == 0
    assert snapshot(user.project) == before
    assert accept(user, TASKS).returncode == 0
    assert content(user.project / TASKS) == files[TASKS]


def test_paths_pick_files_and_directories(user):
    hold(user, dict.fromkeys(("a/one", "a/two", "ab", "b/three"), "x"), "mkdir b; ln -s b to-b")
    missed = accept(user, "a", "typo")
    assert (missed.returncode, "nothing at 'typo'" in missed.stderr) == (1, True)
    assert not (user.project / "a").exists()
    assert accept(user, "../a/", cwd=user.project / "b").returncode == 0
    assert user.bare("find . -type f | sort").stdout == "./a/one\n./a/two\n"
    assert accept(user, "to-b/three").returncode == 0
    assert user.bare("find b ab -type f").stdout == "b/three\n"


def test_the_users_own_edit_is_replaced_only_by_name_and_is_kept(user):
    for name in (TASKS, "deleted"):
        user.write(name, "old\n")
    hold(user, dict.fromkeys((TASKS, "deleted", "other"), "run\n"))
    edited = user.write(TASKS, "mine\n")
    (user.project / "deleted").unlink()
    for paths in ([], [".vscode"], ["."]):
        result = accept(user, *paths)
        assert (result.returncode, edited.read_text()) == (1, "mine\n")
        assert f"leave    {TASKS}: it changed since" in result.stdout
    assert sorted(os.listdir(user.project)) == [".vscode", "other"]
    result = accept(user, TASKS)
    assert (result.returncode, edited.read_text()) == (0, "run\n")
    copy = result.stdout.partition(" is kept as ")[2].splitlines()[0]
    assert user.bare(["cat", copy]).stdout == "mine\n"
    assert undo(user).returncode == 0
    assert edited.read_text() == "mine\n"


def test_it_asks_once_and_applies_only_what_it_showed(user):
    user.mkdir("swapped")
    hold(user, dict.fromkeys(("shown", "edited", "swapped/x"), "shown\n"))
    with asked(user) as terminal:
        terminal.send("\n")
        assert (terminal.wait(), os.listdir(user.project)) == (1, ["swapped"])
    with asked(user) as terminal:
        (held_directory(user) / "0").write_text("unseen\n")
        user.write("edited", "mine\n")
        (user.project / "swapped").rmdir()
        (user.project / "swapped").symlink_to(user.outside)
        terminal.send("y\n")
        assert terminal.wait() == 1
    assert b"Accepted 1 file; 2 left waiting" in terminal.seen
    assert user.bare("ls -A; cat shown edited").stdout == "edited\nshown\nswapped\nshown\nmine\n"
    assert os.listdir(user.outside) == []
    assert not is_known(user, "edited", file("shown\n"))


@pytest.mark.both_modes
def test_what_cannot_be_applied_is_left_and_the_rest_is_not(user):
    precious = user.write(user.outside / "x", "precious")
    hold(
        user,
        {"huge": b"x" * (MAX_BYTES + 1), "dir": "", "linked/x": "", "file/x": "", "was-link": "ok"},
    )
    user.bare(f"mkdir dir; ln -s {user.outside} linked; touch file; ln -s {precious} was-link")
    result = accept(user, ".", "was-link")
    assert result.returncode == 1
    assert f"16 MiB; the run's version is {held_directory(user)}/0\n" in result.stdout
    assert "linked/x: a directory above it is a link" in result.stdout
    assert "Accepted 1 file; 4 left waiting" in result.stdout
    assert (precious.read_text(), content(user.project / "was-link")) == ("precious", file("ok"))
    assert not (user.project / "huge").exists()


def test_a_diff_that_is_cut_short_is_not_put_to_the_question(user):
    hold(user, {"long": "".join(f"{n}\n" for n in range(3000)) + "the end\n", "short": "x"})
    with asked(user) as terminal:
        terminal.send("y\n")
        assert (terminal.wait(), os.listdir(user.project)) == (1, ["short"])
    assert b"NOT SHOWN" in terminal.seen
    with asked(user, "long") as terminal:
        terminal.send("y\n")
        assert terminal.wait() == 0
    assert b"+the end" in terminal.seen
    assert (user.project / "long").exists()


def test_no_row_of_a_hostile_file_or_name_passes_for_ours_on_a_terminal(user):
    forged = "Accept 9 files [y/N]"
    name = "".join(f"{'n' * size} {forged}" for size in range(20, 24)) + "\x1b[2J"
    hold(user, {name: "".join(f"{'漢' * n}\r{'x' * n}{forged}\x1b[1A\n" for n in range(90))})
    with asked(user) as terminal:
        terminal.send("n\n")
        terminal.wait()
    rows = terminal.seen.decode().split("\r\n")
    assert all(row.isprintable() and len(row) + row.count("漢") <= 80 for row in rows)
    assert sum(row.startswith("Accept") for row in rows) == 1


@pytest.mark.needs_service("root does not read rootless state")
def test_a_live_run_and_another_users_run_are_refused(user, other_user, root):
    with user.start("echo ready; cat", "write ./") as live:
        live.stdout.readline()
        assert "still going" in accept(user).stderr
        live.communicate()
    assert accept(user).stdout.startswith("Nothing waits")
    run = hold(user, {"new/file": "x"}, script=None)
    assert "there is no run" in other_user.enforcer("accept", run, "--yes").stderr
    inside = user.run([ENFORCER, "accept", run, "--yes"], "write ./")
    assert (inside.returncode, os.listdir(user.project)) == (1, [])
    assert root.enforcer("accept", run, "--yes").returncode == 0
    assert user.bare("stat -c %u new new/file").stdout.split() == [str(user.uid)] * 2
    assert [record["uid"] for record in user.journal("accepted", run=run)] == [0]


def test_with_no_daemon_it_takes_sudo(user_without_daemon):
    user = user_without_daemon
    user.daemon.start()
    try:
        hold(user, {"file": "x"})
    finally:
        user.daemon.stop()
    plain = accept(user)
    assert (plain.returncode, os.listdir(user.project)) == (1, [])
    assert "run this command with sudo" in plain.stderr
    result = accept(user, user=0, group=0, env={"SUDO_UID": str(user.uid)})
    assert result.returncode == 0, result.stderr
    assert (user.project / "file").stat().st_uid == user.uid
    assert [record["uid"] for record in user.journal("accepted")] == [user.uid]


def test_nothing_is_applied_that_cannot_be_journalled(user):
    run = hold(user, {"file": "x"})
    journal = user.daemon.state / "runs" / str(user.uid) / run / "journal.jsonl"
    whole = journal.read_bytes()
    journal.write_bytes(whole.splitlines(keepends=True)[0])
    assert "the tail was cut" in accept(user).stderr
    assert os.listdir(user.project) == []
    journal.write_bytes(whole)
    assert accept(user).returncode == 0


def test_an_accept_does_not_make_undo_take_a_later_edit_for_a_killed_runs(user):
    run = hold(user, {"held": "x"}, "echo run > made")
    (log,) = (user.daemon.state / "undo" / str(user.uid) / run).glob("*.log")
    unsealed = [line for line in log.read_text().splitlines(True) if '"after"' not in line]
    log.write_text("".join(unsealed))
    user.write("made", "mine")
    assert accept(user).returncode == 0
    assert "leave    made: it may have changed" in undo(user).stdout
    assert user.bare("ls; cat made").stdout == "made\nmine"


def test_format_1_of_held_files_and_of_known_content_still_opens(user):
    user.write(TASKS, "old\n")
    assert user.bare(run_line("true")).returncode == 0
    for stored in (SAMPLE / "held").iterdir():
        here = stored.read_bytes().replace(b"/home/user/project", bytes(user.project))
        user.write(held_directory(user) / stored.name, here)
    assert accept(user).returncode == 0
    assert user.bare(f"cat {TASKS} .claude/commands/b.md").stdout == "new\nhello\n"

    (known,) = SAMPLE.glob("known-*")
    shutil.copy(known, user.daemon.state / "users" / str(user.uid))
    assert is_known(user, TASKS, file("old\n"), "/home/user/project")
    assert not is_known(user, TASKS, file("old\n", 0o755), "/home/user/project")
