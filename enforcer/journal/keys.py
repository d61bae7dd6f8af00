"""The machine's signing key."""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from enforcer.journal.chain import JournalError
from enforcer.journal.store import PRIVATE_KEY, PUBLIC_KEY, sync_directory
from enforcer.text import quoted

_SEED_BYTES = 32


def ensure(state_dir: str | Path) -> None:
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


def private_key(descriptor: int) -> Ed25519PrivateKey:
    """Closes the descriptor."""
    with _secret(descriptor) as seed:
        return Ed25519PrivateKey.from_private_bytes(seed)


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


@contextlib.contextmanager
def _secret(source: str | Path | int) -> Iterator[bytearray]:
    """Wiped after use, since the launcher's memory is copied into every other process."""
    seed = bytearray(_SEED_BYTES)
    try:
        with open(source, "rb", buffering=0) as file:
            if file.readinto(seed) != _SEED_BYTES:
                raise JournalError(f"the signing key, {PRIVATE_KEY}, is damaged")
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
        who, whose = ("you", "yours") if os.geteuid() else ("root", "root's")
        raise JournalError(
            f"someone other than {who} can change {quoted(str(path))}, so journals would prove "
            f"nothing; it must be {whose}, no link, and writable by nobody else"
        )
