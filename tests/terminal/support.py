"""A real pty with the test in the user's seat, and a monitor that the test plays itself."""

import fcntl
import os
import re
import select
import socket
import subprocess
import termios
import time

from enforcer.protocol.wire import LARGE, Channel
from tests.support.people import run_line

PATIENCE = 20
# Slower than a burst, and past the doubt that follows one.
KEY_GAP = 0.004
CALM = 0.06


class Reader:
    """Collects what arrives on a descriptor."""

    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.seen = b""
        self._position = 0

    def pump(self, seconds=0):
        while select.select([self.descriptor], [], [], seconds)[0]:
            self.seen += os.read(self.descriptor, 65536)
            seconds = 0
        return self.seen

    def expect(self, pattern):
        """The next match of a bytes pattern."""
        deadline = time.monotonic() + PATIENCE
        while not (match := re.compile(pattern, re.DOTALL).search(self.seen, self._position)):
            assert time.monotonic() < deadline, f"{pattern!r} never came: {self.seen[-2000:]!r}"
            self.pump(0.05)
        self._position = match.end()
        return match


class Terminal(Reader):
    def __init__(self):
        master, self.device = os.openpty()
        super().__init__(master)
        self.process = None
        self.resize(24, 80)
        self.first_modes = self.modes()

    def start(self, user, argv, env=None, **options):
        def take_terminal():
            fcntl.ioctl(self.device, termios.TIOCSCTTY, 0)

        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device)
        options = user.options(env=env, **{**streams, **options})
        self.process = subprocess.Popen(
            argv, start_new_session=True, preexec_fn=take_terminal, **options
        )
        return self

    def run(self, user, command, *grants, flags=(), **options):
        return self.start(user, run_line(command, grants, flags), **options)

    def shell(self, user):
        """An interactive bash with job control."""
        self.start(user, ["bash", "--norc", "--noprofile", "-i"], env={"PS1": "outer> "})
        self.expect(b"outer> ")
        return self

    def send(self, data):
        rest = data.encode() if isinstance(data, str) else data
        while rest:
            rest = rest[os.write(self.descriptor, rest) :]

    def type(self, keys):
        """One key at a time, each read before the next, so that load cannot make a burst."""
        time.sleep(CALM)
        for key in keys:
            self.send(key)
            self.await_read()
            time.sleep(KEY_GAP)

    def await_read(self):
        deadline = time.monotonic() + PATIENCE
        while select.select([self.device], [], [], 0)[0]:
            assert time.monotonic() < deadline, "nobody read the input"
            time.sleep(0.001)

    def unread_input(self):
        """What the user's shell would get next."""
        modes = self.modes()
        modes[3] &= ~termios.ICANON
        termios.tcsetattr(self.device, termios.TCSANOW, modes)
        return Reader(self.device).pump(0.05)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.descriptor, (rows, columns))

    def modes(self):
        return termios.tcgetattr(self.device)

    def is_raw(self):
        return not self.modes()[3] & termios.ISIG

    def wait(self):
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None:
            assert time.monotonic() < deadline, f"it never ended: {self.seen[-2000:]!r}"
            self.pump(0.01)
        self.pump()
        return self.process.returncode

    def close(self):
        os.close(self.descriptor)
        os.close(self.device)
        if self.process:
            try:
                self.process.wait(5)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()


class ScriptedMonitor:
    """Listens where the daemon would. The test sends its messages, and is the program too."""

    def __init__(self, path):
        path.parent.mkdir(exist_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        self._listener.settimeout(PATIENCE)
        path.chmod(0o666)
        self.channel = self.program = None

    def answer_the_door(self):
        self.channel = Channel(self._listener.accept()[0])
        self.channel.socket.settimeout(PATIENCE)

    def accept(self):
        self.answer_the_door()
        self.request = self.channel.receive()
        source = Channel.from_descriptor(self.channel.take_descriptor(), LARGE)
        self.launch = source.receive()
        source.close()
        return self

    def start_on_pty(self):
        master, device = os.openpty()
        modes = termios.tcgetattr(device)
        modes[:4] = 0, 0, modes[2], 0
        termios.tcsetattr(device, termios.TCSANOW, modes)
        self.program = Reader(device)
        self.channel.send({"type": "started", "run": "r", "streams": ["pty"]}, [master])
        os.close(master)

    def write(self, data):
        """As the program."""
        os.write(self.program.descriptor, data)

    def send(self, type, **fields):
        self.channel.send({"type": type, **fields})

    def rest(self, terminal):
        """End the run. Returns the messages that the test had not taken."""
        self.send("exited", status=0, summary=[])
        assert terminal.wait() == 0
        messages = self.channel.buffered()
        while self.channel.socket.recv(1, socket.MSG_PEEK):
            messages += self.channel.drain()
        return messages

    def close(self):
        self._listener.close()
        if self.channel:
            self.channel.close()
        if self.program:
            os.close(self.program.descriptor)
