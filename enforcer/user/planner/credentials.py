"""Reads the real credentials. Only the gateway is told them, and no error here quotes one."""

import json
import os
from collections.abc import Mapping, Sequence

from enforcer.config.credentials import NONE
from enforcer.config.operations import CredentialSchema
from enforcer.errors import EnforcerError
from enforcer.protocol.gateway import SHORTEST_SECRET, Secrets
from enforcer.protocol.issued import CustomHeaders
from enforcer.protocol.plan import Launch
from enforcer.text import quoted
from enforcer.user.lib.planning.agent_accounts import ChosenAccount
from enforcer.user.planner.credential_sources import SourceReader, checked, split
from enforcer.user.planner.issuers import Issuer
from enforcer.user.planner.logins import AgentLoginStore


class Credentials:
    def __init__(
        self,
        launch: Launch,
        reader: SourceReader,
        accounts: Sequence[ChosenAccount] = (),
        servers: Sequence[CredentialSchema] = (),
        of_profiles: Mapping[str, str] | None = None,
    ) -> None:
        """Flags come first, then profiles, agents' `accounts` and MCP `servers`' variables."""
        self.variables: list[str] = []
        self.files: list[str] = []
        self.notices: list[str] = []
        self._scopes = reader.scopes
        self._named: set[str] = set()
        self._users: dict[str, str] = {}
        self._secrets: dict[str, bytes] = {}
        self._in_settings: list[bytes] = []
        self.logins: dict[str, AgentLoginStore] = {}
        self.issuers: dict[str, Issuer] = {}
        self._headers: dict[str, str] = {}
        self._custom: dict[str, CustomHeaders] = {}
        self._of_servers = {scope.name for scope in servers}
        self.withheld = {name for scope in servers for name in scope.variables}
        for number, flag in enumerate(launch.credentials, 1):
            try:
                self._add_flag(flag, reader)
            except EnforcerError as error:
                # By number, since a mistyped flag may hold the secret itself.
                raise EnforcerError(f"--credential {number}: {error}") from None
        self._add_from_profiles(of_profiles or {}, reader)
        for choice in accounts:
            self._add_account(choice)
        for scope in servers:
            for name in scope.variables:
                is_settled = scope.name in self._named or scope.name in self._secrets
                if not is_settled and (value := launch.environment.get(name)):
                    self._secrets[scope.name] = checked(os.fsencode(value), name)
        if any(map(self.found_in, launch.command)):
            raise EnforcerError(
                "the command line holds a real credential, which the run and its journal would "
                "see; leave it out, and the gateway adds it to allowed requests"
            )

    def keep_out(self, secrets: Sequence[str], files: Sequence[str]) -> None:
        """Those of MCP servers in an agent's settings, which the gateway is told of otherwise."""
        self.files += files
        for secret in secrets:
            spellings = {secret, json.dumps(secret)[1:-1]}
            self._in_settings += [each.encode(errors="replace") for each in spellings]

    @property
    def names(self) -> list[str]:
        """Of those that operations use."""
        return [name for name in self._secrets if self.is_for_operations(name)]

    @property
    def spellings(self) -> list[bytes]:
        tokens = (token for login in self.logins.values() for token in login.secrets())
        return [
            secret
            for secret in (*self._secrets.values(), *tokens, *self._in_settings)
            if len(secret) >= SHORTEST_SECRET
        ]

    def scope_named(self, name: str) -> str:
        """Raises EnforcerError."""
        return name if name in self._of_servers else self._scopes.find(name).name

    def found_in(self, text: str) -> bool:
        return any(secret.decode() in text for secret in self.spellings)

    def for_gateway(self) -> Secrets:
        return Secrets(
            values={scope: secret.decode() for scope, secret in self._secrets.items()},
            users=self._users,
            headers=self._headers,
            custom=self._custom,
            logins={scope: store.login.keys.url for scope, store in self.logins.items()},
            issued=list(self.issuers),
        )

    def is_for_operations(self, name: str) -> bool:
        try:
            return bool(self._scopes.find(name))
        except EnforcerError:
            return False

    def _add_account(self, choice: ChosenAccount) -> None:
        scope = self._scopes.find(choice.account.credential).name
        if choice.found:
            found = choice.found[0]
            is_taken = any(scope in each for each in (self._named, self._secrets, self.logins))
            is_used = found.issue is not None and not is_taken
            if found.headers:
                self._custom[scope] = found.headers
            issuer = Issuer(*choice.found, is_used=is_used)
            self.keep_out(issuer.secrets, issuer.files)
            self.notices += issuer.notices
            self.issuers |= {scope: issuer} if is_used else {}
        if choice.value or choice.login:
            if scope in self._named or scope in self._secrets or scope in self.logins:
                return
            if choice.login:
                self.logins[scope] = AgentLoginStore(choice.login)
                self.files.append(choice.login.path)
            else:
                self.files += choice.files
                content = os.fsencode(choice.value or "")
                self._secrets[scope] = checked(content, choice.variable or scope)
        if choice.account.header:
            self._headers[scope] = choice.account.header.lower()

    def _add_flag(self, flag: str, reader: SourceReader) -> None:
        name, source = split(flag)
        if (scope := self.scope_named(name)) in self._named:
            raise EnforcerError(f"{quoted(scope)} is given twice")
        self._add(scope, source, reader)

    def _add_from_profiles(self, table: Mapping[str, str], reader: SourceReader) -> None:
        """A profile may be for many users, so a secret that one of them lacks stops no launch."""
        try:
            by_scope = {self.scope_named(name): source for name, source in table.items()}
        except EnforcerError as error:
            raise EnforcerError(f"a profile's [credentials]: {error}") from None
        # Like a profile's other paths, a relative one starts from the project.
        reader = reader._replace(dirs=reader.dirs._replace(cwd=reader.dirs.base))
        for scope, source in by_scope.items():
            try:
                if scope not in self._named:
                    self._add(scope, source, reader)
            except EnforcerError as error:
                self.notices.append(f"this run has no credential {quoted(scope)}: {error}")

    def _add(self, scope: str, source: str, reader: SourceReader) -> None:
        self._named.add(scope)
        if source == NONE:
            return
        found = reader.read(scope, source)
        self._secrets[scope] = found.secret
        if found.user:
            self._users[scope] = found.user
        self.variables += filter(None, [found.variable])
        self.files += found.files
        self.notices += found.notices
