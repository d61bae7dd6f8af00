"""A user's persistent directories. Their contents are hostile, so only `du` and `rm` look inside.

caches/UID/NAME         the directory, which is the user's
caches/UID/NAME.json    its note: what it is. Each run that has it holds a shared lock on this.
caches/UID/usage        about how many bytes all of them take
"""

import fcntl
import os
import subprocess
from functools import partial
from pathlib import Path

from enforcer.kernel import user_namespace
from enforcer.privileged.launcher import state
from enforcer.protocol.launcher import Account

_ENVIRONMENT = {"PATH": os.defpath}


def path_of(uid: int, name: int) -> Path:
    return state.of_user("caches", uid) / f"{name:032x}"


def take(cache: Path, user: Account) -> int:
    """Until the returned note is closed, nobody removes this cache."""
    note = _lock(cache, fcntl.LOCK_SH)
    state.make(cache, owner=user)
    return note


def look_at(uid: int, name: int) -> tuple[list[int], list[int]]:
    """When a run last took it, its note, and its directory."""
    taken = (cache := path_of(uid, name)).lstat().st_ctime_ns
    return [taken], [_lock(cache, fcntl.LOCK_UN), os.open(cache, os.O_PATH)]


def discard(cache: Path) -> bool:
    """False if a run has it."""
    try:
        note = _lock(cache, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    with open(note):
        try:
            thrown = throw_away(cache)
        finally:
            # Last, since a run can take the name as soon as it can make a new note.
            cache.with_suffix(".json").unlink()
    remove(thrown)
    return True


def open_usage(uid: int) -> int:
    return os.open(state.of_user("caches", uid) / "usage", os.O_RDWR | os.O_CREAT, 0o600)


def measure(uid: int) -> int:
    """A pipe with each cache's KiB and name, then the total. du follows no link."""
    reading, writing = os.pipe()
    command = ["du", "-d", "1", "-x", "-k"]  # BusyBox has no long options
    directory, quiet = state.of_user("caches", uid), subprocess.DEVNULL  # files vanish meanwhile
    # Rootless, du too must get into a directory that a run has closed.
    enter = partial(user_namespace.enter, as_root=True) if os.geteuid() else None
    with open(writing) as output:
        subprocess.Popen(
            command, cwd=directory, env=_ENVIRONMENT, stdout=output, stderr=quiet, preexec_fn=enter
        )
    return reading


def throw_away(tree: Path) -> Path:
    """It goes whole and at once, so that nobody finds half."""
    return tree.rename(state.make(state.top() / "trash") / os.urandom(8).hex())


def remove(thrown: Path) -> None:
    """rm follows no link, and copes with any depth."""
    if os.geteuid() != 0:
        subprocess.run(["chmod", "-Rf", "u+rwX", thrown], env=_ENVIRONMENT)
    if subprocess.run(["rm", "-rf", "--one-file-system", thrown], env=_ENVIRONMENT).returncode:
        raise OSError(0, f"rm could not remove {thrown}")


def _lock(cache: Path, how: int) -> int:
    while True:
        with open(os.open(cache.with_suffix(".json"), os.O_RDWR | os.O_CREAT, 0o600)) as note:
            fcntl.flock(note, how)
            if os.fstat(note.fileno()).st_nlink:  # or the cache was discarded meanwhile
                return os.dup(note.fileno())
