"""MCP's profile of OAuth 2.1: finding a server's issuer, and asking that for tokens. No I/O.

Every address here but the server's own comes from the server, so each is checked before use.
"""

import base64
import contextlib
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.web import DEFAULT_PORTS, join_authority, split_url
from enforcer.errors import EnforcerError
from enforcer.ip_addresses import is_loopback, is_public, literal
from enforcer.text import quoted

MAX_ANSWER = 1024 * 1024
_MAX_LIFETIME = 10**9
_TOKEN = re.compile(r"[!-~]{1,16384}")

Metadata = dict[str, Any]
Get = Callable[[str], Awaitable[tuple[int, bytes]]]  # a URL -> status and body; follows no redirect


class OAuthError(EnforcerError):
    """Its text holds no token."""


class Client(NamedTuple):
    """To whom a login was issued, and by whom. What is not known is empty."""

    id: str = ""
    secret: str = ""
    method: str = ""  # a `token_endpoint_auth_method`
    issuer: str = ""
    token_url: str = ""
    resource: str = ""


class Issued(NamedTuple):
    access: str
    refresh: str
    lifetime: int  # in seconds; 0 if it is not known


class Resource(NamedTuple):
    """A server's Protected Resource Metadata (RFC 9728)."""

    name: str  # for the `resource` parameter (RFC 8707)
    issuer: str
    scopes: str


def challenge_parameters(header: str) -> dict[str, str]:
    """Of a WWW-Authenticate header."""
    pairs = re.findall(r'(?<![\w-])([\w-]{1,64})=(?:"([^"]*)"|([^\s,]+))', header)
    return {name.lower(): in_quotes or bare for name, in_quotes, bare in reversed(pairs)}


def checked_url(url: object, server_url: str) -> str:
    """It must be HTTPS, and cannot lead to a private address unless the user's own URL does."""
    if not isinstance(url, str) or not re.fullmatch(r'[!"$-~]{1,2048}', url):
        raise OAuthError("its OAuth metadata lacks an address, or holds a malformed one")
    (scheme, host, _, _), own = _split(url), _split(server_url)[1]
    is_local = is_loopback(host) and is_loopback(own)
    address = literal(host)
    is_private = is_loopback(host) or (address is not None and not is_public(address))
    if not is_local and (scheme != "https" or (is_private and host != own)):
        raise OAuthError(
            f"its OAuth metadata leads to {scheme}://{host}, which is not public HTTPS"
        )
    return url


async def find_resource(server_url: str, challenge: Mapping[str, str], get: Get) -> Resource:
    origin, path = _origin_and_path(server_url)
    known = f"{origin}/.well-known/oauth-protected-resource"
    named = [challenge["resource_metadata"]] if "resource_metadata" in challenge else []
    metadata = await _first_document([*named, known + path, known], server_url, get)
    if metadata is None:  # revision 2025-03-26, in which the server is its own issuer
        return Resource(origin + path, origin, "")
    name, issuers = metadata.get("resource"), strings(metadata, "authorization_servers")
    # Otherwise one server could have us fetch, and then send it, a token for another.
    if not isinstance(name, str) or not f"{origin}{path}/".startswith(
        "".join(_origin_and_path(name)) + "/"
    ):
        raise OAuthError("its OAuth metadata is that of another server")
    issuer = checked_url(next(iter(issuers), None), server_url)
    return Resource(name, issuer, " ".join(strings(metadata, "scopes_supported")))


async def find_issuer(issuer: str, server_url: str, get: Get) -> Metadata:
    """Its metadata, by RFC 8414 or OpenID Connect Discovery."""
    origin, path = _origin_and_path(issuer)
    urls = [
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    ]
    metadata = await _first_document(urls, server_url, get)
    if metadata is None:
        raise OAuthError(f"{origin} publishes no OAuth metadata")
    if str(metadata.get("issuer")).rstrip("/") != issuer.rstrip("/"):
        raise OAuthError(f"the OAuth metadata of {origin} names another issuer")
    return metadata


def method_for(secret: str, metadata: Metadata) -> str:
    offered = strings(metadata, "token_endpoint_auth_methods_supported")
    if not secret:
        return "none"
    is_basic = not offered or "client_secret_basic" in offered
    return "client_secret_basic" if is_basic else "client_secret_post"


def token_request(client: Client, fields: Mapping[str, str]) -> tuple[dict[str, str], bytes]:
    """Its headers and body."""
    headers = {"accept": "application/json", "content-type": "application/x-www-form-urlencoded"}
    form = {**fields, "client_id": client.id, "resource": client.resource}
    if client.method == "client_secret_basic":
        pair = f"{quote(client.id, safe='')}:{quote(client.secret, safe='')}"
        headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    elif client.method != "none":
        form["client_secret"] = client.secret
    return headers, urlencode({key: value for key, value in form.items() if value}).encode()


def issued_in(status: int, body: bytes) -> Issued:
    answer = document_in(body) or {}
    access, refresh = answer.get("access_token"), answer.get("refresh_token")
    if status != 200 or not isinstance(access, str) or not _TOKEN.fullmatch(access):
        raise OAuthError(f"its issuer gave no token ({error_in(answer) or f'HTTP {status}'})")
    lifetime = 0
    with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
        lifetime = min(max(int(answer["expires_in"]), 1), _MAX_LIFETIME)
    return Issued(access, refresh if isinstance(refresh, str) else "", lifetime)


def error_in(answer: Mapping[str, Any]) -> str:
    """Only the code, since a description may quote what was sent."""
    code = answer.get("error")
    return quoted(code) if isinstance(code, str) and re.fullmatch(r"[a-z_]{1,32}", code) else ""


def document_in(body: bytes) -> Metadata | None:
    try:
        document = json.loads(body) if len(body) <= MAX_ANSWER else None
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def strings(metadata: Metadata, key: str) -> list[str]:
    value = metadata.get(key)
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


async def _first_document(urls: Iterable[str], server_url: str, get: Get) -> Metadata | None:
    for url in dict.fromkeys(urls):
        status, body = await get(checked_url(url, server_url))
        if status == 200 and (document := document_in(body)):
            return document
    return None


def _split(url: str) -> tuple[str, str, int, str]:
    try:
        return split_url(url.partition("?")[0])
    except Malformed:
        raise OAuthError("its OAuth metadata holds a malformed address") from None


def _origin_and_path(url: str) -> tuple[str, str]:
    scheme, host, port, path = _split(url)
    return f"{scheme}://{join_authority(host, port, DEFAULT_PORTS[scheme])}", path.rstrip("/")
