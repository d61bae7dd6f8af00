"""A run reads the host's warm cache, and writes to a private layer over it."""

import os

import pytest

from tests.control.support import Session

IN_CACHE = "cd ~/.cache/fetch; "


def contents(top):
    return {str(p.relative_to(top)): p.is_file() and p.read_text() for p in top.rglob("*")}


def output(user, script, *grants):
    done = user.run(f"set -e; {IN_CACHE}{script}", *grants)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.both_modes
def test_a_run_changes_its_layer_and_never_the_host(user, cache):
    before = contents(cache)
    changes = """cat old; echo run >> index; rm old; mkdir -p new/er; echo got > new/er/file
        ln new/er/file linked; ln index index2; mv new newer; ln -s index link
        chmod u+w sealed; touch sealed/more; rm -r sealed; mkdir sealed; cat token"""
    seen = output(user, changes)
    assert seen.startswith("host's old\n# Hidden by enforcer")
    assert contents(cache) == before
    later = output(user, "ls . sealed; cat link linked")
    assert later.split() == [
        *(".:", "index", "index2", "link", "linked", "newer", "sealed", "token", "sealed:"),
        *("host's", "index", "run", "got"),
    ]
    other = user.mkdir(user.home / "other")
    assert user.run(IN_CACHE + "cat index", cwd=other).stdout == "host's index\n"


def test_a_layer_starts_afresh_once_the_host_changes_what_it_covers(user, cache):
    output(user, "echo run >> index; echo got > download")
    user.write(cache / "unrelated", "new\n")
    assert output(user, "cat download unrelated") == "got\nnew\n"
    user.write(cache / "index", "newer\n")
    assert (
        output(user, "cat index; test ! -e download; chmod u+w sealed; touch sealed/x") == "newer\n"
    )
    user.bare(IN_CACHE + "chmod u+w sealed; rm -r sealed")
    assert output(user, "ls").split() == ["index", "old", "token", "unrelated"]


def test_a_directory_that_the_host_moves_into_place_is_seen(user, cache):
    user.write(cache / "env/version", "1\n")
    user.write(cache / "next/version", "2\n")
    output(user, "echo run >> env/version")
    user.bare(IN_CACHE + "mv env last; mv next env")
    assert output(user, "cat env/version") == "2\n"


def test_two_runs_at_once_and_a_delegate_each_have_their_own(user, cache):
    first = Session(user)
    try:
        first.ok(IN_CACHE + "echo first > index")
        assert output(user, "cat index; echo second > index; cat index") == "host's index\nsecond\n"
        script = "cat index token; echo delegate > index; cat index"
        lines = first.ok(f"enforcer delegate -- sh -c '{IN_CACHE}{script}'").splitlines()
        assert [line[:12] for line in lines] == ["host's index", "# Hidden by ", "delegate"]
        assert first.ok("cat index") == "first\n"
        # An editor's save does not take the mask off.
        user.write(cache / "next", "new secret").rename(cache / "token")
        assert "secret" not in first.ok("cat token")
    finally:
        first.close()
    assert (cache / "index").read_text() == "host's index\n"


def test_a_grant_in_a_cache_reaches_the_host(user, cache):
    user.mkdir(cache / "tree")
    user.mkdir(cache / "later")
    grants = [f"write {cache}/{name}" for name in ("tree/", "missing/", "index")]
    run = Session(user, *grants, f"read {cache}/sealed/", "read ~/")
    try:
        assert run.grant(f"write {cache}/later/").returncode == 0
        run.ok(IN_CACHE + "for f in tree/a missing/b later/c index private; do echo run > $f; done")
        assert run.ok("cat index private") == "run\nrun\n"
        assert "in use" in run.grant(f"write {cache}/").stderr
    finally:
        run.close()
    landed = {name for name, text in contents(cache).items() if text == "run\n"}
    assert landed == {"tree/a", "missing/b", "later/c", "index"}
    output(user, "echo all > private", f"write {cache}/")
    assert (cache / "private").read_text() == "all\n"


def test_a_layer_gives_no_right_that_the_user_lacks(user, cache):
    (cache / "roots").write_text("root's secret")
    (cache / "roots").chmod(0o600)
    done = user.run(IN_CACHE + "cat roots; mv roots mine; cat mine; cat old")
    assert done.stdout == "host's old\n"
    assert "cannot move" in done.stderr
    # It failed at reading the file, and not only at giving the copy back to root.
    assert user.is_rootless or "'mine': Permission denied" in done.stderr


def test_the_user_is_told_when_a_run_changes_an_environment(user, describe):
    describe('environments = ["~/.cache/envs"]')
    venv = user.home / ".cache/envs/app"
    user.write(venv / "bin/hello", "#!/bin/sh\necho hello\n", 0o755)
    user.write(venv / "pyvenv.cfg")
    env = {"PATH": f"{venv}/bin:{user.environment['PATH']}"}
    changed = user.run(f"hello; touch {venv}/bin/added", env=env)
    assert changed.stdout == "hello\n"
    assert f"private copy of '{venv.parent}' was changed" in changed.stderr
    quiet = user.run(f"mkdir {venv}/__pycache__ && touch {venv}/__pycache__/a.pyc", env=env)
    assert (quiet.returncode, quiet.stderr) == (0, "")
    assert os.listdir(venv / "bin") == ["hello"]


def test_a_link_that_a_run_left_is_not_taken_for_a_cache(user, describe):
    describe('caches = ["~/tools/cache"]')
    user.write(user.outside / "diary", "private")
    assert user.run(f"ln -s {user.outside} ~/tools/cache", "write ~/tools/").returncode == 0
    done = user.run("cat ~/tools/cache/diary")
    assert done.stdout == ""
    assert "enforcer trust" in done.stderr
    assert user.enforcer("trust", user.home / "tools/cache").returncode == 0
    assert user.run("cat ~/tools/cache/diary").stdout == "private"
