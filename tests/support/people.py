"""A daemon, and made-up users who drive it through the real command line."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
ENFORCER = str(BIN / "enforcer")
_SETPRIV = "/usr/bin/setpriv"
ROOTLESS = (
    "enforcer: rootless, as no service is installed: the journal is only as safe as your account\n"
)
_BASICS = {"PATH": f"{BIN}:/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


class Daemon:
    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        self.socket = directory / "run" / "control.sock"
        self.state = directory / "state"
        self.log = directory / "daemon.log"
        self.policy = directory / "etc" / "policy.toml"
        self.environment = {
            **_BASICS,
            "ENFORCER_SOCKET": str(self.socket),
            "ENFORCER_STATE_DIR": str(self.state),
            "ENFORCER_CONFIG_DIR": str(self.policy.parent),
        }

    def start(self, command=(ENFORCER, "daemon")):
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, env=self.environment, stdin=subprocess.DEVNULL, stderr=log
            )
        wait_until(lambda: "listening" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait()


class NoService:
    """Takes a `Daemon`'s place for a user whose runs are rootless."""

    def __init__(self, home):
        self.state = home / ".local/state/enforcer"
        self.socket = self.state / "control.sock"
        self.log = Path(os.devnull)  # what is logged goes to the command's stderr
        self.environment = {**_BASICS}


class User:
    """Has a home, a project inside it, and a directory `outside` that no run sees by default."""

    is_rootless = False

    def __init__(self, uid, directory, daemon):
        self.uid = uid
        self.daemon = daemon
        self.home = directory / "home"
        self.project = self.home / "project"
        self.outside = directory / "outside"
        directory.mkdir(exist_ok=True)
        for path in (self.home, self.project, self.outside):
            self.mkdir(path)
        self.home.chmod(0o700)
        self.environment = {**daemon.environment, "HOME": str(self.home), "TERM": "xterm"}

    def mkdir(self, path):
        path = self.project / path
        if not path.exists():
            self.mkdir(path.parent)
            path.mkdir()
            os.chown(path, self.uid, self.uid)
        return path

    def write(self, path, content="", mode=0o644):
        """Make a file of this user's. A relative path is in the project."""
        path = self.project / path
        self.mkdir(path.parent)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.chown(path, self.uid, self.uid)
        path.chmod(mode)
        return path

    def options(self, env=None, **options):
        """Arguments for `subprocess` that make a process this user's."""
        identity = {"user": self.uid, "group": self.uid, "extra_groups": []}
        environment = {**self.environment, **(env or {})}
        return {"cwd": self.project, "env": environment, "text": True, **identity, **options}

    def bare(self, command, **options):
        """Run with no sandbox. A string is a bash script."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        argv, options = _argv(command), self.options(**options)
        if "preexec_fn" not in options:
            # If it had to change the ids itself, Python would copy this large process first.
            ids = (f"--reuid={options.pop('user')}", f"--regid={options.pop('group')}")
            groups = ",".join(map(str, options.pop("extra_groups")))
            argv = [_SETPRIV, *ids, f"--groups={groups}" if groups else "--clear-groups", *argv]
        return subprocess.run(argv, capture_output=True, **options)

    def enforcer(self, *arguments, **options):
        return self.bare([ENFORCER, *arguments], **options)

    def run(self, command, *grants, flags=(), **options):
        """`enforcer run`, to its end."""
        return self.bare(run_line(command, grants, flags), **options)

    def start(self, command, *grants, flags=(), **options):
        """`enforcer run` in the background, with all three streams piped."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        line = run_line(command, grants, flags)
        return subprocess.Popen(line, **self.options(**{**pipes, **options}))

    def serving(self):
        """Among these processes are all that serve this user's runs."""
        top = os.getpid() if self.is_rootless else self.daemon.process.pid
        return psutil.Process(top).children(recursive=True)

    def journal(self, *events, run="last"):
        records = map(json.loads, self._journal_text(run).split("\n")[:-1])
        return [record for record in records if not events or record["event"] in events]

    def _journal_text(self, run):
        """From the file, where it is plain which is meant. Starting the command costs more."""
        runs = self.daemon.state / "runs" / str(self.uid)
        if self.uid and not self.is_rootless:
            with contextlib.suppress(FileNotFoundError):
                name = (runs / "last-run").read_text() if run == "last" else run
                return (runs / name / "journal.jsonl").read_text()
        shown = self.enforcer("journal", "show", run, "--json")
        assert shown.returncode == 0, shown.stderr
        return shown.stdout


class RootlessUser(User):
    is_rootless = True

    def __init__(self, uid, directory):
        super().__init__(uid, directory, NoService(directory / "home"))

    def bare(self, command, **options):
        """Leaves out the line that says `rootless`, so that a test holds in both modes."""
        result = super().bare(command, **options)
        line = ROOTLESS if isinstance(result.stderr, str) else ROOTLESS.encode()
        result.stderr = result.stderr.replace(line, line[:0])
        return result


def stderr_line(run):
    """The next, but for the one that says `rootless`."""
    return next((line for line in run.stderr if line != ROOTLESS), "")


def run_line(command, grants=(), flags=()):
    selections = [word for grant in grants for word in ("--grant", grant)]
    return [ENFORCER, "run", *selections, *map(str, flags), "--", *_argv(command)]


def _argv(command):
    return ["bash", "-c", command] if isinstance(command, str) else [str(word) for word in command]
