"""Real credentials, and the headers that carry them. No error here quotes one."""

import re

from enforcer.authority.kinds.web import join_url
from enforcer.integrations.registry import Scopes
from enforcer.protocol.gateway import Secrets
from enforcer.protocol.http import Credential, Request
from enforcer.user.gateway.logins import Login
from enforcer.user.gateway.planner_client import PlannerClient
from enforcer.user.gateway.requests import refusal


class Credentials:
    def __init__(self, secrets: Secrets, scopes: Scopes, planner: PlannerClient) -> None:
        self._secrets = secrets
        self._scopes = scopes
        self._logins = {scope: Login(scope, planner) for scope in secrets.logins}

    async def secret(self, scope: str) -> bytes | None:
        if login := self._logins.get(scope):
            token = await login.access_token()
            return token.encode() if re.fullmatch(r"[!-~]+", token) else None
        value = self._secrets.values.get(scope)
        return None if value is None else value.encode()

    def login_at(self, request: Request) -> Login:
        """The login that is refreshed at this address. Raises Unreadable."""
        url = join_url(request.scheme, request.host, request.port, request.path)
        for scope, refreshed_at in self._secrets.logins.items():
            if refreshed_at == url:
                return self._logins[scope]
        cause = "this run has no login that is refreshed there"
        raise refusal("no-login", cause, "the user can log in outside enforcer", 403)

    async def find(self, scope: str | None, operation: str | None) -> Credential | None:
        secret = await self.secret(scope or "")
        if secret is None:
            return None
        user = self._secrets.users.get(scope or "", "")
        name, value = self._scopes.header(secret, operation, user.encode())
        if header := self._secrets.headers.get(scope or ""):
            name, value = header.encode(), b"Bearer " * (header == "authorization") + secret
        password = secret.partition(b":")[2]
        return Credential((name, value), [secret, value.rpartition(b" ")[2], password])
