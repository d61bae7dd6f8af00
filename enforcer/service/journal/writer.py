"""Appends to one run's journal. The file only ever holds whole, chained records."""

import contextlib
import errno
import json
import os
import time
from collections import Counter
from typing import Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enforcer.journal import chain, events, keys, store
from enforcer.journal.chain import JournalError
from enforcer.kernel.file_calls import allocate
from enforcer.protocol.startup import JournalFiles
from enforcer.text import quoted

__all__ = ["Journal", "JournalError"]

MAX_UNSIGNED = 1000
MAX_BYTES = 1 << 30  # a run decides how many records there are, and the disk is everyone's
# Disk space is taken ahead of the records. The last of it is only for the account of what was
# lost and for the run's end, so that a disk which stays full still gets those.
_AHEAD_BYTES = 32 << 10
_ENDING_BYTES = 16 << 10

_OWN_MEMBERS = frozenset({"seq", "time", "run", "hash", "signature"})
# ASCII only, so that no hostile name reaches whoever reads the raw file.
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class Journal:
    def __init__(self, files: JournalFiles, key: Ed25519PrivateKey, descriptor: int) -> None:
        self.run = files.run
        self._files = files
        self._key = key
        self.lost = 0
        self._unadmitted: Counter[str] = Counter()  # lost events that no record tells of yet
        self._gap = ("", "")  # since when, and why
        self._allocated = 0
        signer = keys.fingerprint(key.public_key())
        self._opening = {"format": chain.FORMAT, "host": os.uname().nodename, "key": signer}
        self._seq = self._signed = self._in_head = self._size = 0
        self._hash = chain.BEFORE_FIRST
        self._directories_synced = False
        self._second, self._second_text = -1, ""
        self._unusable: str | None = None
        self._descriptor = descriptor

    @classmethod
    def create(cls, files: JournalFiles, key: Ed25519PrivateKey) -> Self:
        try:
            # Readable only once it is locked, or a reader's lock could come first.
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
            descriptor = os.open(store.JOURNAL, flags, 0o600, dir_fd=files.directories[0])
            if not store.mark_running(descriptor):
                raise OSError(errno.EAGAIN, "another process has locked it")
            os.fchmod(descriptor, 0o640)
            return cls(files, key, descriptor)
        except OSError as error:
            raise JournalError(
                f"cannot start a journal in {quoted(files.path)}: {error.strerror}"
            ) from error

    def append(self, event: str, *, durable: bool = False, **members: object) -> int:
        """Returns the record's seq. After a JournalError, the record is not in the journal."""
        if event in chain.SIGNED_EVENTS or event == chain.GAP:
            raise ValueError(f"only the journal itself writes {event}")
        if self._size > MAX_BYTES:
            raise JournalError(
                f"the journal of run {self.run} has reached its limit of {MAX_BYTES >> 20} MiB"
            )
        try:
            self._admit_gap()
            if self._seq - self._signed >= MAX_UNSIGNED:
                self._write("checkpoint", {})
            self._write(event, members, durable)
        except OSError as error:
            raise self._failure(error) from error
        return self._seq

    def lose(self, event: str, count: int, reason: str) -> None:
        """Something happened that `append` could not take. The next record will say so."""
        if not self._unadmitted:
            self._gap = self._time(), reason
        self._unadmitted[event] += count
        self.lost += count

    def checkpoint(self) -> None:
        """Sign whatever is unsigned, and put it on disk."""
        try:
            if self._size <= MAX_BYTES:
                self._admit_gap()
            if self._seq > self._signed:
                self._write("checkpoint", {})
            if self._seq > self._in_head:
                self._write_head()
        except OSError as error:
            raise self._failure(error) from error

    def close(self, **members: object) -> None:
        """Write `finished`. The run counts as ended even if that fails."""
        try:
            self._admit_gap(is_ending=True)
            self._write("finished", {**members, "lost": self.lost or None}, is_ending=True)
            os.ftruncate(self._descriptor, self._size)  # gives back the space taken ahead
            try:
                self._write_head()
            except OSError as error:
                # The records are on disk, and the last is signed. An older head does no harm.
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or self._unusable:
                    raise
        except OSError as error:
            raise self._failure(error) from error
        finally:
            self._let_go()

    def _admit_gap(self, *, is_ending: bool = False) -> None:
        if self._unadmitted:
            lost, (since, reason) = self._unadmitted, self._gap
            gap = events.Gap(
                event="gap", lost=lost.total(), events=lost, since=since, reason=reason
            )
            self._write(chain.GAP, events.members(gap), is_ending=is_ending)
            self._unadmitted = Counter()

    def _write(
        self,
        event: str,
        members: dict[str, object],
        durable: bool = False,
        *,
        is_ending: bool = False,
    ) -> None:
        if self._unusable:
            raise JournalError(f"cannot write the journal of run {self.run}: {self._unusable}")
        body = self._body(event, members)
        digest = chain.link(self._hash, body)
        signed = event in chain.SIGNED_EVENTS
        signature = self._sign(chain.record_statement(digest)) if signed else None
        line = chain.seal(body, digest, signature)
        if len(line) > chain.MAX_RECORD_BYTES:
            raise JournalError(f"a journal record is longer than {chain.MAX_RECORD_BYTES} bytes")
        if not is_ending and event != chain.ACCEPTED:
            self._make_room(self._size + len(line) + _ENDING_BYTES)
        try:
            written = os.write(self._descriptor, line)
            while written < len(line):
                written += os.write(self._descriptor, line[written:])
            if durable:
                self._sync_directories()
                self._sync()
        except OSError:
            self._take_back()
            raise
        self._seq, self._hash, self._size = self._seq + 1, digest, self._size + len(line)
        if signed:
            self._signed = self._seq

    def _make_room(self, size: int) -> None:
        if size <= self._allocated:
            return
        try:
            allocate(self._descriptor, self._size, size + _AHEAD_BYTES - self._size)
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
        self._allocated = size + _AHEAD_BYTES

    def _body(self, event: str, members: dict[str, object]) -> bytes:
        if not _OWN_MEMBERS.isdisjoint(members):
            raise ValueError(f"the journal itself fills {sorted(_OWN_MEMBERS & members.keys())}")
        record = {"seq": self._seq + 1, "time": self._time(), "event": event, "run": self.run}
        if not self._seq:
            record |= self._opening
        for name, value in members.items():
            if value is not None:
                record[name] = value
        return _encode(record)[:-1].encode()

    def _time(self) -> str:
        second, microsecond = divmod(time.time_ns() // 1000, 1_000_000)
        if second != self._second:
            self._second = second
            self._second_text = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
        return f"{self._second_text}.{microsecond:06}Z"

    def _take_back(self) -> None:
        try:
            os.ftruncate(self._descriptor, self._size)
        except OSError as error:
            self._unusable = f"a part of a record could not be taken back: {error.strerror}"
        self._allocated = 0  # truncating has freed it

    def _sync(self) -> None:
        try:
            os.fdatasync(self._descriptor)
        except OSError as error:
            # The kernel reports lost pages once. A later sync would succeed, and be a lie.
            self._unusable = f"the disk lost a write: {error.strerror}"
            raise

    def _sync_directories(self) -> None:
        if not self._directories_synced:
            for directory in self._files.directories:
                os.fsync(directory)
            self._directories_synced = True

    def _write_head(self) -> None:
        # Records first: a head that outran them in a power cut would look like tampering.
        self._sync()
        digest = self._hash.decode()
        signature = self._sign(chain.head_statement(self.run, self._seq, digest))
        head = {"run": self.run, "seq": self._seq, "hash": digest, "signature": signature.decode()}
        draft, directory = f".{store.HEAD}", self._files.directories[0]
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o640, dir_fd=directory), "w") as file:
            file.write(_encode(head) + "\n")
        os.rename(draft, store.HEAD, src_dir_fd=directory, dst_dir_fd=directory)
        self._in_head = self._seq

    def _sign(self, statement: bytes) -> bytes:
        return self._key.sign(statement).hex().encode()

    def _let_go(self) -> None:
        if self._descriptor >= 0:
            for descriptor in (self._descriptor, *self._files.directories):
                with contextlib.suppress(OSError):
                    os.close(descriptor)
            self._descriptor, self._unusable = -1, "it is closed"

    def _failure(self, error: OSError) -> JournalError:
        place = quoted(f"{self._files.path}/{error.filename or store.JOURNAL}")
        return JournalError(f"cannot write the journal: {place}: {os.strerror(error.errno or 0)}")
