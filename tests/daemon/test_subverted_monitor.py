"""Code that runs inside one run's monitor cannot read, steer or sign another run."""

import contextlib
import json
import sys

import pytest

from tests.control.support import Session
from tests.daemon import subverted_daemon
from tests.daemon.test_lifetime import is_gone, processes_of
from tests.support.people import User, wait_until


@pytest.fixture
def runs(user_without_daemon, workspace):
    """A run whose monitor does as it is told, and another user's."""
    user, daemon = user_without_daemon, user_without_daemon.daemon
    daemon.start([sys.executable, subverted_daemon.__file__])
    with contextlib.ExitStack() as stack:
        stack.callback(daemon.stop)
        other = User(user.uid + 50_000, workspace / "victim", daemon)
        own, victim = (
            stack.enter_context(contextlib.closing(Session(each, "write a")))
            for each in (user, other)
        )
        own.evaluate = lambda code: own.ask("evaluate", code=code)
        yield own, victim


def journal_of(run):
    return run.user.daemon.state / f"runs/{run.user.uid}/{run.id}/journal.jsonl"


def assert_unharmed(victim):
    victim.ok("echo x > a")
    assert victim.close() == 0
    verdict = json.loads(victim.user.enforcer("journal", "verify", "--json").stdout)
    assert verdict["state"] == "intact"
    events = {record["event"] for record in victim.journal()}
    assert events <= {"started", "granted", "issued", "consumed", "saved", "checkpoint", "finished"}


def test_it_reads_nothing_of_another_run_and_not_the_key(runs):
    own, victim = runs
    theirs, state = processes_of(victim.user, victim.process), own.user.daemon.state
    secrets = [journal_of(victim), journal_of(own), state / "journal.key"]
    for name in ("monitor", "enforcer-jrnl", "launcher", "bash"):
        secrets += [f"/proc/{theirs[name].pid}/{part}" for part in ("mem", "environ", "fd/3")]
    for path in secrets:
        assert "PermissionError" in own.evaluate(f"open({str(path)!r}, 'rb')")["error"], path
    assert (
        "PermissionError" in own.evaluate(f"os.listdir('{state}/undo/{victim.user.uid}')")["error"]
    )
    assert "PUBLIC KEY" in own.evaluate(f"open('{state}/journal.pub').read()")["value"]
    # Nor is the key in its memory, or in that of any process but the journal's.
    key, ours = (state / "journal.key").read_bytes(), processes_of(own.user, own.process)
    assert [name for name, process in ours.items() if holds(process, key)] == ["enforcer-jrnl"]


def holds(process, secret):
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        for region in process.memory_maps(grouped=False):
            start, end = (int(address, 16) for address in region.addr.split("-"))
            if "w" in region.perms and region.rss:
                memory.seek(start)
                if secret in memory.read(end - start):
                    return True
    return False


def test_it_steers_no_other_run(runs):
    own, victim = runs
    theirs = processes_of(victim.user, victim.process)
    monitor, broker = theirs["monitor"].pid, theirs["enforcer-broker"].pid
    for code in (
        f"os.kill({monitor}, signal.SIGKILL)",
        f"signal.pidfd_send_signal(os.pidfd_open({monitor}), signal.SIGKILL)",
        f"os.setpriority(os.PRIO_PROCESS, {monitor}, 19)",
        f"socket.socket(socket.AF_UNIX).connect('{victim.socket}')",
        f"os.unlink('{victim.socket}')",
        "os.execv('/bin/true', ['true'])",
        "os.fork()",
        "open('/tmp/left-by-a-monitor', 'w')",
        f"run.launcher.ask('peek', {broker}, 0)",
        f"run.launcher.ask('mount', {broker})",
    ):
        assert "error" in own.evaluate(code), code
    for process in theirs.values():
        own.evaluate(f"run.launcher.ask('signal', {process.pid}, 9)")
        own.evaluate(f"run.launcher.ask('kill-sandbox', {process.pid})")
    assert_unharmed(victim)
    # The same request does end its own sandbox.
    shell = processes_of(own.user, own.process)["bash"]
    own.evaluate("run.launcher.ask('kill-sandbox', run.sandboxes['main'].pid)")
    wait_until(lambda: is_gone(shell))


def test_it_signs_only_for_its_own_run_and_user(runs):
    own, victim = runs
    append = "run.ledger.recorder.journal.append({!r}, durable=True, **{!r})".format
    assert "error" not in own.evaluate(append("started", {"uid": victim.user.uid}))
    assert "itself fills" in own.evaluate(append("consumed", {"run": victim.id}))["error"]
    assert own.process.wait() == 125
    records = [json.loads(line) for line in journal_of(own).read_text().splitlines()]
    assert [each["uid"] for each in records if each["event"] == "started"] == [own.user.uid] * 2
    assert {each["run"] for each in records} == {own.id}
    assert_unharmed(victim)


@pytest.mark.parametrize("request_", ["'open-journal'", "'discard-cache', 1", "'remove', '/etc'"])
def test_a_request_out_of_turn_ends_its_run(runs, request_):
    own, victim = runs
    shell = processes_of(own.user, own.process)["bash"]
    assert "launcher has died" in own.evaluate(f"run.launcher.ask({request_})")["error"]
    assert own.process.wait() == 125
    wait_until(lambda: is_gone(shell))
    assert_unharmed(victim)
