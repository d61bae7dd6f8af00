"""A real run on a real pty, most of them below an interactive shell."""

import os
import re
import shlex
import signal

import pytest

from tests.support.people import wait_until

RUN = "enforcer run --quiet --"
# The quotes keep the shell's echo of the command from matching.
READY = "echo rea''dy"


@pytest.mark.both_modes
def test_the_pty_is_a_fresh_copy_that_follows_our_size(user, terminal):
    terminal.resize(30, 100)
    expected = terminal.first_modes[3]
    terminal.run(
        user, "stty -g; trap 'stty size; exit 5' WINCH; stty size; while :; do read -t .02; done"
    )
    assert int(terminal.expect(rb"\w+:\w+:\w+:(\w+):")[1], 16) == expected
    terminal.expect(b"30 100\r\n")
    terminal.resize(40, 120)
    terminal.expect(b"40 120\r\n")
    assert terminal.wait() == 5
    assert terminal.modes() == terminal.first_modes


def test_type_ahead_is_kept_and_shown_once(user, terminal):
    terminal.send("one\ntwo\n\x04")
    assert terminal.run(user, "tr a-z A-Z").wait() == 0
    terminal.expect(b"ONE\r\nTWO\r\n")
    assert terminal.seen.count(b"two") == 1


def test_all_output_is_shown_before_the_end(user, terminal):
    assert terminal.run(user, ["seq", "30000"]).wait() == 0
    assert re.findall(rb"(\d+)\r\n", terminal.seen)[:30000] == [
        b"%d" % (n + 1) for n in range(30000)
    ]


def test_a_large_paste_arrives_whole(user, terminal):
    terminal.run(user, f"stty raw -echo; {READY}; head -c 300000 | wc -c").expect(b"ready")
    terminal.send(b"\x1b[200~" + b"x" * 300_000 + b"\x1b[201~")
    terminal.expect(b"300000")


@pytest.mark.parametrize(("key", "status"), [("\x03", -signal.SIGINT), ("\x1c", 131)])
def test_keys_that_kill(user, terminal, key, status):
    # Not bash, which ignores SIGQUIT until it has started the next program.
    terminal.run(user, ["sh", "-c", f"ulimit -c 0; {READY}; exec sleep 60"]).expect(b"ready")
    terminal.send(key)
    assert terminal.wait() == status
    assert terminal.modes() == terminal.first_modes


@pytest.mark.parametrize("redirection", ["", "</dev/null", "| cat"])
def test_ctrl_c_breaks_a_scripts_loop(user, terminal, redirection):
    script = f'for i in 1 2; do {RUN} sh -c "{READY}; exec sleep 60" {redirection}; done'
    terminal.start(user, ["bash", "-c", script]).expect(b"ready")
    terminal.send("\x03")
    assert terminal.wait() == -signal.SIGINT


def test_a_command_cannot_interrupt_our_caller_by_its_status(user, terminal):
    terminal.start(user, ["bash", "-c", f"{RUN} sh -c 'kill -INT $$'; echo after $?"])
    terminal.expect(b"after 130")


@pytest.mark.parametrize("form", ["{}", "{} | cat", "sh -c '\"$@\"; :' - {}"])
def test_ctrl_z_bg_and_fg(user, terminal, form):
    user.write("job", f"{READY}; read a; echo got $a")
    terminal.shell(user).send(form.format(f"{RUN} sh job") + "\r")
    terminal.expect(b"ready")
    terminal.send("\x1a")
    terminal.expect(b"Stopped.*outer> ")
    terminal.send("bg; sleep .2; jobs\r")
    terminal.expect(b"Running.*outer> ")
    terminal.send("fg\r")
    terminal.expect(b"sh job")
    terminal.send("this\n")
    terminal.expect(b"got this.*outer> ")


def test_a_background_run_leaves_the_terminal_alone_until_fg(user, terminal):
    terminal.shell(user).send(f'{RUN} sh -c "{READY}; read a; echo got \\$a" &\r')
    terminal.expect(b"ready")
    terminal.send("jobs\r")
    terminal.expect(b"Running.*outer> ")
    assert not terminal.is_raw()
    terminal.send("fg\r")
    wait_until(terminal.is_raw)
    terminal.send("this\r")
    terminal.expect(b"got this.*outer> ")


def test_a_stop_with_no_shell_to_continue_us_does_not_hang(user, terminal):
    terminal.run(user, "kill -TSTP $$; echo went on").expect(b"went on")
    assert terminal.wait() == 0


def test_a_pipeline_keeps_the_terminals_own_line_editing(user, terminal):
    terminal.start(user, ["bash", "-c", f'{RUN} sh -c "{READY}; cat" | sed -u s/^/out:/'])
    terminal.expect(b"out:ready\r\n")
    assert terminal.modes() == terminal.first_modes
    terminal.send("onx\x7fe\rtwo\r\x04")
    assert terminal.wait() == 0
    terminal.expect(b"out:one\r\nout:two\r\n")
    assert terminal.seen.count(b"two") == 2


def test_a_password_prompt_in_a_substitution_does_not_echo(user, terminal):
    script = f"x=$({RUN} bash -c 'read -sp word: a; echo ${{#a}}'); echo length $x"
    terminal.start(user, ["bash", "-c", script]).expect(b"word:")
    wait_until(terminal.is_raw)
    terminal.send("secret\r")
    terminal.expect(b"length 6\r\n")
    assert b"secret" not in terminal.seen


def test_a_neighbours_password_is_not_the_runs(user, terminal):
    neighbour = "read; sleep .3; read a </dev/tty; echo neighbour $a; cat"
    command = f"{READY}; read -t 1 -n 6 a; echo run [$a]"
    script = f"stty -echo; {RUN} bash -c {shlex.quote(command)} | {{ {neighbour}; }}"
    terminal.start(user, ["bash", "-c", script]).send("secret\n")
    terminal.expect(rb"neighbour secret.*run \[\]")


def test_what_a_reader_of_stderr_prints_does_not_staircase(user, terminal):
    terminal.start(user, ["bash", "-c", f"{RUN} sh -c 'seq 2 >&2; read a' 2> >(cat)"])
    terminal.expect(b"1\r\n2\r\n")
    wait_until(terminal.is_raw)


def test_dev_tty_is_the_same_terminal(user, terminal):
    terminal.start(user, ["bash", "-c", f"{RUN} sh -c 'test -t 0 -a -t 1; echo is $?' </dev/tty"])
    terminal.expect(b"is 0")


def test_a_run_with_no_keyboard_cannot_query_the_terminal(user, terminal):
    with open(os.devnull) as nothing:
        terminal.run(user, r"printf 'a\033[21tb'", stdin=nothing).expect(b"ab")


def test_closing_the_window_ends_the_run(user, terminal):
    terminal.run(user, f"{READY}; exec sleep 60").expect(b"ready")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), terminal.descriptor)
    assert terminal.process.wait(20) == 128 + signal.SIGHUP
