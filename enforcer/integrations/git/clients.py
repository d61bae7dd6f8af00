"""Makes git use HTTPS for SSH remotes, since the gateway can read only that, and ask no login."""

from collections.abc import Collection, Iterable

from enforcer.authority.kinds import KINDS, azure_repos
from enforcer.authority.kinds.git import site_of
from enforcer.authority.kinds.web import split_authority
from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants

_HELPER = f"!f() {{ echo username=enforcer; echo password={PLACEHOLDER}; }}; f"


def configure(grants: LaunchGrants) -> ClientConfig:
    return ClientConfig(git_settings=git_settings(grants, grants.credential_hosts))


def git_settings(grants: LaunchGrants, likely_hosts: Collection[str]) -> list[tuple[str, str]]:
    return [*ssh_to_https(grants, likely_hosts), *_placeholder_logins(grants, likely_hosts)]


def _placeholder_logins(grants: LaunchGrants, likely_hosts: Iterable[str]) -> list[tuple[str, str]]:
    """git-lfs remembers that a server wants a login, and then sends nothing until it has one."""

    def is_opaque(site: str) -> bool:
        endpoint = "{}:{}".format(*split_authority(site))
        return any(KINDS["endpoint"].covers(each, endpoint) for each in grants.endpoints)

    sites = {site for site in likely_hosts if not is_opaque(site)}
    sites.update(map(site_of, grants.destinations))
    sites.update(azure_repos.ssh_hosts(sites))
    return [(f"credential.https://{site}.helper", _HELPER) for site in sorted(sites)]


def ssh_to_https(grants: LaunchGrants, likely_hosts: Iterable[str]) -> list[tuple[str, str]]:
    """Rewrites for each granted repository's host, and for `likely_hosts` unless SSH is granted.

    A grant for one of those may come later, when the run's environment can no longer be changed.
    """
    sites = {site for site in likely_hosts if f"{_ssh_login(site)[1]}:22" not in grants.endpoints}
    sites.update(map(site_of, grants.destinations))
    return [setting for site in sorted(sites) for setting in _rewrites(site)]


def _ssh_login(site: str) -> tuple[str, str]:
    return azure_repos.ssh_login(site) or ("git", split_authority(site)[0])


def _rewrites(site: str) -> list[tuple[str, str]]:
    user, host = _ssh_login(site)
    # Azure's SSH paths differ too, so the gateway must see that the address was one of those.
    target = host if azure_repos.is_site(site) else site
    forms = ("{}@{}:", "ssh://{}@{}/", "ssh://{}@{}:22/")
    prefixes = (form.format(each, host) for each in dict.fromkeys((user, "git")) for form in forms)
    return [(f"url.https://{target}/.insteadOf", prefix) for prefix in prefixes]
