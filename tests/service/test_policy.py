"""The administrator's policy, as users meet it."""

import contextlib
import os
import re
import tempfile

import pytest

from enforcer.config.profile import parse_as
from enforcer.policy import policy
from tests.control.support import Session
from tests.support.isolation import CHECKOUT
from tests.support.servers import TcpServer
from tests.terminal.support import Terminal

SHIPPED = CHECKOUT / "systemd" / "policy.toml"
TOUCH = ("echo x > out.txt", "write out.txt")


def refused(user, result, words):
    assert (result.returncode, list(user.project.glob("*.txt"))) == (125, [])
    assert words in result.stderr


def ceiling(*entries):
    return f"[ceiling]\nallow = {list(entries)}\n"


def test_only_those_named_may_start_runs(governed, subject, other_subject):
    governed.set_policy(f'\ufeff[access]\r\nusers = ["{subject.uid}"]\r\ngroups = ["daemon"]\r\n')
    assert subject.run(*TOUCH).returncode == 0
    refused(other_subject, other_subject.run(*TOUCH), "may not start runs")
    assert other_subject.run(*TOUCH, extra_groups=["daemon"]).returncode == 0


def test_sudo_does_not_lend_roots_access(governed, subject):
    governed.set_policy("[access]")
    as_root = {"user": 0, "group": 0}
    refused(subject, subject.run(*TOUCH, env={"SUDO_UID": "1"}, **as_root), "may not start runs")


def test_a_launch_beyond_the_ceiling_does_not_start(governed, subject):
    governed.set_policy(ceiling(f"write {subject.project}/out/"))
    result = subject.run(*TOUCH)
    refused(subject, result, "'write out.txt' is beyond the administrator's ceiling")
    assert f"allows only 'write {subject.project}/out/'" in result.stderr
    profile = subject.write(subject.outside / "wide.toml", 'grants = ["write ./"]')
    refused(subject, subject.run(TOUCH[0], flags=["--profile", profile]), "ceiling")
    subject.mkdir("out")
    assert subject.run("echo x > out/a", "write out/a").returncode == 0
    assert (subject.project / "out/a").read_text() == "x\n"


def test_a_users_link_does_not_move_the_ceiling(governed, subject):
    governed.set_policy(ceiling(f"write {subject.home}/work/"))
    (subject.home / "work").symlink_to(subject.project)
    refused(subject, subject.run(TOUCH[0], f"write {subject.home}/work/out.txt"), "ceiling")


def test_roots_link_is_followed_in_a_directory_that_only_a_group_can_enter(governed, subject):
    with tempfile.TemporaryDirectory(dir="/var/lib") as team:
        os.chown(team, 0, subject.uid)
        os.chmod(team, 0o750)
        os.symlink(work := subject.mkdir(subject.outside / "work"), f"{team}/work")
        governed.set_policy(ceiling(f"write {team}/work/"))
        refused(subject, subject.run(TOUCH[0], "write out.txt"), "ceiling")
        allowed = subject.run(f"echo x > {work}/f", f"write {team}/work/")
    assert (allowed.returncode, (work / "f").read_text()) == (0, "x\n"), allowed.stderr


def test_a_live_grant_meets_the_ceiling_as_it_is_now(governed, subject):
    run = subject.start("echo up; read; echo x > a.txt; echo x > b.txt; echo x > c.txt")
    assert run.stdout.readline() == "up\n"
    governed.set_policy(ceiling(f"write {subject.project}/a.txt"))
    assert subject.enforcer("grant", "last", "write a.txt").returncode == 0
    assert "ceiling" in subject.enforcer("grant", "last", "write b.txt").stderr
    governed.set_policy("[ceiling")
    assert "repairs the policy" in subject.enforcer("grant", "last", "write c.txt").stderr
    run.communicate("\n")
    assert [path.name for path in subject.project.iterdir()] == ["a.txt"]


def test_the_user_is_not_asked_about_what_lies_beyond_the_ceiling(governed, subject):
    governed.set_policy(ceiling(f"write {subject.project}/a.txt uses=1"))
    with contextlib.closing(Session(subject, flags=["--ask"])) as run:
        assert run.do("echo x > b.txt").status == 1
        run.begin("echo x > a.txt")
        run.answer("once")
        assert run.finish().status == 0
        assert run.do("echo y > a.txt").status == 1
    assert {path.name: path.read_text() for path in subject.project.iterdir()} == {"a.txt": "x\n"}


def test_an_answer_for_the_whole_run_cannot_pass_a_budget(governed, subject):
    governed.set_policy(ceiling(f"write {subject.project}/ uses=1"))
    with contextlib.closing(Session(subject, flags=["--ask"])) as run:
        run.begin("echo x > a.txt")
        run.ask("answer", id=run.question()["id"], choice="run")
        assert run.finish().status == 1
    assert list(subject.project.iterdir()) == []


def test_a_typed_selection_meets_the_ceiling(governed, subject):
    governed.set_policy(ceiling(f"write {subject.project}/a.txt"))
    with contextlib.closing(Terminal()) as terminal:
        script = 'echo ready; while read; do echo x > a.txt; echo x > b.txt; echo "done."; done'
        terminal.run(subject, script).expect(b"ready")
        terminal.type("[[write b.txt]] [[write a.txt]]\r")
        terminal.expect(rb"ceiling.*done\.")
        terminal.type("\x04")
        terminal.wait()
    assert [path.name for path in subject.project.iterdir()] == ["a.txt"]


def test_what_is_no_grant_cannot_stretch_the_ceiling(governed, subject):
    governed.set_policy(ceiling("connect db.example:1", f"read {subject.outside}/open/", "acme.*"))
    with TcpServer() as server:
        line = ("echo > /dev/tcp/db.example/1", "connect db.example:1")
        flags = server.standing_for("db.example:1")
        refused(subject, subject.run(*line, flags=flags), "--connect-to")
        assert server.connections == 0

    def showing(name):
        secret = subject.write(subject.outside / name / "file", "seen")
        text = f'[view]\nreadable = ["{secret.parent}"]'
        profile = subject.write(subject.outside / "p.toml", text)
        return subject.run(["cat", secret], flags=["--profile", profile])

    refused(subject, showing("closed"), "view.readable")
    assert showing("open").stdout == "seen"
    for table, key in (("view", "view.caches"), ("tools.mine", "tools.mine.caches")):
        text = f'[{table}]\ncaches = ["{subject.outside}/closed"]'
        profile = subject.write(subject.outside / "p.toml", text)
        refused(subject, subject.run("true", flags=["--profile", profile]), key)
    text = '[[operations]]\nname = "acme.get"\nfields = [{ name = "thing" }]'
    profile = subject.write(subject.outside / "p.toml", text)
    refused(subject, subject.run("true", flags=["--profile", profile]), "can describe these")
    profile = subject.write(subject.outside / "p.toml", 'network.private_domains = ["a.example"]')
    refused(subject, subject.run("true", flags=["--profile", profile]), "private_domains")
    refused(subject, subject.run("true", "device /dev/zero"), "allows no device")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[ceiling", "not valid TOML"),
        ("[celing]", "did you mean 'ceiling'"),
        ("[ceiling]", "ceiling.allow: this key is required"),
        (ceiling("write out/"), "relative path"),
        (ceiling("conect a.example:1"), "did you mean 'connect'"),
        ('[limits]\nmemory = "lots"', "not a size"),
        ("[limits]\nruns = 0", "limits.runs"),
        (b"# caf\xe9", "not UTF-8"),
        pytest.param("#" * 300_000, "larger than", id="large"),
    ],
)
def test_a_broken_policy_denies(governed, subject, content, words):
    governed.set_policy(content)
    refused(subject, subject.run(*TOUCH), words)


def test_a_policy_that_is_not_roots_alone_denies(governed, subject):
    governed.policy.chmod(0o666)
    refused(subject, subject.run(*TOUCH), "other than root can change it")
    governed.policy.unlink()
    governed.policy.symlink_to("missing")
    refused(subject, subject.run(*TOUCH), "No such file")
    governed.set_policy("")
    os.chown(governed.policy, subject.uid, -1)
    refused(subject, subject.run(*TOUCH), "other than root can change it")
    governed.policy.unlink()
    assert subject.run(*TOUCH).returncode == 0


def test_runs_are_counted_for_each_user(governed, subject, other_subject):
    governed.set_policy("[limits]\nruns = 1")
    first = subject.start("echo up; read")
    assert first.stdout.readline() == "up\n"
    refused(subject, subject.run(*TOUCH), "as many runs as this machine allows (1)")
    assert other_subject.run(*TOUCH).returncode == 0
    first.communicate("\n")
    assert subject.run(*TOUCH).returncode == 0


def test_limits_that_need_the_service_are_said_or_refused(governed, subject):
    profile = subject.write(subject.outside / "p.toml", '[limits]\nmemory = "1G"\nprocesses = 9')
    result = subject.run("echo ran", flags=["--quiet", "--profile", profile])
    assert result.stdout == "ran\n"
    assert re.findall(r"limits\.(\w+) is not applied", result.stderr) == ["memory", "processes"]
    governed.set_policy('[limits]\nmemory = "2G"')
    refused(subject, subject.run(*TOUCH), "demands limits.memory")


def test_the_lower_time_limit_ends_the_run(governed, subject):
    governed.set_policy('[limits]\ntime = "0.5s"')
    profile = subject.write(subject.outside / "p.toml", '[limits]\ntime = "1h"')
    result = subject.run(f"sleep 60; {TOUCH[0]}", TOUCH[1], flags=["--profile", profile])
    refused(subject, result, "reached its time limit of 0.5s")
    assert "lowered to the administrator's 0.5s" in result.stderr
    assert "time limit" in subject.journal("finished")[0]["reason"]


def test_the_shipped_file_sets_nothing_and_its_examples_are_valid():
    assert parse_as(policy.Policy, SHIPPED.read_bytes(), "shipped") == policy.Policy()
    enabled = re.sub(rb"(?m)^#(?=\S|    )", b"", SHIPPED.read_bytes())
    examples = parse_as(policy.Policy, enabled, "shipped")
    assert examples.model_fields_set == set(policy.Policy.model_fields)
    assert examples.limits.amount("memory") == 8 * 2**30
