"""What a view takes from the machine's own /etc and /proc. Anyone may read all of it."""

import contextlib
import os
import re
import socket
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from enforcer.paths import lineage
from enforcer.protocol.addresses import RESOLVER

_HOSTS_LINE = re.compile(rb"(?m)^\s*hosts:.*")
# SUSE's glibc reads the second if the first is missing, so ours would hide it.
_SWITCHES = (Path("/etc/nsswitch.conf"), Path("/usr/etc/nsswitch.conf"))
_KERNEL_SECRETS = ("/proc/keys", "/proc/tty/driver", "/sys/firmware")


def name_service() -> dict[str, bytes]:
    # Every name but the machine's own goes to our DNS, so that a connect can be judged by name.
    hosts = f"127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 {socket.gethostname()}\n"
    switch = next(filter(Path.exists, _SWITCHES), None)
    others = _HOSTS_LINE.sub(b"", switch.read_bytes()) if switch else b""
    return {
        "/etc/hosts": hosts.encode(),
        "/etc/resolv.conf": f"nameserver {RESOLVER}\n".encode(),
        "/etc/nsswitch.conf": others + b"\nhosts: files dns\n",
    }


def etc_around(ours: Collection[str]) -> Iterator[tuple[str, str | None]]:
    """The entries of /etc that make room for our files, each with its target if it is a link.

    In a user namespace, overlayfs refuses a directory with a mount below it, as containers have.
    """
    above = {step for path in ours for step in lineage(os.path.dirname(path))}
    for directory in sorted(above):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            for entry in os.scandir(directory):
                if entry.path not in ours and entry.path not in above:
                    yield entry.path, os.readlink(entry) if entry.is_symlink() else None


def closed_below(directory: str) -> Iterator[str]:
    """What uid 0 could read as its owner, though others cannot."""
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_symlink():
                continue
            needed = stat.S_IROTH | stat.S_IXOTH * entry.is_dir()
            if entry.stat().st_mode & needed != needed:
                yield entry.path
            elif entry.is_dir():
                yield from closed_below(entry.path)


def kernel_secrets() -> list[str]:
    """Likewise, in /proc and /sys."""
    with os.scandir("/proc") as entries:
        own = [entry for entry in entries if not entry.name.isdigit()]
    closed = [e.path for e in own if not e.stat(follow_symlinks=False).st_mode & stat.S_IROTH]
    return [*closed, *_KERNEL_SECRETS]
