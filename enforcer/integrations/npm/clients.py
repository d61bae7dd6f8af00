"""Points npm at the granted registries."""

import re

from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants

_SCOPE = re.compile(r"(@[\w.~-]+)/")


def configure(grants: LaunchGrants) -> ClientConfig:
    if not grants.selections:
        return ClientConfig()
    # An audit would POST the project's dependencies, and be refused on every install.
    environment = {"npm_config_audit": "false", "npm_config_update_notifier": "false"}
    for selection in grants.selections:
        registry = selection.patterns["registry"]
        if scope := _SCOPE.match(selection.patterns["package"]):
            environment[f"npm_config_{scope[1]}:registry"] = registry
        else:
            environment.setdefault("npm_config_registry", registry)
    return ClientConfig(environment)
