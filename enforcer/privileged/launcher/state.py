"""The state directory and the runs' sockets. Only the last directory of a path is given away, so
nothing above it can be swapped."""

import contextlib
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Container
from pathlib import Path

from enforcer import locations
from enforcer.errors import EnforcerError
from enforcer.journal.store import HEAD, JOURNAL, LAST, PRIVATE_KEY, RUNS
from enforcer.kernel import locks
from enforcer.kernel.files import link_descriptor
from enforcer.protocol.launcher import Account
from enforcer.protocol.startup import JournalFiles
from enforcer.text import quoted

_ACL_VERSION, _NO_ID = 2, 0xFFFFFFFF
_USER_OBJ, _USER, _GROUP_OBJ, _MASK, _OTHER = 0x01, 0x02, 0x04, 0x10, 0x20


def top() -> Path:
    return Path(locations.state_directory())


def make(path: Path, mode: int = 0o700, owner: Account | None = None) -> Path:
    path.mkdir(mode, exist_ok=True)
    if owner:
        os.chown(path, owner.uid, owner.gid)
    elif (status := path.lstat()).st_uid != os.geteuid() or status.st_mode & 0o022:
        raise EnforcerError(f"{quoted(str(path))} must be the daemon's, and closed to others")
    return path


def of_user(kind: str, uid: int, mode: int = 0o700) -> Path:
    return make(make(top() / kind, mode) / str(uid), mode)


def open_key() -> int:
    """Only a journal's process reads it, so it is in the memory of no other."""
    return os.open(top() / PRIVATE_KEY, os.O_RDONLY)


def admit(user: Account, most_runs: int) -> int:
    """Returns one of the user's slots: a lock, which outlives the listener."""
    # Before the view is planned, which masks only what exists.
    os.makedirs(locations.run_sockets(), 0o755, exist_ok=True)
    make(make(top() / "users", 0o711) / str(user.uid), owner=user)
    slots = os.open(make(top() / "slots") / str(user.uid), os.O_WRONLY | os.O_CREAT, 0o600)
    if any(locks.try_lock(slots, slot, 1) for slot in range(most_runs)):
        return slots
    limit = f"as many runs as this machine allows ({most_runs})"
    raise EnforcerError(f"you already have {limit}; see `enforcer ps`")


def new_run(uid: int, writer: Account) -> JournalFiles:
    """All that is made in its directory inherits the user's right to read."""
    runs = make(make(top() / RUNS, 0o711) / str(uid))
    rights = ((_USER_OBJ, 7), (_USER, 5), (_GROUP_OBJ, 0), (_MASK, 5), (_OTHER, 0))
    entries = (
        struct.pack("<HHI", tag, may, uid if tag == _USER else _NO_ID) for tag, may in rights
    )
    acl = struct.pack("<I", _ACL_VERSION) + b"".join(entries)
    try:
        os.setxattr(runs, "system.posix_acl_default", acl)
        os.setxattr(runs, "system.posix_acl_access", acl)
    except OSError as error:
        # With no ACLs the directory stays root's alone, and readers are told why.
        if error.errno != errno.EOPNOTSUPP:
            raise
    (directory := runs / os.urandom(5).hex()).mkdir(0o750)
    return reopen_run(uid, directory.name, writer)


def reopen_run(uid: int, run: str, writer: Account) -> JournalFiles:
    directory = top() / RUNS / str(uid) / run
    if not directory.is_dir():
        raise EnforcerError(f"there is no run {run}; see `enforcer journal list`")
    for name in (".", JOURNAL, HEAD, f".{HEAD}"):  # an earlier release left them root's
        with contextlib.suppress(FileNotFoundError):
            os.lchown(directory / name, writer.uid, writer.gid)
    above = [os.open(path, os.O_RDONLY) for path in (directory, *directory.parents[:3])]
    return JournalFiles(run, str(directory), above)


def mark_last(uid: int, run: str) -> None:
    # Not a link, which log collectors follow and so ship a journal twice. Ids have one length.
    with open(
        os.open(top() / RUNS / str(uid) / LAST, os.O_WRONLY | os.O_CREAT, 0o640), "w"
    ) as last:
        last.write(run)


def make_undo_directory(user: Account, run: str) -> Path:
    return make(of_user("undo", user.uid, 0o711) / run, owner=user)


def listen(uid: int, run: str) -> tuple[Path, int]:
    """The run's control socket."""
    directory = make(Path(locations.run_sockets()), 0o755)
    for stale in directory.iterdir():
        if not os.path.exists(f"/proc/{stale.suffix[1:]}"):
            stale.unlink(missing_ok=True)
    path, listener = directory / f"{run}.{os.getpid()}", socket.socket(socket.AF_UNIX)
    with contextlib.chdir(directory):  # the whole path may be too long for a socket's address
        listener.bind(path.name)
    path.chmod(0o600)
    listener.listen()
    os.chown(path, uid, -1)
    return path, listener.detach()


def new_lock_file(kind: str, uid: int, name: str = "") -> tuple[Path, int]:
    """It stands for work that is still to be done. It is locked before it has a name, so that no
    other run takes it for abandoned."""
    directory = of_user(kind, uid)
    file = os.open(directory, os.O_TMPFILE | os.O_RDWR | os.O_APPEND, 0o600)
    fcntl.flock(file, fcntl.LOCK_EX)
    link_descriptor(file, -1, str(path := directory / (name or os.urandom(8).hex())))
    return path, file


def abandoned(uid: int, seen: Container[Path]) -> tuple[Path, int] | None:
    """The next such file whose holders were killed."""
    for path in (*of_user("unclosed", uid).iterdir(), *of_user("leftovers", uid).iterdir()):
        with contextlib.suppress(FileNotFoundError, BlockingIOError), path.open("r+b") as file:
            if path not in seen:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return path, os.dup(file.fileno())
    return None
