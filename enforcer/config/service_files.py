"""Where `enforcer install` puts the service."""

import os
from pathlib import Path

SOCKET, SERVICE = "enforcer.socket", "enforcer.service"
FILES = {
    SOCKET: Path("/etc/systemd/system", SOCKET),
    SERVICE: Path("/etc/systemd/system", SERVICE),
    "sysusers.conf": Path("/etc/sysusers.d/enforcer.conf"),
    "tmpfiles.conf": Path("/etc/tmpfiles.d/enforcer.conf"),
}


def is_booted() -> bool:
    return os.path.isdir("/run/systemd/system")
