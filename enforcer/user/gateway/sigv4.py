"""Signs a request with AWS's Signature Version 4, for any service but S3.

botocore's signer would bring a large package that opens files and imports late into the gateway.
"""

import hashlib
import hmac
import re
import time
from urllib.parse import quote, unquote_to_bytes

from enforcer.authority.kinds.web import DEFAULT_PORTS, join_authority
from enforcer.protocol.http import Headers, Request
from enforcer.protocol.issued import AwsKey

_ALGORITHM = "AWS4-HMAC-SHA256"


def signature_headers(request: Request, body: bytes, key: AwsKey, now: float) -> Headers:
    """What to add to the request, Authorization last. All of `request.headers` are signed."""
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    added = [(b"x-amz-date", moment.encode())]
    if key.session_token:
        added.append((b"x-amz-security-token", key.session_token.encode()))
    host = join_authority(request.host, request.port, DEFAULT_PORTS[request.scheme])
    signed = _canonical_headers([(b"host", host.encode()), *request.headers, *added])
    names = b";".join(signed)
    canonical = [
        request.method.encode(),
        quote(request.path).encode(),  # a second time, as AWS does
        _canonical_query(request.query).encode(),
        b"".join(b"%s:%s\n" % pair for pair in signed.items()),
        names,
        _digest(body).encode(),
    ]
    scope = [moment[:8], _region(request.host, key), key.service, "aws4_request"]
    text = "\n".join([_ALGORITHM, moment, "/".join(scope), _digest(b"\n".join(canonical))])
    signature = f"AWS4{key.secret}".encode()
    for part in (*scope, text):
        signature = hmac.digest(signature, part.encode(), "sha256")
    authorization = (
        f"{_ALGORITHM} Credential={'/'.join([key.id, *scope])}, "
        f"SignedHeaders={names.decode()}, Signature={signature.hex()}"
    )
    return [*added, (b"authorization", authorization.encode())]


def _region(host: str, key: AwsKey) -> str:
    own = rf"(?:^|\.){re.escape(key.service)}[a-z-]*\.([a-z0-9-]+)\.(?:vpce\.)?amazonaws\.com$"
    return named[1] if (named := re.search(own, host)) else key.region


def _canonical_headers(headers: Headers) -> dict[bytes, bytes]:
    values: dict[bytes, list[bytes]] = {}
    for name, value in headers:
        values.setdefault(name, []).append(b" ".join(value.split()))
    return {name: b",".join(values[name]) for name in sorted(values)}


def _canonical_query(query: str) -> str:
    pairs = (part.partition("=")[::2] for part in query.split("&") if part)
    encoded = ([quote(unquote_to_bytes(text), safe="") for text in pair] for pair in pairs)
    return "&".join(map("=".join, sorted(encoded)))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
