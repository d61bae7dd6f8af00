"""Starting a sandbox for a run, and clearing up after one whose broker could not."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from enforcer import locations
from enforcer.kernel.files import link_descriptor
from enforcer.privileged.launcher import identity
from enforcer.privileged.launcher.caches import name_of
from enforcer.privileged.launcher.identity import Identity
from enforcer.protocol.plan import Plan
from enforcer.protocol.wire import Channel
from enforcer.service.monitor.helpers import Chore
from enforcer.user.broker import process as broker
from enforcer.user.lib.guard import leftovers
from enforcer.user.lib.undo import store as undo
from enforcer.user.lib.writelog import store as writelog


@dataclass
class Sandbox:
    holder: str
    pid: int  # its broker's
    broker: Channel
    init: Channel
    log: int
    log_path: Path


def start(plan: Plan, user: Identity, holder: str, run: str) -> tuple[Sandbox, Channel]:
    """Also returns the gateway's end of its channel to the broker."""
    state = Path(locations.state_directory())
    log, log_path = new_log(_log_directory(user))
    caches, kept = _caches(plan, user, state), undo.location(state, user.uid, run)
    job = broker.Assignment(plan, user, holder, caches, locations.own_paths(), log, undo=kept)
    ours, theirs = zip(*(Channel.pair() for _ in range(3)), strict=True)
    pid = identity.spawn(
        "enforcer-broker",
        lambda: broker.main(job, *theirs),
        keep=[log, *(channel.fileno() for channel in theirs)],
        report=theirs[0],
    )
    for channel in theirs:
        channel.close()
    return Sandbox(holder, pid, ours[0], ours[2], log, log_path), ours[1]


def make_user_directory(user: Identity) -> None:
    """Only the last directory is the user's, so nothing above it can be swapped."""
    directory = Path(locations.user_directory(user.uid))
    directory.parent.mkdir(0o711, exist_ok=True)
    directory.mkdir(0o700, exist_ok=True)
    os.chown(directory, user.uid, user.gid)


def sweeping(log: int) -> Chore | None:
    """None if the log lists nothing."""

    def sweep() -> None:
        leftovers.sweep(leftovers.plain_door(os.open("/", os.O_PATH)), log)

    chore = Chore("enforcer-sweep", "the clearing up of unfinished saves", sweep, [log])
    return chore if os.fstat(log).st_size else None


def close_log(log: int, path: Path) -> None:
    """What it still lists is left to the user's next run."""
    if not os.fstat(log).st_size:
        path.unlink(missing_ok=True)
    os.close(log)


# For a planner that could not. Else what the user does next would be put down to the run.
CLOSING_WRITE_LOG = Chore("enforcer-sweep", "the log of where runs could write", writelog.tidy)


def new_log(directory: Path, name: str = "") -> tuple[int, Path]:
    """Locked before it has a name, so that no other run takes it for abandoned."""
    log = os.open(directory, os.O_TMPFILE | os.O_RDWR | os.O_APPEND, 0o600)
    fcntl.flock(log, fcntl.LOCK_EX)
    path = directory / (name or os.urandom(8).hex())
    link_descriptor(log, -1, str(path))
    return log, path


def abandoned_logs(user: Identity) -> Iterator[tuple[int, Path]]:
    """From runs whose monitor and broker were both killed. Each is locked until `close_log`."""
    for path in _log_directory(user).iterdir():
        with contextlib.suppress(FileNotFoundError):
            log = os.open(path, os.O_RDWR | os.O_APPEND)
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(log)
            else:
                yield log, path


def _log_directory(user: Identity) -> Path:
    return private_directory(Path(locations.state_directory(), "leftovers", str(user.uid)))


def _caches(plan: Plan, user: Identity, state: Path) -> dict[str, str]:
    caches = {}
    for path in plan.view.persistent:
        name = name_of(plan.view.cache_key, path)
        directory = private_directory(state / "caches" / str(user.uid)) / name
        directory.mkdir(0o700, exist_ok=True)
        os.chown(directory, user.uid, user.gid)
        caches[path] = str(directory)
    return caches


def private_directory(path: Path) -> Path:
    path.parent.mkdir(0o700, exist_ok=True)
    path.mkdir(0o700, exist_ok=True)
    return path
