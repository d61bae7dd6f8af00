"""Runs on other distributions' layouts. The roots there are one made-up authority."""

import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from enforcer.protocol.trust_stores import NO_ROOTS
from tests.distributions.layouts import BUNDLE, DIRECTORY, LAYOUTS, laid_out, writable
from tests.service.test_doctor import verdicts
from tests.support.servers import CertificateAuthority, HttpServer

GRANT = "http https://api.example/ method=GET"
CLIENT = """
import json, os, ssl, sys, urllib.request
statuses = {}
for name, trusted in json.loads(sys.argv[1]).items():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(**{k: os.path.expandvars(v) for k, v in trusted.items()})
    try:
        statuses[name] = urllib.request.urlopen("https://api.example/", context=context).status
    except OSError as error:
        statuses[name] = getattr(error, "code", str(error))
print(json.dumps(statuses))
"""
OWN_CLIENT = """
import os, sys
from enforcer.user.cli import https
file = sys.argv[1]
for variables in ({}, {"SSL_CERT_FILE": file}, {"SSL_CERT_DIR": os.path.dirname(file)}):
    os.environ.update(variables)
    try:
        https.handler()
    except Exception as error:
        print(error)
    os.environ.pop("SSL_CERT_FILE", None)
"""
# What programs there read when no variable tells them otherwise.
FEDORA = {
    "curl": {"cafile": "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"},
    "openssl": {"capath": "/etc/pki/tls/certs"},
    "uv's python": {"capath": "/etc/ssl/certs"},
    "p11-kit": {"cafile": "/etc/pki/ca-trust/source/anchors/enforcer.pem"},
}
DEBIAN_LIKE = {
    "curl": {"cafile": "/etc/ssl/certs/ca-certificates.crt"},
    "openssl": {"cafile": "/etc/ssl/cert.pem"},
    "uv's python": {"capath": "/etc/ssl/certs"},
}
DEFAULTS = {
    "fedora-44": FEDORA,
    "rhel": {**FEDORA, "curl": {"cafile": "/etc/pki/tls/certs/ca-bundle.crt"}},
    "arch": {
        **DEBIAN_LIKE,
        "p11-kit": {"cafile": "/etc/ca-certificates/trust-source/anchors/enforcer.pem"},
    },
    "suse": {
        "go": {"cafile": "/etc/ssl/ca-bundle.pem"},
        "openssl": {"cafile": "/etc/ssl/cert.pem"},
        "p11-kit": {"cafile": "/etc/pki/trust/anchors/enforcer.pem"},
    },
    "alpine": DEBIAN_LIKE,
}


@pytest.fixture
def public(workspace):
    return CertificateAuthority(workspace, "public")


@pytest.fixture
def api(public):
    with HttpServer(tls=public.context("api.example")) as server:
        yield server


def fetch(user, server, trusted, flags=(), **options):
    trusted = {"variable": {"cafile": "$SSL_CERT_FILE"}, **trusted}
    command = [sys.executable, "-I", "-S", "-c", CLIENT, json.dumps(trusted)]
    flags = ["--quiet", *server.standing_for("api.example:443"), *flags]
    ran = user.run(command, f"{GRANT} uses=any", flags=flags, **options)
    assert ran.returncode == 0, ran.stderr
    return set(json.loads(ran.stdout).values()), ran.stderr


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.both_modes] * (n == "suse")) for n in LAYOUTS],
)
def test_the_gateway_and_the_run_find_the_roots(user, workspace, public, api, name):
    with laid_out(
        LAYOUTS[name], "# Főtanúsítvány\n".encode() + public.path.read_bytes(), workspace
    ):
        statuses, said = fetch(user, api, DEFAULTS[name])
    assert (statuses, said) == ({200}, "")
    assert len(api.seen) == len(DEFAULTS[name]) + 1


def test_no_root_comes_from_a_run_or_from_a_comment(user, workspace, public, api):
    bundle = user.write(
        user.home / "certs/all.pem", CertificateAuthority(workspace).path.read_text()
    )
    with bundle.open("a") as file:
        file.write(textwrap.indent(public.path.read_text(), "# "))
    with laid_out({"/etc/ssl/certs/ca-certificates.crt": bundle}, b"", workspace):
        assert fetch(user, api, {})[0] == {502}
        user.run(["sed", "-i", "s/^# //", bundle], f"write {bundle.parent}/")
        refused = user.run("curl https://api.example/", GRANT)
        assert f"enforcer trust {bundle}" in refused.stderr
        asked = user.bare([sys.executable, "-c", OWN_CLIENT, bundle])
        assert asked.stdout.count(f"enforcer trust {bundle.parent}") == 3, asked.stderr
        assert not api.started
        user.enforcer("trust", bundle)
        assert fetch(user, api, {})[0] == {200}


def test_an_empty_bundle_is_passed_over_and_java_gets_a_store(user, workspace, public):
    layout = {**LAYOUTS["fedora-44"], "/etc/ssl/cert.pem": BUNDLE}
    with laid_out(layout, public.path.read_bytes(), workspace):
        Path("/etc/ssl/cert.pem").write_text("")
        script = "grep -c BEGIN $SSL_CERT_FILE; head -c 12 /etc/pki/java/cacerts | od -An -tx1"
        shown = user.run(script).stdout.split()
    assert (shown[0], "".join(shown[1:])) == ("2", "feedfeed" + "00000002" + "00000002")


def test_with_no_roots_a_run_says_so_and_doctor_fails(user, workspace, public, api):
    # This is where the gateway's own OpenSSL would look.
    elsewhere = {"SSL_CERT_FILE": str(public.path)}
    with laid_out({"/etc/ssl/certs": DIRECTORY}, b"", workspace):
        statuses, said = fetch(user, api, {}, env=elsewhere)
        assert (statuses, NO_ROOTS in said, api.started) == ({502}, True, [])
        assert fetch(user, api, {}, ["--upstream-ca", public.path]) == ({200}, "")
        with writable("/usr/bin", workspace):
            os.unlink("/usr/bin/rm")
            os.symlink(shutil.which("busybox"), "/usr/bin/rm")
            result = user.enforcer("doctor")
    failed = [step for step, verdict in verdicts(result).items() if verdict == "FAIL"]
    assert (result.returncode, failed) == (1, ["roots", "programs"]), result.stdout
    assert "install the package ca-certificates" in result.stdout
    assert "install the package coreutils" in result.stdout


def test_name_services_in_usr_etc_come_along(user, workspace):
    with writable("/etc", workspace), writable("/usr", workspace):
        os.unlink("/etc/nsswitch.conf")
        Path("/usr/etc").mkdir(exist_ok=True)
        Path("/usr/etc/nsswitch.conf").write_text("hosts: mdns\nservices: files usrfiles\n")
        shown = user.run("grep . /etc/nsswitch.conf").stdout
    assert shown == "services: files usrfiles\nhosts: files dns\n"
