"""What a run adds to the write log. Each note is written before the change that it describes."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterable, Iterator
from typing import Literal

from enforcer.authority.kinds.base import escape, has_wildcard, unescape
from enforcer.authority.kinds.path import fixed_prefix
from enforcer.errors import EnforcerError
from enforcer.kernel.statx import Status, lstatx
from enforcer.paths import lineage
from enforcer.protocol.plan import Offer
from enforcer.user.lib.guard.names import is_exempt
from enforcer.user.lib.writelog.store import Writer, file_time
from enforcer.user.lib.writelog.summary import WATCHED, Note, hardlink_key

_WATCHED_ENDINGS = tuple("/" + name for name in WATCHED)
_EXACT_NOTES = 512
_MAX_DEPTH = 24
_NOTES_A_LEVEL = 64


class Grants(Writer):
    """Notes where the run may write. Every grant that is not derived from another passes here."""

    def __init__(self, project: str | None) -> None:
        super().__init__()
        self._project = project
        self._noted: set[str] = set()

    def allowing(self, offers: Iterable[Offer]) -> None:
        writes = [selection for selection, _ in offers if selection.operation == "write"]
        patterns = {each.patterns["path"] for each in writes if not each.selectors}
        if self._project and any(each.selectors for each in writes):
            patterns.add(escape(self._project) + "/")  # a selector's path lies in the project
        patterns.update(above for pattern in [*patterns] for above in _may_be_made(pattern))
        notes = []
        for pattern in patterns - self._noted:
            notes.append(Note(self.name, "writable", pattern, file_time()))
            status = lstatx(tree := fixed_prefix(pattern)) if pattern.endswith("/") else None
            if status and status.identity:
                notes.append(Note(self.name, "tree", tree, status.identity))
        if notes:
            self.write(notes, durable=True)
        self._noted |= patterns


def note_writable_until_now(patterns: Iterable[str], since: int) -> None:
    """Raises EnforcerError."""
    with contextlib.closing(Writer()) as writer:
        if notes := [Note(writer.name, "writable", pattern, since) for pattern in patterns]:
            writer.write(notes, durable=True)


def _may_be_made(pattern: str) -> Iterator[str]:
    """The directories above, which the broker makes where they are missing."""
    for above in lineage(os.path.dirname(pattern.rstrip("/"))):
        if not has_wildcard(above) and os.path.lexists(unescape(above)):
            return
        yield above


class ChangeNotes(Writer):
    """The broker's notes, of changes that leave no timestamp on the files that they affect.

    Its methods raise OSError, and then the change must not be made.
    """

    def __init__(self) -> None:
        super().__init__()
        self._started = time.time_ns()
        self._count = 0
        self._made: set[int] = set()  # new at a watched name, or linked while new; not noted
        self._whole: set[tuple[str, str]] = set()

    def removing(self, path: str) -> None:
        """A link counts too, since a watched name may have been reached through it."""
        is_watched = path.endswith(_WATCHED_ENDINGS)
        status = lstatx(path) if is_watched or not is_exempt(path) else None
        if status is None:
            return
        is_link = stat.S_ISLNK(status.mode) and self._is_older(status)
        if is_link or (is_watched and status.identity not in self._made):
            self._note("removed", path)

    def writing(self, path: str) -> None:
        """Notes a write in place to a hard-linked file, which changes it under its other names
        too."""
        status = lstatx(path)
        is_shared = status and status.links > 1 and stat.S_ISREG(status.mode)
        if status and is_shared and status.identity not in self._made:
            self._note("twins", hardlink_key(status))

    def linking(self, path: str) -> None:
        """Notes a new hard link. Removing it later would move the file's change time past this
        run."""
        if (status := lstatx(path)) is None or status.identity in self._made:
            return
        if status.identity and status.links == 1 and not self._is_older(status):
            self._made.add(status.identity)
        else:
            self._note("twins", hardlink_key(status))

    def restoring(self, backup: str) -> None:
        """Notes a backup that goes back after its run has ended, which moves its change time past
        that run. The run may have written it before."""
        try:
            status = lstatx(backup)
        except OSError:
            return  # then it cannot be restored either
        if status and stat.S_ISREG(status.mode):
            self._note("twins", hardlink_key(status))

    def moving(self, old: str, new: str) -> None:
        self.removing(old)
        status = lstatx(old)
        if status is None or not stat.S_ISDIR(status.mode):
            return
        self._note("moved", new)
        pending = [old]
        while pending:
            directory = pending.pop()
            try:
                with os.scandir(directory) as listing:
                    entries = list(listing)
                for entry in entries:
                    if entry.name in WATCHED or entry.is_symlink():
                        self.removing(entry.path)
            except OSError:  # what cannot be seen may be any of them
                self._note("removed", directory)
            else:
                pending += [each.path for each in entries if each.is_dir(follow_symlinks=False)]

    def made(self, path: str) -> None:
        status = lstatx(path) if path.endswith(_WATCHED_ENDINGS) else None
        if status and status.identity and not self._is_older(status):
            self._made.add(status.identity)
        # Where a directory has no birth time, nothing else says that it is new.
        if status and status.born is None and path.endswith("/.git"):
            self._note("moved", path)

    def _is_older(self, status: Status) -> bool:
        return (status.born or 0) < self._started

    def _note(self, kind: Literal["moved", "removed", "twins"], path: str) -> None:
        """Past a limit, a note covers a larger part of the tree, and the rest of the run."""
        if any((kind, step) in self._whole for step in (*lineage(path), "/")):
            return
        depth = max(1, _MAX_DEPTH - max(0, self._count - _EXACT_NOTES) // _NOTES_A_LEVEL)
        is_exact = self._count < _EXACT_NOTES and path.count("/") <= depth
        if kind == "twins":  # it stays open, so the note lasts to the run's end
            is_exact, path = False, path if self._count < _EXACT_NOTES else "/"
        elif not is_exact:
            path = "/".join(path.split("/")[: depth + 1])
        try:
            self.write(
                [Note(self.name, kind, path, time.time_ns() if is_exact else None)], durable=False
            )
        except EnforcerError as error:
            raise OSError(errno.EIO, str(error)) from error
        self._count += 1
        if not is_exact:
            self._whole.add((kind, path))
