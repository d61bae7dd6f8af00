"""A real run whose streams are pipes and files."""

import os
import random
import signal

import pytest

from tests.support.people import ROOTLESS, User, run_line, stderr_line

RUN = "enforcer run --quiet --"


def test_streams_and_status(user):
    result = user.run("cat; echo two >&2; tty; exit 3", input="one\n", flags=["--quiet"])
    assert (result.stdout, result.stderr, result.returncode) == ("one\nnot a tty\n", "two\n", 3)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"yes | {RUN} head -1", "y\n"),
        (f"{RUN} yes | head -1; echo ${{PIPESTATUS[0]}}", "y\n141\n"),
        (f"{RUN} sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1", "1\n2\n3\n"),
        (f"{RUN} sh -c 'cat; echo a; echo b >&2; exit 4' <&- >&- 2>&-; echo $?", "4\n"),
        (f"{RUN} echo lost 2>&1 >/dev/full | grep -c space; echo $PIPESTATUS", "1\n125\n"),
        (f"seq 3 > list; {{ {RUN} sh -c 'read a; echo got $a'; cat; }} < list", "got 1\n2\n3\n"),
        (f"seq 99999 > list; {{ {RUN} true; {RUN} wc -l; cat; }} < list", "99999\n"),
        (f"{RUN} sh -c 'kill -TERM $$'; echo $?", "143\n"),
    ],
)  # fmt: skip
def test_shell_idioms(user, script, expected):
    assert user.bare(script).stdout.replace(ROOTLESS, "") == expected


def test_root_needs_no_daemon(user_without_daemon, workspace):
    root = User(0, workspace / "root", user_without_daemon.daemon)
    script = f"{RUN} sh -c 'echo a > granted; echo b > other; test -e /dev/fd/7; echo $?' 7<."
    result = root.bare(script.replace("--quiet", "--grant 'write granted'"))
    assert result.stdout == "1\n", result.stderr
    assert [path.name for path in root.project.iterdir()] == ["granted"]


def test_binary_data_passes_unchanged(user):
    data = random.Random(0).randbytes(20_000_000)
    assert user.run(["cat"], input=data, text=False).stdout == data


def test_a_stalled_reader_holds_up_only_its_own_stream(user):
    reader, writer = os.pipe()
    client = user.start("head -c 5000000 /dev/zero & sleep .1; echo alive >&2; wait", stdout=writer)
    assert stderr_line(client) == "alive\n"
    assert os.get_blocking(writer)
    os.close(writer)
    assert client.poll() is None
    with open(reader, "rb") as output:
        assert len(output.read()) == 5_000_000
    client.communicate()


def test_streams_that_the_caller_made_non_blocking(user):
    unblock = "import os, sys; os.set_blocking(0, 0); os.set_blocking(1, 0); "
    line = ["python", "-c", unblock + "os.execv(sys.argv[1], sys.argv[1:])", *run_line(["cat"])]
    assert user.bare(line, input="x" * 3_000_000).stdout == "x" * 3_000_000


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"])
def test_signals_reach_the_command(user, name):
    client = user.start(f"trap 'exit 9' {name}; echo ready; while :; do read -t .02; done")
    assert client.stdout.readline() == "ready\n"
    client.send_signal(signal.Signals[f"SIG{name}"])
    assert client.wait() == 9
    client.communicate()


def test_nohup_is_respected(user):
    client = user.start(
        "echo ready; cat", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    )
    assert client.stdout.readline() == "ready\n"
    client.send_signal(signal.SIGHUP)
    assert (client.communicate("still here")[0], client.returncode) == ("still here", 0)


@pytest.mark.both_modes
def test_a_long_command_line_starts(user):
    words = ["x" * 40_000, "y" * 10_000]
    assert user.run(["echo", *words]).stdout.split() == words
