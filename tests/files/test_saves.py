"""What a counted grant covers, when a save ends, and what is left afterwards."""

import hashlib
import os
import re
import shlex

import pytest

from tests.files.support import PYTHON, attempts, hear, names, paths, snapshot, tell
from tests.support.people import wait_until

places = pytest.mark.parametrize("where", ["project", "home", "outside"])


@places
def test_missing_parents_are_made_only_on_the_way_to_a_save(user, where):
    base = getattr(user, where)
    allowed = [
        f"mkdir -p {base}/a/b && echo saved > {base}/a/b/f",
        f"mkdir -p {base}/unused/deep",
        f"install -D -m 600 /etc/passwd {base}/c/d/f",
    ]
    refused = [f"mkdir {base}/other", f"mkdir {base}/a/other", f"echo x > {base}/a/b/g"]
    grants = [f"write {base}/{name}" for name in ("a/b/f", "unused/deep/f", "c/d/f")]
    before = names(base)
    assert attempts(user, allowed + refused, *grants) == allowed
    assert names(base) == sorted([*before, "a", "a/b", "a/b/f", "c", "c/d", "c/d/f"])
    assert (base / "a/b/f").read_text() == "saved\n"
    assert (base / "c/d/f").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("where", ["project", "outside"])
def test_a_wildcard_stays_within_one_name_and_its_budget(user, where):
    out = user.mkdir(getattr(user, where) / "out")
    user.mkdir(out / "sub")
    commands = [
        f"echo x > {out}/{name}" for name in ("a.txt", "sub/a.csv", "a.csv", "b.csv", "c.csv")
    ]
    assert attempts(user, commands, f"write '{out}/*.csv' uses=2") == commands[2:4]
    assert names(out) == ["a.csv", "b.csv", "sub"]


def test_only_the_star_is_a_wildcard(user):
    commands = [f"echo x > '{name}'" for name in ("ab", "a1", "a?", "a[0-9]")]
    assert attempts(user, commands, "write a?", "write a[0-9]") == commands[2:]
    assert names(user.project) == ["a?", "a[0-9]"]


def test_a_counted_tree_takes_so_many_saves_and_deletes_nothing(user):
    user.write("out/old", "old")
    commands = ["echo x > out/a", "mkdir out/d && echo x > out/d/b", "echo x > out/c", "rm out/old"]
    assert attempts(user, commands, "write out/ uses=2") == commands[:2]
    assert names(user.project / "out") == ["a", "d", "d/b", "old"]


def test_a_standing_tree_may_be_missing_or_outside_the_project(user):
    trees = [user.project / "new/out", user.outside / "out", user.home / "out"]
    commands = [
        f"mkdir -p {tree}/d && echo x > {tree}/d/f && rm -r {tree}/d; echo y > {tree}/g"
        for tree in trees
    ]
    refused = [f"echo x > {tree}/../beside" for tree in trees]
    grants = [f"write {tree}/" for tree in (*trees, user.project / "unused/out")]
    assert attempts(user, commands + refused, *grants) == commands
    assert [names(tree) for tree in trees] == [["g"]] * 3
    assert names(user.project) == ["new", "new/out", "new/out/g"]


def test_a_second_open_is_a_second_save(user):
    commands = ["echo 1 >> f", "exec 3>> f; echo 2 >&3; echo 3 >> f", "echo 4 >> f"]
    assert attempts(user, commands, "write f uses=2") == commands[:1]
    assert (user.project / "f").read_text() == "1\n2\n"


def test_chmod_is_free_only_for_the_process_that_saves(user):
    own = f"{PYTHON} -c \"import os; open('a', 'w').close(); os.chmod('a', 0o700)\""
    commands = [own, ": > b; chmod 700 b || exit", ": > c; chmod 700 c || exit"]
    assert attempts(user, commands, "write a", "write b", "write c uses=2") == [own, commands[2]]
    modes = [(user.project / name).stat().st_mode & 0o777 for name in "abc"]
    assert modes == [0o700, 0o644, 0o700]


@pytest.mark.parametrize("command", ["echo new > f", "echo new >> f"])
def test_a_save_keeps_attributes_but_not_the_inode(user, command):
    target = user.write("f", "", 0o640)
    os.setxattr(target, "user.note", b"kept")
    os.link(target, user.outside / "twin")
    assert user.run(command, "write f").returncode == 0
    assert snapshot(user.project) == {
        "f": ("-rw-r-----", user.uid, 1, b"new\n", {"user.note": b"kept"})
    }
    assert (user.outside / "twin").read_text() == ""


def test_a_grant_does_not_override_the_users_own_permissions(user):
    user.write("readonly", "old", 0o444)
    user.write("closed/f", "old").parent.chmod(0o555)
    before = snapshot(user.project)
    commands = ["echo new > readonly", "echo new > closed/f"]
    assert attempts(user, commands, "write readonly", "write closed/f") == []
    assert snapshot(user.project) == before
    assert user.journal("consumed") == []
    assert "cannot-replace" in [record["code"] for record in user.journal("denied")]


def test_a_link_can_be_saved_but_leads_to_no_authority(user):
    user.write("link", "old")
    user.write("victim", "old")
    commands = ["ln -sf victim link", "echo new > link"]
    assert attempts(user, commands, "write link uses=2") == commands[:1]
    assert os.readlink(user.project / "link") == "victim"
    assert (user.project / "victim").read_text() == "old"
    assert names(user.project) == ["link", "victim"]


def test_a_grant_on_a_link_saves_its_target(user):
    target = user.write("real/f", "old")
    (user.project / "alias").symlink_to("real")
    (user.project / "link").symlink_to("alias/f")
    assert user.run("echo new > link", "write link").returncode == 0
    assert target.read_text() == "new\n"
    assert (user.project / "link").is_symlink()


@places
def test_a_file_that_is_unlinked_and_not_replaced_comes_back(user, where):
    base = getattr(user, where) / "d"
    for name in ("removed", "aside", "moved"):
        user.write(base / name, "precious", 0o600)
    before = snapshot(base)
    script = f"cd {base}; rm removed; mv aside aside~; mv moved /var/tmp/; ls"
    result = user.run(script, f"write '{base}/*' uses=5")
    assert "removed" not in result.stdout
    assert snapshot(base) == before
    assert f"restored '{base}/removed'" in result.stderr


@places
def test_no_temp_is_left_over(user, where):
    base = user.mkdir(getattr(user, where) / "d")
    script = f"cd {base}; for n in $(seq 100); do echo x > f.tmp.$n || break; done; echo $n"
    result = user.run(script, f"write {base}/f")
    assert result.stdout == "33\n"
    assert names(base) == []
    assert len(user.journal("discarded")) == 32


def test_a_temp_never_takes_over_an_existing_file(user):
    for name in ("f.tmp", "f~", "sedABCDEF"):
        user.write(name, "the user's")
    before = snapshot(user.project)
    commands = ["echo x > f.tmp", "rm f~", "mv sedABCDEF f", "chmod 0 f.tmp", "ln f~ f"]
    assert attempts(user, commands, "write f") == []
    assert snapshot(user.project) == before


def test_saves_under_scratch_are_published_as_they_end(user, workspace):
    shared = workspace / "shared"
    shared.mkdir()
    shared.chmod(0o1777)
    user.write(shared / "neighbour", "unseen")
    targets = [
        shared / "out.txt",
        user.home / "notes.txt",
        user.home / ".dot",
        user.home / ".cache/f",
    ]
    script = "".join(f"echo saved > {target}; " for target in targets)
    grants = [f"write {target}" for target in targets]
    run = user.start(f"{script} ls {shared}; read", *grants)
    hear(run, "out.txt")
    wait_until(lambda: all(target.exists() for target in targets))
    run.communicate("\n")
    assert [target.read_text() for target in targets] == ["saved\n"] * 4


def test_scratch_is_private_and_work_cannot_get_lost_in_the_home(user, workspace):
    name = workspace.name + "-scratch"
    private = [f"/tmp/{name}", f"/var/tmp/{name}", f"/dev/shm/{name}", f"{user.home}/.state"]
    allowed = [f"mkdir {path} && echo x > {path}/f" for path in private]
    refused = ["echo x > ~/report.txt", "mkdir ~/work", "echo x > ../sibling", "touch /new"]
    assert attempts(user, allowed + refused) == allowed
    assert not any(map(os.path.exists, private))
    assert names(user.home) == ["project"]
    assert attempts(user, [f"test -e {path}" for path in private]) == []


@pytest.mark.parametrize("where", ["project", "outside"])
@pytest.mark.sampled
def test_expiry_cuts_a_save_off_and_says_so(user, where):
    target = getattr(user, where) / "log"
    script = f"""
        exec 3> {target}; echo early >&3; echo x > {target}-2.tmp
        while [ -e {target}-2.tmp ]; do sleep 0.1; done
        echo late >&3; echo late > /dev/fd/3; chmod 777 /dev/fd/3; echo late > {target}
        mv {target}-2.tmp {target}-2
    """
    # The second ends later, since grants that end together are cut off in no fixed order.
    summary = user.run(script, f"write {target} uses=2 ttl=3s", f"write {target}-2 ttl=4s").stderr
    assert len(user.journal("cut-off", "discarded")) == 2
    assert snapshot(target.parent) == {"log": ("-rw-r--r--", user.uid, 1, b"early\n", {})}
    assert f"cut off '{target}': the grant expired" in summary
    if not user.is_rootless:  # there the writer is killed, and tries nothing more
        assert "grant-expired" in [record["code"] for record in user.journal("denied")]


def test_expiry_of_a_tree_ends_those_that_hold_it_open(user):
    script = """
        (exec 3> held; echo early >&3; echo ready; exec sleep 60) & wait $!
        echo "ended by $?"; echo late > other
    """
    result = user.run(script, "write ./ ttl=3s")
    assert result.stdout == "ready\nended by 137\n"
    assert names(user.project) == ["held"]
    assert "cut off" in result.stderr


def test_a_save_that_is_open_when_the_run_ends_is_kept(user):
    run = user.start(
        "exec 3> log; echo line >&3; sleep 60 <&- >&- 2>&- & echo ready; read", "write log"
    )
    hear(run, "ready")
    assert (user.project / "log").read_text() == "line\n"
    assert paths(user.journal("consumed", "saved")) == [f"{user.project}/log"]
    tell(run)
    run.communicate()
    assert (user.project / "log").read_text() == "line\n"
    assert len(user.journal("saved", "cut-off")) == 1


def test_the_journal_says_who_saved_what_on_whose_word(user):
    user.write("source", "content")
    script = "cp source out.txt; truncate -s 1025M huge; cp source other"
    user.run(script, "write out.txt", "write huge")
    consumed, saved, _, huge, denied = user.journal("consumed", "saved", "denied")
    field = consumed["fields"]["path"]
    assert (field["value"], field["source"]) == (f"{user.project}/out.txt", "user")
    assert "out.txt" in str(field["witness"])
    assert "/usr/bin/cp" in str(consumed["process"])
    assert saved["detail"] == {"size": 7, "sha256": hashlib.sha256(b"content").hexdigest()}
    assert huge["detail"] == {"size": 1025 * 2**20}
    assert (denied["code"], paths([denied])) == ("not-granted", [f"{user.project}/other"])
    assert user.enforcer("journal", "verify", "last").returncode == 0


def test_refused_bytecode_is_not_reported(user):
    user.write("module.py")
    result = user.run([PYTHON, "-c", "import module"])
    assert (result.returncode, result.stderr) == (0, "")
    assert names(user.project) == ["module.py"]
    assert user.journal("denied") == []


SUGGESTED = {
    "odd names": """for f in 'a b' "it's" 'st*r' uses=1 é '$x' ' ' '~'; do : > "./$f"; done""",
    "spent": "echo 1 > a && echo 2 > a && echo 3 > a",
    "parents": "mkdir -p x/y && echo x > x/y/f",
    "temp": "echo x > f.tmp && mv f.tmp f",
    "sed": "sed -i s/old/new/ old/f",
    "delete": "rm old/f",
    "rename": "mv old/f old/g",
    "home": "echo x > ~/notes.txt",
    "outside": "echo x > ../../outside/f",
    "hidden": "echo A=1 >> .env",
    "protected": "mkdir -p .vscode && echo {} > .vscode/tasks.json",
}


@pytest.mark.parametrize("script", SUGGESTED.values(), ids=SUGGESTED)
@pytest.mark.sampled
def test_following_the_summarys_advice_makes_the_command_work(user, script):
    grants = []
    for _ in range(4):
        user.bare("rm -rf -- * .vscode")
        for name in ("old/f", ".env"):
            user.write(name, "old")
        result = user.run(script, *grants)
        advice = re.findall(r"(?m)^enforcer:   .*--grant (.*)", result.stderr)
        if result.returncode == 0 and not advice:
            break
        assert advice, result.stderr
        grants += [shlex.split(selection)[0] for selection in advice]
    assert grants
    assert result.returncode == 0, (grants, result.stderr)
    assert user.journal("restored", "discarded", "failed") == [], (grants, result.stderr)


@pytest.mark.both_modes
@pytest.mark.parametrize("grant", ["write ./", "write * uses=any"])
def test_files_of_another_of_the_users_groups_can_be_changed(user, grant):
    files = [user.write(name, "old\n", 0o664) for name in ("added", "edited", "moved", "rewritten")]
    for file in (*files, user.write(".envrc", "old\n")):
        os.chown(file, -1, 4321)
    script = """set -e
        echo new >> added; sed -i s/old/new/ edited; echo new 1<> rewritten
        cp -p moved /tmp; echo new >> /tmp/moved; mv /tmp/moved .
    """
    script += "echo new >> .envrc" * (grant == "write ./")
    result = user.run(script, grant, extra_groups=[4321])
    assert result.returncode == 0, result.stderr
    assert all(file.read_text().endswith("new\n") for file in files)
    assert files[0].stat().st_gid == files[3].stat().st_gid == 4321
    assert user.enforcer("undo", "last", "--yes", extra_groups=[4321]).returncode == 0
    assert {file.read_text() for file in files} == {"old\n"}
