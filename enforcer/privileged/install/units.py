"""Puts the units in place, and takes them away again. Both can be repeated."""

import os
import re
import shutil
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from enforcer import shipped
from enforcer.config.service_files import FILES, SERVICE, SOCKET, is_booted
from enforcer.errors import EnforcerError
from enforcer.privileged.install import ownership
from enforcer.text import quoted

POLICY = Path("/etc/enforcer/policy.toml")
LINK = Path("/usr/local/bin/enforcer")

_HEADER = "# Written by `enforcer install`, which will write it again.\n"
_SHIPPED_INTERPRETER = (
    "# `enforcer install` puts its own interpreter here.\nExecStart=/usr/bin/python3"
)
_SAFE_INSTALL = (
    "install it where only root can write, and try again:\n"
    "  sudo python3 -m venv /opt/enforcer\n"
    "  sudo /opt/enforcer/bin/pip install --require-hashes -r CHECKOUT/requirements.txt\n"
    "  sudo /opt/enforcer/bin/pip install --no-deps CHECKOUT\n"
    "  sudo /opt/enforcer/bin/enforcer install"
)


def install() -> Iterator[str]:
    """Yields what it did, for the administrator."""
    _require_systemd()
    _require_safe_code()
    changed = [name for name, path in FILES.items() if _write(path, _HEADER + _content(name))]
    yield from (f"wrote {FILES[name]}" for name in changed)
    _call("systemd-sysusers", str(FILES["sysusers.conf"]))
    _call("systemd-tmpfiles", "--create", str(FILES["tmpfiles.conf"]))
    if not os.path.lexists(POLICY):
        _write(POLICY, _content(POLICY.name))
        yield f"wrote {POLICY}"
    yield from _link_command()
    _call("systemctl", "daemon-reload")
    # New code, or new settings. Runs are in scopes of their own, and go on.
    _call("systemctl", "try-restart", SOCKET if SOCKET in changed else SERVICE)
    _call("systemctl", "enable", "--now", SOCKET)
    yield f"{SOCKET} is listening; check it as an ordinary user with `enforcer doctor`"


def uninstall() -> Iterator[str]:
    _require_systemd()
    if FILES[SOCKET].exists():
        _call("systemctl", "disable", "--now", SOCKET)
    if FILES[SERVICE].exists():
        _call("systemctl", "stop", SERVICE)
    ours = [LINK] if LINK.is_symlink() and LINK.readlink() == _command() else []
    for path in (*filter(Path.exists, FILES.values()), *ours):
        path.unlink()
        yield f"removed {path}"
    _call("systemctl", "daemon-reload")
    yield "the service is gone; live runs, /etc/enforcer and /var/lib/enforcer are left as they are"


def _require_systemd() -> None:
    if os.geteuid() != 0:
        raise EnforcerError("this needs root: run it with sudo")
    if not is_booted():
        raise EnforcerError(
            "systemd does not run this machine; have your init system start `enforcer daemon`"
        )


def _require_safe_code() -> None:
    if spot := ownership.weak_spot(ownership.code_places()):
        raise EnforcerError(
            f"the service would run code as root that another user can change: {spot}\n"
            + _SAFE_INSTALL
        )
    # Every run's processes go on loading it after they have become the user.
    for module in (Path(__file__).resolve(), Path(sys.executable).resolve()):
        for path in (*reversed(module.parents), module):
            if not path.stat().st_mode & (stat.S_IXOTH if path.is_dir() else stat.S_IROTH):
                raise EnforcerError(
                    f"other users cannot read {quoted(str(path))}, so they could start no run\n"
                    f"with a umask of 022, {_SAFE_INSTALL}"
                )


def _content(name: str) -> str:
    text = Path(shipped.directory("systemd"), name).read_text("utf-8")
    if not re.fullmatch(r"[\w /.,+@~=-]+", sys.executable):
        raise EnforcerError(
            f"a unit cannot name the path {quoted(sys.executable)}; {_SAFE_INSTALL}"
        )
    return text.replace(_SHIPPED_INTERPRETER, f'ExecStart="{sys.executable}"')


def _write(path: Path, text: str) -> bool:
    """Whether anything changed."""
    content = text.encode()
    if path.exists() and path.read_bytes() == content:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(content)
    draft.replace(path)
    return True


def _command() -> Path:
    return Path(sysconfig.get_path("scripts"), "enforcer")


def _link_command() -> Iterator[str]:
    found = shutil.which("enforcer", path="/usr/local/bin:/usr/bin")
    if found and os.path.samefile(found, _command()):
        return
    if found and not LINK.is_symlink():
        yield f"left {found} alone, though it is another install than {_command()}"
        return
    LINK.parent.mkdir(parents=True, exist_ok=True)
    LINK.unlink(missing_ok=True)
    LINK.symlink_to(_command())
    yield f"linked {LINK} to {_command()}"


def _call(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise EnforcerError(f"`{' '.join(command)}` failed:\n{done.stderr.strip()}")
