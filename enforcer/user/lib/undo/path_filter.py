"""Picks the steps for `undo PATH`: those for the paths, and those tied to them by renames."""

from collections import defaultdict
from collections.abc import Sequence

from enforcer.paths import is_within, lineage
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.steps import Step


def is_chosen(path: str, chosen: Sequence[str]) -> bool:
    return any(is_within(path, each) for each in chosen)


def select(history: History, steps: list[Step], chosen: Sequence[str]) -> list[Step]:
    """A path includes what is below it. Either end of a rename includes the other, so a chain of
    renames is undone whole. The directories above a path are restored too, but not their other
    contents."""
    by_path, below = {step.path: step for step in steps}, _children(history)
    other_ends, origins = defaultdict(list), defaultdict(list)
    for origin, path in _moves(history, steps):
        other_ends[origin].append(path)
        other_ends[path].append(origin)
        origins[path].append(origin)
    pending, taken, needed = list(chosen), set[str](), set[str]()
    while pending:
        if (path := pending.pop()) in taken:
            continue
        taken.add(path)
        pending += [*below[path], *other_ends[path]]
        while (step := by_path.get(path)) and step.before:
            above = by_path.get(path := path.rpartition("/")[0])
            if path in needed or not above or (above.now and above.now.is_directory):
                break
            needed.add(path)
            pending += origins[path] if above.now else []  # of the file that has to make way
    return [step for step in steps if step.path in taken or step.path in needed]


def _moves(history: History, steps: list[Step]) -> list[tuple[str, str]]:
    """Every move, as (old path, new path)."""
    return [
        *history.moved_files,
        *((each.origin, each.path) for each in history.carried_along),
        *((origin, path) for path, origin in history.moved_directories.items()),
        *((s.path, s.source.path) for s in steps if s.source and not s.source.is_stored),
    ]


def _children(history: History) -> defaultdict[str, set[str]]:
    below = defaultdict[str, set[str]](set)
    for changed in history.before:
        for path in lineage(changed):
            if path in (siblings := below[path.rpartition("/")[0] or "/"]):
                break
            siblings.add(path)
    return below
