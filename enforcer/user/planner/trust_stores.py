"""The files and variables by which a sandbox's programs trust the gateway."""

import hashlib
import os
import shutil
import ssl
from collections.abc import Mapping
from pathlib import Path

from cryptography import x509

from enforcer.errors import EnforcerError
from enforcer.paths import is_within
from enforcer.protocol.trust_stores import (
    BUNDLE_RECIPE,
    JAVA_RECIPE,
    NO_ROOTS,
    SYSTEM_BUNDLES,
    decoded,
    system_bundle,
)
from enforcer.text import quoted
from enforcer.user.lib.planning.provenance import trusted_file
from enforcer.user.lib.planning.trusted_roots import trusted_bundle

_SYSTEM_JAVA_STORES = (
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
)
# OpenSSL looks in `certs` and `cert.pem` below one of these, depending on who built it.
_OPENSSL_DIRECTORIES = ("/etc/ssl", "/etc/pki/tls")
# On Fedora, Arch and SUSE, GnuTLS and NSS read no bundle. They ask p11-kit, which reads these.
_ANCHOR_DIRECTORIES = (
    "/etc/pki/ca-trust/source/anchors",
    "/etc/ca-certificates/trust-source/anchors",
    "/etc/pki/trust/anchors",
)
_OWN_AUTHORITY = "/run/enforcer/ca.pem"
_OWN_BUNDLE = "/run/enforcer/ca-bundle.pem"
_OWN_JAVA_STORE = "/run/enforcer/cacerts"
# These replace a client's roots, so they name the whole bundle.
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
)
_ADDITION_VARIABLES = ("NODE_EXTRA_CA_CERTS", "DENO_CERT")
_MAX_FILE = 2 * 1024 * 1024


def for_sandbox(
    added: bytes, environment: Mapping[str, str]
) -> tuple[dict[str, bytes], dict[str, str]]:
    """Files and variables that add these certificates, of which the run's own is the last.

    Public roots stay, for opaque streams.
    """
    bundles = _places_of_bundle()
    bundle = bundles[0] if bundles else _OWN_BUNDLE
    files = dict.fromkeys([bundle, *bundles], BUNDLE_RECIPE + added) | {_OWN_AUTHORITY: added}
    files |= _for_default_lookups(added)
    variables = dict.fromkeys(_BUNDLE_VARIABLES, bundle)
    variables |= dict.fromkeys(_ADDITION_VARIABLES, _OWN_AUTHORITY)

    store = _in_etc(next(filter(os.path.isfile, _SYSTEM_JAVA_STORES), None))
    # Java announces this variable at every start, so only a Java that needs it gets it.
    if "JAVA_TOOL_OPTIONS" in environment or _java_stores(environment) - {store}:
        store = store or _OWN_JAVA_STORE
        options = environment.get("JAVA_TOOL_OPTIONS", "")
        variables["JAVA_TOOL_OPTIONS"] = f"{options} -Djavax.net.ssl.trustStore={store}".strip()
    if store:
        files[store] = JAVA_RECIPE + added
    return files, variables


def notices(added: bytes) -> list[str]:
    has_upstream_ca = len(decoded(added)) > 1
    return [] if has_upstream_ca or system_bundle() else [NO_ROOTS]


def read_upstream_ca(path: str) -> str:
    """Only the certificates, since the file may also hold a key, and they go into the sandbox."""
    try:
        with open(os.open(trusted_file(path), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            content = file.read(_MAX_FILE + 1) or b""
        if len(content) > _MAX_FILE:
            raise EnforcerError(f"--upstream-ca {quoted(path)} is longer than {_MAX_FILE} bytes")
        found = "".join(map(ssl.DER_cert_to_PEM_cert, decoded(content)))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=found)
    except (ssl.SSLError, ValueError):
        raise EnforcerError(
            f"--upstream-ca {quoted(path)} is not a file of PEM certificates; "
            "`openssl x509 -inform der` converts a binary one"
        ) from None
    except OSError as error:
        raise EnforcerError(f"--upstream-ca {quoted(path)}: {error.strerror}") from None
    return found


def _places_of_bundle() -> list[str]:
    """The system's bundle or, if that lies outside /etc, the links to it that lie inside."""
    if not (bundle := trusted_bundle()):
        return []
    if real := _in_etc(bundle.path):
        return [real]
    links = (p for p in SYSTEM_BUNDLES if os.path.exists(p) and os.path.samefile(p, bundle.path))
    places = ((_in_etc(os.path.dirname(link)), os.path.basename(link)) for link in links)
    return [f"{directory}/{name}" for directory, name in places if directory]


def _for_default_lookups(added: bytes) -> dict[str, bytes]:
    """For programs that ignore our variables, or whose caller clears them, as tox and Bazel do."""
    own = decoded(added)[-1]
    files, pem = {}, ssl.DER_cert_to_PEM_cert(own).encode()
    for top in filter(os.path.isdir, _OPENSSL_DIRECTORIES):
        if os.path.isdir(f"{top}/certs") and (hashed := _in_etc(f"{top}/certs")):
            files[f"{hashed}/{_subject_hash(own)}.0"] = pem
        elif real := _in_etc(top):
            files[f"{real}/cert.pem"] = BUNDLE_RECIPE + added
    for anchors in filter(None, map(_in_etc, filter(os.path.isdir, _ANCHOR_DIRECTORIES))):
        files[f"{anchors}/enforcer.pem"] = pem
    return files


def _subject_hash(der: bytes) -> str:
    """As `openssl x509 -hash`, for our own subject: short, and in lower case already."""
    name = x509.load_der_x509_certificate(der).subject.public_bytes()
    digest = hashlib.sha1(name[2:], usedforsecurity=False).digest()  # less the SEQUENCE's head
    return digest[3::-1].hex()


def _in_etc(path: str | None) -> str | None:
    """Only there can the sandbox lay a file of ours over the host's."""
    real = os.path.realpath(path) if path else ""
    return real if is_within(real, "/etc") else None


def _java_stores(environment: Mapping[str, str]) -> set[str]:
    homes = [environment.get("JAVA_HOME")]
    if java := shutil.which("java", path=environment.get("PATH", "")):
        homes.append(str(Path(java).resolve().parent.parent))
    return {os.path.realpath(f"{home}/lib/security/cacerts") for home in homes if home}
