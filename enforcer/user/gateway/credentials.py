"""Real credentials, and the headers that carry them. No error here quotes one."""

import re

from enforcer import clock
from enforcer.authority.kinds.web import join_url
from enforcer.integrations.registry import Scopes
from enforcer.protocol.gateway import ReadCredential, Secret, Secrets
from enforcer.protocol.http import Credential, Request
from enforcer.protocol.issued import CustomHeaders
from enforcer.protocol.messages import CredentialAdded
from enforcer.user.gateway.logins import Login
from enforcer.user.gateway.planner_client import PlannerClient
from enforcer.user.gateway.requests import refusal


class Credentials:
    def __init__(self, secrets: Secrets, scopes: Scopes, planner: PlannerClient) -> None:
        self._secrets = secrets
        self._scopes = scopes
        self._logins = {scope: Login(scope, planner) for scope in secrets.logins}
        self._planner = planner
        self._added: dict[str, CredentialAdded] = {}
        self._fetched: dict[int, Secret] = {}

    def add(self, added: CredentialAdded) -> None:
        """It takes the place of any that the scope has had."""
        self._added[added.scope] = added

    async def secret(self, scope: str) -> bytes | None:
        found = await self._current(scope)
        return found.value.encode() if found else None

    def is_needed(self, request: Request, operation: str) -> bool:
        """A forge's API takes no change from a stranger, so no use should be spent on trying."""
        return request.method not in ("GET", "HEAD") and self._scopes.is_forge_api(operation)

    def login_at(self, request: Request) -> Login:
        """The login that is refreshed at this address. Raises Unreadable."""
        url = join_url(request.scheme, request.host, request.port, request.path)
        for scope, refreshed_at in self._secrets.logins.items():
            if refreshed_at == url:
                return self._logins[scope]
        cause = "this run has no login that is refreshed there"
        raise refusal("no-login", cause, "the user can log in outside enforcer", 403)

    async def find(self, scope: str | None, operation: str | None) -> Credential | None:
        if (found := await self._current(scope or "")) is None:
            return None
        secret = found.value.encode()
        name, value = self._scopes.header(secret, operation, found.user.encode())
        if header := self._secrets.headers.get(scope or ""):
            name, value = header.encode(), b"Bearer " * (header == "authorization") + secret
        spellings = [secret, value.rpartition(b" ")[2], secret.partition(b":")[2]]
        headers, secrets = self._secrets.custom.get(scope or "", CustomHeaders({}, []))
        more = [(key.encode(), text.encode()) for key, text in headers.items()]
        spellings += (each.encode() for each in secrets)
        return Credential((name, value), spellings, [each for each in more if each[0] != name])

    async def _current(self, scope: str) -> Secret | None:
        if login := self._logins.get(scope):
            token = await login.access_token()
            return Secret(value=token) if re.fullmatch(r"[!-~]+", token) else None
        if added := self._added.get(scope):
            if added.number not in self._fetched:
                request = ReadCredential(number=added.number)
                self._fetched[added.number] = await self._planner.ask(request, Secret)
            is_over = added.expires is not None and clock.now() >= added.expires
            return None if is_over else self._fetched[added.number]
        value = self._secrets.values.get(scope)
        user = self._secrets.users.get(scope, "")
        return None if value is None else Secret(value=value, user=user)
