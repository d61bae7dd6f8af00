"""A run's environment variables, and its entries in /etc/passwd and /etc/group."""

import grp
import os
import pwd
import re
import shutil
from collections.abc import Mapping, Sequence

from enforcer.authority.kinds.base import matches
from enforcer.config.files import peek
from enforcer.config.profile import EnvironmentSection
from enforcer.errors import EnforcerError
from enforcer.protocol.view_paths import runtime_directory
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.toolchains import own_command

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
MAX_ACCOUNT_FILE_BYTES = 16 * 1024 * 1024
_USER_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.@-]{0,63}")
_FLAG = re.compile(r"([A-Za-z0-9_.*-]+)(?:=([^\0]*))?")
# These name paths on the host, so not even `pass = ["*"]` passes them in.
_NEVER_PASSED = ("ENFORCER_SOCKET", "ENFORCER_STATE_DIR", "TMPDIR", "OLDPWD")
_FROM_LAUNCH = ("HOME", "PWD")


def variables(
    section: EnvironmentSection,
    host_environment: Mapping[str, str],
    dirs: LaunchDirs,
    flags: Sequence[str] = (),
) -> dict[str, str]:
    """`flags` are those of `--env`, which overrule the profiles."""
    exact = set(section.passed)
    patterns = [pattern for pattern in exact if "*" in pattern]
    inside = {
        name: value
        for name, value in host_environment.items()
        if name not in _NEVER_PASSED
        and (name in exact or any(matches(pattern, name) for pattern in patterns))
    }
    user = _user_name(host_environment)
    inside |= {"USER": user, "LOGNAME": user, "PATH": host_environment.get("PATH") or DEFAULT_PATH}
    if "XDG_RUNTIME_DIR" in host_environment:
        inside.setdefault("XDG_RUNTIME_DIR", runtime_directory(os.getuid()))
    inside |= section.set
    for given in _given(flags, host_environment):
        inside |= given
    inside |= {"HOME": dirs.home, "PWD": dirs.cwd}
    if (command := own_command()) and not shutil.which("enforcer", path=inside["PATH"]):
        inside["PATH"] += ":" + os.path.dirname(command)
    return inside


def flag_notices(
    flags: Sequence[str], host_environment: Mapping[str, str], final: Mapping[str, str]
) -> list[str]:
    """Says which `--env` flags came to nothing, in the variables that the command will get."""
    notices: list[str] = []
    wanted: dict[str, str] = {}
    for number, given in enumerate(_given(flags, host_environment), 1):
        wanted |= given
        if not given:
            notices.append(f"--env {number} passes nothing in: no such variable is exported")
    for name, value in wanted.items():
        if name not in final:
            notices.append(f"--env {name}: it is left out, as it holds a credential or a proxy")
        elif not final[name].startswith(value):  # lists such as PATH are only added to
            notices.append(f"--env {name}: the run gets enforcer's own value instead")
    return notices


def _given(flags: Sequence[str], host_environment: Mapping[str, str]) -> list[dict[str, str]]:
    """What each flag sets. Errors give its number, since a mistyped one may be a secret."""
    given = []
    for number, flag in enumerate(flags, 1):
        parts = _FLAG.fullmatch(flag)
        if not parts or (parts[2] is not None and "*" in parts[1]):
            raise EnforcerError(
                f"--env {number}: write NAME, NAME=VALUE, or a pattern like 'AWS_*'"
            )
        name, value = parts.groups()
        if name in _FROM_LAUNCH or (value is None and name in _NEVER_PASSED):
            raise EnforcerError(f"--env {number}: a run has its own {name}")
        if value is not None:
            given.append({name: value})
        else:
            found = (each for each in host_environment if matches(name, each))
            passed = (each for each in found if each not in (*_NEVER_PASSED, *_FROM_LAUNCH))
            given.append({each: host_environment[each] for each in passed})
    return given


def account_files(host_environment: Mapping[str, str], home: str) -> dict[str, str]:
    """Adds the user and group where missing, since a run cannot reach LDAP or the like."""
    uid, gid, user = os.getuid(), os.getgid(), _user_name(host_environment)
    try:
        group = grp.getgrgid(gid).gr_name
    except KeyError:
        group = user
    directory = "/" if ":" in home or "\n" in home else home
    files = {}
    for path, number, line in (
        ("/etc/passwd", uid, f"{user}:x:{uid}:{gid}:{user}:{directory}:{_shell(host_environment)}"),
        ("/etc/group", gid, f"{group}:x:{gid}:"),
    ):
        lines = peek(path, MAX_ACCOUNT_FILE_BYTES).splitlines()
        if not any(known.split(":")[2:3] == [str(number)] for known in lines):
            files[path] = "\n".join([*lines, line, ""])
    return files


def _shell(host_environment: Mapping[str, str]) -> str:
    """Codex runs its commands with the account's shell."""
    shell = host_environment.get("SHELL", "")
    return shell if re.fullmatch(r"/[^:\n]+", shell) else "/bin/sh"


def _user_name(host_environment: Mapping[str, str]) -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        claimed = host_environment.get("USER", "")
    if _USER_NAME.fullmatch(claimed):
        try:
            pwd.getpwnam(claimed)  # left over from whoever switched to this uid
        except KeyError:
            return claimed
    return f"user{os.getuid()}"
