"""A remote server's OAuth login. The planner holds its file, and the gateway refreshes it."""

import asyncio
import re
import time
from collections import deque
from collections.abc import Mapping

from enforcer.authority.operations import Effect
from enforcer.authority.state import SERVER_PREFIX
from enforcer.config import mcp_oauth
from enforcer.config.mcp_oauth import Client, OAuthError
from enforcer.config.mcp_operations import USE
from enforcer.protocol.gateway import ReadLogin, SaveLogin, Tokens
from enforcer.user.gateway.context import Context
from enforcer.user.gateway.logins import locked_login
from enforcer.user.gateway.mcp.dialling import connect, request_to, require_encryption
from enforcer.user.gateway.mcp.rpc import Unavailable
from enforcer.user.gateway.monitor_client import Actor

EARLIEST_SECONDS = 60
# A server that keeps answering 401 cannot make the tokens rotate more often than this.
MAX_REFRESHES_A_MINUTE = 3
_WAIT_SECONDS = 60
_REMEMBERED_TOKENS = 16


class Login:
    def __init__(self, name: str, url: str, context: Context, actor: Actor) -> None:
        self.command = f"enforcer mcp login {name}"
        self.spellings: deque[bytes] = deque(maxlen=_REMEMBERED_TOKENS)  # to mask
        self._name = name
        self._scope = SERVER_PREFIX + name
        self._url = url
        self._context = context
        self._actor = actor
        self._tokens = Tokens()
        self._problem = ""
        self._refreshing: asyncio.Task[None] | None = None
        self._refreshed_at: deque[float] = deque(maxlen=MAX_REFRESHES_A_MINUTE)

    async def token(self) -> str:
        """Empty if there is no login, which a server may not need."""
        await self._read()
        expiry = self._tokens.expiry
        if expiry and expiry - time.time() < EARLIEST_SECONDS and self._may_refresh_early():
            await self._refresh({})
        return self._access()

    async def token_instead_of(self, refused: str, challenge: Mapping[str, str]) -> str:
        """Empty if there is no other."""
        await self._read()
        if refused and self._tokens.access == refused:
            await self._refresh(challenge)
        return "" if self._tokens.access == refused else self._access()

    def remedy(self) -> str:
        state = "its login is no longer good" if self._tokens.access else "it needs a login"
        why = f" ({self._problem})" if self._problem else ""
        return f"{state}{why}; outside the sandbox, run: {self.command}"

    def _may_refresh_early(self) -> bool:
        """Not just after another try: a token may be short-lived, or the issuer down."""
        is_busy = self._refreshing is not None and not self._refreshing.done()
        return is_busy or not self._recent_refreshes()

    def _recent_refreshes(self) -> int:
        return sum(time.monotonic() - each < 60 for each in self._refreshed_at)

    def _access(self) -> str:
        if not re.fullmatch(r"[!-~]+", token := self._tokens.access):
            return ""
        require_encryption(self._url, self._context)
        return token

    async def _read(self) -> None:
        """Each time, for another run or the agent outside may have refreshed it."""
        try:
            self._take(await self._context.planner.ask(ReadLogin(scope=self._scope), Tokens))
        except OSError as error:  # as in the middle of a save, so the last token stands
            self._problem = str(error.strerror)

    def _take(self, tokens: Tokens) -> None:
        self._tokens = tokens
        for token in filter(None, (tokens.access, tokens.refresh)):
            for spelling in {token, token.replace("/", r"\/")}:
                if (encoded := spelling.encode(errors="replace")) not in self.spellings:
                    self.spellings.append(encoded)

    async def _refresh(self, challenge: Mapping[str, str]) -> None:
        if self._refreshing is None or self._refreshing.done():
            if self._recent_refreshes() >= MAX_REFRESHES_A_MINUTE:
                return
            self._refreshed_at.append(time.monotonic())
            self._refreshing = asyncio.create_task(self._try_refresh(challenge))
        # Once the old token is sent, the new one must be saved even if the client hangs up.
        await asyncio.shield(self._refreshing)

    async def _try_refresh(self, challenge: Mapping[str, str]) -> None:
        stale, self._problem = self._tokens.access, ""
        try:
            async with (
                asyncio.timeout(_WAIT_SECONDS) as limit,
                locked_login(self._scope, self._context.planner) as tokens,
            ):
                self._take(tokens)
                if tokens.access == stale and tokens.refresh and tokens.client:
                    if not tokens.is_writable:
                        raise OAuthError("its file is read-only, so it is not refreshed")
                    client = await self._completed(tokens.client, challenge)
                    limit.reschedule(asyncio.get_running_loop().time() + _WAIT_SECONDS)
                    await self._renew(client, tokens.refresh)
        except (OAuthError, Unavailable) as error:
            self._problem = str(error)
        except OSError as error:
            self._problem = error.strerror or "refreshing it took too long"

    async def _completed(self, client: Client, challenge: Mapping[str, str]) -> Client:
        """The issuer that a login names stands, whichever one the server names today."""
        if not client.resource:
            found = await mcp_oauth.find_resource(self._url, challenge, self._get)
            client = client._replace(resource=found.name, issuer=client.issuer or found.issuer)
        if client.token_url:
            return client
        metadata = await mcp_oauth.find_issuer(client.issuer, self._url, self._get)
        return client._replace(
            token_url=mcp_oauth.checked_url(metadata.get("token_endpoint"), self._url),
            method=client.method or mcp_oauth.method_for(client.secret, metadata),
        )

    async def _renew(self, client: Client, refresh: str) -> None:
        fields = {"grant_type": "refresh_token", "refresh_token": refresh}
        url = mcp_oauth.checked_url(client.token_url, self._url)
        answer = await self._ask("POST", url, *mcp_oauth.token_request(client, fields))
        issued = mcp_oauth.issued_in(*answer)
        saving = SaveLogin(scope=self._scope, identity="", **issued._asdict())
        self._take(await self._context.planner.ask(saving, Tokens))

    async def _get(self, url: str) -> tuple[int, bytes]:
        return await self._ask("GET", url, {"accept": "application/json"}, b"")

    async def _ask(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> tuple[int, bytes]:
        sent = [(k.encode(), v.encode()) for k, v in {**headers, "user-agent": "enforcer"}.items()]
        request = request_to(url, method)._replace(headers=sent)
        upstream = await connect(request, self._context, self._actor)
        # Without its path, which may repeat a secret in the server's own URL.
        origin = f"{request.scheme}://{request.host}:{request.port}/"
        self._actor.reached("looked-up", Effect(USE.name, {"server": self._name}), origin)
        try:
            response = await upstream.ask(request, body, None)
        finally:
            upstream.peer.abort()
        return response.status, response.body
