"""Reads the real credentials. Only the gateway is told them, and no error here quotes one."""

import json
import os
import re
import stat
from collections.abc import Sequence

from enforcer.config.operations import CredentialSchema
from enforcer.errors import EnforcerError
from enforcer.integrations.registry import Scopes
from enforcer.kernel.files import open_unlinked
from enforcer.paths import is_within
from enforcer.protocol.gateway import SHORTEST_SECRET, Secrets
from enforcer.protocol.plan import Launch
from enforcer.text import quoted
from enforcer.user.lib.planning.agent_accounts import ChosenAccount
from enforcer.user.lib.planning.provenance import trusted_file
from enforcer.user.planner.logins import AgentLoginStore

MAX_LENGTH = 16 * 1024
_FLAG = re.compile(r"([^=]+)=(env|file):(.+)", re.DOTALL)


class Credentials:
    def __init__(
        self,
        launch: Launch,
        home: str,
        scopes: Scopes,
        forbidden: Sequence[str],
        accounts: Sequence[ChosenAccount] = (),
        servers: Sequence[CredentialSchema] = (),
    ) -> None:
        """Flags come first, then agents' `accounts`, then the variables of MCP `servers`."""
        self.variables: list[str] = []
        self.files: list[str] = []
        self._scopes = scopes
        self._secrets: dict[str, bytes] = {}
        self._in_settings: list[bytes] = []
        self.logins: dict[str, AgentLoginStore] = {}
        self._headers: dict[str, str] = {}
        self._of_servers = {scope.name for scope in servers}
        self.withheld = {name for scope in servers for name in scope.variables}
        for number, flag in enumerate(launch.credentials, 1):
            try:
                self._add(flag, launch, home, forbidden)
            except EnforcerError as error:
                # By number, since a mistyped flag may hold the secret itself.
                raise EnforcerError(f"--credential {number}: {error}") from None
        for choice in accounts:
            self._add_account(choice)
        for scope in servers:
            for name in scope.variables:
                if scope.name not in self._secrets and (value := launch.environment.get(name)):
                    self._secrets[scope.name] = _checked(os.fsencode(value), name)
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
        return [name for name in self._secrets if self._is_for_operations(name)]

    @property
    def spellings(self) -> list[bytes]:
        tokens = (token for login in self.logins.values() for token in login.secrets())
        return [
            secret
            for secret in (*self._secrets.values(), *tokens, *self._in_settings)
            if len(secret) >= SHORTEST_SECRET
        ]

    def found_in(self, text: str) -> bool:
        return any(secret.decode() in text for secret in self.spellings)

    def for_gateway(self) -> Secrets:
        return Secrets(
            values={scope: secret.decode() for scope, secret in self._secrets.items()},
            headers=self._headers,
            logins={scope: store.login.keys.url for scope, store in self.logins.items()},
        )

    def _is_for_operations(self, name: str) -> bool:
        try:
            return bool(self._scopes.find(name))
        except EnforcerError:
            return False

    def _add_account(self, choice: ChosenAccount) -> None:
        scope = self._scopes.find(choice.account.credential).name
        if choice.value or choice.login:
            if scope in self._secrets or scope in self.logins:
                return
            if choice.login:
                self.logins[scope] = AgentLoginStore(choice.login)
                self.files.append(choice.login.path)
            else:
                self.files += choice.files
                content = os.fsencode(choice.value or "")
                self._secrets[scope] = _checked(content, choice.variable or scope)
        if choice.account.header:
            self._headers[scope] = choice.account.header.lower()

    def _add(self, flag: str, launch: Launch, home: str, forbidden: Sequence[str]) -> None:
        parts = _FLAG.fullmatch(flag)
        if not parts:
            raise EnforcerError("write NAME=env:VARIABLE or NAME=file:PATH, never the value itself")
        name, source, where = (part.strip() for part in parts.groups())
        scope = name if name in self._of_servers else self._scopes.find(name).name
        if scope in self._secrets:
            raise EnforcerError(f"{quoted(scope)} is given twice")
        if source == "env":
            if where not in launch.environment:
                raise EnforcerError(
                    f"the variable for {quoted(scope)} is not set; export it, and write its "
                    "name after 'env:' with no '$'"
                )
            content = os.fsencode(launch.environment[where])
            self.variables.append(where)
        else:
            where = home + where[1:] if where.startswith("~/") else where
            self.files.append(trusted_file(os.path.join(launch.cwd, where)))
            content = _read(self.files[-1], forbidden)
        self._secrets[scope] = _checked(content, scope)


def _read(path: str, forbidden: Sequence[str]) -> bytes:
    if any(is_within(path, directory) for directory in (*forbidden, "/proc", "/dev/fd")):
        raise EnforcerError(f"{quoted(path)} cannot hold a credential; use a plain file or env:")
    root = os.open("/", os.O_PATH)
    try:
        # The links on the way were checked, and no other may have come since.
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
        with open(open_unlinked(root, path, flags), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise EnforcerError(f"{quoted(path)} is not a plain file")
            return file.read(MAX_LENGTH + 1)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise EnforcerError(f"cannot read {quoted(path)}: {cause}") from None
    finally:
        os.close(root)


def _checked(content: bytes, scope: str) -> bytes:
    secret = content.removeprefix(b"\xef\xbb\xbf").strip()
    if not secret:
        raise EnforcerError(f"the value for {quoted(scope)} is empty")
    if len(content) > MAX_LENGTH or not re.fullmatch(rb"[ -~]+", secret):
        raise EnforcerError(
            f"the value for {quoted(scope)} is not one line of ASCII, {MAX_LENGTH} bytes at most"
        )
    return secret
