"""Sets up gh, which will not start without a token, and git for GitHub's remotes."""

from enforcer.authority.kinds.git import GITHUB, site_of
from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants
from enforcer.integrations.git.clients import ssh_to_https


def configure(grants: LaunchGrants) -> ClientConfig:
    # Any host that has a credential may turn out to be an Enterprise server.
    sites = {*grants.credential_hosts, *map(site_of, grants.destinations)}
    tokens = dict.fromkeys(sorted(map(_token_variable, sites)), PLACEHOLDER)
    return ClientConfig(tokens, ssh_to_https(grants, [GITHUB]))


def _token_variable(site: str) -> str:
    return "GH_TOKEN" if site == GITHUB or site.endswith(".ghe.com") else "GH_ENTERPRISE_TOKEN"
