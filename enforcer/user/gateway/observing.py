"""Reads the answer to an allowed call, where a selector awaits one of its results."""

import json
import zlib
from collections.abc import Awaitable, Callable
from typing import Any

import h11

from enforcer.integrations.common.json_body import JSON_TYPE
from enforcer.protocol.http import Request
from enforcer.user.gateway.masking import Mask

MAX_OBSERVED = 8 << 20
# Is told the answer's JSON, or None, before the sandbox gets any of it.
Observer = Callable[[Any], Awaitable[None]]
# With a range, the sandbox could cut a document of its own choice out of a string.
_NARROWING = (b"accept-encoding", b"range", b"if-range", b"if-none-match", b"if-modified-since")
_GZIP = 16 + zlib.MAX_WBITS


def without_conditions(request: Request) -> Request:
    headers = [header for header in request.headers if header[0] not in _NARROWING]
    return request._replace(headers=[*headers, (b"accept-encoding", b"identity")])


def document_in(
    response: h11.Response | h11.InformationalResponse, body: bytes, mask: Mask | None
) -> Any:
    """None unless the call succeeded and its answer is whole JSON."""
    headers = dict(response.headers)
    is_json = JSON_TYPE.fullmatch(headers.get(b"content-type", b"").decode("latin-1"))
    if not is_json or not 200 <= response.status_code < 300 or response.status_code == 206:
        return None
    try:
        if headers.get(b"content-encoding", b"").lower() == b"gzip":
            body = zlib.decompressobj(_GZIP).decompress(body, MAX_OBSERVED + 1)
            body = mask.whole(body) if mask else body
        return json.loads(body) if len(body) <= MAX_OBSERVED else None
    except (zlib.error, ValueError, RecursionError):
        return None
