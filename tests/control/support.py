"""A run whose shell the test drives a line at a time, and the user's other terminal."""

import json
import socket
import subprocess
import sys
from typing import NamedTuple

from enforcer.protocol.wire import Channel
from tests.support.people import wait_until
from tests.terminal.support import Reader

# Sends each line of its input to the run's inner socket, and prints the replies.
INQUIRER = f"""{sys.executable} -SIc '
import socket, sys
with socket.socket(socket.AF_UNIX) as s:
    s.connect("/run/enforcer/run.sock")
    replies = s.makefile()
    for line in sys.stdin:
        s.sendall(line.encode())
        print(replies.readline(), end="")'"""

CALLER = """
import _socket, sys
_socket.socket(fileno=int(sys.argv[1])).connect(sys.argv[2])
print(flush=True)
sys.stdin.read()
"""


class Done(NamedTuple):
    status: int
    output: str


class Session:
    def __init__(self, user, *grants, flags=(), **options):
        self.user = user
        self.process = user.start(
            ["bash"], *grants, flags=flags, stderr=subprocess.STDOUT, **options
        )
        self.output = Reader(self.process.stdout.fileno())
        self.do("true")
        self.socket = max(sockets_of(user), key=lambda path: path.stat().st_ctime_ns)
        self.id = self.socket.name.partition(".")[0]
        self._channel = None

    def begin(self, script):
        self.process.stdin.write(f'{{ {script}\n}} </dev/null; echo "<$?>"\n')
        self.process.stdin.flush()

    def finish(self):
        # A pattern that began with `.*?` would take quadratic time until the status comes.
        match = self.output.expect(rb"<([0-9]+)>\n")
        return Done(int(match[1]), match.string[match.pos : match.start()].decode())

    def do(self, script):
        self.begin(script)
        return self.finish()

    def ok(self, script):
        done = self.do(script)
        assert done.status == 0, done.output
        return done.output

    def inquire(self, *messages):
        lines = "\n".join(map(json.dumps, messages))
        return [
            json.loads(line) for line in self.ok(f"{INQUIRER} <<'END'\n{lines}\nEND").splitlines()
        ]

    def grant(self, selection, **options):
        return self.user.enforcer("grant", self.id, selection, **options)

    def revoke(self, *name):
        return self.user.enforcer("revoke", self.id, *name)

    def ask(self, type, **members):
        """What `ps` and `watch` send, without the cost of starting them."""
        if self._channel is None:
            self._channel = self._connect()
        self._channel.send({"type": type, **members})
        return self._channel.receive()

    def _connect(self):
        """A process of the user's connects, since a rootless run answers nobody else."""
        ours = socket.socket(socket.AF_UNIX)
        command = [sys.executable, "-SIc", CALLER, str(ours.fileno()), self.socket.name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [ours.fileno()]}
        self._caller = subprocess.Popen(
            command, **self.user.options(cwd=self.socket.parent, **pipes)
        )
        assert self._caller.stdout.readline()
        return Channel(ours)

    def give(self, selection):
        reply = self.ask("grant", selection=selection, cwd=str(self.user.project))
        assert "error" not in reply, reply
        return reply

    def questions(self):
        return self.ask("questions")["items"]

    def question(self):
        return wait_until(self.questions)[0]

    def answer(self, choice):
        question = self.question()
        assert self.ask("answer", id=question["id"], choice=choice) == {"accepted": True}
        return question

    def journal(self, *events):
        return self.user.journal(*events, run=self.id)

    def close(self):
        if self._channel:
            self._channel.close()
            self._caller.communicate()
            self._channel = None
        if self.process.poll() is None:
            self.process.stdin.close()
            try:
                self.process.wait(20)
            finally:
                self.process.kill()
        self.process.stdin.close()
        self.process.stdout.close()
        return self.process.wait()


def sockets_of(user):
    directory = user.daemon.socket.with_name(user.daemon.socket.name + ".runs")
    return [path for path in directory.glob("*") if _owner(path) == user.uid]


def _owner(path):
    try:
        return path.stat().st_uid
    except FileNotFoundError:
        return None
