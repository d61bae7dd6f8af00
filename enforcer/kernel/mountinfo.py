"""The mounts that a process sees. Reading them touches none of their file systems.

psutil lists only its own process's mounts, and without their ids.
"""

import os
import re
from typing import NamedTuple

_ESCAPE = re.compile(rb"\\([0-7]{3})")
_REMOTE = (b"fuse", b"virtiofs", b"nfs", b"cifs", b"smb", b"9p", b"ceph", b"afs", b"lustre")


class Mount(NamedTuple):
    id: int
    root: str  # what is mounted, by its path in its own file system
    path: str
    is_read_only: bool
    kind: bytes

    @property
    def is_remote(self) -> bool:
        return self.kind.startswith(_REMOTE)


def mounts_of(process: str) -> list[Mount]:
    """`process` is its directory in /proc."""
    with open(f"{process}/mountinfo", "rb") as file:
        rows = [line.split(b" ") for line in file]
    return [
        Mount(
            int(row[0]),
            _unescaped(row[3]),
            _unescaped(row[4]),
            row[5].startswith(b"ro"),
            row[row.index(b"-") + 1],
        )
        for row in rows
    ]


def _unescaped(field: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda code: bytes([int(code[1], 8)]), field))
