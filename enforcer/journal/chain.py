"""The bytes of format 1: how a record is chained to the one before, and what a signature covers."""

import hashlib
import re
from typing import NamedTuple

from enforcer.errors import EnforcerError

FORMAT = 1
MAX_RECORD_BYTES = 1 << 20
BEFORE_FIRST = b"0" * 64
ACCEPTED = "accepted"  # the only event that can follow a run's end
GAP = "gap"  # counts records that could not be written
SIGNED_EVENTS = frozenset({"checkpoint", "finished", ACCEPTED})

_HASH = b',"hash":"'
_SEAL = re.compile(rb',"hash":"([0-9a-f]{64})"(?:,"signature":"([0-9a-f]{128})")?\}\n')


class JournalError(EnforcerError):
    """A journal cannot be written or read."""


class Sealed(NamedTuple):
    body: bytes  # the line up to its hash
    hash: bytes
    signature: bytes | None


def link(previous: bytes, body: bytes) -> bytes:
    return hashlib.sha256(previous + body).hexdigest().encode()


def seal(body: bytes, digest: bytes, signature: bytes | None = None) -> bytes:
    signed = b',"signature":"%s"' % signature if signature else b""
    return b'%s%s%s"%s}\n' % (body, _HASH, digest, signed)


def unseal(line: bytes) -> Sealed | None:
    start = line.rfind(_HASH)
    match = _SEAL.fullmatch(line, start) if start > 0 else None
    return Sealed(line[:start], match[1], match[2]) if match else None


def record_statement(digest: bytes) -> bytes:
    return b"enforcer journal 1 record " + digest


def head_statement(run: str, seq: int, digest: str) -> bytes:
    # A distinct prefix, or someone who truncated a journal could reuse a checkpoint as its head.
    return f"enforcer journal 1 head {run} {seq} {digest}".encode()
