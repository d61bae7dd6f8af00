"""A credential's scope: which requests may carry it, and in which header."""

import base64
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.web import join_authority, split_authority
from enforcer.config.operations import CredentialSchema, OperationSchema
from enforcer.text import quoted


class HostCredential(NamedTuple):
    """A well-known host whose credential has a name, as in `--credential NAME=...`."""

    name: str
    host: str
    variables: tuple[str, ...]  # where its clients look for a token, the usual one first


class Scope(NamedTuple):
    name: str  # as in `Reading.credential`
    variables: tuple[str, ...]  # these hold a placeholder inside the run, so that clients start


class Scopes:
    """The scopes that integrations and schemas name. Any other host is a scope by its own name."""

    def __init__(
        self,
        schemas: Iterable[OperationSchema],
        hosts: Collection[HostCredential],
        basic_users: Mapping[str, bytes],
        bare_readers: Collection[str] = (),
    ) -> None:
        """`basic_users` has a user name for each reader that sends a token as a password.

        The clients of `bare_readers` send a token with nothing before it.
        """
        self._bare_readers = bare_readers
        self._schemas = {schema.name: schema for schema in schemas}
        self._basic_users = basic_users
        self._names = {each.host: each.name for each in hosts}
        self._variables = {each.name: list(each.variables) for each in hosts}
        for schema in self._schemas.values():
            if scope := schema.credential:
                self._variables.setdefault(scope.name, []).extend(scope.variables)

    def find(self, name: str) -> Scope:
        """The scope that `--credential NAME=...` means. Raises Malformed."""
        if is_host_name(name):
            name = self.of_host(join_authority(*split_authority(name)))
            if is_host_name(name):
                return Scope(name, ())
        if name not in self._variables:
            known = ", ".join(self._variables)
            raise Malformed(f"no operation uses a credential {quoted(name)}; use {known} or a host")
        return Scope(name, tuple(dict.fromkeys(self._variables[name])))

    def of_host(self, site: str) -> str:
        """A host's credential is named after it, so that no grant can send one elsewhere."""
        return self._names.get(site) or (site if is_host_name(site) else f"{site}:443")

    def header(self, secret: bytes, operation: str | None) -> tuple[bytes, bytes]:
        """`operation` is that of the request's first effect, or the one that a look-up serves."""
        schema = self._schemas.get(operation or "")
        if schema and schema.credential:
            return _schema_header(schema.credential, secret)
        if schema and schema.reader in self._bare_readers:
            return b"authorization", secret
        if b":" not in secret and schema and (user := self._basic_users.get(schema.reader)):
            secret = user + b":" + secret
        if b":" in secret:
            return b"authorization", b"Basic " + base64.b64encode(secret)
        return b"authorization", b"Bearer " + secret


def is_host_name(scope: str) -> bool:
    """No other scope's name can hold a dot or a colon."""
    return "." in scope or ":" in scope


def _schema_header(scope: CredentialSchema, secret: bytes) -> tuple[bytes, bytes]:
    header = scope.header.lower()
    usual = "Bearer " if header == "authorization" else ""
    return header.encode(), (usual if scope.prefix is None else scope.prefix).encode() + secret
