"""Settings that let the real clients use their grants with no set-up."""

import re
from collections.abc import Iterable, Sequence

from enforcer.authority.kinds.git import GITHUB, site_of
from enforcer.authority.kinds.web import split_authority
from enforcer.config.operations import OperationSchema
from enforcer.integrations.scopes import PLACEHOLDER, Scopes
from enforcer.protocol.plan import Offer

_SCOPED = re.compile(r"@[\w.~-]+/")


def furnishings(
    schemas: Sequence[OperationSchema], offers: Iterable[Offer], credential_names: Iterable[str]
) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """Environment variables, and git settings, of which a key may repeat. Raises Malformed."""
    scopes = Scopes(schemas)
    given = [scopes.find(name) for name in credential_names]
    variables = [name for scope in given for name in scope.variables]
    # A grant may come later, when the run's environment can no longer be changed.
    sites = {GITHUB, *(s.name.removesuffix(":443") for s in given if {".", ":"} & {*s.name})}
    variables += map(_gh_variable, sites - {GITHUB})
    over_ssh = set()
    by_name = {schema.name: schema for schema in schemas}
    granted: dict[str, list[str]] = {}
    environment = {}
    for selection, _ in offers:
        if selection.operation == "connect":
            over_ssh.add(selection.patterns["endpoint"])
        elif schema := by_name.get(selection.operation):
            if any(selector.field == schema.fields[0].name for selector in selection.selectors):
                continue
            destination = selection.patterns[schema.fields[0].name]
            if schema.reader == "npm" and _SCOPED.match(selection.patterns["package"]):
                scope = selection.patterns["package"].partition("/")[0]
                environment[f"npm_config_{scope}:registry"] = destination
            elif schema.reader == "npm":
                environment.setdefault("npm_config_registry", destination)
            granted.setdefault(schema.reader, []).append(destination)
    variables += (_gh_variable(site_of(name)) for name in granted.get("github", []))
    sites = {site for site in sites if f"{split_authority(site)[0]}:22" not in over_ssh}
    sites |= {site_of(name) for reader in ("github", "git") for name in granted.get(reader, [])}
    rewrites = [pair for site in sorted(sites) for pair in _ssh_to_https(site)]
    environment |= _python_clients(list(dict.fromkeys(granted.get("pypi", []))))
    if "npm" in granted:
        # An audit would POST the project's dependencies, and be refused on every install.
        environment |= {"npm_config_audit": "false", "npm_config_update_notifier": "false"}
    return environment | dict.fromkeys(variables, PLACEHOLDER), rewrites


def _gh_variable(site: str) -> str:
    return "GH_TOKEN" if site == GITHUB or site.endswith(".ghe.com") else "GH_ENTERPRISE_TOKEN"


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
