"""What undo keeps, and what the user can ask it to take back."""

from enforcer.user.lib.undo.quota import QUOTA
from tests.faults.machine import Disk
from tests.files.support import GIT, differences, hear, snapshot, tell
from tests.support.people import stderr_line
from tests.undo.support import COMMITTED, START, change, prepared, set_aside, undo


def kept(user):
    (directory,) = (user.daemon.state / "undo" / str(user.uid)).iterdir()
    return directory


def test_paths_limit_it_and_force_sets_later_work_aside(user):
    before = prepared(user, START + "echo old > tool; touch -d yesterday tool")
    change(user, "echo run | tee src/a made; rm -r docs; mv src/deep/b moved; chmod +x tool")
    user.bare("echo mine | tee src/a tool")
    edited = (user.project / "tool").stat().st_mtime_ns
    assert "changed nothing at 'typo'" in user.enforcer("undo", "last", "typo").stderr
    assert user.enforcer("undo", "last", "docs/c", "--yes", "moved").returncode == 0
    assert differences(before, snapshot(user.project)).keys() == {"src/a", "made", "tool"}
    forced = user.enforcer("undo", "last", "--yes", "--force")
    assert (forced.returncode, differences(before, snapshot(user.project)).keys()) == (0, {"tool"})
    tool = (user.project / "tool").stat()  # the run changed only its mode
    assert (tool.st_mode, tool.st_mtime_ns) == (0o100644, edited)
    assert (set_aside(forced) / "src/a").read_text() == "mine\n"


def test_of_two_interleaved_runs_neither_undo_takes_the_others_work(user):
    before = prepared(user, "echo old | tee shared first second")
    with user.start(
        "echo 1 >> shared; echo 1 > first; echo done; read; echo 3 >> shared", "write ./"
    ) as live:
        hear(live, "done")
        first = kept(user).name
        change(user, "echo 2 >> shared; echo 2 > second")
        tell(live)
    result = undo(user, first)
    assert result.returncode == 1
    assert "leave    shared: another run changed it too" in result.stdout
    assert undo(user).returncode == 1
    assert user.bare("cat shared first second").stdout.split() == [
        "old",
        "1",
        "2",
        "3",
        "old",
        "old",
    ]
    assert user.enforcer("undo", first, "--yes", "--force").returncode == 0
    assert snapshot(user.project) == before


def test_the_users_edit_that_the_run_then_overwrote_can_be_had_back(user):
    prepared(user)
    with user.start("echo 1 > src/a; echo done; read; echo 2 > src/a", "write ./") as live:
        hear(live, "done")
        user.bare("echo mine >> src/a")
        tell(live)
    assert "--versions" in undo(user).stderr
    copy = user.enforcer("undo", "last", "--versions").stdout.split()[-1]
    assert user.bare(["cat", "src/a", copy]).stdout == "one\n1\nmine\n"


def test_closed_directories_and_a_tree_1500_deep_go_back(user):
    disk = Disk(user.home / "disk")  # on ext4 such a tree takes many seconds to remove
    project = user.mkdir(disk.directory / "project")
    deep = "node_modules/" + "n/" * 1500  # which the guard does not have to search
    start = f"mkdir -p src shut/in {deep}; echo old | tee src/main shut/in/f {deep}end"
    script = """set -e
        mkdir d; rmdir d; chmod 300 src; mv src d; echo run > d/main; mv d src
        echo run > shut/in/f; chmod 0 shut/in shut; mv node_modules/n node_modules/moved
    """
    try:
        assert user.bare(start, cwd=project).returncode == 0
        assert user.run(script, "write ./", cwd=project).returncode == 0
        shown = user.enforcer("diff", "last").stdout
        assert (shown.count("\n-old\n+run\n"), shown.count("\nrename to ")) == (2, 1)
        assert undo(user).returncode == 0
        shown = user.bare(f"ls node_modules; cat src/main shut/in/f {deep}end", cwd=project).stdout
        assert shown.split() == ["n", "old", "old", "old"]
    finally:
        disk.remove()


def test_after_git_status_the_index_matches_what_is_restored(user):
    prepared(user, COMMITTED + "; echo x > other; git add other; git commit -q --amend -m one")
    change(user, "echo two > a; echo new > b; git add .; git commit -qm two")
    index = (user.project / ".git/index").read_bytes()
    user.bare("touch -d yesterday other; git status", env=GIT)
    assert (user.project / ".git/index").read_bytes() != index
    assert undo(user).returncode == 0
    assert user.bare("git fsck; git status --short; git log --format=%s").stdout == "one\n"


def test_modes_times_and_a_moved_tree_keep_no_content_and_few_entries(user):
    before = prepared(
        user, "mkdir tree; echo x | tee tree/{1..300}; head -c 2M /dev/urandom > pack"
    )
    modified = (user.project / "pack").stat().st_mtime_ns
    change(user, "touch pack; chmod 600 pack; mv tree moved")
    (log,) = kept(user).glob("*.log")
    assert len(log.read_bytes().splitlines()) < 15
    assert sum(file.stat().st_size for file in kept(user).iterdir()) < 20_000
    result = undo(user)
    assert result.stdout.splitlines()[:2] == [
        "move     moved/ back to tree/ (301 entries)",
        "restore  pack",
    ]
    assert (snapshot(user.project), (user.project / "pack").stat().st_mtime_ns) == (
        before,
        modified,
    )


def test_generated_files_give_way_to_the_users_own_and_that_is_said_at_once(user):
    project, part = user.mkdir("node_modules/ours"), QUOTA // 4 - 99_999
    start = f"""
        mkdir -p node_modules src/build; truncate -s {part} node_modules/{{1..5}} data src/build/x
        echo old > main.c
    """
    user.bare(start, cwd=project)
    script = "rm -rf node_modules; read; rm -r data src; echo run > main.c"
    with user.start(script, "write ./", cwd=project) as live:
        assert "quota" in stderr_line(live)
        tell(live)
    result = user.enforcer("undo", "last", "--yes", cwd=project)
    assert result.returncode == 1
    assert "leave    node_modules/ (3 entries): its old content was not kept" in result.stdout
    assert (project / "main.c").read_text() == "old\n"
    assert [(project / name).stat().st_size for name in ("data", "src/build/x")] == [part, part]
