"""Starting a sandbox for a run, and clearing up after one whose broker could not."""

import contextlib
import fcntl
import os
import select
import signal
from dataclasses import dataclass
from pathlib import Path

from enforcer import locations
from enforcer.broker import process as broker
from enforcer.daemon import identity
from enforcer.daemon.identity import Identity
from enforcer.daemon.launch import Plan
from enforcer.guard import leftovers
from enforcer.kernel.files import link_descriptor
from enforcer.service.caches import name_of
from enforcer.undo import store as undo
from enforcer.wire import Channel
from enforcer.writelog import store as writelog

_SWEEP_SECONDS = 10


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
    logs = private_directory(state / "leftovers" / str(user.uid))
    _sweep_abandoned(logs, user)
    log, log_path = new_log(logs)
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


def clear_up(log: int, path: Path, user: Identity) -> None:
    def sweep() -> None:
        identity.become(user)
        leftovers.sweep(leftovers.plain_door(os.open("/", os.O_PATH)), log)

    if os.fstat(log).st_size:
        _await(identity.spawn("enforcer-sweep", sweep, keep=[log]))
    if not os.fstat(log).st_size:
        path.unlink(missing_ok=True)
    os.close(log)


def close_write_log(user: Identity) -> None:
    """For a gateway that could not. Else what the user does next would be put down to the run."""

    def tidy() -> None:
        identity.become(user)
        writelog.tidy()

    _await(identity.spawn("enforcer-sweep", tidy, keep=[]))


def _await(pid: int) -> None:
    """Not for ever: the user can stop the process, and its file system can hang."""
    poller, pidfd = select.poll(), os.pidfd_open(pid)
    poller.register(pidfd, select.POLLIN)
    if not poller.poll(_SWEEP_SECONDS * 1000):
        os.kill(pid, signal.SIGKILL)
    os.close(pidfd)
    os.waitpid(pid, os.WNOHANG)


def new_log(directory: Path, name: str = "") -> tuple[int, Path]:
    """Locked before it has a name, so that no other run takes it for abandoned."""
    log = os.open(directory, os.O_TMPFILE | os.O_RDWR | os.O_APPEND, 0o600)
    fcntl.flock(log, fcntl.LOCK_EX)
    path = directory / (name or os.urandom(8).hex())
    link_descriptor(log, -1, str(path))
    return log, path


def _sweep_abandoned(directory: Path, user: Identity) -> None:
    """From runs whose monitor and broker were both killed."""
    for path in directory.iterdir():
        with contextlib.suppress(FileNotFoundError):
            log = os.open(path, os.O_RDWR | os.O_APPEND)
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(log)
            else:
                clear_up(log, path, user)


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
