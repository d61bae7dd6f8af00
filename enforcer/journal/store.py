"""The state directory: the signing key, and who may read which run."""

import contextlib
import errno
import fcntl
import hashlib
import os
import stat
import struct
from collections.abc import Iterator
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from enforcer.journal.chain import JournalError
from enforcer.text import quoted

PRIVATE_KEY = "journal.key"
PUBLIC_KEY = "journal.pub"
RUNS = "runs"
JOURNAL = "journal.jsonl"
HEAD = "head.json"
LAST = "last-run"

_SEED_BYTES = 32
_FLOCK = struct.Struct("hhqqi4x")
_ACL_VERSION = 2
_ACL_USER_OBJ, _ACL_USER, _ACL_GROUP_OBJ, _ACL_MASK, _ACL_OTHER = 0x01, 0x02, 0x04, 0x10, 0x20
_ACL_UNDEFINED_ID = 0xFFFFFFFF


def ensure_key(state_dir: str | Path) -> None:
    """Make the machine's key pair, unless it is there. Of several racing callers, one wins."""
    state = Path(state_dir)
    try:
        _own_directory(state.resolve(), 0o755)
        if not (state / PRIVATE_KEY).exists():
            with _secret("/dev/urandom") as seed:
                _publish(state / PRIVATE_KEY, seed, 0o600)
        _require_ours(state / PRIVATE_KEY)
        if not (state / PUBLIC_KEY).exists():
            with _secret(state / PRIVATE_KEY) as seed:
                public = Ed25519PrivateKey.from_private_bytes(seed).public_key()
            pem = public.public_bytes(
                serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
            )
            _publish(state / PUBLIC_KEY, pem, 0o644)
        _require_ours(state / PUBLIC_KEY)
    except OSError as error:
        raise JournalError(
            f"cannot set up the journal's key in {quoted(str(state))}: {error.strerror}"
        ) from error


def sign(state: Path, statement: bytes) -> bytes:
    with _secret(state / PRIVATE_KEY) as seed:
        return Ed25519PrivateKey.from_private_bytes(seed).sign(statement).hex().encode()


def public_key(path: Path) -> Ed25519PublicKey:
    try:
        with path.open("rb") as file:
            key = serialization.load_pem_public_key(file.read(4096))
    except OSError as error:
        raise JournalError(
            f"cannot read the public key {quoted(str(path))}: {error.strerror}"
        ) from error
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise JournalError(f"{quoted(str(path))} is not an Ed25519 public key like {PUBLIC_KEY}")
    return key


def fingerprint(key: Ed25519PublicKey) -> str:
    return "sha256:" + hashlib.sha256(key.public_bytes_raw()).hexdigest()


def user_directory(state: Path, uid: int) -> Path:
    """Where a user's runs go. All that is made below it inherits the user's right to read."""
    _own_directory(state / RUNS, 0o711)
    directory = state / RUNS / str(uid)
    _own_directory(directory, 0o700)
    entries = (
        (_ACL_USER_OBJ, 0o7, _ACL_UNDEFINED_ID),
        (_ACL_USER, 0o5, uid),
        (_ACL_GROUP_OBJ, 0, _ACL_UNDEFINED_ID),
        (_ACL_MASK, 0o5, _ACL_UNDEFINED_ID),
        (_ACL_OTHER, 0, _ACL_UNDEFINED_ID),
    )
    acl = struct.pack("<I", _ACL_VERSION) + b"".join(struct.pack("<HHI", *e) for e in entries)
    try:
        os.setxattr(directory, "system.posix_acl_default", acl)
        os.setxattr(directory, "system.posix_acl_access", acl)
    except OSError as error:
        # With no ACLs the directory stays root's alone, and readers are told why.
        if error.errno != errno.EOPNOTSUPP:
            raise
    return directory


def mark_running(descriptor: int) -> None:
    # Not flock, which any reader could take to make a dead run look alive.
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))


def lock_ended(descriptor: int) -> bool:
    """Keeps other writers out. It spares the first byte, so the run does not look alive."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 1, 0, 0))
    except BlockingIOError:
        return False
    return True


def is_running(descriptor: int) -> bool:
    """Whether a monitor still holds the journal that is open here."""
    probe = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 1, 0)
    return bool(
        _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, probe))[0] != fcntl.F_UNLCK
    )


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _secret(path: str | Path) -> Iterator[bytearray]:
    """Wiped after use, since this process's memory is copied into unprivileged children."""
    seed = bytearray(_SEED_BYTES)
    try:
        with open(path, "rb", buffering=0) as file:
            if file.readinto(seed) != _SEED_BYTES:
                raise JournalError(f"the signing key {quoted(str(path))} is damaged")
        yield seed
    finally:
        seed[:] = bytes(_SEED_BYTES)


def _publish(path: Path, content: bytes | bytearray, mode: int) -> None:
    """The file appears whole, and never replaces another."""
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if os.write(descriptor, content) != len(content):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.fchmod(descriptor, mode)
        os.fsync(descriptor)
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
    finally:
        os.close(descriptor)
        draft.unlink()
    sync_directory(path.parent)


def _own_directory(path: Path, mode: int) -> None:
    if not path.parent.exists():
        _own_directory(path.parent, 0o755)
    with contextlib.suppress(FileExistsError):
        path.mkdir(mode)
        path.chmod(mode)  # whatever the umask
    _require_ours(path)


def _require_ours(path: Path) -> None:
    status = path.lstat()
    shared = status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX
    if status.st_uid != os.geteuid() or shared:
        raise JournalError(
            f"someone other than root can change {quoted(str(path))}, so journals would prove "
            "nothing; it must be root's, no link, and writable by nobody else"
        )
