"""Where each credential may go, and the header that carries it."""

import base64
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.git import GITHUB
from enforcer.authority.kinds.web import join_authority, split_authority
from enforcer.config.operations import CredentialSchema, OperationSchema
from enforcer.text import quoted

PLACEHOLDER = "enforcer-placeholder"


class Scope(NamedTuple):
    name: str  # as `Reading.credential` spells it
    variables: tuple[str, ...]  # these hold PLACEHOLDER inside the run, so that clients start


class Scopes:
    """`github`, the scopes that schemas name, and one for each host, under the host's name."""

    def __init__(self, schemas: Iterable[OperationSchema]) -> None:
        self._schemas = {schema.name: schema for schema in schemas}
        self._variables = {"github": ["GH_TOKEN", "GITHUB_TOKEN"]}
        for schema in self._schemas.values():
            if scope := schema.credential:
                self._variables.setdefault(scope.name, []).extend(scope.variables)

    def find(self, name: str) -> Scope:
        """The scope that `--credential NAME=...` means. Raises Malformed."""
        if "." in name or ":" in name:
            name = scope_of(join_authority(*split_authority(name)))
            if name != "github":
                return Scope(name, ())
        if name not in self._variables:
            known = ", ".join(self._variables)
            raise Malformed(f"no operation uses a credential {quoted(name)}; use {known} or a host")
        return Scope(name, tuple(dict.fromkeys(self._variables[name])))

    def header(self, secret: bytes, operation: str | None) -> tuple[bytes, bytes]:
        """For a request whose first effect has this operation. None: the gateway's own."""
        schema = self._schemas.get(operation or "")
        if schema and schema.credential:
            return _described(schema.credential, secret)
        if b":" in secret or (schema and schema.reader == "git"):
            login = secret if b":" in secret else b"x-access-token:" + secret
            return b"authorization", b"Basic " + base64.b64encode(login)
        return b"authorization", b"Bearer " + secret


def credential_scopes(schemas: Sequence[OperationSchema]) -> Scopes:
    return Scopes(schemas)


def scope_of(site: str) -> str:
    """A host's credential is named after it, so that no grant can send one elsewhere."""
    if site == GITHUB:
        return "github"
    return site if "." in site or ":" in site else f"{site}:443"


def is_of_a_host(scope: str) -> bool:
    """As opposed to one that a schema names."""
    return scope == "github" or "." in scope or ":" in scope


def missing(scope: str, host: str) -> Denial:
    variable = "GH_TOKEN" if scope == "github" else "VARIABLE"
    return Denial(
        "no-credential",
        f"{host} wants a login, and this run was given none for it",
        f"the user can start the run with --credential {scope}=env:{variable}",
    )


def _described(scope: CredentialSchema, secret: bytes) -> tuple[bytes, bytes]:
    header = scope.header.lower()
    usual = "Bearer " if header == "authorization" else ""
    return header.encode(), (usual if scope.prefix is None else scope.prefix).encode() + secret
