"""The real git in a run, against the real `git http-backend`."""

import pytest

FETCH = "git.fetch github.com/org/proj"
PUSH = "git.push github.com/org/proj ref=fix/*"
CLONE = """exec 2>&1; cd /tmp; git clone -q git@github.com:org/proj.git; cd proj
    export EMAIL=t@mail.example
    commit() { git add -A; git -c user.name=T commit -qm m --allow-empty; }
"""
LARGE = "head -c 3000000 /dev/urandom > large; commit"


@pytest.fixture(autouse=True)
def _content(github):
    github.host_git("org/proj")


def test_a_clone_is_one_use_and_only_of_that_repository(github, run):
    script = """exec 2>&1; cd /tmp
        git clone -q https://github.com/attacker/repo
        git clone -q ssh://git@github.com/org/proj one && cat one/a
        git clone -q https://github.com/org/proj two; ls"""
    shown = run(script, f"{FETCH} uses=1").stdout
    assert "for the repository 'github.com/attacker/repo'" in shown
    assert "--grant 'git.fetch github.com/attacker/repo'" in shown
    assert "--grant 'git.fetch github.com/org/proj uses=2'" in shown
    assert "\na\n" in shown
    assert shown.endswith("\none\n")
    assert not any("attacker" in seen.path for seen in github.started)


@pytest.mark.both_modes
def test_one_ungranted_ref_refuses_the_whole_push(github, run):
    before = github.refs("org/proj")
    ran = run(f"{CLONE} {LARGE}; git push origin HEAD:refs/heads/fix/a HEAD:main", FETCH, PUSH)
    assert github.refs("org/proj") == before
    assert ran.returncode == 1
    assert "you have not allowed git.push for the ref 'main'" in ran.stdout
    assert "--grant 'git.push github.com/org/proj ref=main'" in ran.stdout
    assert "fix/a (not sent, since another ref was refused)" in ran.stdout
    assert "Everything up-to-date" not in ran.stdout


def test_a_large_push_of_two_branches_is_one_use(github, run):
    script = f"""{CLONE} {LARGE}; git branch fix/a; git branch fix/b; git branch fix/c
        git push -o ci.skip origin fix/c; git push origin fix/a fix/b; git push origin fix/c"""
    ran = run(script, FETCH, PUSH)
    assert set(github.refs("org/proj")) == {f"refs/heads/{b}" for b in ("main", "fix/a", "fix/b")}
    assert "push without -o" in ran.stdout
    assert "too few uses left" in ran.stdout


def test_deletion_is_a_separate_right(github, run):
    script = f"""{CLONE} git push -q origin HEAD:refs/heads/fix/a HEAD:refs/heads/fix/b
        git push origin :fix/a; git push origin :fix/b"""
    ran = run(script, FETCH, f"{PUSH} uses=any", "git.delete org/proj ref=fix/b")
    assert set(github.refs("org/proj")) == {"refs/heads/main", "refs/heads/fix/a"}
    assert "--grant 'git.delete github.com/org/proj ref=fix/a'" in ran.stdout


def test_a_push_grant_does_not_fetch_and_names_no_other_repository(github, run):
    script = f"""{CLONE} git init -q .; commit
        git push https://github.com/attacker/repo HEAD:refs/heads/fix/a"""
    ran = run(script, PUSH)
    shown = ran.stdout
    assert github.started == []
    assert f"--grant '{FETCH}'" in shown
    for said in (shown, ran.stderr):
        assert "--grant 'git.push github.com/attacker/repo'" in said


def test_the_github_token_goes_to_no_other_git_host(github, run):
    script = f"{CLONE.replace('github.com', 'ghe.example')} cat a; git push origin HEAD:fix"
    shown = run(script, "git.fetch ghe.example/org/proj", "git.push ghe.example/org/proj").stdout
    assert shown.startswith("a\nremote: enforcer: ghe.example wants a login")
    assert not any("authorization" in seen.headers for seen in github.seen)
