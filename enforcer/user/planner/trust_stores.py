"""The files and variables by which a sandbox's programs trust the gateway."""

import os
import shutil
import ssl
from collections.abc import Mapping
from pathlib import Path

from enforcer.errors import EnforcerError
from enforcer.paths import is_within
from enforcer.protocol.trust_stores import BUNDLE_RECIPE, JAVA_RECIPE, decoded, system_bundle
from enforcer.text import quoted
from enforcer.user.lib.planning.provenance import trusted_file

_SYSTEM_JAVA_STORES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")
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
    """Files and variables that add these certificates. Public roots stay, for opaque streams."""
    bundle = _in_etc(system_bundle()) or _OWN_BUNDLE
    files = {bundle: BUNDLE_RECIPE + added, _OWN_AUTHORITY: added}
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


def _in_etc(path: str | None) -> str | None:
    """Only there can the sandbox lay a file of ours over the host's."""
    real = os.path.realpath(path) if path else ""
    return real if is_within(real, "/etc") else None


def _java_stores(environment: Mapping[str, str]) -> set[str]:
    homes = [environment.get("JAVA_HOME")]
    if java := shutil.which("java", path=environment.get("PATH", "")):
        homes.append(str(Path(java).resolve().parent.parent))
    return {os.path.realpath(f"{home}/lib/security/cacerts") for home in homes if home}
