"""The server's side of one HTTP connection: its socket, its credentials, and our own look-ups."""

import asyncio
import errno
import time

from enforcer.authority.denials import Denial
from enforcer.authority.kinds.web import join_url
from enforcer.authority.operations import Effect
from enforcer.integrations import registry
from enforcer.protocol.http import Credential, Reading, Request, Response, Ungranted, Unreadable
from enforcer.user.gateway.clients import HeldBody
from enforcer.user.gateway.context import Context
from enforcer.user.gateway.dialling import DestinationRefused
from enforcer.user.gateway.monitor_client import Actor, Denied
from enforcer.user.gateway.peers import Peer
from enforcer.user.gateway.requests import refusal
from enforcer.user.gateway.upstreams import Upstream

_LOOKUP_SECONDS = 60
_PROMPT_SECONDS = 1  # a verdict that takes longer has waited for the user


class Outbound:
    def __init__(self, client: Peer, actor: Actor, context: Context) -> None:
        self._client = client
        self._actor = actor
        self._context = context
        self._upstream: Upstream | None = None
        self._looking_up = asyncio.Lock()  # they share the one connection

    def close(self) -> None:
        if self._upstream:
            self._upstream.peer.abort()
            self._upstream = None

    async def connect(self, request: Request) -> Upstream:
        if not (self._upstream and self.is_connected(request)):
            self.close()
            context = self._context
            self._upstream = await Upstream.open(
                request, context.dialler, context.upstream_tls, self._actor.has_connect_grant
            )
        return self._upstream

    async def credential(
        self, request: Request, scope: str | None, operation: str | None
    ) -> Credential | None:
        return self._unexposed(request, await self._context.credentials.find(scope, operation))

    async def issued(self, request: Request, body: HeldBody, reading: Reading) -> Credential | None:
        async def ask(own: Request, form: bytes) -> Response:
            url = join_url(own.scheme, own.host, own.port, own.path)
            self._actor.reached("looked-up", reading.effects[0], url)
            return await (await self.connect(own)).ask(own, form, None)

        sent = request if reading.headers is None else request._replace(headers=reading.headers)
        found = await self._context.issued.find(reading.credential, sent, body, ask)
        return self._unexposed(request, found)

    def _unexposed(self, request: Request, credential: Credential | None) -> Credential | None:
        exposed = credential and request.scheme != "https"
        if exposed and not self._context.dialler.is_direct(request.host, request.port):
            cause = f"the credential would cross the network to {request.host} unencrypted"
            remedy = "use https, or the user can name the server's address with --connect-to"
            raise refusal("credential-in-clear", cause, remedy, 403)
        return credential

    async def look_up(self, request: Request, body: bytes, credential: str | None) -> Response:
        """It spends no use, but goes out only while what it serves would be allowed."""
        if (effect := request.serves) is None:
            return await no_look_up(request, body, credential)
        secret = await self.credential(request, credential, effect.operation)
        url = join_url(request.scheme, request.host, request.port, request.path)
        try:
            async with self._looking_up, asyncio.timeout(_LOOKUP_SECONDS):
                with self._actor.acting(await self._actor.check("preview", [effect])):
                    self._actor.reached("looked-up", effect, url)
                    upstream = await self.connect(request)
                    response = await upstream.ask(request, body, secret)
        except Denied as denied:
            raise Ungranted(denied.denial, effect) from None
        except DestinationRefused as refused:
            raise Unreadable(refused.denial) from None
        except OSError as error:
            self.close()
            raise Unreadable(unreachable(request, error)) from None
        # A forge gives anonymous GraphQL a rate limit of nothing, and so says 403.
        wants_login = response.status == 401 or (response.status, request.method) == (403, "POST")
        if secret or not (wants_login and registry.is_host_scope(credential or "")):
            return response
        if lack := await self.want_login(request, credential, effect):
            raise Unreadable(lack)
        return await self.look_up(request, body, credential)

    async def want_login(
        self, request: Request, scope: str | None, effect: Effect, can_go_on: bool = True
    ) -> Denial | None:
        """None once the user has added one, which may take minutes."""
        asked = time.monotonic()
        lack = await self._actor.want_login(
            scope or "", request.host, effect.operation, can_go_on=can_go_on
        )
        if not lack:
            self.require_waiting_client(asked)
        return lack

    def require_waiting_client(self, asked: float) -> None:
        """After a wait for the user, which began at that time."""
        if self._client.ended and time.monotonic() - asked > _PROMPT_SECONDS:
            self._client.abort()
            raise ConnectionAbortedError("the client gave up, and may be trying again")

    def is_connected(self, request: Request) -> bool:
        return bool(self._upstream and self._upstream.can_take(request))


async def no_look_up(request: Request, body: bytes, credential: str | None) -> Response:
    cause = f"no grant for {request.host} is still in force"
    raise Unreadable(Denial("grant-ended", cause, "the user can grant it again"))


def unreachable(request: Request, error: OSError) -> Denial:
    reason = error.strerror or "the connection broke"
    remedy = "try again later"
    if error.errno == errno.EKEYREJECTED:
        remedy = "if it comes from a private authority, the user can pass --upstream-ca FILE"
    return Denial(
        "upstream-failed", f"cannot reach {request.host}:{request.port}: {reason}", remedy
    )
