"""The list of integrations, and the functions through which the rest of enforcer uses them."""

import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import Selection
from enforcer.authority.sources import Witness
from enforcer.config.agent_logins import PLACEHOLDER as PLACEHOLDER
from enforcer.config.operations import OperationSchema
from enforcer.integrations import (
    bedrock,
    cargo,
    claude,
    codex,
    gemini,
    git,
    github,
    go,
    http,
    maven,
    models,
    npm,
    pypi,
    rest,
    vertex,
)
from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants, RunSettings
from enforcer.integrations.common.credential_scopes import Scopes as Scopes
from enforcer.integrations.common.credential_scopes import is_host_name
from enforcer.text import quoted

# Readers are tried in this order.
INTEGRATIONS = (
    rest.INTEGRATION,
    git.INTEGRATION,
    github.INTEGRATION,
    http.INTEGRATION,
    claude.INTEGRATION,
    bedrock.INTEGRATION,
    vertex.INTEGRATION,
    codex.INTEGRATION,
    gemini.INTEGRATION,
    models.INTEGRATION,
    pypi.INTEGRATION,
    npm.INTEGRATION,
    cargo.INTEGRATION,
    go.INTEGRATION,
    maven.INTEGRATION,
)

LOADED_ON_FIRST_USE = tuple(name for each in INTEGRATIONS for name in each.lazy_modules)
MODEL_APIS = tuple(each.model_api for each in INTEGRATIONS if each.model_api)
ACCOUNT_FINDERS = {each.name: each.find_account for each in INTEGRATIONS if each.find_account}
CONVERSATION_FORMATS = {
    each.name: each.conversations for each in INTEGRATIONS if each.conversations
}
PACKAGE_CLIENTS = {
    (client.operation, client.name): client
    for each in INTEGRATIONS
    for client in each.package_clients
}
# The first release's operations. A profile may have had any later name first, and keeps it.
_RESERVED_NAMES = Path(__file__).with_name("reserved_names.txt").read_text("ascii").split()
_BY_NAME = {each.name: each for each in INTEGRATIONS}
_HOST_CREDENTIALS = {
    each.credential.name: each.credential for each in INTEGRATIONS if each.credential
}


def all_schemas(profile_schemas: Iterable[OperationSchema] = ()) -> list[OperationSchema]:
    """The shipped schemas, followed by those of profiles. Raises Malformed."""
    schemas = {schema.name: schema for schema in _shipped()}
    readers = [each.name for each in INTEGRATIONS if each.extensible]
    own: dict[str, OperationSchema] = {}
    for schema in profile_schemas:
        name = schema.name
        if own.get(name, schemas.get(name)) == schema:
            continue
        if name in own or name in _RESERVED_NAMES:
            raise Malformed(f"operation {quoted(name)} is already described; rename it")
        if schema.reader not in readers:
            choices = " or ".join(map(quoted, readers))
            raise Malformed(f"operation {quoted(name)}: the reader is {choices}")
        if schema.members or schema.follow_up:
            raise Malformed(f"operation {quoted(name)}: a profile sets no members or follow_up")
        own[name] = _checked(schema)
    if replaced := own.keys() & schemas.keys():
        schemas = {name: _without(schema, replaced) for name, schema in schemas.items()}
    return list((schemas | own).values())


def of_profiles(schemas: Iterable[OperationSchema]) -> list[OperationSchema]:
    """What `all_schemas` was given to make these."""
    # A shipped schema keeps its very list of fields, even where `_without` has copied it.
    shipped = {id(schema.fields) for schema in _shipped()}
    return [schema for schema in schemas if id(schema.fields) not in shipped]


def agent_operations(profile_schemas: Iterable[OperationSchema] = ()) -> list[str]:
    """What an agent needs for its model, less any name that a profile has given another meaning."""
    taken = {schema.name for schema in profile_schemas if schema not in _shipped()}
    return [name for each in INTEGRATIONS for name in each.agent_operations if name not in taken]


def _without(schema: OperationSchema, names: set[str]) -> OperationSchema:
    """No shipped operation may grant what a profile has given another meaning."""
    step = schema.follow_up
    changes = {
        "brings": [name for name in schema.brings if name not in names],
        "members": [name for name in schema.members if name not in names],
        "follow_up": None if step and step.operation in names else step,
    }
    return schema.model_copy(update=changes)


def credential_scopes(schemas: Sequence[OperationSchema]) -> Scopes:
    basic_users = {each.name: each.basic_user for each in INTEGRATIONS if each.basic_user}
    bare = [each.name for each in INTEGRATIONS if each.sends_bare_token]
    return Scopes(schemas, _HOST_CREDENTIALS.values(), basic_users, bare)


def is_host_scope(scope: str) -> bool:
    """Whether the credential is a host's, as opposed to one that a schema names."""
    return scope in _HOST_CREDENTIALS or is_host_name(scope)


def client_config(
    schemas: Sequence[OperationSchema],
    offers: Sequence[tuple[Selection, Witness]],
    credential_names: Iterable[str],
    cwd: str,
    settings: RunSettings,
) -> ClientConfig:
    """That of all integrations. Raises Malformed."""
    scopes = list(map(credential_scopes(schemas).find, credential_names))
    hosts = {scope.name.removesuffix(":443") for scope in scopes if is_host_name(scope.name)}
    environment: dict[str, str] = {}
    git_settings: list[tuple[str, str]] = []
    files: dict[str, str] = {}
    for integration in INTEGRATIONS:
        if integration.configure_clients:
            own = [schema for schema in schemas if schema.reader == integration.name]
            grants = _launch_grants(own, offers, hosts, cwd)._replace(settings=settings)
            config = integration.configure_clients(grants)
            files |= config.files
            environment |= config.environment
            git_settings += config.git_settings
    environment |= {name: PLACEHOLDER for scope in scopes for name in scope.variables}
    return ClientConfig(environment, list(dict.fromkeys(git_settings)), files)


def _launch_grants(
    schemas: Sequence[OperationSchema],
    offers: Sequence[tuple[Selection, Witness]],
    hosts: set[str],
    cwd: str,
) -> LaunchGrants:
    selections = [selection for selection, _ in offers]
    fields = {schema.name: schema.fields[0].name for schema in schemas}
    known = [
        each
        for each in selections
        if each.operation in fields
        and all(selector.field != fields[each.operation] for selector in each.selectors)
    ]
    destinations = dict.fromkeys(each.patterns[fields[each.operation]] for each in known)
    endpoints = {each.patterns["endpoint"] for each in selections if each.operation == "connect"}
    by_client: dict[str, list[str]] = {}
    for each, witness in offers:
        word = "".join(witness.span.split()[1:2])
        if each in known and (each.operation, word) in PACKAGE_CLIENTS:
            by_client.setdefault(word, []).append(each.patterns[fields[each.operation]])
    return LaunchGrants(known, list(destinations), hosts, endpoints, by_client, cwd)


@cache
def _shipped() -> tuple[OperationSchema, ...]:
    return tuple(
        _checked(OperationSchema.model_validate(table))
        for each in INTEGRATIONS
        if each.operations
        for file in sorted(each.operations.glob("*.toml")) or [each.operations]
        for table in tomllib.loads(file.read_text("utf-8"))["operations"]
    )


def _checked(schema: OperationSchema) -> OperationSchema:
    try:
        # A schema that could name a host's credential could send it to any address.
        if schema.credential and (name := schema.credential.name) in _HOST_CREDENTIALS:
            owner = next(e.name for e in INTEGRATIONS if e.credential is _HOST_CREDENTIALS[name])
            raise Malformed(f"for the {name} credential, use reader = '{owner}' and name none")
        if check := _BY_NAME[schema.reader].check_schema:
            check(schema)
    except Malformed as error:
        raise Malformed(f"operation {quoted(schema.name)}: {error}") from error
    return schema
