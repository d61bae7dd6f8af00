"""The steps of `enforcer doctor` that look at what distributions do differently."""

import os
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

from enforcer.errors import EnforcerError
from enforcer.protocol.trust_stores import NO_ROOTS, SYSTEM_BUNDLES, decoded, system_bundle
from enforcer.text import quoted


def roots() -> str:
    if not (bundle := system_bundle()):
        places = "".join(f"\n  {path}" for path in SYSTEM_BUNDLES)
        raise EnforcerError(NO_ROOTS.replace("; ", "\n") + f"\nnone of these has one:{places}")
    try:
        certificates = decoded(bundle.content)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=b"".join(certificates))
    except (ssl.SSLError, ValueError):
        raise EnforcerError(
            f"{quoted(bundle.path)} holds a broken certificate, so the gateway trusts no server\n"
            "make it anew with `sudo update-ca-certificates` or `sudo update-ca-trust`"
        ) from None
    return f"servers are checked against {len(certificates)} in {quoted(bundle.path)}"


def programs() -> str:
    rm = shutil.which("rm", path=os.defpath)
    with tempfile.NamedTemporaryFile(prefix="enforcer-doctor-") as file:
        command = ["-f", "--one-file-system", f"{file.name}-absent"]
        if not rm or subprocess.run([rm, *command], capture_output=True).returncode:
            raise EnforcerError(
                "`rm` has no --one-file-system, like BusyBox's, so caches cannot be removed\n"
                "install the package coreutils"
            )
    return "`rm` can remove caches"


def selinux_hint() -> str:
    try:
        is_enforcing = Path("/sys/fs/selinux/enforce").read_text().strip() == "1"
    except OSError:
        return ""
    return (
        "\nSELinux is enforcing; `sudo ausearch -m avc -ts recent` shows what it refused"
        * is_enforcing
    )
