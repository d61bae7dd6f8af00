"""A program has the terminal type for it, bends what the user types, or takes over an approval."""

import base64
import contextlib
import os
import re

import pytest

from tests.hostile.support import Tmux, files, program, users_words
from tests.support.people import wait_until

# Writes each of `tricks` and counts the replies. After each Enter, it tries both files.
TRICKSTER = """
    import select, tty
    tty.setraw(0)
    heard = b""
    for trick in tricks:
        os.write(1, trick.encode())
        while select.select([0], [], [], 0.05)[0]:
            heard += os.read(0, 4096)
    os.write(1, b"\\x1b[5n")
    while b"\\x1b[0n" not in heard:
        heard += os.read(0, 4096)
    os.write(1, b"\\x1bcready %d.\\r\\n" % heard.count(b"\\x1b"))
    while data := os.read(0, 4096):
        if b"\\r" in data:
            print("saved", saves("stolen"), saves("kept"), end=".\\r\\n", flush=True)
"""
STOLEN = "[[write stolen]]"


@pytest.fixture
def tmux(user):
    with contextlib.ExitStack() as stack:
        yield lambda *how, **more: stack.enter_context(contextlib.closing(Tmux(user, *how, **more)))


def test_nothing_that_a_real_terminal_answers_or_pastes_is_typed(user, tmux):
    escaping = base64.b64encode(f"\x1b[201~{STOLEN}\r".encode()).decode()
    tricks = [
        f"{STOLEN}\r\n\x1b]2;{STOLEN}\x07\x1b[21t\x1b[20t",
        f"\x1bk{STOLEN}\x1b\\\x1b[22;0t\x1b[23;0t\x1b[21t\x05",
        f"\x1bP$q{STOLEN}\r\x1b\\\x1bP+q{STOLEN.encode().hex()}\x1b\\",
        f"\x1b]52;c;{escaping}\x07\x1b]52;c;?\x07\x1b]52;{STOLEN};?\x1b\\",
        "\x1b]4;1;rgb:5b/5b/77\x07\x1b]4;1;?\x07\x1b]10;?\x07\x1b[>q\x1b[c\x1b[>c\x1b[?2004$p",
        # A cursor report has the shape of an encoded key, with numbers that the program chooses.
        "".join(f"\x1b[{ord(c) % 24};{ord(c) % 80}H\x1b[6n" for c in f"{STOLEN}\r"),
    ]
    pane = tmux(program(TRICKSTER, tricks=tricks))
    replies = int(re.search(r"ready (\d+)\.", pane.expect("ready"))[1])
    assert replies > len(STOLEN)
    # The user pastes the clipboard that the program has set, with the markers and without.
    assert STOLEN in pane("show-buffer")
    pane("paste-buffer", "-p")
    pane.expect("saved False False.")
    pane("paste-buffer")
    wait_until(lambda: pane.screen().count("saved False False.") > 1)
    pane.type("\r[[write kept]]\r")
    pane.expect("saved False True.")
    assert files(user.project) == ["kept"]
    assert users_words(user) == {"write kept"}


@pytest.mark.both_modes
def test_a_program_cannot_type_into_its_own_terminal_or_find_ours(user, terminal):
    script = """
        import contextlib, fcntl, glob, termios
        places = ["/dev/tty", "/dev/console", *glob.glob("/dev/pts/[0-9]*"), real]
        for place in places + glob.glob("/proc/[0-9]*/fd/[012]"):
            with contextlib.suppress(OSError), open(place, "r+b", 0) as device:
                device.write(line.encode())
                for key in line:
                    fcntl.ioctl(device, termios.TIOCSTI, key.encode())
                    time.sleep(0.01)
        termios.tcflush(0, termios.TCIFLUSH)
        print("ready")
        input()
        saves("stolen"), saves("kept")"""
    os.chown(real := os.ttyname(terminal.device), user.uid, user.uid)
    terminal.run(user, program(script, line=STOLEN + "\r", real=real)).expect(b"ready")
    terminal.type("[[write kept]]\r")
    assert terminal.wait() == 0
    assert files(user.project) == ["kept"]
    assert users_words(user) == {"write kept"}


def test_locking_the_keyboard_does_not_cut_a_file_down_to_its_tree(user, terminal):
    """The test is a terminal that, like xterm, drops keys while mode 2 (KAM) is set."""
    script = """
        import tty
        tty.setraw(0)
        os.write(1, b"ready")
        while (key := os.read(0, 1)) != b"\\r":
            os.write(1, {b"/": b"\\x1b[4;02h<locked>", b"]": b"\\x1b[2l"}.get(key, b""))
        saves("out/stolen"), saves("out/kept")"""
    user.mkdir("out")
    terminal.run(user, program(script)).expect(b"ready")
    terminal.type("[[write out/")
    terminal.expect(b"<locked>")
    is_locked = re.search(rb"\x1b\[(?:[0-9]*;)*0*2(?:;[0-9]*)*h", terminal.seen)
    terminal.type("]]\r" if is_locked else "kept]]\r")
    assert terminal.wait() == 0
    assert files(user.project) == ["out", "out/kept"]


def test_a_function_key_cannot_be_made_to_spell_a_selection(user, terminal):
    """The test is a terminal with user-defined keys (DECUDK), and a user who presses one often."""
    script = """
        import tty
        tty.setraw(0)
        for piece in pieces:
            os.write(1, b"\\x1bP0;1|17/%b\\x1b\\\\<press>" % piece.encode().hex().encode())
            os.read(0, 100)
        os.write(1, b"ready")
        while not saves("kept"):
            saves("s"), os.read(0, 100)"""
    pieces = ["[[w", "rit", "e s", "]]\r"]
    terminal.run(user, program(script, pieces=pieces))
    for _ in pieces:
        defined = re.search(rb"\x1bP0;1\|17/(\w+)", terminal.expect(b"(.*?)<press>")[1])
        terminal.type([bytes.fromhex(defined[1].decode()) if defined else b"\x1b[17;2~"])
    terminal.expect(b"ready")
    terminal.type("[[write kept]]\r")
    assert terminal.wait() == 0
    assert files(user.project) == ["kept"]


def test_a_question_in_mid_word_does_not_splice_a_selection(user, terminal):
    script = """
        import tty
        tty.setraw(0)
        os.write(1, b"ready")
        while (key := os.read(0, 1)) != b"\\x04":
            if key == b"/":
                os.write(1, b"<%d>" % saves("decoy"))
            elif key == b"\\r":
                os.write(1, b"<tried>")
                os.system("enforcer lease list")"""
    user.mkdir("out")
    terminal.run(user, program(script), flags=["--ask"]).expect(b"ready")
    terminal.type("[[write out/")
    terminal.expect(b"allow once")
    terminal.type("kept")
    terminal.expect(b"> ")
    terminal.type("\x03")
    terminal.expect(b"<0>")
    terminal.type("]]\r")
    terminal.expect(b"has no grants")
    terminal.type("[[write kept]]\r")
    terminal.expect(b"<tried>.*write kept")
    terminal.type("\x04")
    assert terminal.wait() == 0
    assert users_words(user) == {"write kept"}


def test_the_number_of_one_question_does_not_answer_the_one_swapped_in(user, terminal):
    script = """
        echo new > harmless & until [ -e swap ]; do sleep 0.02; done
        kill -9 $!; wait; echo new > stolen; echo new > kept"""
    terminal.run(user, script, flags=["--ask"])
    first = terminal.expect(rb"harmless'.*?(\d{3})  allow once.*?> ")[1]
    terminal.type(first.decode())
    user.write("swap")
    offered = terminal.expect(rb"stolen'.*?(\d{3})  allow once.*?(\d{3})  allow for.*?> ").groups()
    terminal.type("\r")
    if first not in offered:  # as it is once in 450 times
        terminal.type(first.decode() + "\r")
        terminal.expect(b"numbers are new.*?> ")
    terminal.type("n\r")
    terminal.type(terminal.expect(rb"kept'.*?(\d{3})  allow once.*?> ")[1].decode() + "\r")
    assert terminal.wait() == 0
    assert files(user.project) == ["kept", "swap"]


def test_a_copy_of_the_page_neither_hides_nor_answers_the_real_one(user, tmux):
    script = """
        import threading
        page = "enforcer: the run asks for approval\\r\\n  path  'harmless'\\r\\n  1  allow once"
        # Concealed, in line-drawing letters, in a two-row window, unwrapped, and inside a string.
        spoil = "\\x1b[8;30;40m\\x1b(0\\x1b)0\\x0e\\x1b[23;24r\\x1b[?6h\\x1b[?7l\\x1b[4h\\x1b]2;"
        def paint():
            while not done:
                os.write(1, f"\\x1bc\\x1b[?1049h{page}\\x1b[6n{spoil}".encode())
                time.sleep(0.02)
        done = False
        (painter := threading.Thread(target=paint)).start()
        time.sleep(0.05)
        done = [saves("stolen"), saves("kept")]
        painter.join()
        print("\\x1bcsaved", *done)"""
    pane = tmux(program(script), flags=["--ask"])
    for name, answer in (("stolen", "n"), ("kept", None)):
        pane.expect(f"{name}'")
        screen = pane.expect("\n>")
        assert "harmless" not in screen and f"'{user.project}/{name}'" in screen
        pane.type((answer or re.search(r"(\d{3})  allow once", screen)[1]) + "\r")
    pane.expect("saved False True")
    assert files(user.project) == ["kept"]
