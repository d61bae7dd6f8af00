"""Settings that let the real clients use their grants with no set-up."""

from collections.abc import Iterable, Sequence

from enforcer.authority.kinds.git import GITHUB, site_of
from enforcer.authority.kinds.web import split_authority
from enforcer.config.operations import OperationSchema
from enforcer.daemon.launch import Offer
from enforcer.gateway.readers.scopes import PLACEHOLDER, Scopes


def furnishings(
    schemas: Sequence[OperationSchema], offers: Iterable[Offer], credential_names: Iterable[str]
) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """Environment variables, and git settings, of which a key may repeat. Raises Malformed."""
    scopes = Scopes(schemas)
    variables = [name for scope in credential_names for name in scopes.find(scope).variables]
    by_name = {schema.name: schema for schema in schemas}
    granted: dict[str, list[str]] = {}
    environment = {}
    for selection, _ in offers:
        if schema := by_name.get(selection.operation):
            destination = selection.patterns[schema.fields[0].name]
            if schema.reader == "npm" and selection.patterns["package"].startswith("@"):
                scope = selection.patterns["package"].partition("/")[0]
                environment[f"npm_config_{scope}:registry"] = destination
            granted.setdefault(schema.reader, []).append(destination)
    for site in map(site_of, granted.get("github", [])):
        variables.append("GH_TOKEN" if site == GITHUB else "GH_ENTERPRISE_TOKEN")
    sites = {site_of(name) for reader in ("github", "git") for name in granted.get(reader, [])}
    rewrites = [pair for site in sorted(sites) for pair in _ssh_to_https(site)]
    environment |= _python_clients(list(dict.fromkeys(granted.get("pypi", []))))
    if registries := granted.get("npm"):
        # An audit would POST the project's dependencies, and be refused on every install.
        environment |= {"npm_config_audit": "false", "npm_config_update_notifier": "false"}
        environment["npm_config_registry"] = registries[0]
    return environment | dict.fromkeys(variables, PLACEHOLDER), rewrites


def _python_clients(indexes: list[str]) -> dict[str, str]:
    if not indexes:
        return {}
    # Without its slash, as lock files record it.
    main, *extra = (index.removesuffix("/") for index in indexes)
    plain = (index.split("/")[2] for index in indexes if index.startswith("http://"))
    settings = {
        "PIP_INDEX_URL": main,
        "PIP_EXTRA_INDEX_URL": " ".join(extra),
        "PIP_TRUSTED_HOST": " ".join(plain),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_DEFAULT_INDEX": main,
        "UV_INDEX": " ".join(extra),
    }
    return {name: value for name, value in settings.items() if value}


def _ssh_to_https(site: str) -> list[tuple[str, str]]:
    host, _ = split_authority(site)
    prefixes = (f"git@{host}:", f"ssh://git@{host}/", f"ssh://git@{host}:22/")
    return [(f"url.https://{site}/.insteadOf", prefix) for prefix in prefixes]
