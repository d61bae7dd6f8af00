"""Keeps a subscription login alive for a run that holds none of its tokens.

The agent asks for a refresh as it always does. The gateway makes that request with the real token,
has the planner save the answer in the user's own file, and gives the agent placeholders.
"""

import asyncio
import contextlib
import errno
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from urllib.parse import parse_qsl, urlencode

from enforcer.config.agent_logins import PLACEHOLDER, placeholder_token
from enforcer.config.agent_settings import Document
from enforcer.protocol.gateway import LockLogin, ReadLogin, SaveLogin, Tokens, UnlockLogin
from enforcer.protocol.http import Request, Response
from enforcer.user.gateway.masking import Mask
from enforcer.user.gateway.planner_client import PlannerClient
from enforcer.user.gateway.requests import refusal
from enforcer.user.gateway.upstreams import Upstream

MAX_BODY = 64 * 1024
# A run cannot make the tokens rotate earlier or more often than this.
EARLIEST_SECONDS = 15 * 60
PAUSE_SECONDS = 60
_WAIT_SECONDS = 60
_RETRY_SECONDS = 0.05
_MAX_ANSWER = 1024 * 1024
_USUAL_LIFETIME_SECONDS = 3600  # for a server that gives none
_JSON = (b"content-type", b"application/json")
_ACCEPT = (b"accept", b"application/json")
_FORM = (b"content-type", b"application/x-www-form-urlencoded")
_PASSED_HEADERS = (b"user-agent", b"originator")
# Not `scope`, with which a run could narrow the user's login.
_PASSED_FIELDS = ("client_id", "client_secret")

Dial = Callable[[Request], Awaitable[Upstream]]
Spend = Callable[[], Awaitable[None]]


class Login:
    def __init__(self, scope: str, planner: PlannerClient) -> None:
        self._scope = scope
        self._planner = planner
        self._refreshing = asyncio.Lock()
        self._tokens = Tokens()  # as of the last refresh
        self._not_before = 0.0
        self._renewal: asyncio.Task[Response | None] | None = None

    async def access_token(self) -> str:
        """Read each time, for another run or the agent outside may have refreshed it."""
        return (await self._planner.ask(ReadLogin(scope=self._scope), Tokens)).access

    async def refresh(self, request: Request, body: bytes, dial: Dial, spend: Spend) -> Response:
        """Awaits `spend` before sending. Raises Unreadable, DestinationRefused or OSError."""
        is_json = body.lstrip().startswith(b"{")
        try:
            asked = json.loads(body) if is_json else dict(parse_qsl(body.decode()))
        except (ValueError, RecursionError):
            asked = {}
        if asked.get("grant_type") != "refresh_token":
            cause = "a run can refresh a login, but cannot make a new one"
            raise refusal("login-in-run", cause, "the user can log in outside enforcer", 403)
        fields = {key: asked[key] for key in _PASSED_FIELDS if isinstance(asked.get(key), str)}
        headers = [header for header in request.headers if header[0] in _PASSED_HEADERS]
        request = request._replace(headers=[*headers, _ACCEPT, _JSON if is_json else _FORM])
        async with AsyncExitStack() as held:
            upstream = await self._prepare(request, dial, held)
            await spend()
            if upstream is None:
                return self._answer(asked.get("scope"))
            renewing = self._renew(request, fields, upstream, held.pop_all())
            self._renewal = asyncio.create_task(renewing)
        # Once the old token is sent, the new one must be saved even if the agent hangs up.
        return await asyncio.shield(self._renewal) or self._answer(asked.get("scope"))

    async def _prepare(self, request: Request, dial: Dial, held: AsyncExitStack) -> Upstream | None:
        """Takes the locks and, if a refresh is due, connects."""
        async with asyncio.timeout(_WAIT_SECONDS):
            self._tokens = await held.enter_async_context(self._locked())
            if not self._is_due():
                return None
            if not self._tokens.is_writable:
                raise OSError(errno.EACCES, "the login's file is read-only, so it is not refreshed")
            upstream = await dial(request)
            held.callback(upstream.peer.abort)
            return upstream

    def _is_due(self) -> bool:
        expiry = self._tokens.expiry
        near = expiry is None or expiry - time.time() < EARLIEST_SECONDS
        return near and time.monotonic() >= self._not_before

    async def _renew(
        self, request: Request, fields: dict[str, str], upstream: Upstream, held: AsyncExitStack
    ) -> Response | None:
        """Returns the server's refusal, if any."""
        async with held, asyncio.timeout(_WAIT_SECONDS):
            token = self._tokens.refresh
            fields = {"grant_type": "refresh_token", "refresh_token": token, **fields}
            body = json.dumps(fields) if _JSON in request.headers else urlencode(fields)
            return await self._take(await upstream.ask(request, body.encode(), None))

    async def _take(self, response: Response) -> Response | None:
        if response.status >= 400:
            tokens = self._tokens.access, self._tokens.refresh
            mask = Mask(token.encode(errors="replace") for token in tokens)
            return Response(response.status, [_JSON], mask.whole(response.body))
        try:
            issued = json.loads(response.body)
        except (ValueError, RecursionError):
            issued = None
        if len(response.body) > _MAX_ANSWER:
            raise OSError(errno.EMSGSIZE, f"its answer is longer than {_MAX_ANSWER} bytes")
        if not isinstance(issued, dict) or not isinstance(issued.get("access_token"), str):
            raise OSError(errno.EPROTO, "its answer holds no token")
        await self._save(issued)
        self._not_before = time.monotonic() + PAUSE_SECONDS
        return None

    async def _save(self, issued: Document) -> None:
        lifetime = _USUAL_LIFETIME_SECONDS
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
            lifetime = int(issued["expires_in"])
        request = SaveLogin(
            scope=self._scope,
            access=issued["access_token"],
            refresh=_text(issued, "refresh_token"),
            identity=_text(issued, "id_token"),
            lifetime=lifetime,
        )
        self._tokens = await self._planner.ask(request, Tokens)

    def _answer(self, scope: object) -> Response:
        answer: Document = {
            "token_type": "Bearer",
            "access_token": placeholder_token(self._tokens.access),
            "refresh_token": PLACEHOLDER,
        }
        if isinstance(scope, str):
            answer["scope"] = scope  # an agent does not keep a login that names none
        if identity := self._tokens.identity:
            answer["id_token"] = placeholder_token(identity)
        if expiry := self._tokens.expiry:
            answer["expires_in"] = max(int(expiry - time.time()), 0)
        return Response(200, [_JSON], json.dumps(answer).encode())

    @contextlib.asynccontextmanager
    async def _locked(self) -> AsyncIterator[Tokens]:
        async with self._refreshing, locked_login(self._scope, self._planner) as tokens:
            yield tokens


@contextlib.asynccontextmanager
async def locked_login(scope: str, planner: PlannerClient) -> AsyncIterator[Tokens]:
    """Waits for other runs and the agent outside. Callers with one scope must take turns."""
    try:
        yield await _lock(scope, planner)
    finally:
        # Even after a cancelled wait, whose last request may yet take the lock.
        planner.tell(UnlockLogin(scope=scope))


async def _lock(scope: str, planner: PlannerClient) -> Tokens:
    while True:
        with contextlib.suppress(BlockingIOError):
            return await planner.ask(LockLogin(scope=scope), Tokens)
        await asyncio.sleep(_RETRY_SECONDS)


def _text(issued: Document, key: str) -> str:
    value = issued.get(key)
    return value if isinstance(value, str) else ""
