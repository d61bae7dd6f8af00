"""Carries one allowed request out and its response back, each piece as soon as it comes."""

import asyncio
import contextlib

import h11

from enforcer.gateway.clients import Client, HeldBody
from enforcer.gateway.credentials import Credential
from enforcer.gateway.exchange import Headers, Unreadable
from enforcer.gateway.masking import Mask
from enforcer.gateway.peers import Peer
from enforcer.gateway.requests import HOP_BY_HOP, Incoming, tokens
from enforcer.gateway.upstreams import Upstream

# Alt-Svc would send clients looking for HTTP/3, which cannot leave the sandbox.
_DROPPED = HOP_BY_HOP | {b"alt-svc"}
_END = h11.EndOfMessage()


async def forward(
    client: Client,
    upstream: Upstream,
    incoming: Incoming,
    body: HeldBody,
    credential: Credential | None,
) -> None:
    """Raises OSError if either side breaks, and Unreadable if the body turns out malformed."""
    start = upstream.head(incoming.request, incoming.length, credential)
    await upstream.peer.write(start + upstream.body(body.take(), last=not client.sending))
    body.release()
    mask = Mask(credential.spellings) if credential else None
    if not client.sending:
        await _pass_response(client, upstream, mask)
        return
    # Both at once: a server may answer, or stream, before it has read the whole request.
    await client.invite_body()
    upload = asyncio.create_task(_pass_body(client, upstream))
    try:
        await _pass_response(client, upstream, mask)
    except OSError:
        if upload.done() and (problem := upload.result()):
            raise problem from None
        raise
    finally:
        upload.cancel()


async def _pass_body(client: Client, upstream: Upstream) -> Exception | None:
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
    return None


async def _pass_response(client: Client, upstream: Upstream, mask: Mask | None) -> None:
    response = await upstream.response()
    headers = _response_headers(response, mask)
    reason = mask.whole(response.reason) if mask else response.reason
    if response.status_code == 101:
        headers += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
        switch = h11.InformationalResponse(status_code=101, headers=headers, reason=reason)
        await client.peer.write(client.http.send(switch))
        await _tunnel(client, upstream, mask)
        return
    out = client.http.send(
        h11.Response(status_code=response.status_code, headers=headers, reason=reason)
    )
    while True:
        data = upstream.arrived()
        if mask:
            data = mask.feed(data) + (b"" if upstream.sending else mask.finish())
        if data:
            out += client.http.send(h11.Data(data=data))
        if not upstream.sending:
            break
        if out:
            await client.peer.write(out)
            out = b""
        await upstream.fill()
    await client.peer.write(out + client.http.send(_END))
    upstream.rest()


def _response_headers(
    response: h11.Response | h11.InformationalResponse, mask: Mask | None
) -> Headers:
    lowered = list(response.headers)
    dropped = _DROPPED | tokens(lowered, b"connection")
    if tokens(lowered, b"transfer-encoding"):
        dropped |= {b"content-length"}
    if mask:
        dropped |= {b"set-cookie"}  # a session is as good as the credential that opened it
    kept = [header for header in response.headers.raw_items() if header[0].lower() not in dropped]
    return [(mask.whole(name), mask.whole(value)) for name, value in kept] if mask else kept


async def _tunnel(client: Client, upstream: Upstream, mask: Mask | None) -> None:
    outward = _copy(client.http.trailing_data[0], client.peer, upstream.peer, None)
    inward = _copy(upstream.http.trailing_data[0], upstream.peer, client.peer, mask)
    copies = [asyncio.create_task(outward), asyncio.create_task(inward)]
    client.peer.on_end = None  # its last frames are still to be passed on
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
