"""One HTTP connection from a sandbox. Each request on it is read, judged, and only then sent."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Sequence

import h11

from enforcer.authority.denials import Denial
from enforcer.authority.kinds.web import join_url
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.daemon.protocol import Permit
from enforcer.gateway.clients import Allowance, Client, HeldBody
from enforcer.gateway.credentials import Credential
from enforcer.gateway.dialling import Guarded
from enforcer.gateway.exchange import Reading, Request, Response, Unreadable
from enforcer.gateway.forwarding import forward
from enforcer.gateway.judge import Actor, Denied
from enforcer.gateway.peers import Peer
from enforcer.gateway.requests import Incoming, Site, answer, normalise, refusal
from enforcer.gateway.upstreams import Upstream
from enforcer.gateway.web import Web, named_in_handshake

_LOOKUP_SECONDS = 60
# A plain client that has shut its sending side may still be waiting, or may be gone.
_HALF_CLOSED_SECONDS = 60


async def converse(
    stream: socket.socket, site: Site, actor: Actor, web: Web, allowance: Allowance
) -> None:
    with contextlib.suppress(OSError):
        client = Client(await Peer.accept(stream, web.standing_in_for(site)))
        await _Conversation(client, site, actor, web, allowance).hold()


class _Conversation:
    def __init__(
        self, client: Client, site: Site, actor: Actor, web: Web, allowance: Allowance
    ) -> None:
        self._client = client
        self._site = site
        self._actor = actor
        self._web = web
        self._allowance = allowance
        self._upstream: Upstream | None = None
        self._looking_up = asyncio.Lock()  # they share the one connection
        self._task = asyncio.current_task()
        self._farewell: asyncio.TimerHandle | None = None

    async def hold(self) -> None:
        try:
            while await self._take_request() and self._client.next_request():
                pass
            self._hang_up()
            await self._client.close()
        finally:
            self._client.peer.abort()
            self._hang_up()
            if self._farewell:
                self._farewell.cancel()

    def _hang_up(self) -> None:
        if self._upstream:
            self._upstream.peer.abort()
            self._upstream = None

    def _client_left(self) -> None:
        """Or a silent event stream would keep the server's connection open for ever."""
        if self._farewell:
            self._farewell.cancel()
        if self._task:
            delay = 0 if self._client.peer.gone else _HALF_CLOSED_SECONDS
            self._farewell = asyncio.get_running_loop().call_later(delay, self._task.cancel)

    async def _take_request(self) -> bool:
        event, request, body = None, None, None
        try:
            if not (head := await self._client.head()):
                return False
            event = head[0]
            site = named_in_handshake(self._client.peer, self._site)
            incoming = normalise(*head, site, self._web.secret_headers)
            request = incoming.request
            body = HeldBody(self._client, incoming.length, self._allowance)
            response, last = await self._carry(incoming, body), False
        except Unreadable as problem:
            self._actor.refused(self._as_effect(request), problem.denial)
            response, last = problem.response or answer(problem.denial, 403), True
        finally:
            if body:
                body.release()
        if response:
            if self._client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
                raise ConnectionAbortedError("the server's answer has begun")
            head_only = event is not None and event.method == b"HEAD"
            await self._client.respond(response, head_only=head_only, last=last)
        return True

    async def _carry(self, incoming: Incoming, body: HeldBody) -> Response | None:
        """Returns the gateway's own answer, where the server's was not passed on."""
        request = incoming.request
        reading = await self._web.interpreter.read(request, body, self._look_up, self._grants())
        credential = self._credential(request, reading.credential, reading.effects[0].operation)
        reused = False
        try:
            permits = await self._spend(request, reading)
            with self._actor.acting(permits):
                # The verdict may have taken long enough for the server to hang up.
                upstream = await self._reach(request)
                reused = upstream.reused
                self._client.peer.on_end = self._client_left
                await forward(self._client, upstream, incoming, body, credential)
        except Denied as denied:
            return reading.refuse(denied.denial, denied.effect)
        except Guarded as guarded:
            self._actor.refused(reading.effects[0], guarded.denial)
            return reading.refuse(guarded.denial, 0)
        except OSError as error:
            self._hang_up()
            # A kept connection that closes is passed on as it is: clients know to try again.
            # Trying again here would send twice what was allowed once.
            if self._client.peer.gone or (reused and error.errno != errno.EPROTO):
                raise
            denial = _unreachable(request, error)
            self._actor.failed(reading.effects[0], f"{denial.cause}; {denial.remedy}")
            response = reading.refuse(denial, 0)
            return response._replace(status=502) if response.status >= 400 else response
        finally:
            self._client.peer.on_end = None
        return None

    async def _spend(self, request: Request, reading: Reading) -> list[Permit]:
        """A use is spent only once there is a connection to send on."""
        reserved = []
        if not (self._upstream and self._upstream.can_take(request)):
            reserved = await self._actor.check("reserve", reading.effects)
            with self._actor.preparing(reserved):
                await self._reach(request)
        return await self._actor.check("use", reading.effects, reserved)

    async def _reach(self, request: Request) -> Upstream:
        if not (self._upstream and self._upstream.can_take(request)):
            self._hang_up()
            web = self._web
            self._upstream = await Upstream.open(
                request, web.dialler, web.trust, self._actor.was_given
            )
        return self._upstream

    def _grants(self) -> Sequence[Grant]:
        """The live ones or, where none is about this site, all: a refusal can then say why."""
        live, ever = self._actor.live_grants, self._actor.grants
        if len(live) == len(ever) or self._web.site(self._site.hosts[0], self._site.port, live):
            return live
        return ever

    def _credential(
        self, request: Request, scope: str | None, operation: str | None
    ) -> Credential | None:
        credential = self._web.credentials.find(scope, operation)
        exposed = credential and request.scheme != "https"
        if exposed and not self._web.dialler.is_direct(request.host, request.port):
            cause = f"the credential would cross the network to {request.host} unencrypted"
            remedy = "use https, or the user can name the server's address with --connect-to"
            raise refusal("credential-in-clear", cause, remedy, 403)
        return credential

    async def _look_up(self, request: Request, body: bytes, credential: str | None) -> Response:
        # No verdict covers a look-up, so it goes only where a live grant points.
        if not self._web.site(request.host, request.port, self._actor.live_grants):
            cause = f"no grant for {request.host} is still in force"
            raise Unreadable(Denial("grant-ended", cause, "the user can grant it again"))
        secret = self._credential(request, credential, None)
        try:
            async with self._looking_up, asyncio.timeout(_LOOKUP_SECONDS):
                return await (await self._reach(request)).ask(request, body, secret)
        except Guarded as guarded:
            raise Unreadable(guarded.denial) from None
        except OSError as error:
            self._hang_up()
            raise Unreadable(_unreachable(request, error)) from None

    def _as_effect(self, request: Request | None) -> Effect:
        """As much as is known of a request that could not be read."""
        site = self._site
        if request is None:
            return Effect("http", {"url": join_url(site.scheme, site.hosts[0], site.port, "/")})
        url = join_url(request.scheme, request.host, request.port, request.path)
        return Effect("http", {"url": url, "method": request.method})


def _unreachable(request: Request, error: OSError) -> Denial:
    reason = error.strerror or "the connection broke"
    remedy = "try again later"
    if error.errno == errno.EKEYREJECTED:
        remedy = "if it comes from a private authority, the user can pass --upstream-ca FILE"
    return Denial(
        "upstream-failed", f"cannot reach {request.host}:{request.port}: {reason}", remedy
    )
