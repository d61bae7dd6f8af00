"""Who is at the other end of a control socket, and whether the daemon may act for them."""

import errno
import os
import pwd
import re
import resource
import select
import socket
import struct
from pathlib import Path
from typing import NamedTuple

from enforcer.errors import EnforcerError
from enforcer.kernel.process import pidfd_open
from enforcer.protocol.launcher import Account

_SO_PEERGROUPS = 59
_SO_PEERPIDFD = 77
# Python's getsockopt takes at most 1024 bytes, which is 256 groups.
_GROUPS_BUFFER = 1024
_STATUS = re.compile(rb"^(CapBnd|NoNewPrivs|Seccomp|Seccomp_filters):\t(.*)", re.MULTILINE)


class _Confinement(NamedTuple):
    surroundings: tuple[object, ...]
    capabilities: int  # the bounding set
    no_new_privs: int
    seccomp: tuple[int, int]  # the mode, and how many filters


def credentials(connection: socket.socket) -> tuple[int, int, int]:
    """The caller's pid, uid and gid."""
    return struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))


def identify(connection: socket.socket) -> Account:
    pid, uid, gid = credentials(connection)
    try:
        with open(_pidfd(connection, pid), "rb", buffering=0) as pidfd:
            free = _is_free(_confinement(pid)) and os.stat(f"/proc/{pid}").st_uid == uid
            limits = _limits(pid)
            # If it has exited since, what we read may belong to a new owner of its pid.
            alive = not select.select([pidfd], [], [], 0)[0]
        groups = _groups(connection)
    except OSError as error:
        raise EnforcerError(f"the daemon cannot tell who is calling: {error}") from error
    if not (free and alive):
        raise EnforcerError(
            "this caller is more confined than the daemon (namespaces, chroot, seccomp, "
            "no_new_privs or a security module), so the daemon would be a way out for it; "
            "call from an ordinary shell on the host"
        )
    return Account(uid, gid, groups, limits)


def sudo_caller(root: Account, uid: int) -> Account:
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        raise EnforcerError(f"SUDO_UID is {uid}, which is no known user") from None
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return Account(uid, entry.pw_gid, groups, root.limits)


def _pidfd(connection: socket.socket, pid: int) -> int:
    try:
        return connection.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError as error:
        if error.errno != errno.ENOPROTOOPT:
            raise
        return pidfd_open(pid)  # before Linux 6.5


def _groups(connection: socket.socket) -> tuple[int, ...]:
    try:
        raw = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _GROUPS_BUFFER)
    except OSError as error:
        if error.errno != errno.ERANGE:
            raise
        raise EnforcerError("callers in more than 256 groups are not supported") from error
    return tuple(memoryview(raw).cast("I"))


def _is_free(caller: _Confinement) -> bool:
    if caller == _confinement(os.getpid()):
        return True
    # A hardened service is tighter than the logins that it serves; those resemble process 1.
    try:
        first = _confinement(1)
    except PermissionError:
        return False
    # Whoever enters a container from outside can be less confined than its process 1.
    return (
        caller.surroundings == first.surroundings
        and caller.capabilities & first.capabilities == first.capabilities
        and caller.no_new_privs <= first.no_new_privs
        and caller.seccomp in ((0, 0), first.seccomp)
    )


def _confinement(pid: int) -> _Confinement:
    namespaces = [os.readlink(f"/proc/{pid}/ns/{kind}") for kind in ("mnt", "pid", "net", "user")]
    root = os.stat(f"/proc/{pid}/root")
    status = dict(_STATUS.findall(Path(f"/proc/{pid}/status").read_bytes()))
    return _Confinement(
        (*namespaces, root.st_dev, root.st_ino, _apparmor_profile(pid)),
        int(status[b"CapBnd"], 16),
        int(status[b"NoNewPrivs"]),
        (int(status[b"Seccomp"]), int(status[b"Seccomp_filters"])),
    )


def _apparmor_profile(pid: int) -> bytes | None:
    try:
        label = Path(f"/proc/{pid}/attr/apparmor/current").read_bytes()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EINVAL):
            raise
        return None
    return label if b"(enforce)" in label else None


def _limits(pid: int) -> dict[int, tuple[int, int]]:
    """From /proc, as prlimit on another user's process needs a capability that we may lack."""
    rows = Path(f"/proc/{pid}/limits").read_text().splitlines()[1:]
    limits = {}
    for kind, row in enumerate(rows):
        soft, hard = (
            resource.RLIM_INFINITY if word == "unlimited" else int(word)
            for word in row[26:].split()[:2]
        )
        limits[kind] = (soft, hard)
    # A core dump would hand the run's memory to a program on the host.
    return {**limits, resource.RLIMIT_CORE: (0, 0)}
