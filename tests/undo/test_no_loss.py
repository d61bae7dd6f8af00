"""Undo among other writers, other names and other file systems."""

import contextlib
import os
import signal
import subprocess

import pytest

from tests.files.support import differences, hear, names, snapshot, tell
from tests.support.people import Daemon, User
from tests.undo.support import COMMITTED, START, STRICTLY, change, prepared, set_aside, undo


def meanwhile(user, theirs, mine):
    with user.start(f"{STRICTLY}{theirs}; echo ready; read", "write ./") as live:
        hear(live, "ready")
        prepared(user, mine)
        tell(live)
    assert live.returncode == 0


def test_an_edit_during_the_run_can_be_had_back(user):
    before = prepared(user)
    meanwhile(
        user,
        "echo run > src/a; mkdir new; echo run > new/f; rm docs/c",
        "echo mine >> src/a; echo mine >> new/f; ln -s mine docs/c",
    )
    edited = snapshot(user.project)
    result = undo(user)
    assert snapshot(user.project) == before
    assert user.bare(f"cp -a --remove-destination {set_aside(result)}/* .").returncode == 0
    assert differences(edited, snapshot(user.project)).keys() <= {"docs"}  # its mode


def test_a_moved_file_stays_if_the_user_saved_over_it(user):
    prepared(user)
    meanwhile(user, "mv src/a b; mv b c", "sed -i s/one/mine/ c")
    assert undo(user).returncode == 1
    assert (user.project / "c").read_text() == "mine\n"


def test_a_moved_file_can_be_found_if_its_old_directory_has_gone(user):
    prepared(user)
    change(user, "mv docs/c c")
    (user.project / "docs").rmdir()
    result = undo(user)
    assert (result.returncode, (set_aside(result) / "c").read_text()) == (1, "three\n")


def test_a_commit_during_the_run_keeps_the_objects_that_it_rests_on(user):
    prepared(user, COMMITTED)
    meanwhile(
        user,
        "echo two > b; git add b; git commit -qm two",
        "git branch mine $(git commit-tree -p HEAD -m three HEAD^{tree})",
    )
    assert "leave    .git/" in undo(user).stdout
    assert user.bare("git fsck && git log --format=%s mine").stdout == "three\ntwo\none\n"


def test_a_move_goes_back_after_a_later_runs_undo_gave_the_file_a_new_inode(user):
    before = prepared(user)
    change(user, "mv src/a moved")
    first = user.journal()[0]["run"]
    change(user, "echo second >> moved")
    assert (undo(user).returncode, undo(user, first).returncode) == (0, 0)
    assert snapshot(user.project) == before


def test_every_name_of_a_file_gets_its_content_back(user):
    before = prepared(user, f"echo 1 | tee a c e; ln a b; ln c {user.outside}/d; ln e f")
    change(user, "echo 2 >> a; echo 3 >> b; echo 2 >> c; chmod 400 c; echo 2 >> e; rm f")
    result = undo(user)
    assert result.returncode == 0, result.stdout
    assert differences(before, snapshot(user.project)).keys() == {"e", "f"}  # no longer one file
    assert user.bare(f"cat e f {user.outside}/d").stdout == "1\n1\n1\n"
    assert (set_aside(result) / "a").read_text() == "1\n2\n3\n"


@pytest.mark.parametrize("script", ["rm shared", "echo two > shared"])
@pytest.mark.both_modes
def test_a_files_group_comes_back(user, script):
    shared = user.write("shared", "one", 0o660)
    os.chown(shared, -1, 4321)
    change(user, script)
    assert user.enforcer("undo", "last", "--yes", extra_groups=[4321]).returncode == 0
    assert shared.stat().st_gid == 4321


def test_what_a_run_and_its_delegate_do_to_each_others_files_goes_back(user):
    before = prepared(user)
    script = """
        mkdir new; echo main > made
        enforcer delegate --grant 'write ./' -- sh -ec '
            echo more >> made; mv src/a new/a; echo delegate > new/b; echo delegate > docs/c'
        rm new/a; echo more >> new/b; echo more >> docs/c
    """
    change(user, script)
    result = undo(user)
    assert differences(before, snapshot(user.project)) == {}, result.stdout


@pytest.mark.both_modes
def test_a_run_whose_broker_was_killed_goes_back(user):
    before = prepared(user)
    script = "rm docs/c; mv src/deep deep; exec 3>> src/a; sleep .02; echo x >&3; echo ready; read"
    with user.start(script, "write ./") as live:
        hear(live, "ready")
        below = user.serving()
        (broker,) = (p for p in below if p.name() == "enforcer-broker" and p.uids()[0] == user.uid)
        broker.send_signal(signal.SIGKILL)
        live.wait()
    result = undo(user)
    assert differences(before, snapshot(user.project)) == {}, result.stdout
    assert result.returncode == 1
    assert "cut short" in result.stdout


@pytest.fixture
def apart(user, workspace):
    """A user whose daemon keeps its state on a small file system of its own."""
    with contextlib.ExitStack() as stack:
        daemon = Daemon(workspace / "apart")
        daemon.state.mkdir()
        options = "size=300m,mode=755"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", daemon.state], check=True)
        stack.callback(subprocess.run, ["umount", "-l", daemon.state], check=True)
        stack.callback(daemon.start().stop)
        yield User(user.uid, user.home.parent, daemon)


def test_with_no_room_to_keep_a_fresh_edit_the_run_is_refused_and_the_user_told(apart):
    script = "echo ready; read; echo run > f || echo refused; read; echo run > f"
    filler = apart.daemon.state / "filler"
    with apart.start(script, "write ./", flags=["--quiet"]) as live:
        hear(live, "ready")
        mine = apart.write("f", "mine\n")
        subprocess.run(["fallocate", "-l", "200M", filler], check=True)
        tell(live)
        hear(live, "refused")
        assert mine.read_text() == "mine\n"
        filler.unlink()
        tell(live)
        assert "disk is nearly full; free 256 MiB there, then try again" in live.stderr.read()
    assert mine.read_text() == "run\n"


def test_with_no_room_for_what_it_would_replace_undo_changes_nothing(apart):
    before = prepared(apart, START)
    change(apart, "echo run > src/a; rm docs/c; mv src/deep deep; truncate -s 50M big")
    changed = names(apart.project)
    refused = undo(apart)
    assert "big" in refused.stderr
    assert "nearly full" in refused.stderr
    assert (names(apart.project), (apart.project / "src/a").read_text()) == (changed, "run\n")
    result = apart.enforcer("undo", "last", "--yes", "--set-aside", apart.outside)
    assert differences(before, snapshot(apart.project)) == {}
    assert set_aside(result).is_relative_to(apart.outside)
    assert set_aside(result).joinpath("src/a").read_text() == "run\n"


def test_the_diff_outlasts_an_undo_that_had_to_copy_moved_files(apart):
    prepared(apart, "echo 1 > a; echo 2 > b; touch -d 2020-01-01 a b")
    change(apart, "mv a t; mv b a; mv t b")
    assert undo(apart).returncode == 0
    shown = apart.enforcer("diff", "last", "--stat")
    assert (shown.returncode, shown.stdout.splitlines()[-1]) == (0, "2 files, +2 -2")
