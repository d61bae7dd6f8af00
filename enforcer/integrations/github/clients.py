"""Sets up gh, which needs a token and a list of its hosts, and git for GitHub's remotes."""

import os
import re
import shutil

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.git import GITHUB, site_of
from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.config.files import peek
from enforcer.integrations.common.client_config import (
    SPARE_PLACEHOLDER,
    ClientConfig,
    LaunchGrants,
    RunSettings,
)
from enforcer.integrations.git.clients import git_settings
from enforcer.integrations.github.login import (
    ENTERPRISE_VARIABLES,
    config_directory,
    token_variables,
)
from enforcer.paths import is_within

_HOST_KEY = re.compile(r"""^["']?([\w.-]{1,253}(?::[0-9]{1,5})?)["']?:(?!\S)""", re.M | re.A)
_MAX_HOSTS_BYTES = 64 * 1024
_SPARE_DIRECTORY = "/run/enforcer/gh"


def configure(grants: LaunchGrants) -> ClientConfig:
    settings = grants.settings
    directory = config_directory({**settings.environment, "HOME": settings.home})
    granted = set(map(site_of, grants.destinations))
    has_gh = bool(shutil.which("gh", path=settings.environment.get("PATH", "")))
    own = _own_hosts(directory, settings) if has_gh else set()
    # gh's default is its only host, or else github.com, which it knows without being told.
    default = own if len(own) == 1 else {GITHUB}
    # No others, since `gh auth status` fails for a host that the run cannot reach.
    hosts = default | (granted | (own & grants.credential_hosts)) - {GITHUB}
    spare = _for_later_grants(grants, directory, hosts) if has_gh else []
    environment = dict.fromkeys(spare, SPARE_PLACEHOLDER)
    # Any host that has a credential may turn out to be an Enterprise server.
    for site in {*grants.credential_hosts, *granted}:
        environment[token_variables(site)[0]] = PLACEHOLDER
    files: dict[str, str] = {}
    if hosts != {GITHUB}:
        texts = _settings_with(hosts, settings, directory)
        if all(settings.can_replace(f"{directory}/{name}") for name in texts):
            files = {f"{directory}/{name}": text for name, text in texts.items()}
        elif (granted | grants.credential_hosts) & hosts - {GITHUB}:
            environment["GH_CONFIG_DIR"] = _SPARE_DIRECTORY
            files = {f"{_SPARE_DIRECTORY}/{name}": text for name, text in texts.items()}
    return ClientConfig(environment, git_settings(grants, [GITHUB]), files)


def _own_hosts(directory: str, settings: RunSettings) -> set[str]:
    """Only the names, which choose gh's default host and allow nothing."""
    file, project = f"{directory}/hosts.yml", settings.project
    is_the_projects = is_within(file, project) and not is_within(settings.home, project)
    if is_the_projects and os.path.realpath(file) != file:
        return set()  # its link could lead to any file of the user's
    text = peek(file, _MAX_HOSTS_BYTES).removeprefix("\ufeff")
    return {host.lower() for host in _HOST_KEY.findall(text)}


def _settings_with(hosts: set[str], settings: RunSettings, directory: str) -> dict[str, str]:
    """gh ignores a remote whose host is not in hosts.yml."""
    general = settings.copies.get(f"{directory}/config.yml", b"").decode("utf-8-sig", "replace")
    # With no version, gh would migrate the hosts, and look for their tokens in a keyring.
    if not re.search(r"^version:", general, re.M):
        general += '\nversion: "1"\n'
    listing = "".join(f'"{host}": {{}}\n' for host in sorted(hosts))
    return {"config.yml": general, "hosts.yml": listing}


def _for_later_grants(grants: LaunchGrants, directory: str, hosts: set[str]) -> list[str]:
    """A run's variables are fixed at its start, and a grant and a credential may both come later.

    Not where gh may be meant to reach the server itself, with a token of the run's own or none.
    """
    settings = grants.settings
    is_direct = any(KINDS["endpoint"].covers(e, f"api.{GITHUB}:443") for e in grants.endpoints)
    if is_direct or settings.read(f"{directory}/hosts.yml"):
        return []
    kinds = {ENTERPRISE_VARIABLES, *map(token_variables, hosts)}
    return sorted(names[0] for names in kinds if settings.environment.keys().isdisjoint(names))
