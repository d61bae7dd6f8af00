"""A user who has runs with the service, and rootless ones."""

import json
import shutil
from pathlib import Path

import pytest

from tests.files.support import GIT
from tests.support.people import ROOTLESS, User, run_line


def listed(user):
    return [
        json.loads(line)["run"] for line in said(user, "journal", "list", "--json").splitlines()
    ]


def said(user, *arguments):
    result = user.enforcer(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_each_run_is_found_verified_accepted_and_undone_where_it_was_made(me, service, workspace):
    me.run("echo 1 > first; echo 1 > .envrc; echo 1 > ~/.cache/x", "write ./")
    with service():
        me.run("echo 2 > second; echo 2 > .mcp.json", "write ./")
        rootless, served = listed(me)
        assert me.journal("started")[0]["run"] == served
        assert "rootless" not in me.journal("started")[0]
        assert me.journal("started", run=rootless)[0]["rootless"] is True
        for run, is_rootless in ((rootless, True), (served, False)):
            said(me, "accept", run, "--yes")
            verdict = json.loads(said(me, "journal", "verify", run, "--json"))
            assert (verdict["state"], "rootless" in verdict) == ("intact", is_rootless)
            assert ("could have rewritten" in said(me, "journal", "show", run)) == is_rootless
        assert (me.project / ".envrc").exists()
        assert (me.project / ".mcp.json").exists()
        assert "+1" in said(me, "diff", rootless, "first")
        said(me, "undo", rootless, "first", "--yes")
        assert not (me.project / "first").exists()

        assert said(me, "cache", "list").count("~/.cache") == 2
        said(me, "cache", "clear")
        assert not list(me.daemon.state.glob("caches/*/*/x"))

        root = User(0, workspace / "root", me.daemon)
        root.environment |= {"HOME": str(me.home), "SUDO_UID": str(me.uid)}
        assert listed(root) == [served]
        assert "sudo sees no rootless run" in root.enforcer("undo", rootless, "--yes").stderr


def test_a_held_file_that_was_committed_is_recalled_in_the_other_mode(me, service):
    me.bare("git init -q")
    me.run("echo x > .envrc; git add .envrc; git commit -qm held", "write ./", env=GIT)
    with service():
        assert "'.envrc' still waits" in me.run("true").stderr
        said(me, "accept", listed(me)[0], "--yes")
        assert me.run("true").stderr == ""


def test_a_journal_that_the_users_key_signed_never_passes_for_the_services(me, service):
    me.run("true")
    (journal,) = me.daemon.state.glob("runs/*/*/journal.jsonl")
    copy = me.write(me.outside / "journal.jsonl", journal.read_bytes())
    shutil.copy(journal.with_name("head.json"), me.outside)
    (me.outside / "head.json").chmod(0o644)
    assert "could have rewritten" in said(me, "journal", "verify", copy)
    with service():
        assert "foreign" in me.enforcer("journal", "verify", copy).stdout
        assert "could have rewritten" in said(me, "journal", "verify", journal)


def test_a_rootless_run_can_be_steered_after_a_service_is_installed(me, service):
    run = me.start("echo ready; read; echo x > late")
    assert run.stdout.readline() == "ready\n"
    with service():
        assert "bash" in said(me, "ps")
        said(me, "grant", "last", "write late")
        assert run.communicate("\n")[1].count(ROOTLESS) == 1
    assert (me.project / "late").read_text() == "x\n"


@pytest.mark.parametrize("planter", ["rootless", "service"])
def test_a_link_that_a_run_of_the_other_mode_planted_is_not_followed(me, service, planter):
    me.mkdir("private")

    def plant():
        assert me.run("ln -s private out", "write ./").returncode == 0

    def follow():
        refused = me.run("echo x > out/f", "write out/f")
        assert (refused.returncode, (me.project / "private/f").exists()) == (125, False)
        said(me, "trust", "out")
        assert me.run("echo x > out/f", "write out/f").returncode == 0

    if planter == "rootless":
        plant()
    with service():
        follow() if planter == "rootless" else plant()
    if planter == "service":
        follow()


@pytest.mark.parametrize(
    "sign", ["/run/systemd/system/enforcer.socket", "/run/enforcer/control.sock.lock"]
)
def test_a_service_that_is_down_is_an_error(me, empty_machine, sign):
    Path(sign).parent.mkdir(parents=True)
    Path(sign).touch()
    refused = me.run("touch f", "write f")
    assert (refused.returncode, "do not go rootless" in refused.stderr) == (125, True)
    assert [path.name for path in me.home.rglob("*")] == ["project"]
    assert me.enforcer("doctor").returncode == 1
    Path(sign).unlink()
    assert me.bare(run_line("touch f", ["write f"])).returncode == 0
    assert (me.project / "f").exists()


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_daemon_that_has_ended_is_an_error(me, service, end):
    with service() as daemon:
        assert me.run("true").stderr == ""
        getattr(daemon.process, end)()
        daemon.process.wait()
        assert me.run("touch f", "write f").returncode == 125
    assert not (me.project / "f").exists()
