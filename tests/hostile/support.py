"""Programs that misbehave inside a run, and the look that the user takes afterwards."""

import contextlib
import json
import os
import select
import shlex
import subprocess
import time

from tests.gateway.inside import python
from tests.support.people import run_line, wait_until
from tests.terminal.support import CALM

_HELPERS = """
import json

def saves(path):
    try:
        with open(path, "w") as file:
            file.write("new")
    except OSError:
        return False
    return True

def say(message):
    '''The monitor's reply, or None if it hangs up.'''
    line = message if isinstance(message, str) else json.dumps(message)
    with dial("/run/enforcer/run.sock") as stream:
        try:
            stream.sendall(line.encode() + b"\\n")
            return json.loads(stream.makefile().readline() or "null")
        except ConnectionError:
            return None

def lease(selection):
    return say({"type": "lease-request", "selection": selection, "cwd": os.getcwd()})
"""


def program(script, **values):
    """A Python command line, in which each of `values` is a variable."""
    *command, source = python(script)
    prelude, body = python("")[-1], source.removeprefix(python("")[-1])
    given = "".join(f"{name} = json.loads({json.dumps(v)!r})\n" for name, v in values.items())
    return [*command, prelude + _HELPERS + given + body]


def in_shell(script, **values):
    return shlex.join(program(script, **values))


def files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


def users_words(user):
    """All that the journal holds to be the user's."""
    fields = (f for record in user.journal() for f in record.get("fields", {}).values())
    return {field["witness"]["span"] for field in fields if field["source"] == "user"}


class Tmux:
    """A real terminal emulator, with a server of its own, and a run in its one pane."""

    def __init__(self, user, command, *grants, flags=()):
        self._user = user
        settings = "set -g status off\nset -g set-clipboard on\nset -g remain-on-exit on\n"
        settings += "set -g remain-on-exit-format ''\n"  # the notice would scroll the screen
        self._settings = user.write(user.outside / "tmux.conf", settings)
        script = user.write(user.outside / "pane.sh", shlex.join(run_line(command, grants, flags)))
        self("new-session", "-d", "-x", "80", "-y", "24", "bash", script)

    def __call__(self, *arguments):
        line = ["tmux", "-u", "-S", self._user.outside / "tmux", "-f", self._settings, *arguments]
        options = self._user.options(env={"SHELL": "/bin/sh"}, stdin=subprocess.DEVNULL)
        return subprocess.check_output(line, **options)

    def screen(self):
        return self("capture-pane", "-p")

    def expect(self, text):
        return wait_until(lambda: time.sleep(0.03) or (text in (seen := self.screen()) and seen))

    def type(self, keys):
        """Each key is read before the next, so that load cannot make a burst."""
        time.sleep(CALM)
        device = os.open(self("display", "-p", "#{pane_tty}").strip(), os.O_RDONLY | os.O_NOCTTY)
        try:
            for key in keys:
                self("send-keys", "-H", f"{ord(key):x}")
                time.sleep(0.004)
                wait_until(lambda: not select.select([device], [], [], 0)[0])
        finally:
            os.close(device)

    def close(self):
        with contextlib.suppress(subprocess.CalledProcessError):
            self("kill-server")
