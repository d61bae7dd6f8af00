"""HTTP exchanges with a remote server, which carry its headers and its login."""

import contextlib
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from enforcer.config.mcp_oauth import challenge_parameters
from enforcer.protocol.http import Headers, Request
from enforcer.user.gateway.context import Context
from enforcer.user.gateway.masking import Mask
from enforcer.user.gateway.mcp import rpc
from enforcer.user.gateway.mcp.dialling import connect, request_to
from enforcer.user.gateway.mcp.login import Login
from enforcer.user.gateway.mcp.rpc import Json, ServerLost, Unavailable
from enforcer.user.gateway.monitor_client import Actor
from enforcer.user.gateway.upstreams import Upstream

_KEPT_CONNECTIONS = 4
_ALWAYS = {b"accept-encoding": b"identity", b"user-agent": b"enforcer"}
_OF_A_POST = [
    (b"content-type", b"application/json"),
    (b"accept", b"application/json, text/event-stream"),
]


class Answer(NamedTuple):
    status: int
    headers: dict[bytes, bytes]
    upstream: Upstream  # with the body still to read


class Endpoint:
    def __init__(
        self,
        url: str,
        context: Context,
        actor: Actor,
        headers: Mapping[bytes, bytes],
        secrets: Sequence[bytes],
        login: Login | None,
    ) -> None:
        self.url = url
        self._target = request_to(url, "POST")
        self._context = context
        self._actor = actor
        self._headers = _ALWAYS | dict(headers)
        self._secrets = secrets
        self._login = login
        self._idle: list[Upstream] = []

    async def prepare(self) -> None:
        """Does what could fail before a request is sent."""
        if self._login:
            await self._login.token()
        self._idle.append(await self._connection())

    def post(
        self, body: bytes, headers: Headers, target: Request | None = None
    ) -> AbstractAsyncContextManager[Answer]:
        """`target` must have the server's own origin."""
        request = (target or self._target)._replace(headers=[*_OF_A_POST, *headers])
        return self._exchange(request, body)

    def stream(self) -> AbstractAsyncContextManager[Answer]:
        headers = [(b"accept", b"text/event-stream")]
        return self._exchange(self._target._replace(method="GET", headers=headers), b"")

    def decode(self, data: bytes) -> Json:
        mask = Mask([*self._secrets, *(self._login.spellings if self._login else ())])
        return rpc.decode(mask.whole(data))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().peer.abort()

    @contextlib.asynccontextmanager
    async def _exchange(self, request: Request, body: bytes) -> AsyncIterator[Answer]:
        """A server that answers 401 has not acted, so the request is repeated after a refresh."""
        login = self._login
        token = await login.token() if login else ""
        for is_last in (False, True):
            async with self._send(request, body, token) as answer:
                if answer.status not in (401, 403):
                    yield answer
                    return
            challenge = challenge_parameters(
                answer.headers.get(b"www-authenticate", b"").decode("latin-1")
            )
            if is_last or answer.status == 403 or login is None:
                break
            if not (token := await login.token_instead_of(token, challenge)):
                break
        raise Unavailable(f"it answered HTTP {answer.status}; {self._remedy(answer, challenge)}")

    def _remedy(self, answer: Answer, challenge: Mapping[str, str]) -> str:
        if self._login and answer.status == 401:
            return self._login.remedy()
        scope = challenge.get("scope", "")
        is_step_up = challenge.get("error") == "insufficient_scope"
        if self._login and is_step_up and re.fullmatch(r"[\w:./ -]{1,500}", scope, re.ASCII):
            return f"its login allows too little; run: {self._login.command} --scope '{scope}'"
        return "check its credential"

    @contextlib.asynccontextmanager
    async def _send(self, request: Request, body: bytes, token: str) -> AsyncIterator[Answer]:
        bearer = [(b"authorization", f"Bearer {token}".encode())] if token else []
        request = request._replace(headers=[*request.headers, *self._headers.items(), *bearer])
        upstream = await self._connection()
        try:
            head = upstream.head(request, len(body), None)
            await upstream.peer.write(head + upstream.body(body, last=True))
            response = await upstream.response()
            yield Answer(response.status_code, dict(response.headers), upstream)
        except OSError as error:
            raise ServerLost(f"the connection failed: {error.strerror or error}") from error
        finally:
            upstream.keep_or_close()  # ends a connection whose exchange is unfinished
            if len(self._idle) < _KEPT_CONNECTIONS:
                self._idle.append(upstream)
            else:
                upstream.peer.abort()

    async def _connection(self) -> Upstream:
        while self._idle:
            if (upstream := self._idle.pop()).can_take(self._target):
                return upstream
            upstream.peer.abort()
        return await connect(self._target, self._context, self._actor)
