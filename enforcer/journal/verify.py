"""Checks a journal with nothing but the public key, in one pass and constant memory."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from enforcer.journal import chain, keys, records, store
from enforcer.journal.records import Record
from enforcer.text import printable, quoted

State = Literal["intact", "gaps", "running", "crashed", "incomplete", "foreign", "tampered"]
_MAX_HEAD_BYTES = 4096
_OPENING_BYTES = 128


class Verdict(NamedTuple):
    state: State
    message: str
    run: str
    records: int  # how many, from the first, are chained
    signed: int  # how many, from the first, a good signature covers
    fault: str | None = None  # a stable code
    seq: int | None = None  # the first record that the fault touches
    lost: int = 0  # how many the journal itself says could not be written
    rootless: bool = False  # its key is the user's own

    def as_json(self) -> dict[str, object]:
        return {k: v for k, v in self._asdict().items() if k != "rootless" or self.rootless}


class _Head(NamedTuple):
    run: str
    seq: int
    hash: str


class _Fault(Exception):
    def __init__(self, code: str, seq: int | None, message: str) -> None:
        super().__init__(message)
        self.code, self.seq = code, seq


def verify(path: Path, key: Ed25519PublicKey, run: str | None = None) -> Verdict:
    """`run` is the id under which the journal was found, if it was found by one."""
    verifier = _Verifier(path, key, run)
    with records.open_journal(path) as file:
        # Lock, head, then records: a live run can then only be ahead of its head, never behind.
        running = store.is_running(file.fileno())
        head = _read_head(
            (path.resolve() if path.is_symlink() else path).with_name(store.HEAD), key
        )
        try:
            verifier.check_all(file, head if isinstance(head, _Head) else None)
            if isinstance(head, _Fault):
                raise head
        except _Fault as fault:
            state: State = "foreign" if fault.code == "wrong-key" else "tampered"
            return verifier.verdict(state, str(fault))._replace(fault=fault.code, seq=fault.seq)
    return verifier.verdict(*_ending(verifier, running, has_head=head is not None))


class _Verifier:
    def __init__(self, path: Path, key: Ed25519PublicKey, run: str | None) -> None:
        self._path, self._key, self._run = path, key, run
        self._hash = chain.BEFORE_FIRST
        self.count = self.signed = self.lost = 0
        self.finished = self.torn = False
        self.ended: int | None = None  # the run's last record, after which only `accepted` may come
        self.has_held = False

    def verdict(self, state: State, message: str) -> Verdict:
        if self.lost:
            state = "gaps" if state == "intact" else state
            message = f"{self.lost:,} record(s) could not be written. Of the rest, {message}"
        return Verdict(state, message, self._run or "", self.count, self.signed, lost=self.lost)

    def check_all(self, file: BinaryIO, head: _Head | None) -> None:
        lines = records.lines(file)
        for line in lines:
            self._check_line(line, lines)
            if head and head.seq == self.count and head.run == self._run:
                if head.hash != self._hash.decode():
                    raise self._rewritten(self.count, "the signed head")
                self.signed = self.count
        fragment = file.read(_OPENING_BYTES)
        self.torn = bool(fragment)
        if head and self._run not in (None, head.run):
            raise _Fault("wrong-head", None, f"{store.HEAD} belongs to run {quoted(head.run)}")
        if head and head.seq > self.count:
            raise _Fault(
                "cut",
                self.count + 1,
                f"the tail was cut: record {self.count + 1} is the first one missing, and the "
                f"signed head says that there were at least {head.seq}",
            )
        if self.ended and self.torn and not _begins_acceptance(fragment, self.count + 1):
            raise self._added()

    def _check_line(self, line: bytes, rest: Iterator[bytes]) -> None:
        seq = self.count + 1
        sealed, record = chain.unseal(line), records.parse(line)
        if self.ended and not (record and record.event == chain.ACCEPTED):
            raise self._added()
        if record:
            records.require_known_format(record, self._path)
        if sealed is None or record is None:
            raise _Fault("edited", seq, f"record {seq} was edited or damaged: {_damage(line)}")
        if record.seq != seq:
            raise self._misplaced(record, sealed, rest)
        if chain.link(self._hash, sealed.body) != sealed.hash:
            also = (
                f" (or record {seq - 1} was, along with its hash)"
                if self.count > self.signed
                else ""
            )
            raise _Fault("edited", seq, f"record {seq} was edited{also}: its hash does not match")
        if seq == 1:
            self._check_first_record(record)
        if (record.event in chain.SIGNED_EVENTS) != (sealed.signature is not None):
            change = "added" if sealed.signature else "removed"
            raise _Fault("edited", seq, f"record {seq} was edited: a signature was {change}")
        if sealed.signature:
            statement = chain.record_statement(sealed.hash)
            if not _is_signed(self._key, sealed.signature.decode(), statement):
                raise self._rewritten(seq, f"the signature on record {seq}")
            self.signed = seq
        if record.event == "finished":
            self.finished, self.ended = True, seq
        elif record.event == chain.ACCEPTED:
            self.ended = self.ended or self.count
        elif record.event == chain.GAP:
            self.lost += record.lost
        self.has_held |= record.event in ("held", "set-aside")
        self.count, self._hash = seq, sealed.hash

    def _check_first_record(self, first: Record) -> None:
        ours = keys.fingerprint(self._key)
        if first.text("key") != ours:
            raise _Fault(
                "wrong-key",
                1,
                f"the journal names the key {printable(first.text('key'))}, and was checked with "
                f"{ours}: it is forged, or from another machine, whose key --key must then name",
            )
        if self._run not in (None, first.text("run")):
            raise _Fault("replaced", 1, f"this is the journal of run {quoted(first.text('run'))}")
        self._run = first.text("run")

    def _misplaced(self, record: Record, sealed: chain.Sealed, rest: Iterator[bytes]) -> _Fault:
        seq, found = self.count + 1, record.seq
        opening = b'{"seq":%d,' % seq
        if chain.link(self._hash, opening + sealed.body.partition(b",")[2]) == sealed.hash:
            return _Fault("edited", seq, f"record {seq} was edited: it is now numbered {found}")
        if found < seq:
            return _Fault("inserted", seq, f"a second record {found} was put before record {seq}")
        for distance, line in enumerate(rest, 1):
            if line.startswith(opening):
                where = f"it is on line {seq + distance}, and record {found} is in its place"
                return _Fault("reordered", seq, f"record {seq} was reordered: {where}")
        which = f"record {seq} was" if found == seq + 1 else f"records {seq} to {found - 1} were"
        return _Fault("dropped", seq, f"{which} dropped")

    def _rewritten(self, seq: int, evidence: str) -> _Fault:
        first = min(self.signed + 1, seq)
        return _Fault(
            "rewritten",
            first,
            f"{evidence} does not match: it was changed, or records {first} to {seq} were "
            "rewritten with new hashes, and then there is no telling which",
        )

    def _added(self) -> _Fault:
        message = f"something was added after record {self.ended}, which ended the run"
        return _Fault("inserted", self.count + 1, message)


def _ending(verifier: _Verifier, running: bool, *, has_head: bool) -> tuple[State, str]:
    if verifier.finished:
        whole = f"all {verifier.count} records are chained and signed, and the run finished"
        if verifier.torn:
            return "crashed", f"{whole}. Then comes part of a record of `enforcer accept`"
        if verifier.has_held and not has_head:
            whole += f". With no {store.HEAD}, later `accepted` records could be missing unseen"
        return "intact", whole
    found = f"{verifier.count} records are chained and {verifier.signed} of them are signed"
    if running:
        return "running", f"so far {found}"
    if verifier.torn:
        found += ", then comes part of another"
    doubt = f"Anything after record {verifier.signed} could have been changed or removed unseen"
    if has_head:
        return "crashed", (
            f"{found}. The run never finished, but nothing that its signed head counts is "
            f"missing, as after a crash or in a copy made during the run. {doubt}"
        )
    return "incomplete", (
        f"{found}. The run never finished and there is no {store.HEAD} beside the journal, so a "
        f"crash in the run's first moments cannot be told from a cut tail. {doubt}"
    )


def _begins_acceptance(fragment: bytes, seq: int) -> bool:
    """Whether a torn line starts an `accepted` record, as after a power cut.

    That is harmless, since a file is applied only once its record is whole.
    """
    opening = b'{"seq":%d,"time":"0000-00-00T00:00:00.000000Z","event":"accepted",' % seq
    return all(
        found == wanted or (wanted == ord("0") and found in b"0123456789")
        for found, wanted in zip(fragment, opening, strict=False)
    )


def _damage(line: bytes) -> str:
    if line.endswith(b"\r\n"):
        return "it ends in CRLF, so the file was converted; copy it again, as binary"
    if line.startswith(b"\xef\xbb\xbf"):
        return "it starts with a byte order mark, so an editor saved it; copy it again, as binary"
    if b"\0" in line:
        return "it holds zero bytes, which a power cut can also leave"
    return f"it is not a record, or is longer than {chain.MAX_RECORD_BYTES} bytes"


def _read_head(path: Path, key: Ed25519PublicKey) -> _Head | _Fault | None:
    if not path.exists():
        return None
    with records.open_journal(path) as file:
        content = file.read(_MAX_HEAD_BYTES)
    if not content:
        return None  # its name reached the disk before a power cut, and its bytes did not
    try:
        members = json.loads(content)
        head = _Head(members["run"], members["seq"], members["hash"])
        signed = _is_signed(key, members["signature"], chain.head_statement(*head))
        if signed and type(head.seq) is int and isinstance(head.run, str):
            return head
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    return _Fault("wrong-head", None, f"{store.HEAD} was edited: its signature does not match")


def _is_signed(key: Ed25519PublicKey, signature: str, statement: bytes) -> bool:
    try:
        key.verify(bytes.fromhex(signature), statement)
    except InvalidSignature:
        return False
    return True
