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
    for offer in offers:
        if schema := by_name.get(offer.selection.operation):
            destination = offer.selection.patterns[schema.fields[0].name]
            granted.setdefault(schema.reader, []).append(destination)
    for site in map(site_of, granted.get("github", [])):
        variables.append("GH_TOKEN" if site == GITHUB else "GH_ENTERPRISE_TOKEN")
    sites = {site_of(name) for reader in ("github", "git") for name in granted.get(reader, [])}
    rewrites = [pair for site in sorted(sites) for pair in _ssh_to_https(site)]
    return dict.fromkeys(variables, PLACEHOLDER), rewrites


def _ssh_to_https(site: str) -> list[tuple[str, str]]:
    host, _ = split_authority(site)
    prefixes = (f"git@{host}:", f"ssh://git@{host}/", f"ssh://git@{host}:22/")
    return [(f"url.https://{site}/.insteadOf", prefix) for prefix in prefixes]
