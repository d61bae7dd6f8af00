"""Points go at the granted proxies, unless they came from its own settings."""

from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants


def configure(grants: LaunchGrants) -> ClientConfig:
    if not grants.destinations or grants.by_client:
        return ClientConfig()
    return ClientConfig({"GOPROXY": ",".join(url.removesuffix("/") for url in grants.destinations)})
