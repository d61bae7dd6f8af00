"""Commits and tags are signed through the user's own agents, and no secret key enters the run."""

import contextlib
import shlex
import struct
import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.git_setup.support import bare, dead_socket, settings
from tests.support.people import wait_until

SIGNED = "[commit]\ngpgsign = true\n[tag]\ngpgsign = true\n"
SIGN = "git commit -q --allow-empty -m m && git tag -m m v1"
VERIFY = "git verify-commit HEAD && git verify-tag v1"


@contextlib.contextmanager
def serving(user, command, socket):
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, **user.options(**quiet)) as agent:
        try:
            wait_until(socket.exists)
            yield
        finally:
            agent.terminate()


def suggested_after_a_failure(user, **options):
    ran = user.run(SIGN, "write ./", **options)
    assert ran.returncode
    assert bare(user, "git rev-list --all") == ""
    line = next(each for each in ran.stderr.split("\n") if "git cannot sign in this run" in each)
    return shlex.split(line.partition("--grant ")[2])[0]


def test_ssh_signing_with_a_key_that_stays_hidden(user):
    ssh = "[gpg]\nformat = ssh\n[gpg.ssh]\nallowedSignersFile = ~/.ssh/signers\n"
    settings(user, f"{SIGNED}{ssh}[user]\nsigningKey = ~/.ssh/key\n")
    # Outside a run, ssh-keygen does not start for a user who has no account.
    key = Ed25519PrivateKey.generate().private_bytes(
        Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()
    )
    user.write(user.home / ".ssh/key", key, 0o600)
    socket = user.outside / "agent"
    env = {"SSH_AUTH_SOCK": str(socket)}
    with serving(user, ["ssh-agent", "-D", "-a", socket], socket):
        keys = """git init -q; cd ~/.ssh
            ssh-add key; ssh-add -L > key.pub; echo t@mail.example $(cat key.pub) > signers"""
        bare(user, keys, env=env)
        grant = suggested_after_a_failure(user, env=env)
        work = f"{SIGN} && {VERIFY} && ! grep -rs 'PRIVATE KEY' ~/.ssh /run/enforcer/git"
        ran = user.run(work, "write ./", grant, env=env)
    assert ran.returncode == 0, ran.stderr
    assert "git cannot sign" not in ran.stderr
    assert bare(user, "git cat-file commit HEAD; git cat-file tag v1").count("BEGIN SSH SIG") == 2


@pytest.mark.slow
def test_gpg_signing_through_the_restricted_socket(user):
    settings(user, SIGNED)
    user.mkdir(user.home / ".gnupg").chmod(0o700)
    key = "gpg --batch --passphrase '' --quick-generate-key 'T <t@mail.example>' ed25519"
    try:
        bare(user, f"git init -q; {key}")
        grant = suggested_after_a_failure(user)
        no_key = "! gpg --batch --export-secret-keys | grep -q . && ! find ~ /run -name '*.key'"
        work = f"{SIGN} && {VERIFY} && {no_key} | grep ."
        ran = user.run(work, "write ./", grant)
        assert ran.returncode == 0, ran.stderr
        assert "ultimate" in ran.stderr
        bare(user, VERIFY)
        ran = user.run("git commit -q --allow-empty -m m", "write ./", "read ~/", grant)
        assert ran.returncode == 0, ran.stderr
        bare(user, VERIFY)
    finally:
        user.bare("gpgconf --kill all")


def test_a_display_gets_its_variable_and_only_its_own_cookie_once_granted(user):
    def entry(number, cookie):
        fields = (b"", number, b"MIT-MAGIC-COOKIE-1", cookie)
        return b"\xff\xff" + b"".join(struct.pack(">H", len(each)) + each for each in fields)

    user.write(user.home / ".Xauthority", entry(b"71", b"this") + entry(b"72", b"other"))
    wayland = dead_socket(user, user.outside / "wayland-1")
    env = {"DISPLAY": "localhost:71.0", "WAYLAND_DISPLAY": "wayland-1"}
    env["XDG_RUNTIME_DIR"] = str(user.outside)
    work = 'echo "$DISPLAY $WAYLAND_DISPLAY"; cat "${XAUTHORITY:-/dev/null}"'
    assert user.run(work, env=env).stdout == " \n"
    ran = user.run(work, "connect localhost:6071", f"connect {wayland}", env=env, text=False)
    assert ran.stdout == f"localhost:71.0 {wayland}\n".encode() + entry(b"71", b"this")
