"""Random moves, edits and deletions, undone first in part and then in full.

UNDO_SEEDS=0:500 runs more of them.
"""

import os
import random

import pytest

from enforcer.paths import is_within, lineage, moved
from tests.files.support import differences, snapshot
from tests.undo.support import change, prepared, undo

SEEDS = range(*map(int, os.environ.get("UNDO_SEEDS", "0:1").split(":")))
TREES, STEPS = 25, 8
DIRECTORY, NEW = "directory", "new"


class Tree:
    """Writes a script, and knows where the file at each path began."""

    def __init__(self, top, chance):
        self.top, self.chance, self.script = top, chance, []
        self.now = dict.fromkeys((top, f"{top}/a", f"{top}/b", f"{top}/a/a"), DIRECTORY)
        files = [f"{directory}/{name}" for directory in self.now for name in "cd"]
        # All files have the same size and time.
        self.start = f"mkdir {' '.join(self.now)}\n"
        self.start += "".join(f"printf '%-20s\\n' {path} > {path}\n" for path in files)
        self.start += f"touch -d 2020-01-01 {' '.join(files)}\n"
        self.now |= {path: path for path in files}
        while len(self.script) < STEPS and len(self.now) > 1:
            self._step()

    def _step(self):
        pick, now = self.chance.choice, self.now
        old = pick([path for path in now if path != self.top])
        new = pick([path for path in now if now[path] == DIRECTORY]) + "/" + pick("abcde")
        is_file, verb = now[old] != DIRECTORY, pick(["mv"] * 5 + ["edit", "edit", "rm", "make"])
        is_free = new not in now or (is_file and now[new] != DIRECTORY)
        if verb == "mv" and is_free and not is_within(new, old):
            self.script.append(f"mv -T {old} {new}")
            now.pop(new, None)
            self.now = {moved(path, old, new): origin for path, origin in now.items()}
        elif verb == "edit" and is_file:
            self.script.append(pick(["echo more >>", "sed -i s/^/x/", "chmod 600"]) + " " + old)
        elif verb == "rm":
            self.script.append(f"rm -r {old}")
            self.now = {path: origin for path, origin in now.items() if not is_within(path, old)}
        elif verb == "make" and new not in now:
            now[new] = pick([DIRECTORY, NEW])
            self.script.append(f"mkdir {new}" if now[new] == DIRECTORY else f"echo new > {new}")


def _patch(user):
    shown = user.enforcer("diff", "last")
    assert shown.returncode == 0, shown.stdout
    return [line for line in shown.stdout.splitlines() if not line.startswith("#")]


@pytest.mark.parametrize("seed", SEEDS)
def test_undo_of_some_paths_and_then_of_all_ends_where_it_began(user, seed):
    chance = random.Random(seed)
    trees = [Tree(f"t{number}", chance) for number in range(TREES)]
    before = prepared(user, "".join(tree.start for tree in trees))
    first, second, third = (
        "\n".join(line for tree in trees for line in tree.script[part])
        for part in (slice(3), slice(3, 6), slice(6, None))
    )
    delegate = f"enforcer delegate --grant 'write ./' -- sh -ec '{second}'"
    change(user, "\n".join((first, delegate if seed % 2 == 0 else second, third)))
    patch, after = _patch(user), snapshot(user.project)
    changed = differences(before, after).keys()
    origins = {path: origin for tree in trees for path, origin in tree.now.items()}
    print(*("; ".join(tree.script) for tree in trees), sep="\n")

    for _ in range(2):
        choices = (sorted(p for p in changed if p.startswith(f"{tree.top}/")) for tree in trees)
        chosen = [chance.choice(paths) for paths in choices if paths]
        print(chosen)
        result = user.enforcer("undo", "last", "--yes", *chosen)
        assert result.returncode == 0, result.stdout + result.stderr
        named = {path for path in {*before, *after} if set(chosen) & set(lineage(path))}
        due = named | {origins.get(path) for path in named}
        assert due.isdisjoint(differences(before, snapshot(user.project)))

    result = undo(user)
    assert (result.returncode, differences(before, snapshot(user.project))) == (0, {}), result
    assert _patch(user) == patch
    assert undo(user).stdout == "There is nothing to undo.\n"
