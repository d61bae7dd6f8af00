"""The files by which Chromium and Firefox trust the gateway. Neither reads the system's bundle."""

import base64
import contextlib
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Sequence
from typing import Any

from cryptography import x509

from enforcer.config.files import read_start
from enforcer.protocol.plan import Plan
from enforcer.protocol.trust_stores import decoded
from enforcer.protocol.view_paths import shows, within_any

try:
    import sqlite3

    _HAS_SQLITE = hasattr(sqlite3.Connection, "serialize")
except ImportError:  # a Python that was built without it
    _HAS_SQLITE = False

_CHROMIUMS = ("chromium", "chromium-browser", "google-chrome")
_CHROMIUM_POLICIES = ("/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing")
_FIREFOXES = ("firefox", "firefox-esr")
_FIREFOX_POLICY = "/etc/firefox/policies/policies.json"
_MAX_FILE = 4 * 1024 * 1024

# NSS keeps a column for each PKCS #11 attribute. Older versions fail on one that is missing.
_COLUMNS = """
    0 1 2 3 10 11 12 80 81 82 83 84 85 86 87 88 89 8a 8b 90 100 101 102 103 104 105 106 107 108 109
    10a 10b 10c 110 111 120 121 122 123 124 125 126 127 128 129 130 131 132 133 134 160 161 162 163
    164 165 166 170 180 181 200 201 202 210 300 301 302 400 401 402 403 404 405 406 480 481 482 500
    501 502 503 40000211 40000212 80000001 ce534351 ce534352 ce534353 ce534354 ce534355 ce534356
    ce534357 ce534358 ce534364 ce534365 ce534366 ce534367 ce534368 ce534369 ce534373 ce534374
    ce536351 ce536352 ce536353 ce536354 ce536355 ce536356 ce536357 ce536358 ce536359 ce53635a
    ce53635b ce53635c ce53635d ce53635e ce53635f ce536360 ce5363b4 ce5363b5 d5a0db00
""".split()  # noqa: SIM905
_CLASS, _TOKEN, _PRIVATE, _LABEL, _VALUE = "a0", "a1", "a2", "a3", "a11"
_CERTIFICATE_TYPE, _ISSUER, _SERIAL_NUMBER, _SUBJECT = "a80", "a81", "a82", "a101"
_SERVER_AUTH, _STEP_UP_APPROVED, _SHA1_HASH = "ace536358", "ace536360", "ace5363b4"
_OTHER_USES = ("ace536359", "ace53635a", "ace53635b")  # clients, code and mail
_CERTIFICATE, _X_509, _NSS_TRUST, _TRUSTED_DELEGATOR, _MUST_VERIFY = (
    number.to_bytes(4) for number in (1, 0, 0xCE534353, 0xCE534352, 0xCE534353)
)


def files(added: bytes, plan: Plan) -> dict[str, bytes]:
    """Nothing for a browser that the user cannot have."""
    search_path = plan.environment.get("PATH", "")
    found: dict[str, bytes] = {}
    if _has_nss() or _program(_CHROMIUMS, search_path):
        found |= _for_chromium(decoded(added), plan)
    if firefox := _program(_FIREFOXES, search_path):
        found |= _for_firefox(decoded(added), firefox)
    return found


def _has_nss() -> bool:
    """A Chromium that Playwright, Puppeteer or Electron brings uses the system's."""
    try:
        return b"libnss3.so" in read_start("/etc/ld.so.cache", _MAX_FILE)
    except OSError:
        return False


def _program(names: Sequence[str], search_path: str) -> str | None:
    return next(filter(None, (shutil.which(name, path=search_path) for name in names)), None)


def _for_chromium(certificates: list[bytes], plan: Plan) -> dict[str, bytes]:
    """The headless shell reads no policy, so a policy is only the second best."""
    database, view = f"{plan.home}/.pki/nssdb/cert9.db", plan.view
    others = {*view.layers, *view.persistent, *view.links}
    is_own = not (shows(view.visible, database, plan.home) or within_any(database, others))
    if is_own and _HAS_SQLITE:
        return {database: _nss_database(certificates)}
    policy = {"CACertificates": [base64.b64encode(each).decode() for each in certificates]}
    paths = (f"{each}/policies/managed/enforcer.json" for each in _CHROMIUM_POLICIES)
    return dict.fromkeys(paths, json.dumps(policy).encode())


def _nss_database(certificates: list[bytes]) -> bytes:
    """What `certutil -A -t C,,` would make. Few machines have that program."""
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.execute("PRAGMA page_size = 1024")
        columns = ", ".join(f"a{each}" for each in _COLUMNS)
        database.execute(f"CREATE TABLE nssPublic (id PRIMARY KEY, {columns})")
        rows = (row for each in dict.fromkeys(certificates) for row in _nss_objects(each))
        for number, row in enumerate(rows, 1):
            insert = f"INSERT INTO nssPublic (id, {', '.join(row)}) VALUES (?{', ?' * len(row)})"
            database.execute(insert, [number, *row.values()])
        return database.serialize()


def _nss_objects(der: bytes) -> list[dict[str, bytes]]:
    """The certificate, and the trust in it."""
    try:
        certificate = x509.load_der_x509_certificate(der)
    except (ValueError, x509.InvalidVersion):
        return []  # one of `--upstream-ca` that only OpenSSL tolerates
    serial = certificate.serial_number
    digits = serial.to_bytes(serial.bit_length() // 8 + 1, signed=True)
    digest = hashlib.sha1(der, usedforsecurity=False).digest()
    shared = {
        _TOKEN: b"\1",
        _PRIVATE: b"\0",
        _LABEL: b"enforcer " + digest.hex().encode(),
        _ISSUER: certificate.issuer.public_bytes(),
        _SERIAL_NUMBER: bytes([2, len(digits)]) + digits,  # as DER
    }
    own = {_VALUE: der, _CERTIFICATE_TYPE: _X_509, _SUBJECT: certificate.subject.public_bytes()}
    trust = {_SHA1_HASH: digest, _SERVER_AUTH: _TRUSTED_DELEGATOR, _STEP_UP_APPROVED: b"\0"}
    trust |= dict.fromkeys(_OTHER_USES, _MUST_VERIFY)
    return [{_CLASS: _CERTIFICATE, **shared, **own}, {_CLASS: _NSS_TRUST, **shared, **trust}]


def _for_firefox(certificates: list[bytes], program: str) -> dict[str, bytes]:
    """Firefox reads one file of policies, so ours repeats those of the one that it replaces."""
    found = {f"/run/enforcer/ca-{n}.der": each for n, each in enumerate(certificates)}
    installed = os.path.dirname(os.path.realpath(program))
    policies = _policies(_FIREFOX_POLICY) or _policies(f"{installed}/distribution/policies.json")
    match policies.setdefault("Certificates", {}):
        case {"Install": list(paths)}:
            paths += found
        case dict(table):
            table["Install"] = list(found)
    policy = {os.path.realpath(_FIREFOX_POLICY): json.dumps({"policies": policies}).encode()}
    return found | policy if all(path.startswith("/etc/") for path in policy) else {}


def _policies(path: str) -> dict[str, Any]:
    """Like Firefox, this takes a file that it cannot read to hold none."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        # A run may have made the way there, so only a public file of root's is copied.
        if (status := os.stat(path)).st_uid or not status.st_mode & stat.S_IROTH:
            return {}
        match json.loads(read_start(path, _MAX_FILE)):
            case {"policies": dict(policies)}:
                return policies
    return {}
