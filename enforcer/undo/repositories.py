"""Later commits rest on the run's objects, so a git directory goes back whole or not at all."""

import contextlib
import os
import re
import struct
from collections.abc import Iterator

from enforcer.undo import reach
from enforcer.undo.history import History
from enforcer.undo.sources import reading
from enforcer.undo.steps import DRAFT_PREFIX, Obstacle, Step
from enforcer.undo.store import state_of

_IN_GIT_DIRECTORY = re.compile(r"(.*?/\.git)(?:/|\Z)", re.DOTALL)
_INDEX = re.compile(r"/\.git/(?:(?:worktrees|modules)/.+/)?index\Z", re.DOTALL)
_OBJECTS = re.compile(r"/\.git/(?:modules/.+/)?objects(?:/|\Z)", re.DOTALL)
_EXTENDED, _NAME_LENGTH = 0x4000, 0xFFF


def git_directory(path: str) -> str | None:
    found = _IN_GIT_DIRECTORY.match(path) if "/.git" in path else None
    return found[1] if found else None


def is_index(path: str) -> bool:
    return path.endswith("/index") and bool(_INDEX.search(path))


def is_only_refreshed(history: History, path: str) -> bool:
    """Whether an index stages what the run left in it. Even `git status` rewrites the file."""
    if not is_index(path) or ((left := history.after.get(path)) is None and path in history.after):
        return False
    try:
        if left is None or not (history.directory / left.content).exists():
            return True  # new staged work would show in the objects, as a rule
        with reading(history.host, path) as file:
            now = file.read()
        then = (history.directory / left.content).read_bytes()
    except OSError:
        return False
    for hash_size in (20, 32):
        with contextlib.suppress(ValueError, IndexError, struct.error):
            if list(_staged(now, hash_size)) == list(_staged(then, hash_size)):
                return True
    return False


def spare(history: History, steps: list[Step], *, force: bool) -> list[Step]:
    """With `force`, only objects stay, so that no commit is lost or broken."""
    homes = [git_directory(step.path) for step in steps]
    blocked = {git for git, step in zip(homes, steps, strict=True) if step.obstacle}
    spared = {
        git
        for git in set(homes)
        if git and _is_directory(history, git)
        if git in blocked or _has_work_of_others(history, git)
    }

    def stays(step: Step) -> bool:
        return not force or (step.before is None and bool(_OBJECTS.search(step.path)))

    return [
        step.held(Obstacle.REPOSITORY) if git in spared and stays(step) else step
        for git, step in zip(homes, steps, strict=True)
    ]


def _is_directory(history: History, path: str) -> bool:
    try:
        return (state := state_of(history.host, path)) is not None and state.is_directory
    except OSError:
        return True


def _has_work_of_others(history: History, git: str) -> bool:
    """Whether a ref or an object was written, during the run or since, and not by the run."""
    try:
        paths = [f"{git}/packed-refs"]
        for part in ("refs", "logs", "objects", "worktrees"):
            if _is_directory(history, top := f"{git}/{part}"):
                paths += [path for path, is_one in reach.walk(history.host, top) if not is_one]
        return any(
            (state := state_of(history.host, path)) is not None and state.modified > history.began
            for path in paths
            if path not in history.before and not (is_index(path) or _is_draft(path))
        )
    except OSError:
        return True


def _is_draft(path: str) -> bool:
    return os.path.basename(path).startswith(DRAFT_PREFIX)


def _staged(index: bytes, hash_size: int) -> Iterator[bytes]:
    """Each entry's mode, object, flags and name, without what git knows of the file on disk.
    See gitformat-index(5)."""
    signature, version, count = struct.unpack_from(">4sII", index)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    start = 12
    for _ in range(count):
        at = start + 40 + hash_size
        (flags,) = struct.unpack_from(">H", index, at)
        at += 4 if flags & _EXTENDED else 2
        while version == 4 and index[at] & 0x80:  # how much of the last name to drop
            at += 1
        end = index.index(b"\0", at + (version == 4))
        if version < 4 and min(end - at, _NAME_LENGTH) != flags & _NAME_LENGTH:
            raise ValueError("another size of hash")
        yield index[start + 24 : start + 28] + index[start + 40 : end]
        start = end + 1 if version == 4 else start + (end - start) // 8 * 8 + 8
