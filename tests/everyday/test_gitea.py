"""The real git and git-lfs against a real Gitea, with private repositories and a real token."""

import hashlib
from pathlib import Path

import pytest

from tests.distributions.layouts import writable
from tests.everyday.gitea import HOST, Gitea
from tests.everyday.programs import installed
from tests.everyday.used_home import output, outside
from tests.git_setup.support import settings

COMMIT = "commit() { git add -A; git commit -q --allow-empty -m m; }\n"


@pytest.fixture(scope="module")
def gitea(session_workspace):
    with Gitea(session_workspace / "gitea").running() as server:
        yield server


class Developer:
    """Has cloned a repository of their own outside any run, with the token in git's own store."""

    def __init__(self, user, gitea):
        self.user, self._gitea, self.name = user, gitea, f"r{user.uid}"
        self.url, self.remote = gitea.create(self.name), f"{HOST}/acme/{self.name}"
        user.environment["PATH"] += f":{installed('git')}/bin"
        settings(user, f"[credential]\nhelper = store\n[http]\nsslCAInfo = {gitea.ca.path}\n")
        user.write(user.home / ".git-credentials", f"https://me:{gitea.token}@{HOST}\n", 0o600)
        self.outside(f"git clone -q {self.url} .")

    def outside(self, script):
        return outside(self.user, COMMIT + script)

    def run(self, script, *grants, token=None):
        token = self._gitea.token if token is None else token
        flags = [*self._gitea.flags, *["--credential", f"{HOST}=env:TOKEN"] * bool(token)]
        command = ["bash", "-ec", COMMIT + script]
        ran = self.user.run(command, "write ./", *grants, flags=flags, env={"TOKEN": token})
        assert self._gitea.token not in ran.stdout + ran.stderr + str(self.user.journal())
        return ran

    def is_refused(self, script, *grants, needs):
        ran = self.run(script, *grants)
        assert ran.returncode, ran.stdout + ran.stderr
        assert f"--grant '{needs}'" in ran.stderr
        return ran

    def refs(self):
        return self._gitea.refs(self.name)


@pytest.fixture
def dev(user, gitea, workspace):
    with writable("/etc", workspace):
        Path("/etc/hosts").write_text(f"127.0.0.1 localhost {HOST}\n")
        yield Developer(user, gitea)


@pytest.mark.parametrize(
    "clone",
    [
        "git clone -q URL a; cd a",
        "git -c protocol.version=0 clone -q URL a; cd a",
        "git clone -q --depth 1 URL a; cd a; git rev-list --count @; git fetch -q --unshallow",
        "git clone -q --filter=blob:none URL a; cd a; git rev-list --objects --missing=print @",
    ],
)
def test_each_kind_of_clone_gives_what_it_gives_outside(dev, gitea, clone):
    dev.outside("for n in 1 2 3; do echo $n > file; commit; done; git push -q")
    script = f"cd $(mktemp -d); {clone.replace('URL', dev.url)}; git log -p"
    assert output(dev.run(script, f"git.fetch {dev.remote}")) == dev.outside(script)
    other = f"git.fetch {gitea.create(f'{dev.name}-other')}"
    assert dev.is_refused(script, other, needs=f"git.fetch {dev.remote}").stdout == ""


def test_a_fetch_that_has_much_to_negotiate(dev):
    dev.outside(f"cd $(mktemp -d); git clone -q {dev.url} .; echo new > new; commit; git push -q")
    dev.outside("for n in $(seq 80); do commit; done")
    dev.is_refused("git fetch -q", f"git.push {dev.remote}", needs=f"git.fetch {dev.remote}")
    assert dev.outside("git rev-parse origin/main").strip() != dev.refs()["refs/heads/main"]
    output(dev.run("git pull -q --no-rebase --no-edit", f"git.fetch {dev.remote}"))
    assert (dev.user.project / "new").read_text() == "new\n"


def test_a_large_push_tags_and_a_deletion(dev):
    dev.outside("head -c 40000000 /dev/urandom > large; commit; git tag -am m v1")
    head, before = dev.outside("git rev-parse @").strip(), dev.refs()
    push, branch = "git push -q origin @:refs/heads/fix/a", f"git.push {dev.remote} ref=fix/*"
    dev.is_refused("git push -q", branch, needs=f"git.push {dev.remote} ref=main")
    dev.is_refused(f"{push} v1", branch, needs=f"git.push {dev.remote} ref=refs/tags/v1")
    assert dev.refs() == before

    output(dev.run(f"{push} --follow-tags", f"{branch},refs/tags/v*"))
    assert (dev.refs()["refs/heads/fix/a"], "refs/tags/v1" in dev.refs()) == (head, True)

    delete, deletion = "git push -q -d origin fix/a", f"git.delete {dev.remote} ref=fix/a"
    dev.is_refused(delete, branch, needs=deletion)
    assert "refs/heads/fix/a" in dev.refs()
    output(dev.run(delete, deletion))
    assert "refs/heads/fix/a" not in dev.refs()


def test_a_shallow_clone_pushes_over_an_ssh_address(dev):
    dev.outside("commit; commit; git push -q")
    script = f"""cd /tmp; git clone -q --depth 1 git@{HOST}:acme/{dev.name}.git a; cd a
        commit; git push -q; git rev-parse @"""
    head = output(dev.run(script, f"git.fetch {dev.remote}", f"git.push {dev.remote}"))
    assert dev.refs()["refs/heads/main"] == head.strip()


def test_a_push_to_a_ref_that_opens_a_pull_request_needs_that_ref(dev):
    dev.outside("echo a > a; commit")
    push, needed = (
        "git push -q origin @:refs/for/main/a",
        f"git.push {dev.remote} ref=refs/for/main/a",
    )
    dev.is_refused(push, f"git.push {dev.remote}", needs=needed)
    assert list(dev.refs()) == ["refs/heads/main"]
    output(dev.run(push, needed))
    assert "refs/pull/1/head" in dev.refs()


def test_a_submodule_needs_its_own_grant(dev, gitea):
    gitea.create(f"{dev.name}-lib")
    dev.outside(f"git submodule -q add ../{dev.name}-lib.git lib; commit; git push -q")
    script = f"cd /tmp; git clone -q --recurse-submodules {dev.url} a; cat a/lib/README.md"
    own, library = f"git.fetch {dev.remote}", f"git.fetch {dev.remote}-lib"
    assert dev.is_refused(script, own, needs=library).stdout == ""
    assert f"{dev.name}-lib" in output(dev.run(script, own, library))


def test_a_renamed_repository_is_followed_only_to_a_granted_name(dev, gitea):
    old, new = dev.remote, f"{dev.remote}-new"
    gitea.api("PATCH", f"/api/v1/repos/acme/{dev.name}", {"name": f"{dev.name}-new"})
    dev.name += "-new"
    before, head = dev.refs(), dev.outside("commit; git rev-parse @").strip()
    dev.is_refused("git fetch -q", f"git.fetch {old}", needs=f"git.fetch {new}")
    dev.is_refused("git push -q", f"git.push {old}", needs=f"git.push {new}")
    assert dev.refs() == before
    output(dev.run("git push -q", f"git.push {old}", f"git.push {new}"))
    assert dev.refs()["refs/heads/main"] == head


def test_a_missing_and_a_wrong_token_are_named(dev):
    for token in ("", "0" * 40):
        ran = dev.run("git fetch", f"git.fetch {dev.remote}", token=token)
        assert ran.returncode
        assert f"--credential {HOST}=" in ran.stderr


@pytest.mark.parametrize("was_used_outside", [False, True])
def test_lfs_objects_go_up_and_down(dev, gitea, was_used_outside):
    dev.outside("git lfs install; git lfs track '*.bin'; commit")
    if was_used_outside:  # git-lfs then notes in .git/config that this server wants a login
        dev.outside("echo old > old.bin; commit; git push -q")
    dev.outside("for n in 1 2 3; do head -c ${n}000000 /dev/urandom > $n.bin; done; commit")
    objects = {hashlib.sha256(f.read_bytes()).hexdigest() for f in dev.user.project.glob("?.bin")}
    main, fetch = f"git.push {dev.remote} ref=main", f"git.fetch {dev.remote}"
    dev.is_refused("git push -q", f"git.push {dev.remote} ref=other", needs=main)
    assert not objects & gitea.lfs_objects()
    output(dev.run("git push -q", main))
    assert objects <= gitea.lfs_objects()

    sums = dev.outside("sha1sum *.bin; rm -r .git/lfs/objects *.bin")
    dev.is_refused("git checkout -q .", main, needs=fetch)
    assert output(dev.run("git checkout -q .; sha1sum *.bin", fetch)) == sums
    assert output(dev.run(f"cd /tmp; git clone -q {dev.url} a; cd a; sha1sum *.bin", fetch)) == sums


def test_lfs_locks_are_taken_and_released_but_never_broken(dev, gitea):
    def locked():
        return {lock["path"] for lock in gitea.lfs("GET", dev.name, "locks")["locks"]}

    dev.outside("git lfs install; git lfs track --lockable '*.psd'; touch a.psd b.psd; commit")
    gitea.lfs("POST", dev.name, "locks", {"path": "b.psd"}, "colleague")
    grant, fetch = f"git.lfs.lock {dev.remote}", f"git.fetch {dev.remote}"
    assert "colleague" in output(dev.run("git lfs locks", fetch))
    dev.is_refused("git lfs lock a.psd", fetch, f"git.push {dev.remote}", needs=grant)
    assert locked() == {"b.psd"}
    output(dev.run("git lfs lock a.psd", grant))
    dev.is_refused("git lfs unlock a.psd", fetch, needs=grant)
    assert "leave out --force" in dev.run("git lfs unlock --force b.psd", grant).stderr
    assert locked() == {"a.psd", "b.psd"}
    output(dev.run("git lfs unlock a.psd", grant))
    assert locked() == {"b.psd"}
