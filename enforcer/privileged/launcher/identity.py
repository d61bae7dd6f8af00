"""Whose run it is, and how a forked process becomes that user for good."""

import gc
import os
import pwd
import resource
import signal
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import structlog

from enforcer.errors import EnforcerError
from enforcer.kernel import process
from enforcer.protocol.wire import Channel, ChannelClosed

CAP_SYS_CHROOT = 1 << 18  # setns asks for it too
CAP_SYS_ADMIN = 1 << 21
_SECBIT_NO_SETUID_FIXUP = 4
_SECBIT_NO_SETUID_FIXUP_LOCKED = 8


class Identity(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...]
    limits: Mapping[int, tuple[int, int]] = {}  # the caller's own rlimits


def become(user: Identity, keeping: int = 0) -> None:
    """No capability survives an exec, even for uid 0. `keeping` lasts until `capset(0)`."""
    for kind, wanted in user.limits.items():
        ceiling = resource.getrlimit(kind)[1]
        soft, hard = (_lower(limit, ceiling) for limit in wanted)
        resource.setrlimit(kind, (soft, hard))
    process.empty_bounding_set()
    process.prctl(
        process.PR_SET_SECUREBITS,
        process.SECBIT_NOROOT
        | process.SECBIT_NOROOT_LOCKED
        | _SECBIT_NO_SETUID_FIXUP
        | _SECBIT_NO_SETUID_FIXUP_LOCKED,
    )
    os.setgroups(user.groups)
    os.setresgid(user.gid, user.gid, user.gid)
    os.setresuid(user.uid, user.uid, user.uid)
    process.capset(keeping)
    process.prctl(process.PR_SET_NO_NEW_PRIVS, 1)
    # Its memory was copied from root's, and its descriptors lead to the monitor.
    process.prctl(process.PR_SET_DUMPABLE, 0)


def name_of(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return None


def allow_many_descriptors() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def spawn(
    name: str, work: Callable[[], object], keep: Collection[int], report: Channel | None = None
) -> int:
    """Fork a process that has only the descriptors in `keep`. A failure is told to `report`."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        # An inherited object must never be finalised: its descriptor's number will be reused.
        gc.freeze()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        close_all_but({*keep, report.fileno() if report else 0})
        process.prctl(process.PR_SET_NAME, name.encode())
        work()
        status = 0
    except ChannelClosed:
        pass  # whoever ended the conversation knows why
    except Exception as error:
        message = str(error)
        if not isinstance(error, EnforcerError):
            structlog.get_logger().exception("crashed", process=name)
            message = f"{name} failed: {type(error).__name__}: {error}"
        if report:
            report.send({"type": "failed", "message": message})
    finally:
        os._exit(status)


def close_all_but(keep: Collection[int]) -> None:
    """The standard three stay as well."""
    start = 3
    for descriptor in (*sorted(keep), 2**31 - 1):
        if descriptor > start:
            os.closerange(start, descriptor)
        start = max(start, descriptor + 1)


def _lower(one: int, other: int) -> int:
    finite = [limit for limit in (one, other) if limit != resource.RLIM_INFINITY]
    return min(finite, default=resource.RLIM_INFINITY)
