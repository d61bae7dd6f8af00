"""Compares a run's history with the files as they are now. It changes nothing."""

import filecmp
import os
import re
import stat
from enum import StrEnum
from typing import NamedTuple

from enforcer.undo.history import History
from enforcer.undo.store import State, state_of

_IN_GIT_DIRECTORY = re.compile(r"(.*?/\.git)(?:/|\Z)", re.DOTALL)


class Obstacle(StrEnum):
    CHANGED = "changed since the run"
    NOT_KEPT = "its old content was not kept"
    ONLY_COPY = "it is what remains of a file that cannot be restored"
    OCCUPIED = "it holds files that stay"
    REPOSITORY = "someone else has used this repository"
    UNREACHABLE = "it cannot be reached as the run left it"


class Step(NamedTuple):
    path: str
    before: State | None
    now: State | None
    source: str | None = None  # a file that has the old content
    obstacle: Obstacle | None = None

    @property
    def verb(self) -> str:
        return "remove" if self.before is None else "restore" if self.now else "recreate"

    @property
    def is_in_place(self) -> bool:
        """Whether the inode itself must go back, for the sake of the other names that it had."""
        before, now = self.before, self.now
        if not (before and now and before.is_regular and now.is_regular):
            return False
        return before.identity == now.identity and 1 < now.links <= before.links


def propose(history: History) -> list[Step]:
    """In order of path, so a directory comes before what is in it."""
    present, steps = {}, []
    for path, before in history.before.items():
        try:
            present[path] = state_of(history.host, path)
        except OSError:
            steps.append(Step(path, before, None, obstacle=Obstacle.UNREACHABLE))
    holders = {now.content: path for path, now in present.items() if now and now.is_regular}
    for path, content in history.moved.items():
        if (now := present.get(path)) and now.could_hold(content):
            holders.setdefault(content, path)
    for path, now in present.items():
        before = history.before[path]
        step = Step(path, before, now, _source(history, before, holders))
        if not _is_as_found(history, step):
            steps.append(step._replace(obstacle=_obstacle(history, step)))
    steps.sort()
    return _spare_directories(_spare_only_copies(history, _spare_repositories(history, steps)))


def is_same(one: State | None, other: State | None) -> bool:
    """Not by inode, so that a file which a later run's undo put back counts as unchanged."""
    if one is None or other is None:
        return one is other
    stamps = (one.size, one.modified) == (other.size, other.modified)
    return (one.mode, one.target) == (other.mode, other.target) and (stamps or not one.is_regular)


def _source(history: History, before: State | None, holders: dict[str, str]) -> str | None:
    if before is None or not before.is_regular:
        return None
    if (kept := history.directory / before.content).exists():
        return str(kept)
    return None if before.content in history.lost else holders.get(before.content)


def _is_as_found(history: History, step: Step) -> bool:
    if not is_same(step.before, step.now):
        return False
    if step.before and step.now and step.before.attributes != step.now.attributes:
        return False
    if step.before is None or not step.before.is_regular:
        return True
    # A run can set a file's time back, so only the content tells.
    try:
        return step.source is not None and (
            step.source == step.path or filecmp.cmp(step.source, step.path, shallow=False)
        )
    except PermissionError:
        return False


def _obstacle(history: History, step: Step) -> Obstacle | None:
    if step.path in history.after:
        if not is_same(history.after[step.path], step.now):
            return Obstacle.CHANGED
    elif step.now and os.lstat(step.path).st_ctime_ns > history.ended:
        return Obstacle.CHANGED
    return Obstacle.NOT_KEPT if step.before and step.before.is_regular and not step.source else None


def _spare_repositories(history: History, steps: list[Step]) -> list[Step]:
    """Later commits rest on the run's objects, so a git directory goes back whole or not at all."""
    spared: dict[str, str] = {}  # git directory -> the part of it that stays
    for step in steps:
        found = _IN_GIT_DIRECTORY.match(step.path)
        if found and step.obstacle and os.path.isdir(git := found[1]):
            # Even `git status` rewrites the index, which then needs only its objects.
            only_index = step.path == git + "/index" and history.before.get(git, True)
            spared[git] = spared.get(git, git + "/objects") if only_index else git
    for git in {found[1] for step in steps if (found := _IN_GIT_DIRECTORY.match(step.path))}:
        if _has_work_of_others(history, git):
            spared[git] = git

    def stays(step: Step) -> bool:
        found = _IN_GIT_DIRECTORY.match(step.path)
        part = spared.get(found[1]) if found else None
        if found is None or part is None:
            return False
        return part == found[1] or (step.before is None and step.path.startswith(part))

    return [_held(step, Obstacle.REPOSITORY) if stays(step) else step for step in steps]


def _has_work_of_others(history: History, git: str) -> bool:
    """Whether a ref or an object was written, during the run or since, and not by the run."""
    below = (
        f"{folder}/{name}"
        for part in ("refs", "logs", "objects", "worktrees")
        for folder, _, names in os.walk(f"{git}/{part}")
        for name in names
    )
    return any(
        (state := state_of(history.host, path)) is not None and state.modified > history.began
        for path in (f"{git}/packed-refs", *below)
        if path not in history.before and os.access(path, os.F_OK)
    )


def _spare_only_copies(history: History, steps: list[Step]) -> list[Step]:
    """A moved file stays at its new name if it cannot have its old one back."""
    while True:
        stranded = [
            step.before
            for step in steps
            if step.obstacle and step.before and step.before.is_regular
            if step.source is None or os.path.basename(step.source) != step.before.content
        ]
        inodes = {state.identity for state in stranded}
        contents = {state.content for state in stranded}
        spared = [
            _held(step, Obstacle.ONLY_COPY)
            if step.now
            and step.now.is_regular
            and (step.now.identity in inodes or history.moved.get(step.path) in contents)
            else step
            for step in steps
        ]
        if spared == steps:
            return steps
        steps = spared


def _spare_directories(steps: list[Step]) -> list[Step]:
    leaving: set[str] = set()
    result = []
    for step in reversed(steps):
        if step.now and step.now.is_directory and not _stays_a_directory(step):
            try:
                if any(f"{step.path}/{name}" not in leaving for name in os.listdir(step.path)):
                    step = _held(step, Obstacle.OCCUPIED)
            except OSError:
                step = _held(step, Obstacle.UNREACHABLE)
        if step.before is None and not step.obstacle:
            leaving.add(step.path)
        result.append(step)
    return result[::-1]


def _stays_a_directory(step: Step) -> bool:
    return step.before is not None and stat.S_ISDIR(step.before.mode)


def _held(step: Step, obstacle: Obstacle) -> Step:
    return step._replace(obstacle=step.obstacle or obstacle)
