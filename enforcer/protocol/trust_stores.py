"""The system's root certificates with a run's own added, as a PEM bundle or as Java's store.

Together these are 400 KB, which every process of a run would have to parse and copy. So a plan
carries only a short recipe for each, and the monitor expands it for init.
"""

import base64
import contextlib
import hashlib
import os
import re
import struct
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

# Followed by the PEM certificates to add.
BUNDLE_RECIPE = b"\0bundle\0"
JAVA_RECIPE = b"\0jks\0"

SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch, Alpine, Gentoo, NixOS
    "/etc/pki/tls/certs/ca-bundle.crt",  # RHEL, and Fedora before 44
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",
    # Where Fedora's, Arch's and SUSE's links lead. Fedora 44 has none of the links.
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ca-certificates/extracted/tls-ca-bundle.pem",
    "/var/lib/ca-certificates/ca-bundle.pem",
)
NO_ROOTS = (
    "this system has no bundle of root certificates, so the gateway trusts no server; "
    "install the package ca-certificates, or pass --upstream-ca FILE"
)
# Only base64, so that a certificate that is commented out does not count.
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([\w+/=\s]+)-----END CERTIFICATE-----")


class Bundle(NamedTuple):
    path: str
    content: bytes


def system_bundle() -> Bundle | None:
    """Never OpenSSL's default, which for conda's or uv's Python is not the system's."""
    for path in filter(os.path.isfile, SYSTEM_BUNDLES):
        with contextlib.suppress(OSError):
            if _CERTIFICATE.search(content := Path(path).read_bytes()):
                return Bundle(path, content)
    return None


def read_system_roots() -> bytes:
    return bundle.content if (bundle := system_bundle()) else b""


def completed(content: bytes) -> bytes:
    """Expands a recipe. Any other content is returned as it is."""
    if content.startswith(BUNDLE_RECIPE):
        return read_system_roots() + b"\n" + content.removeprefix(BUNDLE_RECIPE)
    if content.startswith(JAVA_RECIPE):
        return _java_store(_java_entries(read_system_roots()) + _java_entries(content))
    return content


def decoded(bundle: bytes) -> list[bytes]:
    return [base64.b64decode(body) for body in _CERTIFICATE.findall(bundle)]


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
