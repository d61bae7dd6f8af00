"""A git directory is undone whole or not at all, because later commits need the run's objects."""

import contextlib
import os
import re
import struct
from collections.abc import Container, Iterator

from enforcer.paths import is_within, lineage
from enforcer.user.lib.undo import file_access
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.sources import reading
from enforcer.user.lib.undo.steps import TEMP_PREFIX, Obstacle, Step
from enforcer.user.lib.undo.store import FileState, state_of

_IN_GIT_DIRECTORY = re.compile(r"(.*?/\.git)(?:/|\Z)", re.DOTALL)
_INDEX = re.compile(r"/\.git/(?:(?:worktrees|modules)/.+/)?index\Z", re.DOTALL)
_HISTORY = re.compile(r"/(?:objects|refs|packed-refs|reftable)(?=/|\Z)")
# These two are for what follows a git directory's own path.
_OBJECTS = re.compile(r"(?:/modules/.+)?/objects(?:/|\Z)", re.DOTALL)
_WORK = re.compile(
    r"(?:/modules/.+)?/(?:(?:objects|refs|reftable|logs|worktrees)/|packed-refs\Z)", re.DOTALL
)
_EXTENDED, _NAME_LENGTH = 0x4000, 0xFFF


def git_directory(path: str) -> str | None:
    found = _IN_GIT_DIRECTORY.match(path) if "/.git" in path else None
    return found[1] if found else None


def is_index(path: str) -> bool:
    return path.endswith("/index") and bool(_INDEX.search(path))


def is_only_refreshed(history: History, path: str) -> bool:
    """Whether an index stages what the run left in it. Even `git status` rewrites the file."""
    if git_directory(path) and os.path.basename(path).startswith("sharedindex."):
        return True  # it is named after its content, and each reader sets its time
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


def keep_whole(history: History, steps: list[Step], *, force: bool) -> list[Step]:
    """Blocks the steps in repositories that others have used. With `force`, only the removal of
    objects is blocked, so that no commit is lost or broken."""
    bare = _bare_repositories(history, steps)
    homes = {step.path: home for step in steps if (home := _repository_of(step.path, bare))}
    moves = {each.path: each.origin for each in history.carried_along} | history.moved_directories
    only_moved = {*moves, *moves.values()}
    blocked = {homes[step.path] for step in steps if step.obstacle and step.path in homes}
    used = {git for path, git in homes.items() if path not in only_moved}
    # The run may have packed or removed the others' work afterwards.
    shared = {
        git
        for origin, path in (*((path, path) for path in history.before), *history.moved_files)
        if _is_fresh(history, history.before[origin])
        if (git := _repository_of(path, bare)) and _is_work(git, path)
    }
    spared = {
        git
        for git in blocked | used
        if _is_directory(history, git)
        if git in blocked or git in shared or _has_work_of_others(history, git, moves)
    }
    # A repository that stays where the run moved it must not be partly recreated at its old path.
    for git in [] if force else spared & moves.keys():
        homes |= {step.path: git for step in steps if is_within(step.path, moves[git])}

    def checked(step: Step) -> Step:
        if (git := homes.get(step.path, "")) not in spared:
            return step
        if force and (step.before or not _OBJECTS.match(step.path, len(git))):
            return step
        return step.blocked_by(Obstacle.REPOSITORY)._replace(repository=git)

    return list(map(checked, steps))


def _bare_repositories(history: History, steps: list[Step]) -> set[str]:
    """Git directories that are not named `.git`, and whose objects or refs the run changed."""
    candidates = {
        step.path[: found.start()]
        for step in steps
        if not git_directory(step.path)
        for found in _HISTORY.finditer(step.path)
    }
    bare = set()
    for path in candidates:
        with contextlib.suppress(OSError):
            if {"HEAD", "objects", "refs"} <= file_access.listing(history.host, path).keys():
                bare.add(path)
    return bare


def _repository_of(path: str, bare: set[str]) -> str | None:
    """The outermost git directory above the path, so a submodule's goes with its parent's."""
    above = [each for each in lineage(path) if each in bare] if bare else []
    return above[-1] if above else git_directory(path)


def _is_directory(history: History, path: str) -> bool:
    try:
        return (state := state_of(history.host, path)) is not None and state.is_directory
    except OSError:
        return True


def _has_work_of_others(history: History, git: str, only_moved: Container[str]) -> bool:
    """Whether a ref or an object was written, during the run or since, and not by the run."""
    try:
        return any(
            _is_fresh(history, state_of(history.host, path))
            for path, _ in file_access.walk(history.host, git)
            if (path not in history.before or path in only_moved) and _is_work(git, path)
        )
    except OSError:
        return True


def _is_work(git: str, path: str) -> bool:
    return bool(_WORK.match(path, len(git))) and not (is_index(path) or _is_temp(path))


def _is_fresh(history: History, state: FileState | None) -> bool:
    return state is not None and state.is_regular and state.modified > history.began


def _is_temp(path: str) -> bool:
    return os.path.basename(path).startswith(TEMP_PREFIX)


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
