"""With gpg-agent's socket granted, gives the run's gpg the public keys and a way to the agent."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping

from enforcer.config.files import read_start
from enforcer.errors import EnforcerError
from enforcer.paths import SYSTEM_PATH
from enforcer.protocol.plan import Plan
from enforcer.text import quoted
from enforcer.user.lib.planning import run_sight
from enforcer.user.lib.planning.git_config import TIMEOUT_SECONDS
from enforcer.user.lib.planning.provenance import trusted_file, trusted_path
from enforcer.user.lib.planning.user_sockets import grant_flag, granted_endpoints

MAX_KEYRING_BYTES = 16 * 1024 * 1024
_SOCKETS = ("S.gpg-agent", "S.gpg-agent.extra")
_PUBLIC_FILES = ("pubring.kbx", "pubring.gpg", "public-keys.d/pubring.db", "trustdb.gpg")
# Not ~/.gnupg, which may be hidden, and where the names of sockets may be the host's.
_HOME = "/run/gnupg"
# Where gpg looks first, if the run has a runtime directory. The name holds a hash of `_HOME`.
_RUNTIME_SOCKET = "gnupg/d.9a1t58oxhqngdeq594e85q9d/S.gpg-agent"
# The rest may hold a passphrase, or name a file or a server that the run lacks.
_OPTION = re.compile(
    rb"(?m)^[ \t]*(?:default-key|local-user|default-recipient(?:-self)?|encrypt-to|group"
    rb"|(?:cert-)?digest-algo|personal-[a-z]+-preferences|keyid-format|trust-model|trusted-key"
    rb"|no-emit-version|no-comments|use-keyboxd)(?![\w-]).*\n?"
)


def apply(plan: Plan, environment: Mapping[str, str]) -> Plan:
    if not (agent := granted_agent(plan)):
        return plan
    source, notices = _home_of(plan.home, environment), []
    files = {"S.gpg-agent": os.fsencode(f"%Assuan%\nsocket={agent}\n")}  # a redirection
    for name in (*_PUBLIC_FILES, "gpg.conf", "common.conf"):
        try:
            content = _read(f"{source}/{name}")
        except EnforcerError as error:
            notices.append(f"gpg in this run lacks your {name}: {error}")
            continue
        if content := b"".join(_OPTION.findall(content)) if name.endswith(".conf") else content:
            files[name] = content
    placed = {f"{_HOME}/{name}": content for name, content in files.items()}
    placed[f"/run/user/{os.getuid()}/{_RUNTIME_SOCKET}"] = files["S.gpg-agent"]
    return run_sight.extended(plan, placed, {"GNUPGHOME": _HOME}, notices)


def granted_agent(plan: Plan) -> str | None:
    paths = sorted(path for path in granted_endpoints(plan) if path.startswith("/"))
    return next((path for path in paths if os.path.basename(path) in _SOCKETS), None)


def how_to_grant(home: str, environment: Mapping[str, str]) -> str:
    """Names the restricted socket, through which no secret key can be exported."""
    source = _home_of(home, environment)
    path = os.path.realpath(_restricted_socket(home, source) or f"{source}/{_SOCKETS[1]}")
    first = "" if os.path.exists(path) else "run `gpgconf --launch gpg-agent`, then "
    return f"{first}add {grant_flag(path)}"


def _home_of(home: str, environment: Mapping[str, str]) -> str:
    given = environment.get("GNUPGHOME", "")
    return given if os.path.isabs(given) else f"{home}/.gnupg"


def _read(path: str) -> bytes:
    try:
        content = read_start(trusted_path(path), MAX_KEYRING_BYTES + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise EnforcerError(f"{quoted(path)}: {error.strerror}") from error
    if len(content) > MAX_KEYRING_BYTES:
        raise EnforcerError(f"{quoted(path)} is larger than {MAX_KEYRING_BYTES >> 20} MiB")
    return content


def _restricted_socket(home: str, source: str) -> str:
    if (program := shutil.which("gpgconf", path=SYSTEM_PATH)) is None:
        return ""
    try:
        listed = subprocess.run(
            [trusted_file(program), "--list-dirs", "agent-extra-socket"],
            cwd="/",
            env={"HOME": home, "GNUPGHOME": source},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired, EnforcerError):
        return ""
    return os.fsdecode(listed.stdout).rstrip("\n")
