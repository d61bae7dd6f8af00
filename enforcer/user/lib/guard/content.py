"""A snapshot of a file or a link. The bytes that were checked are the ones that may land."""

import hashlib
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from enforcer.kernel.files import reopening_path

MAX_BYTES = 16 << 20
# The bits that decide whether it runs, and whether a stranger can rewrite it.
_SIGNIFICANT_BITS = stat.S_IXUSR | stat.S_IWOTH


class Content(NamedTuple):
    mode: int  # with the file's type
    data: bytes  # a link's target, or up to one byte past MAX_BYTES

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def target(self) -> str | None:
        return os.fsdecode(self.data) if self.is_link else None

    @property
    def is_whole(self) -> bool:
        return len(self.data) <= MAX_BYTES

    @property
    def permissions(self) -> int:
        return self.mode & 0o777

    @property
    def fingerprint(self) -> str:
        bits = self.mode & _SIGNIFICANT_BITS
        if self.mode & 0o111 and not bits & stat.S_IXUSR:
            bits |= stat.S_IXGRP  # root runs it all the same
        if not self.mode & stat.S_IRUSR:
            bits |= stat.S_IROTH  # a tool that cannot read its rules may go on without them
        kind = "link" if self.is_link else f"{bits:03o}"
        return f"{kind}:{hashlib.sha256(self.data).hexdigest()}"


# Put on the host where the run has a new protected file, so that there is a name to mount on.
PLACEHOLDER = Content(stat.S_IFREG | 0o600, b"")


def link_to(target: str) -> Content:
    return Content(stat.S_IFLNK | 0o777, os.fsencode(target))


def _reader(node: int) -> int:
    return os.open(reopening_path(node), os.O_RDONLY | os.O_NONBLOCK)


def content_of(node: int, reader: Callable[[int], int] = _reader) -> Content:
    """Reads from an O_PATH descriptor. Anything but a file or a link has no data."""
    mode = os.fstat(node).st_mode
    if stat.S_ISLNK(mode):
        return link_to(os.readlink("", dir_fd=node))
    if not stat.S_ISREG(mode):
        return Content(mode, b"")
    with open(reader(node), "rb") as file:
        return Content(mode, file.read(min(os.fstat(node).st_size, MAX_BYTES) + 1))


def create(content: Content, directory: int, name: str) -> None:
    """Creates the file or link. The name must not exist."""
    if content.is_link:
        os.symlink(content.data, os.fsencode(name), dir_fd=directory)
        return
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(name, flags, 0o600, dir_fd=directory), "wb") as file:
        file.write(content.data)
        os.fchmod(file.fileno(), content.permissions)
