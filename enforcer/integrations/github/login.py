"""Finds the login that gh has for a host, in gh's own order: variables, hosts.yml, the keyring."""

import os
import subprocess
from collections.abc import Mapping
from typing import Any

from enforcer.authority.kinds.git import GITHUB
from enforcer.integrations.common.credential_scopes import HostCredential, HostLogin
from enforcer.integrations.common.package_clients import UserSystem

VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


def token_variables(site: str) -> tuple[str, ...]:
    return VARIABLES if site == GITHUB or site.endswith(".ghe.com") else ENTERPRISE_VARIABLES


def _find(system: UserSystem, site: str) -> HostLogin | None:
    environment = system.environment
    directory = config_directory(environment)
    file = f"{directory}/hosts.yml"
    # No variable names its host, so it must not go to just any server that speaks git.
    is_default = site in (GITHUB, environment.get("GH_HOST", "").lower())
    variable = next(filter(environment.get, token_variables(site)), None)
    entry = None if variable and is_default else _hosts(system, file).get(site)
    if variable and (is_default or entry is not None):
        return HostLogin(environment[variable], f"${variable}", variable=variable, files=(file,))
    if entry is None:
        return None
    if isinstance(entry, dict) and isinstance(token := entry.get("oauth_token"), str) and token:
        return HostLogin(token, "gh's hosts.yml", files=(file,))
    settings = (file, f"{directory}/config.yml")
    system.require_trusted(each for each in settings if os.path.lexists(each))
    command = [system.program("gh"), "auth", "token", "--hostname", site]
    quiet = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "DO_NOT_TRACK": "1"}
    try:
        token = system.run(command, {**environment, **quiet})
    except subprocess.CalledProcessError:
        raise LookupError("gh gave no token: its keyring may be locked or out of reach") from None
    return HostLogin(token, "gh's keyring", files=(file,), commands=("gh",))


def config_directory(environment: Mapping[str, str]) -> str:
    configs = environment.get("XDG_CONFIG_HOME") or f"{environment['HOME']}/.config"
    return os.path.normpath(environment.get("GH_CONFIG_DIR") or f"{configs}/gh")


def _hosts(system: UserSystem, file: str) -> dict[str, Any]:
    if not (os.path.lexists(file) and (content := system.read_settings(file))):
        return {}
    import yaml  # only for a launch that takes a login

    try:
        hosts = yaml.load(content, yaml.BaseLoader) or {}
        return {host.lower(): entry for host, entry in hosts.items()}
    except (yaml.YAMLError, RecursionError, AttributeError):
        # Not the error's own text, which quotes the file.
        raise LookupError("gh's hosts.yml cannot be read") from None


CREDENTIAL = HostCredential("github", GITHUB, VARIABLES, _find, api_reader="github")
