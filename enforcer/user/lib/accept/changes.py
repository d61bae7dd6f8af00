"""Compares held files with the host's. Each is read once, so what is shown is what is applied."""

import errno
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from enforcer.kernel.files import opened, parent_of
from enforcer.user.lib.guard.content import MAX_BYTES, Content, content_of
from enforcer.user.lib.guard.waiting import HeldFile

_MAX_TOTAL_BYTES = 256 << 20


class HeldChange(NamedTuple):
    held: HeldFile
    old: Content | None
    new: Content

    @property
    def path(self) -> str:
        return self.held.path

    @property
    def is_conflict(self) -> bool:
        """Whether the host's file is no longer what the run found."""
        return (self.old.fingerprint if self.old else None) != self.held.found


class Unacceptable(NamedTuple):
    path: str
    cause: str


def compare(
    host: int, directory: Path, files: Iterable[HeldFile]
) -> Iterator[HeldChange | Unacceptable]:
    """Skips the files that the host already has. `directory` is the run's `held/`."""
    total = 0
    for held in files:
        item = str(directory / held.item)
        try:
            with opened(host, item) as node:
                new = content_of(node)
            _require_plain(new, "the run's version")
            old = _on_host(host, held.path)
            if old and old.fingerprint == new.fingerprint and _is_plain(old):
                continue
            if old:
                _require_plain(old, "what is there now")
        except OSError as error:
            yield Unacceptable(held.path, f"{cause_of(error)}; the run's version is {item}")
            continue
        total += len(new.data) + (len(old.data) if old else 0)
        if total > _MAX_TOTAL_BYTES:
            limit = f"{_MAX_TOTAL_BYTES >> 20} MiB"
            yield Unacceptable(
                held.path, f"only {limit} are taken at once; name it, or accept again"
            )
        else:
            yield HeldChange(held, old, new)


def content_at(parent: int, name: str) -> Content | None:
    try:
        with opened(parent, name) as node:
            return content_of(node)
    except FileNotFoundError:
        return None


def cause_of(error: OSError) -> str:
    if error.errno == errno.ELOOP:
        return "a directory above it is a link, and no link is followed"
    return (error.strerror or str(error)).rpartition(": ")[2]


def _on_host(host: int, path: str) -> Content | None:
    try:
        with parent_of(host, path) as (parent, name):
            return content_at(parent, name)
    except FileNotFoundError:
        return None


def _is_plain(content: Content) -> bool:
    return content.is_link or stat.S_ISREG(content.mode)


def _require_plain(content: Content, what: str) -> None:
    if not _is_plain(content):
        raise OSError(errno.EINVAL, f"{what} is neither a file nor a link")
    if not content.is_whole:
        raise OSError(errno.EFBIG, f"{what} is larger than {MAX_BYTES >> 20} MiB")
