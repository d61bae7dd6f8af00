"""What the user does beside a run or after it, and names that mean more than one thing."""

from tests.files.support import hear, tell
from tests.undo.support import COMMITTED, STRICTLY, change, prepared, undo
from tests.undo.test_diff import diff

COMMIT = "commit() { echo $2 > $1/$2; git -C $1 add $2; git -C $1 commit -qm $2; }\n"


def test_every_repository_that_the_user_worked_in_stays_sound(user):
    start = f"""
        for each in packed outer moved alone ../sub; do mkdir $each; (cd $each; {COMMITTED}); done
        git -C outer -c protocol.file.allow=always submodule -q add ~/sub sub
        git clone -q --bare alone hub; git clone -q --bare alone idle; git clone -q hub ../mine
    """
    prepared(user, start)
    script = """
        mv moved there; for each in packed outer/sub there alone; do commit $each two; done
        git -C alone push -q ../hub HEAD; git -C alone push -q ../idle HEAD
        echo ready; read; git -C packed gc -q
    """
    with user.start(STRICTLY + COMMIT + script, "write ./") as live:
        hear(live, "ready")
        prepared(user, COMMIT + "git -C packed checkout -qb mine; commit packed three")
        tell(live)
    assert live.returncode == 0
    later = """
        git -C outer/sub branch mine; git -C there branch mine
        git -C ../mine pull -q; commit ../mine three; git -C ../mine push -q origin HEAD:mine
    """
    prepared(user, COMMIT + later)
    result = undo(user)
    assert (result.returncode, result.stdout.count("someone else has used")) == (1, 4), result
    check = "set -e; for each in {}; do git -C $each fsck >&2; git -C $each log --oneline {}; done"
    shown = user.bare(check.format("packed outer/sub there hub", "mine | wc -l"))
    assert shown.stdout.split() == ["3", "2", "2", "3"], shown.stderr
    assert user.bare(check.format("alone idle", "| wc -l")).stdout.split() == ["1", "1"]
    user.enforcer("undo", "last", "--yes", "--force", "packed", "outer", "hub")
    assert user.bare(check.format("packed outer/sub hub", "mine")).returncode == 0


def test_a_moved_directory_is_shown_as_the_run_left_it_and_what_it_lost_is_named(user):
    prepared(user, "mkdir lib; echo A > lib/a; echo B > lib/b")
    change(user, "mv lib pkg")
    first = diff(user).stdout
    user.write("pkg/new", "mine")
    shown = diff(user)
    assert (shown.returncode, shown.stdout) == (0, first)
    (user.project / "pkg/a").unlink()
    for result in diff(user), undo(user):
        assert result.returncode == 1
        assert f"1 cannot be found: '{user.project}/lib/a'" in result.stdout
    assert user.bare("cat lib/*").stdout == "B\nmine"


def test_a_file_of_the_same_size_and_time_does_not_pass_for_the_one_that_moved(user):
    prepared(user, "echo 1 > a; echo 2 > other; touch -r a other")
    change(user, "mv a b")
    prepared(user, "mv other b")
    assert (undo(user).returncode, user.bare("grep -H . *").stdout) == (1, "b:2\n")


def test_paths_are_taken_literally_and_hidden_files_are_set_aside_in_private(user):
    prepared(user, "mkdir docs src saved; echo d > docs/f; echo s > src/f; echo KEY=1 > .env")
    script = "rm -r docs; ln -s src docs; echo run > src/f; echo X=1 >> .env"
    change(user, script, "write ./", "write .env")
    prepared(user, "echo KEY=secret >> .env; ln -s project ../alias")
    assert diff(user, "--stat", "../alias/docs/f").stdout.startswith("deleted  docs/f")
    assert user.enforcer("undo", "last", "--yes", "docs/f").returncode == 0
    assert user.bare("cat docs/f src/f").stdout == "d\nrun\n"
    result = user.enforcer("undo", "last", "--yes", "--force", "--set-aside", "saved")
    assert user.bare("grep -rh . saved").stdout == "run\n"
    assert user.bare(["grep", "-rh", "secret", *_places(result)]).stdout == "KEY=secret\n"


def _places(result):
    return [line.split()[-1] for line in result.stdout.splitlines() if line.startswith("What it")]


def test_other_names_of_a_changed_file_do_not_go_unmentioned(user):
    prepared(user, "echo 1 | tee a c e; ln a b; ln c d; ln e f")
    change(user, "echo 2 | tee -a a c; rm c; sed -i s/1/2/ e")
    shown = diff(user, "--stat")
    assert shown.returncode == 1
    assert "a  +1 -0; hard-linked: 1 other name changed too, not shown\n" in shown.stdout
    assert "e  +1 -1\n" in shown.stdout
    result = undo(user)
    assert result.returncode == 1
    assert f"keep the change: '{user.project}/c'." in result.stdout
    assert user.bare("cat a b c e f").stdout == "1\n" * 5


def test_a_change_that_stays_under_another_name_is_told_after_a_later_replacement(user):
    stored = user.write(user.outside / "stored", "old\n")
    assert user.bare(f"ln {stored} h").returncode == 0
    user.run("echo new >> h", "write ./")
    first = user.journal()[0]["run"]
    assert user.bare("rm h").returncode == 0
    undone = user.enforcer("undo", first, "--yes", "--force")
    assert (undone.returncode, "their other names keep the change" in undone.stdout) == (1, True)
    assert ((user.project / "h").read_text(), stored.read_text()) == ("old\n", "old\nnew\n")
