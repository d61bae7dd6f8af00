"""What executes with a capability, and what the other processes are left with."""

import re
import sys
import sysconfig
from pathlib import Path

import psutil

from tests.control.support import Session
from tests.daemon import traced_daemon
from tests.daemon.test_lifetime import processes_of
from tests.support.isolation import CHECKOUT
from tests.support.people import wait_until

MAX_LINES = 2000
OURS = CHECKOUT / "enforcer"
STANDARD = Path(sysconfig.get_path("stdlib"))
# The daemon executes these too, but only under systemd or to word an error.
UNTRACED = {OURS / "kernel/sd_bus.py", OURS / "text.py"}


def status(process):
    rows = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (row.partition(":") for row in rows)}


def use_every_request(user, root):
    user.write(".env", "secret")
    user.write(user.outside / "one", "")
    run = Session(user, "write ./", flags=["--profile", "claude"])
    try:
        run.ok("mkdir .vscode; echo '{\"tasks\": []}' > .vscode/tasks.json; echo x > ~/.cache/a")
        run.ok("enforcer delegate --grant 'write a' -- sh -c 'echo x > a'")
        for selection in (f"write {user.outside}/new/", f"read {user.outside}/one"):
            assert run.grant(selection).returncode == 0
        broker = processes_of(user, run.process)["enforcer-broker"]
        broker.suspend()
        assert "which is stopped" in run.revoke().stdout
    finally:
        run.close()
    assert user.enforcer("accept", "last", "--yes").returncode == 0
    assert user.enforcer("cache", "clear", "--all").returncode == 0
    assert root.run("true").returncode == 0


def test_little_of_ours_and_nothing_of_anyone_elses_executes_with_a_capability(
    user_without_daemon, workspace
):
    user, daemon = user_without_daemon, user_without_daemon.daemon
    daemon.start([sys.executable, traced_daemon.__file__])
    try:
        use_every_request(user, type(user)(0, workspace / "root", daemon))
        wait_until(lambda: not psutil.Process(daemon.process.pid).children())
    finally:
        daemon.stop()
    named = set(re.findall(rf"^{traced_daemon.MARK}(/.*)$", daemon.log.read_text(), re.MULTILINE))
    files = {Path(name) for name in named - {traced_daemon.__file__}}
    ours = {file for file in files if file.is_relative_to(OURS)}
    foreign = [f for f in files - ours if not f.is_relative_to(STANDARD) or "-packages" in str(f)]
    assert foreign == []
    # If one is missing, the work above no longer covers it, and the trace would prove too little.
    folders = (OURS / "privileged/launcher", OURS / "privileged/sandbox")
    expected = {file for folder in folders for file in folder.glob("[a-z]*.py")}
    assert expected - ours == {OURS / "privileged/sandbox/rootless.py"}
    lines = {file: len(file.read_text().splitlines()) for file in ours | UNTRACED}
    print(
        *(f"{count:5} {file.relative_to(OURS)}" for file, count in sorted(lines.items())), sep="\n"
    )
    print(f"{sum(lines.values()):5} in all")
    assert sum(lines.values()) <= MAX_LINES


def test_of_a_live_run_only_the_launcher_has_a_capability(user):
    run = Session(user)
    try:
        found = processes_of(user, run.process)
        del found["client"]
        seen = {name: status(process) for name, process in found.items()}
        threads = {
            name: {tuple(status(psutil.Process(each.id))["CapPrm"]) for each in process.threads()}
            for name, process in found.items()
        }
    finally:
        run.close()
    assert [name for name, sets in threads.items() if sets != {("0" * 16,)}] == ["launcher"]
    uids = {name: int(each["Uid"][0]) for name, each in seen.items()}
    accounts = [uids.pop(name) for name in ("launcher", "monitor", "enforcer-jrnl")]
    assert set(uids.values()) == {user.uid}
    assert accounts[0] == 0
    assert len({*accounts, user.uid}) == 4
    filters = {name: int(each["Seccomp_filters"][0]) for name, each in seen.items()}
    confined = {name for name, count in filters.items() if count > filters["launcher"]}
    assert confined == {"monitor", "enforcer-jrnl", "enforcer-gate", "enforcer-init", "bash"}
