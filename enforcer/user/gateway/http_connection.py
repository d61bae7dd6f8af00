"""One HTTP connection from a sandbox. Each request on it is read, judged, and only then sent."""

import contextlib
import errno
import socket
import ssl
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import h11

from enforcer.authority.denials import Denial
from enforcer.authority.kinds.web import join_url
from enforcer.authority.operations import Effect
from enforcer.authority.selections import as_flag
from enforcer.config.agents import REFRESH
from enforcer.integrations import registry
from enforcer.integrations.common import refusals
from enforcer.protocol.http import Reading, Request, Response, Ungranted, Unreadable
from enforcer.protocol.messages import Permit
from enforcer.user.gateway.clients import Client, HeldBody
from enforcer.user.gateway.context import Context, named_in_handshake
from enforcer.user.gateway.dialling import DestinationRefused
from enforcer.user.gateway.disconnect_watcher import DisconnectWatcher
from enforcer.user.gateway.forwarding import LoginRequired, forward
from enforcer.user.gateway.issued_credentials import NotIssued, placeholder_answer
from enforcer.user.gateway.logins import MAX_BODY
from enforcer.user.gateway.monitor_client import Actor, Denied
from enforcer.user.gateway.outbound import Outbound, no_look_up, unreachable
from enforcer.user.gateway.peers import Peer
from enforcer.user.gateway.requests import Incoming, Site, answer, normalise
from enforcer.user.gateway.streams import Streams
from enforcer.user.gateway.upstreams import Upstream


async def serve_http(
    stream: socket.socket, site: Site, actor: Actor, context: Context, streams: Streams
) -> None:
    with contextlib.suppress(OSError):
        try:
            peer = await Peer.accept(stream, context.server_tls(site))
        except ssl.SSLError as error:
            actor.refused(_root_url_effect(site), _no_handshake(site, error))
        else:
            await _HttpConnection(Client(peer), site, actor, context, streams).serve()


class _HttpConnection:
    def __init__(
        self, client: Client, site: Site, actor: Actor, context: Context, streams: Streams
    ) -> None:
        self._client = client
        self._site = site
        self._actor = actor
        self._context = context
        self._streams = streams
        self._watcher = DisconnectWatcher(client.peer, streams.departed)
        self._outbound = Outbound(client.peer, actor, context)
        self._read_under = actor.live_grants  # the grants by which the latest reading was made

    async def serve(self) -> None:
        try:
            while await self._take_request() and self._client.next_request():
                pass
            self._outbound.close()
            await self._client.close()
        finally:
            self._client.peer.abort()
            self._outbound.close()

    async def _take_request(self) -> bool:
        event, request, body = None, None, None
        try:
            if not (head := await self._client.head()):
                return False
            event = head[0]
            site = named_in_handshake(self._client.peer, self._site)
            incoming = normalise(*head, site, self._context.secret_headers)
            request = incoming.request
            body = HeldBody(self._client, incoming.length, self._streams.body_budget)
            response = await self._handle(incoming, body)
            # A `connect` grant may have come since, and that needs a new connection.
            last = bool(response) and self._actor.has_connect_grant(
                f"{request.host}:{request.port}"
            )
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

    async def _handle(
        self, incoming: Incoming, body: HeldBody, *, is_retry: bool = False
    ) -> Response | None:
        """Returns the gateway's own answer, where the server's was not passed on."""
        request, as_sent = incoming.request, incoming
        try:
            reading = await self._read_or_ask(request, body)
        except Denied as denied:
            return refusals.as_json(denied.denial)
        reused, is_sent, whole = False, False, None
        try:
            if reading.effects[0].operation == REFRESH:
                return await self._refresh_login(request, body, reading)
            if reading.needs:
                self._actor.release(await self._actor.check("reserve", [reading.needs]))
            reserved: Sequence[Permit] = ()
            is_connected = self._outbound.is_connected(reading.upstream or request)
            if not (reading.standing and is_connected):
                while not (reserved := await self._reserve(request, body, reading)):
                    reading = await self._read(request, body)
            if reading.upstream:
                request, incoming = reading.upstream, incoming._replace(request=reading.upstream)
            # A use is spent only once there is a connection to send on.
            with self._actor.preparing(reserved):
                operation = reading.effects[0].operation
                credential = await self._outbound.credential(request, reading.credential, operation)
                credential = credential or await self._outbound.issued(request, body, reading)
                lacks_login = not credential and registry.is_host_scope(reading.credential or "")
                is_needed = self._context.credentials.is_needed(request, operation)
                if lacks_login and (reading.private or is_needed):
                    raise LoginRequired
                await self._outbound.connect(request)
            permits = await self._actor.check("use", reading.effects, reserved)
            with self._actor.acting(permits), self._streams.delivering(reading.effects[0]):
                upstream = await self._outbound.connect(request)
                reused = upstream.reused
                awaited = any(permit.observe for permit in permits)
                observer = partial(self._report, reading, permits) if awaited else None
                if reading.headers is not None:
                    incoming = incoming._replace(request=request._replace(headers=reading.headers))
                if reading.is_download:
                    origin = join_url(request.scheme, request.host, request.port, "/")
                    lease = None if reading.standing else permits[0].lease
                    self._actor.reached("downloaded", reading.effects[0], origin, lease)
                is_sent, whole = True, body.copy() if lacks_login else None
                exchange = self._client, upstream, incoming, body
                await forward(
                    *exchange,
                    credential,
                    self._watcher,
                    observer,
                    lacks_login=lacks_login or bool(reading.if_private and not is_retry),
                    redirected=reading.redirected,
                    rewrite=reading.rewrite,
                )
        except Denied as denied:
            return reading.refuse(denied.denial, denied.effect)
        except (DestinationRefused, NotIssued) as refused:
            self._actor.refused(reading.effects[0], refused.denial)
            return reading.refuse(refused.denial, 0)
        except LoginRequired:
            self._outbound.close()
            if reading.if_private:
                return await self._retry_as(reading.if_private, incoming, body)
            effect, can_go_on = reading.effects[0], not is_sent or whole is not None
            if lack := await self._outbound.want_login(
                request, reading.credential, effect, can_go_on
            ):
                self._actor.refused(effect, lack)
                return reading.refuse(lack, 0)
            if whole is not None:
                body.put_back(whole)
            return await self._handle(as_sent, body, is_retry=is_retry)
        except OSError as error:
            self._outbound.close()
            # A kept connection that closes is passed on as it is: clients know to try again.
            # Trying again here would send twice what was allowed once.
            passed_on = reused and error.errno != errno.EPROTO
            if self._client.peer.gone or (passed_on and reading.standing):
                raise
            denial = unreachable(request, error)
            self._actor.failed(reading.effects[0], f"{denial.cause}; {denial.remedy}")
            if passed_on:
                raise
            response = reading.refuse(denial, 0)
            return response._replace(status=502) if response.status >= 400 else response
        return None

    async def _retry_as(
        self, finer: Reading, incoming: Incoming, body: HeldBody
    ) -> Response | None:
        """An open network must not hide the grant that would have brought the user's login."""
        try:
            reserved = await self._actor.check("reserve", finer.effects, leads_to=finer.leads_to)
        except Denied as denied:
            return finer.refuse(denied.denial, denied.effect)
        self._actor.release(reserved)
        return await self._handle(incoming, body, is_retry=True)

    async def _refresh_login(self, request: Request, body: HeldBody, reading: Reading) -> Response:
        context = self._context
        if made_up := placeholder_answer(asked := await body.whole(MAX_BODY)):
            await self._actor.check("use", reading.effects)
            return made_up
        login = context.credentials.login_at(request)
        reserved = await self._actor.check("reserve", reading.effects)
        given = self._actor.has_connect_grant
        dial = partial(
            Upstream.open,
            dialler=context.dialler,
            upstream_tls=context.upstream_tls,
            has_connect_grant=given,
        )
        with contextlib.ExitStack() as preparing:
            preparing.enter_context(self._actor.preparing(reserved))

            async def spend() -> None:
                preparing.close()
                await self._actor.check("use", reading.effects, reserved)

            return await login.refresh(request, asked, dial, spend)

    async def _read_or_ask(self, request: Request, body: HeldBody) -> Reading:
        """The effect that a reading depends on is refused, or put to the user, as any other."""
        try:
            return await self._read(request, body)
        except Ungranted as lack:
            reserved = await self._actor.check("reserve", [lack.effect], leads_to=lack.leads_to)
            self._actor.release(reserved)
        return await self._read(request, body)

    async def _read(self, request: Request, body: HeldBody) -> Reading:
        """By the live grants or, where none is about this site, by all, so as to say why not."""
        live, ever = self._actor.live_grants, self._actor.grants
        read, self._read_under = self._context.interpreter.read, live
        if len(live) == len(ever) or self._context.site(self._site.hosts[0], self._site.port, live):
            own_indexes = partial(self._context.planner.own_indexes, self._actor.pid)
            return await read(request, body, self._outbound.look_up, live, own_indexes)
        return (await read(request, body, no_look_up, ever))._replace(standing=False)

    async def _reserve(self, request: Request, body: HeldBody, reading: Reading) -> list[Permit]:
        """The verdict may wait minutes for the user. Empty if the reading is outdated by then."""
        asked = time.monotonic()
        reserved = await self._actor.check("reserve", reading.effects, leads_to=reading.leads_to)
        with self._actor.preparing(reserved):
            # A grant can also have come during the reading, which the client can draw out.
            if self._actor.live_grants is self._read_under:
                return reserved
            self._outbound.require_waiting_client(asked)
            # With no grant, a reader asks the server nothing, and so has had to guess.
            fresh = await self._read(request, body)
            if (fresh.effects, fresh.upstream) != (reading.effects, reading.upstream):
                self._actor.release(reserved)
                return []
        return reserved

    async def _report(self, reading: Reading, permits: Sequence[Permit], document: Any) -> None:
        for index, permit in enumerate(permits):
            if permit.observe:
                records = []
                if document is not None and reading.results:
                    with contextlib.suppress(Unreadable):
                        records = await reading.results(index, permit.observe, document)
                await self._actor.observed(permit, records)

    def _as_effect(self, request: Request | None) -> Effect:
        """As much as is known of a request that could not be read."""
        if request is None:
            return _root_url_effect(self._site)
        url = join_url(request.scheme, request.host, request.port, request.path)
        return Effect("http", {"url": url, "method": request.method})


def _root_url_effect(site: Site) -> Effect:
    return Effect("http", {"url": join_url(site.scheme, site.hosts[0], site.port, "/")})


def _no_handshake(site: Site, error: ssl.SSLError) -> Denial:
    endpoint = f"{site.hosts[0]}:{site.port}"
    return Denial(
        "tls-failed",
        f"the program did not accept the gateway's TLS for {endpoint} ({error.reason})",
        "have it trust $SSL_CERT_FILE or, if it pins its certificates, the user can replace "
        f"the grants there with {as_flag(f'connect {endpoint}')}",
    )
