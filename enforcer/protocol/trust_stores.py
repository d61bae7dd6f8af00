"""The system's root certificates with a run's own added, as a PEM bundle or as Java's store.

Together these are 400 KB, which every process of a run would have to parse and copy. So a plan
carries only a short recipe for each, and the monitor expands it for init.
"""

import base64
import hashlib
import os
import re
import struct
from functools import lru_cache
from pathlib import Path

# Followed by the PEM certificates to add.
BUNDLE_RECIPE = b"\0bundle\0"
JAVA_RECIPE = b"\0jks\0"

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")


def system_bundle() -> str | None:
    return next(filter(os.path.isfile, _SYSTEM_BUNDLES), None)


def completed(content: bytes) -> bytes:
    """Expands a recipe. Any other content is returned as it is."""
    if content.startswith(BUNDLE_RECIPE):
        return _roots() + b"\n" + content.removeprefix(BUNDLE_RECIPE)
    if content.startswith(JAVA_RECIPE):
        return _java_store(_java_entries(_roots()) + _java_entries(content))
    return content


def decoded(bundle: bytes) -> list[bytes]:
    return [base64.b64decode(body) for body in _CERTIFICATE.findall(bundle)]


def _roots() -> bytes:
    path = system_bundle()
    return Path(path).read_bytes() if path else b""


@lru_cache(maxsize=4)
def _java_entries(bundle: bytes) -> tuple[bytes, ...]:
    entries = []
    for der in dict.fromkeys(decoded(bundle)):
        alias = hashlib.sha256(der).hexdigest()[:32].encode()
        # Trusted certificate, its alias, date, type and length.
        head = struct.pack(">IH32sQH5sI", 2, 32, alias, 0, 5, b"X.509", len(der))
        entries.append(head + der)
    return tuple(entries)


def _java_store(entries: tuple[bytes, ...]) -> bytes:
    """JKS, which every Java reads. `cryptography` writes PKCS #12, but takes 12 ms over it."""
    unique = dict.fromkeys(entries)
    store = struct.pack(">III", 0xFEEDFEED, 2, len(unique)) + b"".join(unique)
    seal = "changeit".encode("utf-16-be") + b"Mighty Aphrodite" + store
    return store + hashlib.sha1(seal, usedforsecurity=False).digest()
