"""Typed selections, the approval page and `enforcer watch`: real ptys, and the real monitor."""

import contextlib
import select
import time

from enforcer.user.lib.terminal.approval_prompt import QUIET_SECONDS
from tests.support.people import ENFORCER, wait_until
from tests.terminal.support import Terminal

# Each line that it reads is a request, and each request makes it try the same write.
AGENT = 'echo ready; while read -r line; do echo "$line" > out; echo "status $?."; done'


def test_a_typed_selection_is_a_grant_and_a_pasted_one_is_not(user, terminal):
    terminal.run(user, AGENT).expect(b"ready")
    terminal.send("\x1b[200~[[write out]]\x1b[201~")
    terminal.await_read()
    terminal.type("\r")
    terminal.expect(rb"not granted.*status 1\.")
    terminal.type("[[wirte out]]\r")
    terminal.expect(rb"not granted: .*did you mean 'write'.*status 1\.")
    assert not (user.project / "out").exists()
    terminal.type("do [[write oux\x7ft]]\r")
    terminal.expect(rb"enforcer: granted write out \(g1, once\).*status 0\.")
    terminal.type("\x04")
    assert terminal.wait() == 0
    assert (user.project / "out").read_text() == "do [[write out]]\n"
    witness = user.journal("consumed")[0]["fields"]["path"]["witness"]
    assert (witness["channel"], witness["span"]) == ("terminal", "write out")
    assert "characters" in witness["place"]


def test_piped_input_and_arguments_grant_nothing(user):
    done = user.run(["bash", "-c", AGENT, "[[write out]]"], input="[[write out]]\n")
    assert "status 1." in done.stdout
    assert user.journal("granted") == []


def test_a_delegate_gets_a_terminal_and_typing_grants_to_the_run_alone(user, terminal):
    script = f"enforcer delegate -- bash -c 'test -t 0 && {AGENT}'; echo back $?; {AGENT}"
    terminal.run(user, script).expect(b"ready")
    terminal.type("[[write out]]\r")
    terminal.expect(rb"granted write out.*status 1\.")
    terminal.type("\x04")
    terminal.expect(rb"back 0.*ready")
    terminal.type("go\r")
    terminal.expect(rb"status 0\.")
    assert [record["holder"] for record in user.journal("granted")] == ["main"]


def test_the_page_at_the_runs_terminal_takes_the_answer(user, terminal):
    script = 'echo x > out; echo "status $?."; read -r -t 0.1 stolen; echo "got <$stolen>"'
    terminal.run(user, script, flags=["--ask"])
    terminal.expect(f"path +'{user.project}/out'".encode())
    number = terminal.expect(rb"([0-9]{3})  allow once.*?> ")[1].decode()
    assert not (user.project / "out").exists()
    terminal.type(number + "\r")
    terminal.expect(rb"status 0\..*got <>")
    assert terminal.wait() == 0
    assert b"answered elsewhere" not in terminal.seen
    assert (user.project / "out").read_text() == "x\n"
    (answer,) = user.journal("answered")
    assert (answer["answer"], answer["place"]) == ("once", "at the terminal")


def test_both_pages_say_when_a_yes_shows_the_file(user, terminal):
    user.write(user.home / "diary", "private\n")
    warning = rb"also shows +it is outside the run's view; a yes lets the run READ"
    terminal.run(user, "echo x >> ~/diary; cat ~/diary", flags=["--ask"]).expect(warning)
    with contextlib.closing(Terminal()) as second:
        second.resize(30, 120)
        second.start(user, [ENFORCER, "watch"]).expect(warning)
    terminal.expect(b"> ")
    terminal.type("n\r")
    assert terminal.wait() == 1
    assert b"private" not in terminal.seen


def test_watch_shows_a_run_and_answers_for_it(user, terminal, start):
    run = start("write kept uses=3", flags=["--ask"])
    terminal.resize(30, 120)
    terminal.start(user, [ENFORCER, "watch"]).expect(rb"kept uses=3.*?3 uses left")

    def press(key):
        until = time.monotonic() + QUIET_SECONDS + 0.2
        wait_until(lambda: terminal.pump() and time.monotonic() > until)
        terminal.send(key)
        wait_until(lambda: terminal.pump() and not select.select([terminal.device], [], [], 0)[0])

    def answer(key):
        wait_until(lambda: press(key) or not run.questions())

    run.begin(r"echo x > $'[red]a\e[2J'")
    terminal.expect(rb"\[red\]a\\x1b\[2J.*?allow once")
    press("\x1b[200~y\x1b[201~")
    answer("n")
    assert run.finish().status == 1
    terminal.expect(b"you have not allowed|the path")

    terminal.resize(8, 40)
    run.begin("echo x > b")
    terminal.expect(b"does not fit")
    press("y")
    terminal.resize(30, 120)
    terminal.expect(b"allow once")
    assert len(run.questions()) == 1
    answer("y")
    assert run.finish().status == 0
    press("q")
    assert terminal.wait() == 0
    assert terminal.modes() == terminal.first_modes
    assert [path.name for path in user.project.iterdir()] == ["b"]
    assert "needs a terminal" in user.enforcer("watch").stderr
