"""The command line, and the client's side of the conversation with a monitor."""

import os
import pwd
import subprocess

import pytest

from enforcer.protocol.plan import Launch
from enforcer.user.cli.run import parse
from tests.support.people import User


def test_flags_become_a_launch():
    line = ["--grant", "", "--grant=write a", "--quiet", "--profile", "p", "--upstream-ca=c"]
    launch, switches = parse([*line, "--credential", "a=env:B", "--", "--grant", "--", "x"])
    assert switches == {"--quiet"}
    assert launch == {
        "grants": ["", "write a"],
        "profiles": ["p"],
        "credentials": ["a=env:B"],
        "upstream_ca": "c",
        "command": ["--grant", "--", "x"],
    }
    assert parse(["git", "log", "--", "f"])[0]["command"] == ["git", "log", "--", "f"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "no command"),
        (["--grant", "--", "touch", "f"], "--grant needs a value"),
        (["--grant", "write", "f", "--", "touch", "f"], "quote a whole selection"),
        (["--gr\x1bnt", "touch", "f"], r"no option '--gr\x1bnt'"),
        (["--ask=no", "touch", "f"], "takes no value"),
        (["--upstream-ca=a", "--upstream-ca=b", "touch", "f"], "given twice"),
        (["--", "touch", "f"], "sudo enforcer daemon"),
    ],
)
def test_our_own_failures_run_nothing(user_without_daemon, arguments, complaint):
    result = user_without_daemon.enforcer("run", *arguments)
    assert result.returncode == 125
    assert complaint in result.stderr
    assert not (user_without_daemon.project / "f").exists()


def test_help_needs_no_daemon(user_without_daemon):
    result = user_without_daemon.enforcer("run", "--help")
    assert (result.returncode, "--connect-to" in result.stdout) == (0, True)


@pytest.mark.parametrize("quiet", [False, True])
def test_a_whole_conversation(user_without_daemon, monitor, quiet):
    client = user_without_daemon.start(
        ["x", "\udcff"],
        flags=["--quiet"] * quiet,
        env={"SUDO_UID": "1"},
        umask=0o027,
        stderr=subprocess.STDOUT,
    )
    monitor.accept()
    assert monitor.request == {"type": "run", "version": 1, "sudo_uid": None, "can_prompt": False}
    launch = Launch.model_validate(monitor.launch)
    assert (launch.command, launch.umask) == (["x", "\udcff"], 0o027)
    assert (launch.streams.stderr, launch.streams.terminal) == ("stdout", None)
    monitor.send("started", run="r", notices=["first"], streams=[])
    monitor.send("notice", text="a\nb")
    monitor.send("from-the-future")
    monitor.send("exited", status=7, summary=["last"])
    summary = "" if quiet else "enforcer: last\n"
    assert client.communicate()[0] == "enforcer: first\nenforcer: a\\nb\n" + summary
    assert client.returncode == 7


def test_under_sudo_the_run_is_the_callers(user_without_daemon, workspace, monitor):
    entry = pwd.getpwnam("nobody")
    root = User(0, workspace / "root", user_without_daemon.daemon)
    assert "not a user id" in root.run("true", env={"SUDO_UID": "-1"}).stderr
    client = root.start("true", env={"SUDO_UID": str(entry.pw_uid), "USER": "root"})
    environment = monitor.accept().launch["environment"]
    assert monitor.request["sudo_uid"] == entry.pw_uid
    names = [environment[name] for name in ("HOME", "USER", "LOGNAME")]
    assert names == [entry.pw_dir, "nobody", "nobody"]
    monitor.channel.close()
    assert "monitor died" in client.communicate()[1]


def test_a_refusal_is_read_even_if_the_launch_cannot_be_sent(user_without_daemon, monitor):
    client = user_without_daemon.start(["x", *["y" * 100_000] * 10])
    monitor.answer_the_door()
    monitor.send("failed", message="go away")
    monitor.channel.close()
    assert (client.communicate()[1], client.returncode) == ("enforcer: go away\n", 125)


@pytest.mark.parametrize("complaint", [b"monitor died", b"disk full"])
def test_a_monitor_that_gives_up_leaves_the_terminal_as_it_was(session, terminal, complaint):
    assert terminal.is_raw()
    if complaint == b"disk full":
        session.send("failed", message="disk full")
    session.channel.close()
    assert terminal.wait() == 125
    terminal.expect(complaint + b"[^\n]*\r\n")
    assert terminal.modes() == terminal.first_modes
    assert os.get_blocking(terminal.device)


def test_starting_loads_nothing_slow(user_without_daemon, monitor):
    client = user_without_daemon.start("true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    monitor.accept().send("started", run="r", streams=[])
    monitor.send("exited", status=0, summary=[])
    loaded = {line.split("|")[-1].strip() for line in client.communicate()[1].splitlines()}
    assert "enforcer.user.lib.terminal.relay" in loaded
    assert not loaded & {"pydantic", "typing", "argparse", "subprocess", "shutil", "threading"}
