"""Asks the user's git credential helpers for a host's login.

git gets only settings that have been checked, in variables, and starts outside any repository.
"""

import contextlib
import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from fnmatch import fnmatch

from enforcer.config.files import peek
from enforcer.errors import EnforcerError
from enforcer.integrations.common.credential_scopes import HostLogin
from enforcer.text import quoted
from enforcer.user.lib.planning.git_config import Setting
from enforcer.user.lib.planning.git_sources import GLOBAL, SYSTEM, VARIABLES, Sources
from enforcer.user.lib.planning.helper_files import MAX_BYTES, paths_in, spelled_paths
from enforcer.user.lib.planning.user_system import HelperSystem

_FOR_HELPERS = ("credential.", "http.", "user.")
_HAS_PATH = re.compile(r"[^:/]/[^/.]")
_NAME_IS_TOKEN = "x-oauth-basic"
_TOKEN = re.compile(r"[\w.-]{24,}")


def find_login(system: HelperSystem, sources: Sources, site: str) -> HostLogin | None:
    """Raises as UserSystem does, and LookupError if the helpers have no login."""
    everywhere = (each for part in (SYSTEM, GLOBAL, VARIABLES) for each in sources.copies[part])
    settings = [each for each in everywhere if each.key.startswith(_FOR_HELPERS)]
    helpers = _helpers(settings, site)
    if not helpers:
        return None
    for untrusted in (*sources.doubted.values(), *sources.unfollowed.values()):
        raise untrusted
    read = sorted({each.file for each in sources.everything if each.file})
    for file in filter(system.is_the_projects, read):
        raise EnforcerError(f"git's settings in {quoted(file)} are the project's")
    files = [file for helper in helpers for file in _checked_files(system, helper.value)]
    command = [system.system_program("git"), "credential", "fill"]
    question = f"protocol=https\nhost={site}\n\n"
    try:
        answer = system.run(command, {**system.environment, **_variables(settings)}, question)
    except subprocess.CalledProcessError:
        answer = ""
    fields = dict(line.partition("=")[::2] for line in answer.split("\n"))
    user, password = fields.get("username", ""), fields.get("password", "")
    if password == _NAME_IS_TOKEN or (not password and _TOKEN.fullmatch(user)):
        user, password = "", user
    if not password:  # as from `echo password=$(...)`, where that command has failed
        raise LookupError(
            f"git's credential helper gave none: it may not prompt, and {system.reading_limit()}"
        )
    files += [*sources.files, f"{system.environment['HOME']}/.netrc"]
    commands = tuple(_command(helper.value) for helper in helpers)
    origin = "git's credential helper"
    return HostLogin(password, origin, user, files=tuple(files), commands=commands)


def has_login_by_path(sources: Sources, site: str) -> bool:
    """Whether git could choose another login by a repository's path."""
    return any(
        _is_for(each, site) and (_HAS_PATH.search(each.key) or _uses_paths(each))
        for each in sources.everything
    )


def _uses_paths(setting: Setting) -> bool:
    is_off = setting.value.lower() in ("false", "no", "off", "0")
    return setting.key.endswith(".usehttppath") and not is_off


def has_conditional_login(sources: Sources, site: str) -> bool:
    """Whether an `includeIf` could choose another login in some repositories."""
    included = (v for k, v in sources.copies.items() if k not in (SYSTEM, GLOBAL, VARIABLES))
    return any(_is_for(each, site) for settings in included for each in settings)


def _helpers(settings: list[Setting], site: str) -> list[Setting]:
    """Those that git may start for this host."""
    helpers = (each for each in settings if each.key.endswith(".helper") and each.value)
    return [each for each in helpers if _is_for(each, site)]


def _is_for(setting: Setting, site: str) -> bool:
    section, _, url = setting.key.rpartition(".")[0].partition(".")
    host = url.rpartition("://")[2].partition("/")[0].rpartition("@")[2].partition(":")[0]
    return section == "credential" and fnmatch(site.partition(":")[0], host.lower() or "*")


def _command(helper: str) -> str:
    """The shell command that git makes of the setting."""
    return helper.removeprefix("!") if helper.startswith(("!", "/")) else f"git-credential-{helper}"


def _checked_files(system: HelperSystem, helper: str) -> list[str]:
    """Checks what the helper is known to start and read. Returns what may hold its secret."""
    environment = system.environment
    try:
        words = shlex.split(helper.removeprefix("!"))
    except ValueError:
        words = helper.removeprefix("!").split()
    name, *options = [_expanded(word, environment) for word in words] or [""]
    named = [word.removeprefix("--file=").removeprefix("--socket=") for word in options]
    paths = [*named, *paths_in(helper, environment), *_default_files(name, environment)]
    if not (helper.startswith("!") or os.path.isabs(name)):
        name = f"git-credential-{name}"
    # A name that is not on PATH may be one of git's own, or a word of the shell's.
    with contextlib.nullcontext() if "/" in name else contextlib.suppress(FileNotFoundError):
        program = system.program(os.path.join("/", name) if "/" in name else name)
        if (script := peek(program, MAX_BYTES)).startswith("#!"):
            paths += [program, *paths_in(script, environment)]
    system.require_no_planted_link([*paths, *spelled_paths(_command(helper), environment)])
    present = [path for path in dict.fromkeys(paths) if os.path.isabs(path) and _is_kept(path)]
    for path in filter(system.is_the_projects, present):
        raise EnforcerError(f"git's credential helper uses {quoted(path)}, which is the project's")
    system.require_trusted(present)
    return present


def _is_kept(path: str) -> bool:
    """Whether a file or a socket lies there."""
    is_special = path.startswith(("/dev/", "/proc/")) or os.path.isdir(path)
    return os.path.exists(path) and not is_special


def _default_files(name: str, environment: Mapping[str, str]) -> list[str]:
    home = environment["HOME"]
    configs = environment.get("XDG_CONFIG_HOME") or f"{home}/.config"
    caches = environment.get("XDG_CACHE_HOME") or f"{home}/.cache"
    return {
        "store": [f"{home}/.git-credentials", f"{configs}/git/credentials"],
        "cache": [f"{home}/.git-credential-cache/socket", f"{caches}/git/credential/socket"],
    }.get(name, [])


def _expanded(word: str, environment: Mapping[str, str]) -> str:
    return re.sub(r"^(--\w+=)?(?:~|\$HOME)/", lambda m: f"{m[1] or ''}{environment['HOME']}/", word)


def _variables(settings: list[Setting]) -> dict[str, str]:
    settings = [*settings, Setting("credential.interactive", "false")]
    variables = {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_COUNT": str(len(settings)),
        "GIT_TERMINAL_PROMPT": "0",
        "GCM_INTERACTIVE": "never",
    }
    for number, each in enumerate(settings):
        variables[f"GIT_CONFIG_KEY_{number}"] = each.key
        variables[f"GIT_CONFIG_VALUE_{number}"] = each.value
    return variables
