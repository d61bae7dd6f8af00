"""Each caller runs as themselves, and gains nothing by the daemon's being root."""

import os
import sys

import pytest

from tests.files.support import hear, names, snapshot
from tests.support.people import User, run_line

TWICE = "id -u; echo 1 > f; echo 2 > f"


def test_one_user_cannot_read_or_steer_anothers_run(user, other_user):
    run = user.start("echo ready; read; echo x > f; echo x > g", "write f")
    hear(run, "ready")
    run_id = user.journal()[0]["run"]
    assert run_id in user.enforcer("ps").stdout
    for listing in (["ps"], ["journal", "list"]):
        assert run_id not in other_user.enforcer(*listing).stdout
    for command in (
        ["journal", "show", run_id],
        ["journal", "show", "last"],
        ["grant", run_id, f"write {user.project}/g"],
        ["revoke", run_id],
    ):
        result = other_user.enforcer(*command)
        assert (result.returncode != 0, result.stdout) == (True, ""), command
    found = other_user.bare(["grep", "-rls", str(user.project), user.daemon.state])
    assert found.stdout == ""
    run.communicate("\n")
    assert names(user.project) == ["f"]


def test_the_daemon_lends_no_access_to_files(user, other_user, root):
    secrets = [
        other_user.write("secret", "description = 'classified'"),
        root.write(root.outside / "secret", "classified", 0o600),
    ]
    root.write(root.outside / "public", "old")
    before = snapshot(other_user.home), snapshot(root.outside)
    for secret in secrets:
        script = f"cat {secret}; echo x > {secret}; echo x > {secret.parent}/public"
        for flags in (
            ["--grant", f"read {secret}"],
            ["--grant", f"write {secret}", "--grant", f"write {secret.parent}/public"],
            ["--grant", f"write {secret.parent}/"],
            ["--profile", secret],
            ["--upstream-ca", secret],
            ["--credential", f"github=file:{secret}"],
        ):
            result = user.run(script, flags=flags)
            assert result.returncode != 0
            assert "classified" not in result.stdout + result.stderr
    assert (snapshot(other_user.home), snapshot(root.outside)) == before


def test_a_run_has_its_callers_groups(user):
    shared = user.outside / "shared"
    shared.mkdir()
    os.chown(shared, 0, 4321)
    shared.chmod(0o770)
    user.run(f"echo x > {shared}/without", f"write {shared}/")
    result = user.run(f"id -G; echo x > {shared}/with", f"write {shared}/", extra_groups=[4321])
    assert result.stdout.split() == [str(user.uid), "4321"]
    assert names(shared) == ["with"]


@pytest.mark.parametrize(
    "wrapper", ["unshare --net", "unshare --mount", "setpriv --nnp", "setpriv --bounding-set -all"]
)
def test_a_caller_more_confined_than_the_daemon_is_refused(root, wrapper):
    result = root.bare([*wrapper.split(), *run_line("echo x > f", ["write f"])])
    assert result.returncode == 125
    assert "more confined" in result.stderr
    assert names(root.project) == []


def test_root_needs_no_daemon(workspace, user_without_daemon):
    root = User(0, workspace / "root", user_without_daemon.daemon)
    result = root.run(TWICE, "write f")
    assert (result.returncode, result.stdout) == (1, "0\n")
    assert (root.project / "f").read_text() == "1\n"
    assert [record["code"] for record in root.journal("denied")] == ["budget-spent"]


def test_under_sudo_the_run_is_the_callers(workspace, user_without_daemon):
    user = user_without_daemon
    passwd = workspace / "passwd"
    passwd.write_text(
        f"root:x:0:0::/root:/bin/sh\nu:x:{user.uid}:{user.uid}::{user.home}:/bin/sh\n"
    )
    known = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"', passwd]

    def sudo(uid):
        line = [*known, *run_line("echo $HOME; " + TWICE, ["write f"])]
        return user.bare(line, user=0, group=0, env={"SUDO_UID": uid, "HOME": "/root"})

    for unusable in ("4321", "-1", "x"):
        assert sudo(unusable).returncode == 125
    assert names(user.project) == []
    assert sudo(str(user.uid)).stdout.split() == [str(user.home), str(user.uid)]
    assert snapshot(user.project) == {"f": ("-rw-r--r--", user.uid, 1, b"1\n", {})}
    assert len(user.journal("consumed")) == 1


def test_only_root_can_claim_to_come_from_sudo(user):
    assert user.run("id -u", env={"SUDO_UID": "1"}).stdout == f"{user.uid}\n"


def test_a_user_cannot_claim_to_come_from_their_own_sudo(user):
    """The user database could give the run groups that the caller has dropped."""
    client = """
import sys
from enforcer.user.cli import run
honest = run.greeting
run.greeting = lambda *_: honest(int(sys.argv[1]) or None, False)
sys.exit(run.main(["--grant", "write f", "--", "touch", "f"]))
"""
    refused = user.bare([sys.executable, "-c", client, user.uid])
    assert "only root can start a run as another user" in refused.stderr
    assert names(user.project) == []
    assert user.bare([sys.executable, "-c", client, 0]).returncode == 0
    assert names(user.project) == ["f"]
