"""OAuth's authorization code flow with PKCE, through the user's browser, for one MCP server."""

import asyncio
import base64
import hashlib
import json
import secrets
import sys
import urllib.error
import urllib.request
from collections.abc import Mapping
from email.message import Message
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from enforcer.config import mcp_oauth
from enforcer.config.mcp_oauth import Client, Issued, Metadata, OAuthError, Resource
from enforcer.ip_addresses import is_loopback
from enforcer.user.cli import https
from enforcer.user.cli.oauth_redirect import Redirect, open_browser

_SECONDS = 30
_JSON = {"content-type": "application/json", "accept": "application/json"}


class Wishes(NamedTuple):
    client_id: str
    client_secret: str
    port: int
    scopes: str  # in place of those that the server suggests
    more_scopes: str
    opens_browser: bool


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        return None


def log_in(url: str, wishes: Wishes) -> tuple[Client, Issued]:
    """Raises OAuthError."""
    if url.lower().startswith("http:") and not _is_local(url):
        raise OAuthError("a token is not sent over plain HTTP; give the server an https:// url")
    challenge = _challenge(url)
    resource, issuer = asyncio.run(_discover(url, challenge))
    if "S256" not in mcp_oauth.strings(issuer, "code_challenge_methods_supported"):
        raise OAuthError("its issuer does not offer PKCE, which MCP requires")
    page = mcp_oauth.checked_url(issuer.get("authorization_endpoint"), url)
    token_url = mcp_oauth.checked_url(issuer.get("token_endpoint"), url)
    scope = _scope(wishes, challenge, resource, issuer)
    verifier, state = secrets.token_urlsafe(48), secrets.token_urlsafe(24)
    digest = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
    with Redirect(wishes.port, state) as redirect:
        client = _client(wishes, issuer, url, redirect.uri, scope)._replace(
            issuer=issuer["issuer"], token_url=token_url, resource=resource.name
        )
        asked = {
            "response_type": "code",
            "client_id": client.id,
            "redirect_uri": redirect.uri,
            "code_challenge": digest.decode().rstrip("="),
            "code_challenge_method": "S256",
            "state": state,
            "resource": resource.name,
            **({"scope": scope} if scope else {}),
        }
        page += ("&" if "?" in page else "?") + urlencode(asked)
        print(f"enforcer: log in at\n\n{page}\n", file=sys.stderr)
        print("If the browser then finds no page, paste its address here.", file=sys.stderr)
        if wishes.opens_browser:
            open_browser(page)
        code = _code_in(redirect.wait(), issuer)
    fields = {
        "grant_type": "authorization_code",
        "code": code,
        "redirect_uri": redirect.uri,
        "code_verifier": verifier,
    }
    status, _, body = _ask(token_url, *mcp_oauth.token_request(client, fields))
    return client, mcp_oauth.issued_in(status, body)


def _challenge(url: str) -> dict[str, str]:
    ping = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "ping"}).encode()
    accepted = {"accept": "application/json, text/event-stream"}
    headers = _ask(url, _JSON | accepted, ping, reads=False)[1]
    return mcp_oauth.challenge_parameters(", ".join(headers.get_all("www-authenticate", [])))


async def _discover(url: str, challenge: Mapping[str, str]) -> tuple[Resource, Metadata]:
    async def get(address: str) -> tuple[int, bytes]:
        status, _, body = _ask(address, {"accept": "application/json"})
        return status, body

    resource = await mcp_oauth.find_resource(url, challenge, get)
    return resource, await mcp_oauth.find_issuer(resource.issuer, url, get)


def _scope(
    wishes: Wishes, challenge: Mapping[str, str], resource: Resource, issuer: Metadata
) -> str:
    usual = wishes.scopes or challenge.get("scope") or resource.scopes
    wanted = [*usual.split(), *wishes.more_scopes.split()]
    # Some issuers give a refresh token only for this.
    if wanted and "offline_access" in mcp_oauth.strings(issuer, "scopes_supported"):
        wanted.append("offline_access")
    return " ".join(dict.fromkeys(wanted))


def _client(wishes: Wishes, issuer: Metadata, url: str, redirect_uri: str, scope: str) -> Client:
    """The user's own, or else a new one by dynamic registration (RFC 7591)."""
    if wishes.client_id:
        method = mcp_oauth.method_for(wishes.client_secret, issuer)
        return Client(wishes.client_id, wishes.client_secret, method)
    by_hand = "register one there, and give --client-id and --port; or log in with your agent"
    if "registration_endpoint" not in issuer:
        raise OAuthError(f"its issuer takes no new clients by itself; {by_hand}")
    about = {
        "client_name": "enforcer",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        **({"scope": scope} if scope else {}),
    }
    address = mcp_oauth.checked_url(issuer["registration_endpoint"], url)
    status, _, body = _ask(address, _JSON, json.dumps(about).encode())
    answer = mcp_oauth.document_in(body) or {}
    if status not in (200, 201) or not isinstance(answer.get("client_id"), str):
        why = mcp_oauth.error_in(answer) or f"HTTP {status}"
        raise OAuthError(f"its issuer refused a new client ({why}); {by_hand}")
    secret = str(answer.get("client_secret") or "")
    method = answer.get("token_endpoint_auth_method") or mcp_oauth.method_for(secret, issuer)
    return Client(answer["client_id"], secret, str(method))


def _code_in(answer: Mapping[str, str], issuer: Metadata) -> str:
    """`iss` (RFC 9207) stops one issuer from passing off another's code as its own."""
    is_promised = issuer.get("authorization_response_iss_parameter_supported") is True
    if ("iss" in answer or is_promised) and answer.get("iss") != issuer["issuer"]:
        raise OAuthError("the browser came back from another issuer")
    if "code" not in answer:
        raise OAuthError(f"its issuer said no ({mcp_oauth.error_in(answer) or 'with no reason'})")
    return answer["code"]


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or "."
    return is_loopback(f"[{host}]" if ":" in host else host)


def _ask(
    url: str, headers: Mapping[str, str], body: bytes | None = None, *, reads: bool = True
) -> tuple[int, Message, bytes]:
    proxies = urllib.request.ProxyHandler({} if _is_local(url) else None)
    opener = urllib.request.build_opener(_NoRedirects, proxies, https.handler())
    request = urllib.request.Request(url, body, {**headers, "user-agent": "enforcer"})
    try:
        try:
            answer = opener.open(request, None, _SECONDS)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            content = answer.read(mcp_oauth.MAX_ANSWER + 1) if reads else b""
            return answer.status, answer.headers, content
    except (OSError, HTTPException) as error:
        why = error.reason if isinstance(error, urllib.error.URLError) else type(error).__name__
        raise OAuthError(f"cannot reach {urlsplit(url).hostname}: {why}") from None
