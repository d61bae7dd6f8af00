import os
import pty
import subprocess

import pytest

from enforcer.user.lib.undo.keeper import QUOTA
from tests.files.support import GIT, PYTHON, differences, names, snapshot
from tests.support.isolation import CHECKOUT
from tests.undo.support import COMMITTED, change, prepared, undo


@pytest.mark.parametrize(
    "script",
    [
        "echo more >> src/a; sed -i s/two/2/ src/deep/b; mkdir -p new/er; echo x > new/er/f",
        "rm -r src docs link pipe; echo file > src; mkdir link",
        "mv src lib; echo more >> lib/a; mv docs lib/deep/; mkdir src; echo other > src/a",
        "mkdir new; mv src/a new/; echo more >> new/a; ln docs/c new/c; echo more >> new/c",
        "mv src/a swap; mv docs/c src/a; mv swap docs/c; ln -sfn docs link",
        "chmod 000 src/a docs; mkdir -p cache/x; touch cache/x/f; chmod -R a-w cache",
        "touch -r src/a /tmp/time; echo eno > src/a; touch -r /tmp/time src/a",
    ],
)
@pytest.mark.sampled
def test_changes_in_a_tree_are_taken_back(user, script):
    before = prepared(user)
    change(user, script)
    assert snapshot(user.project) != before
    result = undo(user)
    assert result.returncode == 0, result.stdout + result.stderr
    assert differences(before, snapshot(user.project)) == {}
    assert undo(user).stdout == "There is nothing to undo.\n"


def test_counted_saves_are_taken_back_wherever_they_lie(user):
    before = prepared(user)
    notes = user.write(user.home / "notes.txt", "mine")
    script = """
        sed -i s/one/1/ src/a; install /etc/hostname docs/c; mkdir out; echo x > out/r.csv
        echo theirs > ~/notes.txt
    """
    change(user, script, "write src/a", "write docs/c", "write out/r.csv", "write ~/notes.txt")
    assert notes.read_text() == "theirs\n"
    assert undo(user).returncode == 0
    assert (snapshot(user.project), notes.read_text()) == (before, "mine")


def test_it_shows_first_and_changes_nothing_without_a_yes(user):
    prepared(user)
    change(user, "rm -r docs; echo x > src/a; mkdir new; touch new/{1,2} $'odd\\e[2J\\nname'")
    changed = snapshot(user.project)
    shown = user.enforcer("undo", "last")
    assert shown.stdout.splitlines() == [
        "recreate docs/ (2 entries)",
        "remove   new/ (3 entries)",
        "remove   odd\\x1b[2J\\nname",
        "restore  src/a",
        "Nothing was changed. Add --yes to go ahead.",
    ]
    for answer, is_undone in ((b"\n", False), (b"y\n", True)):
        assert snapshot(user.project) == changed
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        assert (user.enforcer("undo", "last", stdin=terminal).returncode == 0) is is_undone
        os.close(keyboard)
        os.close(terminal)
    assert (user.project / "src/a").read_text() == "one\n"


def test_what_changed_since_is_left_alone(user):
    prepared(user)
    change(user, "echo run > src/a; echo run > docs/c; mkdir new; touch new/f; mv src/deep/b b")
    user.bare("echo mine > src/a; echo mine > new/mine; rm docs/c; echo mine > src/deep/b")
    result = undo(user)
    assert result.returncode == 1
    assert result.stdout.splitlines()[:-1] == [
        "leave    b: it is what remains of a file that cannot be restored",
        "leave    docs/c: changed since the run",
        "leave    new/: it holds files that stay",
        "remove   new/f",
        "leave    src/a: changed since the run",
        "leave    src/deep/b: changed since the run",
        "Undid 1 change; left 5 alone.",
    ]
    assert user.bare("cat b src/a new/* src/deep/b; ls docs").stdout == "two\nmine\nmine\nmine\n"


def test_runs_are_undone_last_first(user):
    before = prepared(user)
    change(user, "echo first > src/a; echo first > made")
    first = user.enforcer("journal", "show", "last", "--json")
    (run,) = (path.name for path in (user.daemon.state / "undo" / str(user.uid)).iterdir())
    change(user, "echo second > src/a; rm made")
    assert run in first.stdout
    assert "changed since" in undo(user, run).stdout
    assert (undo(user).returncode, undo(user, run).returncode) == (0, 0)
    assert snapshot(user.project) == before


def test_a_link_put_in_since_leads_undo_nowhere(user):
    prepared(user)
    change(user, "rm src/deep/b; echo x > src/deep/made")
    user.bare(f"mv src/deep {user.outside}/; ln -s {user.outside}/deep src/deep")
    assert undo(user).returncode == 1
    assert names(user.outside) == ["deep", "deep/made"]


@pytest.mark.parametrize(
    ("since", "history"),
    [("git status", "one"), ("git commit --allow-empty -qm three", "three two one")],
)
def test_a_repository_stays_sound(user, since, history):
    prepared(user, COMMITTED)
    change(user, "echo two > b; git add b; git commit -qm two; git gc -q")
    user.bare(f"touch a; {since}", env=GIT)
    undo(user)
    assert (
        user.bare("git fsck --no-dangling && git log --format=%s").stdout.split() == history.split()
    )


def test_gits_own_work_goes_back_whole(user):
    before = prepared(user, COMMITTED)
    script = """
        git checkout -qb work; git mv a b; git commit -qm two; git worktree add -q tree HEAD~
        git gc -q; git clone -q --no-hardlinks . copy; git -C copy remote add up ..
    """
    change(user, script)
    result = undo(user)
    assert differences(before, snapshot(user.project)) == {}, result.stdout
    assert result.stdout.count(".git/") == 1


def test_passing_the_quota_is_said_and_loses_nothing_more(user):
    user.bare(f"truncate -s {QUOTA + 1} big moved; echo one > small")
    result = change(user, "echo x >> big; mv moved here; echo x >> here; echo two > small")
    assert "quota of 1024 MiB was exceeded" in result.stderr
    assert undo(user).stdout.splitlines()[:-2] == [
        "leave    big: its old content was not kept",
        "leave    here: it is what remains of a file that cannot be restored",
        "leave    moved: its old content was not kept",
        "restore  small",
    ]
    assert sorted(os.listdir(user.project)) == ["big", "here", "small"]


@pytest.mark.needs_service("root does not read rootless state")
def test_a_live_run_and_another_users_run_are_refused(user, other_user, root):
    before = prepared(user)
    with user.start("echo run > src/a; echo ready; cat", "write ./") as live:
        live.stdout.readline()
        assert "still going" in undo(user).stderr
        live.communicate()
    (kept,) = (user.daemon.state / "undo" / str(user.uid)).iterdir()
    assert "there is no run" in undo(other_user, kept.name).stderr
    assert other_user.bare(["ls", kept]).returncode != 0
    assert (user.project / "src/a").read_text() == "run\n"
    assert root.enforcer("undo", kept.name, "--yes", stdin=subprocess.DEVNULL).returncode == 0
    assert snapshot(user.project) == before  # the owner too: root acted as the user


def test_random_calls_are_taken_back(user):
    program = user.write("calls.py", (CHECKOUT / "tests/files/random_calls.py").read_text())
    seeds = range(int(os.environ.get("DIFFERENTIAL_SEEDS", "20")))
    for seed in seeds:
        for name in ("file", "old/a", "old/old/file"):
            user.write(f"{seed}/{name}", name)
    before = prepared(user, "for seed in */; do ln -s old/old $seed/link; done")
    assert user.run([PYTHON, program, 150, *seeds], "write ./").returncode == 0
    assert len(differences(before, snapshot(user.project))) > 3 * len(seeds)
    result = undo(user)
    assert differences(before, snapshot(user.project)) == {}, result.stdout
