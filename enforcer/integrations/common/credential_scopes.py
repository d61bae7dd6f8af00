"""A credential's scope: which requests may carry it, and in which header."""

import base64
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.web import join_authority, split_authority
from enforcer.config.operations import CredentialSchema, OperationSchema
from enforcer.integrations.common.package_clients import UserSystem
from enforcer.text import quoted


class HostLogin(NamedTuple):
    """A login that one of the user's own clients keeps for a host."""

    secret: str
    origin: str  # for the user, such as "gh's keyring"
    user: str = ""  # if the secret is a password
    variable: str | None = None  # that holds it
    files: tuple[str, ...] = ()  # that may hold it
    commands: tuple[str, ...] = ()  # the shell commands that may have printed it


class HostCredential(NamedTuple):
    """A well-known host whose credential has a name, as in `--credential NAME=...`."""

    name: str
    host: str
    variables: tuple[str, ...]  # where its clients look for a token, the usual one first
    # Asks the forge's client for its login at this host or any other. Raises as UserSystem does.
    find_login: Callable[[UserSystem, str], HostLogin | None] | None = None
    api_reader: str | None = None  # of the forge's API, which takes a password as a bearer token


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
        self.hosts = list(hosts)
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

    def site(self, scope: str) -> str | None:
        """The reverse of `of_host`. None for a scope that is no host's."""
        named = next((each.host for each in self.hosts if each.name == scope), None)
        return named or (scope.removesuffix(":443") if is_host_name(scope) else None)

    def is_forge_api(self, operation: str | None) -> bool:
        schema = self._schemas.get(operation or "")
        return schema is not None and any(each.api_reader == schema.reader for each in self.hosts)

    def header(
        self, secret: bytes, operation: str | None, user: bytes = b""
    ) -> tuple[bytes, bytes]:
        """`operation` is that of the request's first effect, or the one that a look-up serves.

        `user` is given where the secret is a password from git's credential helper.
        """
        schema = self._schemas.get(operation or "")
        if schema and schema.credential:
            return _schema_header(schema.credential, secret)
        if schema and schema.reader in self._bare_readers:
            return b"authorization", secret
        if user and self.is_forge_api(operation):
            return b"authorization", b"Bearer " + secret
        if not user and b":" not in secret and schema:
            user = self._basic_users.get(schema.reader, b"")
        if user:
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
