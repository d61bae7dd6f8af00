"""Typed selections and approvals in a real pty, with the test as monitor and as program."""

import re
import termios
import time

import pytest

from enforcer.user.lib.terminal.approval_prompt import ApprovalPrompt
from enforcer.user.lib.terminal.keys import Key
from tests.support.people import wait_until


def ask(session, terminal, identifier=1, line="write /etc/motd"):
    session.send("ask", id=identifier, lines=[line])
    return codes(terminal, line)


def codes(terminal, line):
    """Waits until the prompt takes keys."""
    pattern = rb"%s.*?(\d{3})  allow once.*?(\d{3})  allow for this run.*?> " % line.encode()
    once, run = terminal.expect(pattern).groups()
    return {"once": once.decode(), "run": run.decode(), "no": "n"}


def test_enter_reaches_the_program_after_the_grant_is_in_force(session, terminal):
    terminal.type("do [[write b\x7fa]]\r")
    grant = session.channel.receive()
    assert re.fullmatch(r"typed at \d\d:\d\d:\d\d, characters 4-14", grant.pop("place"))
    assert grant == {"type": "grant", "channel": "terminal", "selection": "write a"}
    assert session.program.pump(0.05) == b"do [[write b\x7fa]]"
    session.send("granted", text="granted write a\x1b[2J")
    terminal.expect(rb"enforcer: granted write a\\x1b\[2J")
    session.program.expect(b"\r")


@pytest.mark.parametrize("state", [b"\x1b[?1049h", b"\x1b[?25l", b"\x1b[2A"])
def test_a_program_that_repaints_waits_while_the_answer_is_shown(session, terminal, state):
    session.write(state + b"ready")
    terminal.expect(b"ready")
    terminal.type("[[write a]]\r")
    session.channel.receive()
    sent = time.monotonic()
    session.send("not-granted", text="not granted: why")
    session.program.expect(b"\r")
    session.write(b"\x1b[2Jrepainted")
    terminal.expect(b"not granted: why.*repainted")
    assert time.monotonic() - sent > 1


def test_a_paste_is_passed_on_but_grants_nothing(session, terminal):
    session.write(b"\x1b[?2004lready")
    assert b"2004l" not in terminal.expect(b".*ready")[0]
    terminal.send(b"\x1b[200~[[write a]]\r\x1b[201~")
    session.program.expect(rb"\A\[\[write a\]\]\r")
    terminal.type("\r")
    terminal.expect(rb"not granted: \[\[write a\]\]: pasted")
    session.write(b"\x1b[?2004hready")
    terminal.expect(b"ready")
    terminal.send(b"\x1b[200~b\x1b[201~")
    session.program.expect(rb"\r\x1b\[200~b\x1b\[201~")
    assert session.rest(terminal) == []
    assert terminal.seen.rindex(b"2004l") > terminal.seen.rindex(b"2004h")


def test_what_was_typed_ahead_or_printed_grants_nothing(user_without_daemon, terminal, monitor):
    terminal.send("[[write a]]\n[[write b]]")
    terminal.run(user_without_daemon, ["agent", "[[write c]]"])
    monitor.accept().start_on_pty()
    monitor.program.expect(rb"\[\[write a\]\]\n\[\[write b\]\]")
    monitor.write(b"[[write d]]\r\n")
    terminal.type("\r")
    monitor.program.expect(b"\r")
    assert monitor.rest(terminal) == []


def test_requests_queue_and_the_program_sees_none_of_it(session, terminal):
    assert session.request["can_prompt"] and session.launch["ask"]
    choices = {1: "once", 2: "no", 3: "run"}
    for identifier in choices:
        session.send("ask", id=identifier, lines=[f"write {identifier}"])
    terminal.expect(b"approval")
    session.write(b"forged")
    for identifier, choice in choices.items():
        offered = codes(terminal, f"write {identifier}")
        assert b"forged" not in terminal.seen
        terminal.type(offered[choice] + "\r")
        assert session.channel.receive() == {"type": "answer", "id": identifier, "choice": choice}
    terminal.expect(rb"\x1b\[\?1049lforged")
    terminal.type("x")
    assert session.program.expect(b".*x")[0] == b"x"
    wait_until(lambda: termios.tcgetwinsize(session.program.descriptor) == (24, 80))


def test_only_the_typed_number_allows(session, terminal):
    once = ask(session, terminal)["once"].encode()
    for frame in (b"\x1b[200~%s\r\x1b[201~", b"\x1b]l%s\r\x1b\\", b"\x7f%s\r"):
        terminal.send(frame % once)
        terminal.type("\r")
    terminal.type("y\r")
    offered = codes(terminal, "write /etc/motd")
    terminal.type(offered["run"] + "\r")
    assert session.channel.receive()["choice"] == "run"
    assert session.rest(terminal) == []
    assert session.program.seen == b""


def test_the_prompt_is_drawn_on_a_neutral_screen(session, terminal):
    session.write(b"\x1b[8m\x1b(0\x0e\x1b[2;3r\x1b[?7l\x1b]10;#000\x07\x1b]0;ready\x1b[3")
    terminal.expect(b"ready")
    session.send("ask", id=1, lines=["write a\x1b[1A"])
    before = terminal.expect(rb"(.*)enforcer: the run asks.*write a\\x1b")[1]
    assert before.startswith(b"\x1b\\")
    for undo in (b"\x1b[m", b"\x1b(B", b"\x0f", b"\x1b[r", b"\x1b[?7h", b"\x1b]110", b"\x1b[2J"):
        assert undo in before
    session.write(b"1mrest")
    session.send("ask-closed", id=1)
    terminal.expect(b"answered elsewhere")
    terminal.type("12\r")
    terminal.expect(rb"\x1b\[2;3r\x1b\[\?7l\x1b\[\?1049l\x1b\[31mrest")
    assert session.program.pump() == b""
    assert session.rest(terminal) == []


def test_a_run_that_ends_under_a_prompt_returns_the_terminal(session, terminal):
    session.send("ask", id=1, lines=["write a"])
    terminal.expect(b"approval")
    session.write(b"last words")
    assert session.rest(terminal) == []
    terminal.expect(rb"\x1b\[\?1049llast words")
    assert terminal.modes() == terminal.first_modes


def test_late_replies_do_not_reach_the_shell(session, terminal):
    session.write(b"\x1b[5n\x1b[21t")
    session.send("exited", status=0, summary=[])
    terminal.expect(rb"21t.*\x1b\[5n")
    terminal.send(b"\x1b[0n")
    time.sleep(0.1)
    terminal.send(b"\x1b]l; touch owned\n\x1b\\\x1b[0n")
    assert terminal.wait() == 0
    assert terminal.unread_input() == b""


def answer(prompt, text, start, gap=0.1):
    keys = [Key("text", c, True, start + i * gap) for i, c in enumerate(text)]
    return [prompt.press(key) for key in [*keys, Key("enter", "\n", True, keys[-1].at + gap)]][-1]


def number(prompt, rows=24):
    return re.findall(r"(\d{3})  allow once", "\n".join(prompt.render(rows, 80, 0)))


def test_keys_count_only_after_a_pause():
    prompt = ApprovalPrompt(["write a"], now=0)
    [once] = number(prompt)
    assert answer(prompt, "the rest of a long sentence", 0.1) is None
    assert answer(prompt, once, 3.0) is None
    assert answer(prompt, once, 5.0) == "once"


def test_the_numbers_cannot_be_foreseen():
    assert len({number(ApprovalPrompt([], now=0))[0] for _ in range(50)}) > 25


def test_what_does_not_fit_on_the_screen_cannot_be_allowed():
    prompt = ApprovalPrompt(["write " + "日" * 1000], now=0)
    [once] = number(prompt, rows=50)
    assert number(prompt) == []
    assert answer(prompt, once, 1) is None
    assert answer(prompt, number(prompt, rows=50)[0], 3) == "once"
