"""Sets up gh, which will not start without a token, and git for GitHub's remotes."""

from enforcer.authority.kinds.git import GITHUB, site_of
from enforcer.config.logins import PLACEHOLDER
from enforcer.integrations.common.client_config import ClientConfig, Granted
from enforcer.integrations.git.clients import ssh_to_https


def configure(granted: Granted) -> ClientConfig:
    # Any host that has a credential may turn out to be an Enterprise server.
    sites = {*granted.credential_hosts, *map(site_of, granted.destinations)}
    tokens = dict.fromkeys(sorted(map(_token_variable, sites)), PLACEHOLDER)
    return ClientConfig(tokens, ssh_to_https(granted, [GITHUB]))


def _token_variable(site: str) -> str:
    return "GH_TOKEN" if site == GITHUB or site.endswith(".ghe.com") else "GH_ENTERPRISE_TOKEN"
