"""Makes git use HTTPS for SSH remotes, since the gateway can read only that."""

from collections.abc import Iterable

from enforcer.authority.kinds.git import site_of
from enforcer.authority.kinds.web import split_authority
from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants


def configure(grants: LaunchGrants) -> ClientConfig:
    return ClientConfig(git_settings=ssh_to_https(grants, grants.credential_hosts))


def ssh_to_https(grants: LaunchGrants, likely_hosts: Iterable[str]) -> list[tuple[str, str]]:
    """Rewrites for each granted repository's host, and for `likely_hosts` unless SSH is granted.

    A grant for one of those may come later, when the run's environment can no longer be changed.
    """
    sites = {
        site for site in likely_hosts if f"{split_authority(site)[0]}:22" not in grants.endpoints
    }
    sites.update(map(site_of, grants.destinations))
    return [setting for site in sorted(sites) for setting in _rewrites(site)]


def _rewrites(site: str) -> list[tuple[str, str]]:
    host, _ = split_authority(site)
    prefixes = (f"git@{host}:", f"ssh://git@{host}/", f"ssh://git@{host}:22/")
    return [(f"url.https://{site}/.insteadOf", prefix) for prefix in prefixes]
