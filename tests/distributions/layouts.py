"""Where each distribution's ca-certificates package puts the roots, built over this machine's."""

import contextlib
import shutil
import subprocess
from pathlib import Path

BUNDLE, DIRECTORY = object(), object()  # any other value is a link's target

_EXTRACTED = "/etc/pki/ca-trust/extracted"
_FEDORA_44 = {
    f"{_EXTRACTED}/pem/tls-ca-bundle.pem": BUNDLE,
    f"{_EXTRACTED}/java/cacerts": BUNDLE,
    "/etc/pki/ca-trust/source/anchors": DIRECTORY,
    "/etc/pki/java/cacerts": f"{_EXTRACTED}/java/cacerts",
    "/etc/pki/tls/certs": DIRECTORY,
    "/etc/ssl/certs": "/etc/pki/tls/certs",
}
LAYOUTS = {
    "fedora-44": _FEDORA_44,
    "rhel": {
        **_FEDORA_44,
        "/etc/pki/tls/cert.pem": f"{_EXTRACTED}/pem/tls-ca-bundle.pem",
        "/etc/pki/tls/certs/ca-bundle.crt": f"{_EXTRACTED}/pem/tls-ca-bundle.pem",
        "/etc/ssl/cert.pem": f"{_EXTRACTED}/pem/tls-ca-bundle.pem",
    },
    "arch": {
        "/etc/ca-certificates/extracted/tls-ca-bundle.pem": BUNDLE,
        "/etc/ca-certificates/extracted/java-cacerts.jks": BUNDLE,
        "/etc/ca-certificates/trust-source/anchors": DIRECTORY,
        "/etc/ssl/cert.pem": "../ca-certificates/extracted/tls-ca-bundle.pem",
        "/etc/ssl/certs/ca-certificates.crt": "../../ca-certificates/extracted/tls-ca-bundle.pem",
        "/etc/ssl/certs/java/cacerts": "../../../ca-certificates/extracted/java-cacerts.jks",
    },
    "suse": {
        "/var/lib/ca-certificates/ca-bundle.pem": BUNDLE,
        "/var/lib/ca-certificates/pem": DIRECTORY,
        "/etc/pki/trust/anchors": DIRECTORY,
        "/etc/ssl/ca-bundle.pem": "../../var/lib/ca-certificates/ca-bundle.pem",
        "/etc/ssl/certs": "../../var/lib/ca-certificates/pem",
    },
    "alpine": {
        "/etc/ssl/certs/ca-certificates.crt": BUNDLE,
        "/etc/ssl/cert.pem": "certs/ca-certificates.crt",
    },
}


@contextlib.contextmanager
def laid_out(layout, bundle, scratch):
    """The tests have a mount namespace of their own. A daemon that they start shares it."""
    with contextlib.ExitStack() as stack:
        for top in ("/etc", "/var/lib"):
            stack.enter_context(writable(top, scratch))
        for name in ("ssl", "pki", "ca-certificates"):
            shutil.rmtree(f"/etc/{name}", ignore_errors=True)
        for path, kind in ((Path(path), kind) for path, kind in layout.items()):
            path.parent.mkdir(parents=True, exist_ok=True)
            if kind is DIRECTORY:
                path.mkdir(exist_ok=True)
            elif kind is BUNDLE:
                path.write_bytes(bundle)
            else:
                path.symlink_to(kind)
        yield


@contextlib.contextmanager
def writable(top, scratch):
    """Changes below `top` go to an overlay, and never to the machine."""
    own = scratch / top.replace("/", "-")
    for name in ("upper", "work"):
        (own / name).mkdir(parents=True)
    options = f"lowerdir={top},upperdir={own}/upper,workdir={own}/work"
    subprocess.run(["mount", "-t", "overlay", "-o", options, "none", top], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", top], check=True)
