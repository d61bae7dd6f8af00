"""Carries one allowed request out and its response back, each piece as soon as it comes."""

import asyncio
import contextlib
from collections.abc import Callable

import h11

from enforcer.protocol.http import Credential, Headers, Rewrite, Unreadable
from enforcer.user.gateway.clients import Client, HeldBody
from enforcer.user.gateway.disconnect_watcher import DisconnectWatcher
from enforcer.user.gateway.masking import Mask
from enforcer.user.gateway.observing import MAX_OBSERVED, Observer, document_in, without_conditions
from enforcer.user.gateway.peers import Peer
from enforcer.user.gateway.requests import HOP_BY_HOP, Incoming, tokens
from enforcer.user.gateway.upstreams import Upstream

# Alt-Svc would send clients looking for HTTP/3, which cannot leave the sandbox.
_DROPPED = HOP_BY_HOP | {b"alt-svc"}
_REDIRECTS = (301, 302, 303, 307, 308)
_END = h11.EndOfMessage()
_Head = h11.Response | h11.InformationalResponse


class LoginRequired(Exception):
    """Passed on, the server's answer would have the client ask for a login that is then dropped."""


async def forward(
    client: Client,
    upstream: Upstream,
    incoming: Incoming,
    body: HeldBody,
    credential: Credential | None,
    watcher: DisconnectWatcher,
    observer: Observer | None = None,
    *,
    lacks_login: bool = False,
    rewrite: Rewrite | None = None,
    redirected: Callable[[str], None] | None = None,
) -> None:
    """Raises OSError if either side breaks, and Unreadable if the body turns out malformed."""
    is_read = rewrite is not None and 200 in rewrite.statuses
    request = without_conditions(incoming.request) if observer or is_read else incoming.request
    start = upstream.head(request, incoming.length, credential)
    await upstream.peer.write(start + upstream.body(body.take(), last=not client.sending))
    body.release()
    mask = Mask(credential.spellings) if credential else None
    upload = None
    try:
        if client.sending:
            # Both at once: a server may answer, or stream, before it has read the whole request.
            await client.send_continue()
            upload = asyncio.create_task(_pass_body(client, upstream, watcher))
        else:
            watcher.start(upstream.peer)
        response = await upstream.response()
        if response.status_code == 401 and lacks_login:
            raise LoginRequired
        if credential and credential.rejected and response.status_code in (401, 403):
            credential.rejected()
        if redirected and response.status_code in _REDIRECTS:
            redirected(dict(response.headers).get(b"location", b"").decode("latin-1"))
        if rewrite and response.status_code in rewrite.statuses:
            if observer:
                await observer(None)  # or the call would stay open, and spoil its lease's next one
            await _pass_rewritten(client, upstream, response, mask, rewrite)
        elif response.status_code == 101:
            watcher.stop()  # the client's last frames are still to be passed on
            await _switch(client, upstream, response, mask)
        else:
            await _pass_response(client, upstream, response, mask, observer)
    except OSError:
        if upload and upload.done() and (problem := upload.result()):
            raise problem from None
        raise
    finally:
        watcher.stop()
        if upload:
            upload.cancel()


async def _pass_body(
    client: Client, upstream: Upstream, watcher: DisconnectWatcher
) -> Exception | None:
    while client.sending:
        try:
            data = await client.piece()
        except (Unreadable, OSError) as problem:
            upstream.peer.abort()  # so the server never takes a part for the whole
            return problem
        try:
            await upstream.peer.write(upstream.body(data, last=not client.sending))
        except OSError:
            break  # its answer, which may have come already, tells why
    watcher.start(upstream.peer)
    return None


async def _pass_response(
    client: Client,
    upstream: Upstream,
    response: _Head,
    mask: Mask | None,
    observer: Observer | None,
) -> None:
    def arrived() -> bytes:
        data = upstream.arrived()
        return mask.feed(data) + (b"" if upstream.sending else mask.finish()) if mask else data

    data = arrived()
    if observer:
        held = bytearray(data)
        while upstream.sending and len(held) <= MAX_OBSERVED:
            await upstream.fill()
            held += arrived()
        data = bytes(held)
    more = upstream.sending
    if not more:
        upstream.keep_or_close()
    if observer:
        await observer(None if more else document_in(response, data, mask))
    reason = mask.whole(response.reason) if mask else response.reason
    headers = _response_headers(response, mask)
    out = client.http.send(
        h11.Response(status_code=response.status_code, headers=headers, reason=reason)
    )
    while more:
        if data:
            out += client.http.send(h11.Data(data=data))
        if out:
            await client.peer.write(out)
        await upstream.fill()
        out, data = b"", arrived()
        if not (more := upstream.sending):
            upstream.keep_or_close()
    if data:
        out += client.http.send(h11.Data(data=data))
    await client.peer.write(out + client.http.send(_END))


async def _pass_rewritten(
    client: Client, upstream: Upstream, response: _Head, mask: Mask | None, rewrite: Rewrite
) -> None:
    new = rewrite.apply(await upstream.read_whole(response, MAX_OBSERVED))
    masked = mask.whole if mask else bytes
    headers = [(name, masked(value)) for name, value in new.headers]
    headers += [(b"content-length", b"%d" % len(new.body))]
    headers += [(b"connection", b"close")] * client.sending
    events = h11.Response(status_code=new.status, headers=headers), h11.Data(masked(new.body)), _END
    await client.peer.write(b"".join(client.http.send(event) or b"" for event in events))


def _response_headers(response: _Head, mask: Mask | None) -> Headers:
    lowered = list(response.headers)
    dropped = _DROPPED | tokens(lowered, b"connection")
    if tokens(lowered, b"transfer-encoding"):
        dropped |= {b"content-length"}
    if mask:
        dropped |= {b"set-cookie"}  # a session is as good as the credential that opened it
    kept = [header for header in response.headers.raw_items() if header[0].lower() not in dropped]
    return [(mask.whole(name), mask.whole(value)) for name, value in kept] if mask else kept


async def _switch(client: Client, upstream: Upstream, response: _Head, mask: Mask | None) -> None:
    headers = _response_headers(response, mask)
    headers += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    switch = h11.InformationalResponse(
        status_code=101, headers=headers, reason=b"Switching Protocols"
    )
    await client.peer.write(client.http.send(switch))
    outward = _copy(client.http.trailing_data[0], client.peer, upstream.peer, None)
    inward = _copy(upstream.http.trailing_data[0], upstream.peer, client.peer, mask)
    copies = [asyncio.create_task(outward), asyncio.create_task(inward)]
    try:
        await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for copy in copies:
            copy.cancel()
    await upstream.peer.close()


async def _copy(first: bytes, source: Peer, sink: Peer, mask: Mask | None) -> None:
    with contextlib.suppress(OSError):
        data = first or await source.read()
        while data:
            await sink.write(mask.whole(data) if mask else data)
            data = await source.read()
