"""The sandbox's /etc: the host's, with our files on top and root's secrets taken out."""

import os
import re
import socket
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from enforcer.errors import EnforcerError
from enforcer.kernel import mounts
from enforcer.protocol.addresses import RESOLVER


def overlay(top: str, generated: Mapping[str, bytes], attributes: int, *, roots: bool) -> int:
    """`top` is an empty directory that becomes the upper layer. `roots`: give it to uid 0."""
    files = {**_name_service(), **generated}
    for path, content in files.items():
        Path(_in_layer(top, path)).write_bytes(content)
    if os.geteuid() == 0:
        for path in set(_secrets("/etc")) - files.keys():
            whiteout = _in_layer(top, path)
            if not os.path.lexists(whiteout):
                os.mknod(whiteout, stat.S_IFCHR, 0)
    for directory, _, names in os.walk(top) if roots else ():
        for name in (*names, "."):
            os.lchown(os.path.join(directory, name), 0, 0)
    try:
        return mounts.fsmount("overlay", attributes, lowerdir=f"{top}:/etc")
    except OSError as error:
        raise EnforcerError(f"cannot lay out /etc ({error}); is overlayfs available?") from error


def _in_layer(top: str, path: str) -> str:
    inside = os.path.normpath(top + path.removeprefix("/etc"))
    if not inside.startswith(top + "/"):
        raise EnforcerError(f"the generated file {path!a} is not below /etc")
    os.makedirs(os.path.dirname(inside), exist_ok=True)
    return inside


def _name_service() -> dict[str, bytes]:
    # Every name but the machine's own goes to our DNS, so that a connect can be judged by name.
    hosts = f"127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 {socket.gethostname()}\n"
    switch = Path("/etc/nsswitch.conf")
    others = re.sub(rb"(?m)^\s*hosts:.*", b"", switch.read_bytes()) if switch.exists() else b""
    return {
        "/etc/hosts": hosts.encode(),
        "/etc/resolv.conf": f"nameserver {RESOLVER}\n".encode(),
        "/etc/nsswitch.conf": others + b"\nhosts: files dns\n",
    }


def _secrets(directory: str) -> Iterator[str]:
    """What uid 0 could read as its owner, though others cannot."""
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_symlink():
                continue
            if not entry.stat().st_mode & stat.S_IROTH:
                yield entry.path
            elif entry.is_dir() and os.access(entry.path, os.R_OK | os.X_OK):
                yield from _secrets(entry.path)
