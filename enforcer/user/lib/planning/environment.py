"""A run's environment variables, and its entries in /etc/passwd and /etc/group."""

import grp
import os
import pwd
import re
import shutil
from collections.abc import Mapping

from enforcer.authority.kinds.base import matches
from enforcer.config.files import peek
from enforcer.config.profile import EnvironmentSection
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.toolchains import own_command

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
MAX_ACCOUNT_FILE_BYTES = 16 * 1024 * 1024
# These name paths on the host, so not even `pass = ["*"]` passes them in.
_USER_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.@-]{0,63}")
_NEVER_PASSED = ("ENFORCER_SOCKET", "ENFORCER_STATE_DIR", "TMPDIR", "OLDPWD")


def variables(
    section: EnvironmentSection, host_environment: Mapping[str, str], dirs: LaunchDirs
) -> dict[str, str]:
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
    inside |= {**section.set, "HOME": dirs.home, "PWD": dirs.cwd}
    if (command := own_command()) and not shutil.which("enforcer", path=inside["PATH"]):
        inside["PATH"] += ":" + os.path.dirname(command)
    return inside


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
        ("/etc/passwd", uid, f"{user}:x:{uid}:{gid}:{user}:{directory}:/bin/sh"),
        ("/etc/group", gid, f"{group}:x:{gid}:"),
    ):
        lines = peek(path, MAX_ACCOUNT_FILE_BYTES).splitlines()
        if not any(known.split(":")[2:3] == [str(number)] for known in lines):
            files[path] = "\n".join([*lines, line, ""])
    return files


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
