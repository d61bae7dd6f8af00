"""Sets up gh, which will not start without a token, and git for GitHub's remotes."""

import shutil

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.git import GITHUB, site_of
from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.integrations.common.client_config import SPARE_PLACEHOLDER, ClientConfig, LaunchGrants
from enforcer.integrations.git.clients import git_settings
from enforcer.integrations.github.login import ENTERPRISE_VARIABLES, VARIABLES, token_variables


def configure(grants: LaunchGrants) -> ClientConfig:
    # Any host that has a credential may turn out to be an Enterprise server.
    sites = {*grants.credential_hosts, *map(site_of, grants.destinations)}
    tokens = dict.fromkeys(_for_later_grants(grants), SPARE_PLACEHOLDER)
    tokens |= {token_variables(site)[0]: PLACEHOLDER for site in sorted(sites)}
    return ClientConfig(tokens, git_settings(grants, [GITHUB]))


def _for_later_grants(grants: LaunchGrants) -> list[str]:
    """A run's variables are fixed at its start, and a grant and a credential may both come later.

    Not where gh may be meant to reach the server itself, with a token of the run's own or none.
    """
    settings = grants.settings
    environment = settings.environment
    if (
        not shutil.which("gh", path=environment.get("PATH", ""))
        or any(KINDS["endpoint"].covers(each, f"api.{GITHUB}:443") for each in grants.endpoints)
        or "GH_CONFIG_DIR" in environment
        or settings.read(f"{settings.home}/.config/gh/hosts.yml")
    ):
        return []
    kinds = (VARIABLES, ENTERPRISE_VARIABLES)
    return [names[0] for names in kinds if environment.keys().isdisjoint(names)]
