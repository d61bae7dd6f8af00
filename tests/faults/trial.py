"""One run, with the user's edits and some faults between its steps.

Every write is a line with a mark of its own. A mark is owed until its own side destroys it, having
seen it: by the run's `>` over the run's line, or the user's over anything.
"""

import contextlib
import json
import os
import random
import re
import time
from pathlib import Path

from tests.faults import writer
from tests.faults.machine import name_of
from tests.files.support import PYTHON

WRITER = [PYTHON, "-I", "-S", "-c", Path(writer.__file__).read_text()]
MARK = re.compile(r"<(?:run|user)-\d+>")
HELD = ".vscode/settings.json"


class Trial:
    def __init__(self, seed, user, machine):
        self.random = random.Random(seed)
        self.user, self.machine = user, machine
        self.is_tree = self.random.random() < 0.5
        self.status = self.random.choice([0, 0, 0, 3])
        self.owed = {}  # each mark, and the path to which it was written
        self.faults, self.edited, self.story = set(), set(), []
        # The run's marks that need not have reached the host when their write returned.
        self.at_risk = set()
        self.has_finished = False
        self.has_lost_its_voice = False  # the client or the monitor was killed
        self.undo_data = user.daemon.state / "undo" / str(user.uid)
        self._slots = {}  # the path of each open descriptor; None once its name is gone
        self._detached = set()  # descriptors whose file is no longer the one at their path
        self._marks = 0
        elsewhere = [HELD, "sub/c"] if self.is_tree else ["../notes/c", user.outside / "d"]
        self.paths = [os.path.normpath(user.project / name) for name in ("a", "b", *elsewhere)]
        self.originals = dict.fromkeys(self.paths)
        for path in self.paths:
            user.mkdir(Path(path).parent)
            if self.random.random() < 0.8:
                self.originals[path] = self._line("user")
                user.write(path, self.originals[path])
                self._owe(self.originals[path], path)

    def play(self):
        """Returns the exit status, and what the user was told."""
        uses = self.random.choice(["any", "any", "3"])
        grants = ["write ./"] if self.is_tree else [f"write {p} uses={uses}" for p in self.paths]
        command = WRITER
        if self.random.random() < 0.15:
            handed = [word for grant in grants for word in ("--grant", grant)]
            command = ["enforcer", "delegate", *handed, "--", *WRITER]
        self.story.append(f"{grants}, by {command[0]}")
        with self.user.start(command, *grants, flags=["--quiet"]) as self._run:
            assert self._run.stdout.readline(), self._run.stderr.read()
            actions = [self._write, self._edit, self._strike]
            weights = [10, 3, self.random.choice([0, 1, 1, 2])]
            with contextlib.suppress(EOFError):
                for action in self.random.choices(actions, weights, k=self.random.randint(4, 24)):
                    action()
                self._send("exit", self.status)
                self.has_finished = True
            with contextlib.suppress(BrokenPipeError):
                self._run.stdin.close()
            said = self._run.stderr.read()
        self.story.append(f"exit status {self._run.returncode}: {said}")
        return self._run.returncode, said

    def _write(self, meanwhile=None):
        path, text = self.random.choice(self.paths), self._line("run")
        kinds = ["append", "append", "overwrite", "replace", "recreate", "open", "open"]
        kinds += ["write", "write", "close"] * len(self._slots) + ["delete", "move"] * self.is_tree
        kind = self.random.choice(kinds)
        if kind == "open":
            if self._step("open", path, text[:12], meanwhile=meanwhile):
                self._slots[text[:12]] = path
        elif kind == "close":
            self._slots.pop(slot := self.random.choice(list(self._slots)))
            self._step("close", slot, meanwhile=meanwhile)
        elif kind == "write":
            slot = self.random.choice(list(self._slots))
            if self._step("write", slot, text, meanwhile=meanwhile) and self._slots[slot]:
                self._owe(text, self._slots[slot])
                if "revoke" in self.faults or slot in self._detached:
                    self.at_risk.add(MARK.match(text)[0])
        elif kind == "move":
            source = self.random.choice([other for other in self.paths if other != path])
            self._give_up(path, is_unlinked=True)
            if self._step("move", path, source, meanwhile=meanwhile):
                moved = [slot for slot, at in self._slots.items() if at == source]
                self._slots |= dict.fromkeys(moved, path)
                self._detached.update(moved if path.endswith(HELD) else ())
                self.edited |= {path} if source in self.edited else set()
        else:
            if kind != "append":
                self._give_up(path, is_unlinked=kind != "overwrite")
            arguments = [] if kind == "delete" else [text]
            if self._step(kind, path, *arguments, meanwhile=meanwhile) and arguments:
                self._owe(text, path)
                # In a directory that the run does not see, a temp is a private file.
                if kind == "replace" and not path.startswith(str(self.user.project)):
                    self.at_risk.add(MARK.match(text)[0])

    def _edit(self):
        path, text = Path(self.random.choice(self.paths)), self._line("user")
        kind = self.random.choice(["append", "save", "overwrite"])
        seen = path.read_text() if path.exists() else ""
        self.edited.add(str(path))
        self.story.append(f"the user: {kind} {path.name} {text[:12]}")
        target = path.with_name("editor") if kind == "save" else path
        try:
            with target.open("a" if kind == "append" else "w") as file:
                os.chown(target, self.user.uid, self.user.uid)
                self._release(seen if kind == "overwrite" else "")
                file.write(seen + text if kind == "save" else text)
        except OSError as error:
            self.story.append(f"  {error.strerror}")
            path.with_name("editor").unlink(missing_ok=True)
            return
        self._owe(text, str(path))
        if kind == "save":
            target.rename(path)
            self._detached |= {slot for slot, at in self._slots.items() if at == str(path)}
            if self.is_tree:  # as with no sandbox, what is written to the old file is nowhere
                self._slots |= {slot: None for slot, at in self._slots.items() if at == str(path)}

    def _strike(self):
        fault = self.random.choice(["home", "home", "state", "state", "room", "revoke", "kill"])
        self.story.append(f"fault: {fault}")
        machine = self.machine
        if fault == "room":
            machine.recover()
        elif fault == "kill":
            self._write(meanwhile=self._kill)
        elif fault == "revoke":
            self.faults.add(fault)
            self.user.enforcer("revoke", "last")
        else:
            disk = machine.home_disk if fault == "home" else machine.state_disk
            self.faults.add("state" if disk is machine.state_disk else "home")
            disk.fill()

    def _kill(self):
        """In the middle of a step."""
        everyone = self.machine.processes(self._run)
        victims = self.random.sample(everyone, self.random.choice([1, 1, 2, len(everyone)]))
        self.faults.add("kill")
        names = list(map(name_of, victims))
        self.has_lost_its_voice |= everyone[0] in victims or "enforcer-mon" in names
        self.story.append(f"  killing {[everyone.index(each) for each in victims]}: {names}")
        return lambda: self.machine.kill(victims)

    def _give_up(self, path, is_unlinked):
        self._send("read", path)
        is_read, seen = self._answer()
        self._release(seen.replace("<user", "") if is_read else "")
        if is_unlinked:
            self._slots |= {slot: None for slot, at in self._slots.items() if at == path}

    def _step(self, *step, meanwhile=None):
        self.story.append("the run: " + " ".join(os.path.basename(word)[:12] for word in step))
        strike = meanwhile and meanwhile()
        self._send(*step)
        if strike:
            time.sleep(self.random.random() / 300)
            strike()
        succeeded, error = self._answer()
        self.story += [] if succeeded else [f"  {error}"]
        return succeeded

    def _send(self, *step):
        try:
            print(json.dumps(step), file=self._run.stdin, flush=True)
        except BrokenPipeError:
            raise EOFError from None

    def _answer(self):
        if not (line := self._run.stdout.readline()).endswith("\n"):
            raise EOFError
        return json.loads(line)

    def _line(self, side):
        self._marks += 1
        # A long one needs a new block, and so can meet a full disk.
        return f"<{side}-{self._marks}>".ljust(self.random.choice([12, 12, 5000]), ".") + "\n"

    def _owe(self, text, path):
        self.owed[MARK.match(text)[0]] = path

    def _release(self, text):
        for mark in MARK.findall(text):
            self.owed.pop(mark, None)
