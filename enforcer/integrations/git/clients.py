"""Makes git use HTTPS for SSH remotes, since the gateway can read only that."""

from collections.abc import Iterable

from enforcer.authority.kinds import azure_repos
from enforcer.authority.kinds.git import site_of
from enforcer.authority.kinds.web import split_authority
from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants


def configure(grants: LaunchGrants) -> ClientConfig:
    return ClientConfig(git_settings=ssh_to_https(grants, grants.credential_hosts))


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
