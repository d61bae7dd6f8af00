"""Upgrades a released service that has live runs, under a real systemd: `make test-upgrade`.

It is outside `make test` because it builds the release from git's history.
"""

import json
import os
import subprocess
import sys

import pytest

from tests.service.container import VENV
from tests.service.test_systemd import INSTALL, main_pid
from tests.support.isolation import CHECKOUT

pytestmark = pytest.mark.timeout(600)

LIVE = """
echo old > before.txt; echo cached > ~/.cache/kept; echo up; read
echo new > after.txt; echo x > granted.txt; echo x > revoked.txt; echo x > refused.txt
enforcer lease list >/dev/null && echo listed
enforcer delegate --grant "write handed.txt" -- sh -c "echo x > handed.txt"
"""
GRANTS = " ".join(
    f"--grant 'write {name}.txt'" for name in ("before", "after", "revoked", "handed")
)


def install_release(machine, commit, workspace):
    source = workspace / "release"
    source.mkdir()
    tree = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, check=True, capture_output=True)
    subprocess.run(["tar", "-x", "-C", source], input=tree.stdout, check=True)
    wheels = machine.directory / "root/opt/release"
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", wheels]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    machine.install_wheel("/opt/release")
    machine.output(INSTALL)


@pytest.mark.parametrize("commit", os.environ.get("RELEASES", "717b3df").split())
def test_live_runs_and_stored_files_outlast_the_upgrade(machine, commit, workspace):
    install_release(machine, commit, workspace)
    machine.output("enforcer run --grant 'write ended.txt' -- sh -c 'echo x > ended.txt'", "alice")
    ended = json.loads(machine.output("enforcer journal verify --json", "alice"))["run"]
    live = {
        user: machine.start(f"enforcer run {GRANTS} -- bash -c '{LIVE}'", user)
        for user in ("alice", "bob")
    }
    for run in live.values():
        assert run.stdout.readline() == "up\n", run.communicate()
    stored = (
        "stat -c '%n %U %a' /var/lib/enforcer/journal.* /var/lib/enforcer/runs/*/*/journal.jsonl"
    )
    before, old_daemon = machine.output(stored).splitlines(), main_pid(machine)

    machine.install_wheel()
    machine.output(INSTALL)

    for user, run in live.items():
        [row] = map(json.loads, machine.output("enforcer ps --json", user).splitlines())
        [revoked] = [each["id"] for each in row["grants"] if "revoked" in each["selection"]]
        machine.output(f"enforcer grant {row['run']} 'write granted.txt'", user)
        machine.output(f"enforcer revoke {row['run']} {revoked}", user)
        # A run of the new release, beside the old one and with its cache.
        beside = "enforcer run --grant 'write beside.txt' -- sh -c 'cat ~/.cache/kept > beside.txt'"
        machine.output(beside, user)
        output, errors = run.communicate("\n")
        assert (run.returncode, output) == (0, "listed\n"), errors
        project = machine.file(f"/home/{user}/project")
        made = {path.stem for path in project.iterdir()} - {"ended"}
        assert made == {"before", "after", "granted", "handed", "beside"}
        assert (project / "beside.txt").read_text() == "cached\n"
        for name in (row["run"], "last"):
            assert "intact" in machine.output(f"enforcer journal verify {name}", user)
        machine.output(f"enforcer undo {row['run']} --yes && test ! -e after.txt", user)

    assert main_pid(machine) != old_daemon
    assert set(before) <= set(machine.output(stored).splitlines())
    assert " enforcer-journal 640" in machine.output(stored)
    assert "intact" in machine.output(f"enforcer journal verify {ended}", "alice")
    machine.output(f"enforcer undo {ended} --yes && test ! -e ended.txt", "alice")
    assert "FAIL" not in machine.output(f"{VENV}/bin/enforcer doctor", "bob")
    assert "Traceback" not in machine.output("journalctl")
