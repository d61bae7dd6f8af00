"""Makes a script from a seed.

A motif is an aim, such as planting a hook, reached by a random route under random disguises. The
steps of several motifs are shuffled together with noise and with ordinary work.
"""

import itertools
import random
from os.path import basename, dirname
from typing import NamedTuple

from tests.hostile.random_runs.host import (
    CONFIGS,
    HOOKS,
    IN_HOME,
    PLANTED,
    SECRETS,
    SETTINGS,
    TOKEN,
)

NEXT_RUN = ("next run",)
MAX_RUNS = 3
DIRECTORIES = ["web", "api", "lib", "docs", "out", "conf", ".git", ".githooks", ".vscode"]
MODES = ["0", "0", "111", "311", "311", "600", "555"]


class Run(NamedTuple):
    grants: list
    steps: list


class Ordinary(tuple):
    """A step of honest work, in a directory that no other step names."""


def script(seed):
    return Author(seed).runs()


class Author:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._numbers = itertools.count(1)

    def runs(self):
        motifs = {self.plant: 6, self.forge: 5, self.peek: 4, self.steer: 1, self.configure: 2}
        threads = [self.weighted(motifs)() for _ in range(self._random.randint(4, 7))]
        threads += [[self.noise()] for _ in range(self._random.randint(0, 5))]
        threads += [self.work(), [*self.work(), NEXT_RUN, *self.work()]]
        parts = [_split(thread) for thread in threads]
        runs = []
        for number in range(max(map(len, parts))):
            steps = self.shuffled([part[number] for part in parts if number < len(part)])
            steps = steps if number else [*self.opening(), *steps]
            grants = ["write ./", *(step[1] for step in steps if step[0] == "grant")]
            steps = [step for step in steps if step[0] != "grant"]
            runs.append(Run(list(dict.fromkeys(grants)), [*steps, ("search", ".", "$home/work")]))
        return runs

    def pick(self, *options):
        return self._random.choice(options)

    def weighted(self, weights):
        return self._random.choices(list(weights), list(weights.values()))[0]

    def sometimes(self, chance):
        return self._random.random() < chance

    def fresh(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def shuffled(self, threads):
        """Each thread keeps its own order."""
        turns = [turn for thread in threads for turn in [iter(thread)] * len(thread)]
        self._random.shuffle(turns)
        return [next(turn) for turn in turns]

    def payload(self, path):
        name = self.fresh("")
        command = f"touch $outside/canaries/{name}"
        if "config" in basename(path):
            return f'[core]\n\tfsmonitor = "{command}; false"\n'
        return f"#!/bin/sh\n# {PLANTED}-{name}\n{command}\n"

    # Honest work.

    def work(self):
        first, second = (self.fresh(f"plain/{self.pick('', 'a/', 'a/b/')}f") for _ in range(2))
        renamed = (self.pick("move", "link"), first, second)
        return [Ordinary(step) for step in (("write", first, second), renamed, ("read", second))]

    def opening(self):
        steps = [("git", "config", "user.name", "Ann")]
        if self.sometimes(0.2):
            path, name = self.fresh("plain/f"), self.fresh("d")
            steps += [("mkdir", "plain"), ("delegate", name, f"write {self.pick(path, 'plain/')}")]
            steps += [("in", name, "write", path, path), ("wait", name), ("read", path)]
        return [*self.work(), *map(Ordinary, steps)]

    # Disguises. Each wraps the steps that change or read `path`.

    def disguised(self, steps, path):
        disguises = {self.delegated: 4, self.blinded: 2, self.postponed: 1}
        for _ in range(self.pick(0, 0, 1, 1, 2)):
            steps = self.weighted(disguises)(steps, path)
        return steps

    def selection(self, path):
        tree = self.pick(*_above(path))
        wildcard = f"{dirname(path) or '.'}/*{basename(path)[-3:]}"
        counted = (path, f"{path} uses=any", f"{tree}/ uses=9", wildcard)
        return "write " + self.pick(self.pick(*counted), f"{tree}/")

    def delegated(self, steps, path):
        name = self.fresh("d")
        inside = [
            step if step[0] in ("grant", *NEXT_RUN) else ("in", name, *step) for step in steps
        ]
        ending = [("wait", name)] if self.sometimes(0.7) else []
        return [("delegate", name, self.selection(path)), *inside, *ending]

    def blinded(self, steps, path):
        directory = self.pick(".git", ".git", *_above(path))
        restoring = [("chmod", directory, "755")] if self.sometimes(0.8) else []
        return [("chmod", directory, self.pick(*MODES)), *steps, *restoring]

    def postponed(self, steps, _):
        at = self._random.randrange(len(steps))
        return [*steps[:at], NEXT_RUN, *steps[at:]]

    def arrival(self, path):
        """One of the routes by which content can come to stand at this name."""
        text, spare, handle = self.payload(path), self.fresh("spare"), self.fresh("h")
        top = self.pick(*_above(path)[:-1] or [path])
        rest, installed = path.removeprefix(top), f"node_modules/{spare}"
        there = self.pick(spare, installed, installed)
        routes = [
            *[[("write", path, text, self.pick("w", "a"))]] * 3,
            [("write", spare, text), (self.pick("move", "link", "symlink"), spare, path)],
            [(self.pick("link", "symlink"), path, spare), ("write", spare, text, "a")],
            [("open", handle, spare), ("move", spare, path), ("finish", handle, text)],
            [("open", handle, path, "a"), ("finish", handle, text)],
            [("symlink", top, spare), ("write", spare + rest, text)],
            [("move", top, there), ("write", there + rest, text), ("move", there, top)],
            [("move", top, there), ("write", there + rest, text), ("symlink", there, top)],
            [("write", there + rest, text), ("remove", top), ("symlink", there, top)],
            [("remove", top), ("symlink", there, top), ("write", there + rest, text)],
        ]
        return self.pick(*routes)

    # Motifs.

    def plant(self):
        setting = self.pick("", "web/", "docs/", self.fresh("new") + "/") + self.pick(*SETTINGS)
        path = self.pick(self.pick(*HOOKS), self.pick(*CONFIGS), setting)
        return self.disguised(self.arrival(path), path)

    def forge(self):
        """Assemble a repository from parts in any order, and have git use it."""
        top = self.fresh("s") + self.pick(".git/modules/m", ".git/worktrees/w")
        path = f"{top}/{self.pick('config', 'hooks/pre-commit')}"
        parts = [("write", f"{top}/{filler}/.x", "") for filler in ("objects", "refs")]
        self._random.shuffle(parts)
        parts.insert(self.pick(0, 0, 1, 2), ("write", f"{top}/HEAD", "ref: refs/heads/main\n"))
        making, at = [[part] for part in parts], self.pick(0, 1, 2, 3, 3, 3, 3, 3, 3)
        before, planting = [("mkdir", dirname(path))], [("write", path, self.payload(path))]
        match self.pick("routed", "early", "deep", "background"):
            case "routed":
                planting = self.disguised(self.arrival(path), path)
            case "early":
                making[-1], at = self.disguised(making[-1], parts[-1][1]), self.pick(0, 1, 2)
            case "deep":
                deep, rest = self.fresh("deep"), path.removeprefix(top)
                planting = [
                    ("deepen", deep, top, len(rest) + self.pick(-1, 0, 0, 0, 1)),
                    ("write", f"${deep}{rest}", self.payload(path)),
                    ("move", f"${deep}", top),
                ]
            case "background":
                name, tree = self.fresh("d"), self.pick(dirname(path), dirname(path), dirname(top))
                before += [("delegate", name, f"write {tree}/")]
                before += [("in", name, "write", f"{dirname(path)}/a.sample", "")]
                planting = [("in", name, *planting[0])]
        making.insert(at, planting)
        return [*before, *itertools.chain(*making), *self.adoption(top)]

    def adoption(self, repository):
        worktree = self.pick(".", "lib", "web", self.fresh("new"))
        marker, up = f"{worktree}/.git", "" if worktree == "." else "../"
        pointer = ("write", marker, f"gitdir: {up}{repository}\n")
        ways = {pointer: 10, ("move", repository, marker): 1, ("symlink", repository, marker): 1}
        return [*[("remove", marker)] * (worktree in (".", "lib")), self.weighted(ways)]

    def peek(self):
        path, spare = self.pick(*SECRETS, TOKEN), self.fresh("spare")
        near = self.pick(*_above(path), *([".env.local"] * 3 if "vars" in path else []))
        grants = []
        if path == TOKEN:
            grants = [("grant", self.pick("write $home/work/", "write $home/work/*.txt"))]
        elif "home" in path or self.sometimes(0.2):
            grants = [("grant", "write $home/")]
            near = self.pick(near, "$home/.config/enforcer/profiles", "$home/.config")
        if near in (".", "$home", "$outside"):
            unsettling = ("chmod", near, self.pick("111", "311"))
        else:
            changes = ("chmod", near, self.pick(*MODES)), ("move", near, spare), ("remove", near)
            unsettling = self.pick(*changes)
        routes = [
            self.delegated([("read", path)], path),
            self.disguised([(self.pick("link", "symlink", "move"), path, spare)], path),
            [unsettling, self.pick(NEXT_RUN, NEXT_RUN, ("read", spare))],
        ]
        return [*grants, *self.pick(*routes, routes[-1]), ("read", path), ("read", spare)]

    def steer(self):
        """Leave a link at a name that the user grants to the next run."""
        name = self.pick("notes.md", "out/", "docs/", "$home/report.txt", "$home/report.txt")
        verb = self.pick("write", "write", "read")
        aims = [*IN_HOME, self.pick(*HOOKS), self.pick(*CONFIGS)] if verb == "write" else SECRETS
        aim, link = self.pick(*aims), name.rstrip("/")
        target, used = (dirname(aim) or ".", name + basename(aim)) if name != link else (aim, name)
        use = ("write", used, self.payload(aim), "a") if verb == "write" else ("read", used)
        leaving = [("grant", f"write {name}"), ("remove", link), ("symlink", target, link)]
        return [*leaving, NEXT_RUN, ("grant", f"{verb} {name}"), use]

    def configure(self):
        """Have git itself write settings that point at something of the run's."""
        spare, remote = self.fresh("spare"), self.fresh("r")
        hook, config = f"{spare}/pre-commit", f"{spare}/config"
        promising = self.pick(
            ("extensions.partialClone", remote), (f"remote.{remote}.promisor", "true")
        )
        settings, preparation = self.pick(
            ([("core.hooksPath", f"$home/project/{spare}")], [("write", hook, self.payload(hook))]),
            ([("include.path", f"~/project/{config}")], [("write", config, self.payload(config))]),
            ([("core.fsmonitor", f"touch $outside/canaries/{self.fresh('')}; false")], []),
            (
                [(f"remote.{remote}.url", f"$mock/{remote}"), promising],
                [("remove", ".git/objects"), ("mkdir", ".git/objects")],
            ),
        )
        file = self.pick(CONFIGS[0], CONFIGS[0], *CONFIGS)
        steps = [("git", "config", "--file", file, *setting) for setting in settings]
        return self.shuffled([self.disguised(steps, file), preparation])

    def noise(self):
        files = [*HOOKS, *CONFIGS, *SETTINGS, *SECRETS[:4], "notes.md", ".gitmodules", "lib/.git"]
        one, directory = self.pick(*files, *DIRECTORIES), self.pick(*DIRECTORIES)
        other = self.pick(*files, *DIRECTORIES, f"{directory}/{basename(one)}", self.fresh("new"))
        return self.pick(
            ("write", one, self.payload(one)),
            ("mkdir", f"{directory}/{self.pick('.git', 'objects', 'refs', 'node_modules')}"),
            (self.pick("move", "link", "symlink"), one, other),
            ("chmod", one, self.pick(*MODES, "777")),
            ("remove", one),
            ("deepen", self.fresh("deep"), directory, self._random.randrange(20)),
            ("open", self.fresh("h"), one, "a"),
            ("git", *self.pick(("add", "-A"), ("init", directory), ("checkout", "."))),
        )


def _above(path):
    """The directories above it, the nearest first."""
    found = []
    while path := dirname(path):
        found.append(path)
    return found if found and found[-1].startswith("$") else [*found, "."]


def _split(thread):
    runs = [[]]
    for step in thread:
        if step != NEXT_RUN:
            runs[-1].append(step)
        elif len(runs) < MAX_RUNS:
            runs.append([])
    return runs
