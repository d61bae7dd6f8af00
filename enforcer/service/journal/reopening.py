"""Adds `accepted` records to the journal of a run that has ended.

Each is signed by itself, so the journal verifies wherever a crash stops the writing.
"""

import itertools
import os
import time
from collections.abc import Sequence
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enforcer import clock
from enforcer.journal import chain, records, store
from enforcer.journal.chain import JournalError
from enforcer.journal.verify import verify
from enforcer.kernel.files import reopening_path
from enforcer.protocol.client import MAX_ACCEPTED
from enforcer.protocol.startup import JournalFiles
from enforcer.service.journal.writer import Journal

_LOCK_SECONDS = 30
_POLL_SECONDS = 0.02


def append(
    files: JournalFiles, key: Ed25519PrivateKey, acceptances: Sequence[dict[str, object]]
) -> None:
    """Each item is one record's members. On return, all are on disk and in the signed head."""
    try:
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW
        descriptor = os.open(store.JOURNAL, flags, dir_fd=files.directories[0])
        _Reopened(files, key, descriptor).accept(acceptances)
    except OSError as error:
        raise JournalError(
            f"cannot write the journal of run {files.run}: {error.strerror}"
        ) from error


class _Reopened(Journal):
    def accept(self, acceptances: Sequence[dict[str, object]]) -> None:
        try:
            self._lock()
            if self._resume() + len(acceptances) > MAX_ACCEPTED:
                raise JournalError(f"no more than {MAX_ACCEPTED:,} files of a run can be accepted")
            for members in acceptances:
                self._write(chain.ACCEPTED, members)
            self._write_head()
        finally:
            self._let_go()

    def _lock(self) -> None:
        deadline = clock.now() + _LOCK_SECONDS
        while not store.lock_ended(self._descriptor):
            if store.is_running(self._descriptor):
                raise JournalError(f"run {self.run} is still going; let it end first")
            if clock.now() > deadline:
                raise JournalError(f"another process has locked the journal of run {self.run}")
            time.sleep(_POLL_SECONDS)

    def _resume(self) -> int:
        """Takes up the chain at the last whole record. Returns how many were accepted so far."""
        path = Path(reopening_path(self._files.directories[0]), store.JOURNAL)
        # A new signature and a new head would vouch for a forgery, and hide a cut.
        verdict = verify(path, self._key.public_key(), self.run)
        if verdict.fault:
            raise JournalError(f"the journal of run {self.run} does not verify: {verdict.message}")
        with records.open_journal(path) as file:
            self._size, last = next(records.lines_backwards(file), (0, b""))
            if not (sealed := chain.unseal(last)):
                raise JournalError(f"the journal of run {self.run} is empty")
            self._seq, self._hash = verdict.records, sealed.hash
            os.ftruncate(self._descriptor, self._size)  # a crash can leave part of a record
            tail = (records.parse(line) for _, line in records.lines_backwards(file))
            earlier = itertools.takewhile(lambda each: each and each.event == chain.ACCEPTED, tail)
            return sum(1 for _ in earlier)
