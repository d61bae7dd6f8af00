"""Credentials that expire. The planner issues each again when it is due, or has been rejected."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from urllib.parse import parse_qsl, urlencode

from enforcer.authority.denials import Denial
from enforcer.authority.kinds.web import split_url
from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.protocol.gateway import IssueCredential, Issued
from enforcer.protocol.http import Body, Credential, Request, Response
from enforcer.protocol.issued import IssuedCredential, TokenRequest, renewal_time
from enforcer.user.gateway import sigv4
from enforcer.user.gateway.planner_client import PlannerClient

# Neither failures nor rejections let a run start the user's helper more often than this.
PAUSE_SECONDS = 5
_TOKEN_SECONDS = 60
_USUAL_LIFETIME_SECONDS = 3600
_MAX_SIGNED_BODY = 64 << 20
_FORM = (b"content-type", b"application/x-www-form-urlencoded")

Ask = Callable[[Request, bytes], Awaitable[Response]]  # a request of the gateway's own


class NotIssued(Exception):
    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.denial = Denial("no-login", cause, "the user can do that outside, with no restart")


class IssuedCredentials:
    def __init__(self, scopes: Iterable[str], planner: PlannerClient) -> None:
        self._renewals = {scope: _Renewal(scope, planner) for scope in scopes}

    async def find(
        self, scope: str | None, request: Request, body: Body, ask: Ask
    ) -> Credential | None:
        """`request` is as it will be sent. Raises NotIssued, DestinationRefused or OSError."""
        if (renewal := self._renewals.get(scope or "")) is None:
            return None
        issued = await renewal.current(ask)
        headers = [(name.encode(), value.encode()) for name, value in issued.headers.items()]
        spellings = [secret.encode() for secret in issued.secrets]
        if key := issued.aws_key:
            headers = [header for header in headers if header[0] != b"authorization"]
            kept = (each for each in request.headers if each[0].decode() not in issued.headers)
            signed = [each for each in (*kept, *headers) if _is_signed(each[0])]
            content = await body.whole(_MAX_SIGNED_BODY)
            headers += sigv4.signature_headers(
                request._replace(headers=signed), content, key, time.time()
            )
            spellings.append(headers[-1][1].rpartition(b"=")[2])
        if not headers:
            return None
        return Credential(headers[-1], spellings, headers[:-1], partial(renewal.reject, issued))


def placeholder_answer(token_request: bytes) -> Response | None:
    """For an OAuth client that has a made-up login. Its requests get the real token later."""
    if ("client_id", PLACEHOLDER) not in parse_qsl(token_request.decode("latin-1")):
        return None
    token = {"access_token": PLACEHOLDER, "token_type": "Bearer"}
    content = json.dumps({**token, "expires_in": _USUAL_LIFETIME_SECONDS}).encode()
    return Response(200, [(b"content-type", b"application/json")], content)


def _is_signed(header: bytes) -> bool:
    """Proxies on the way may change the others."""
    return header == b"content-type" or header.startswith(b"x-amz")


class _Renewal:
    def __init__(self, scope: str, planner: PlannerClient) -> None:
        self._scope = scope
        self._planner = planner
        self._renewing = asyncio.Lock()
        self._issued: IssuedCredential | None = None
        self._failure = ""
        self._failed_at = self._rejected_at = -float(PAUSE_SECONDS)

    async def current(self, ask: Ask) -> IssuedCredential:
        arrived = time.time()
        async with self._renewing:
            # Those who waited take what was issued meanwhile, however short its life.
            if self._issued and arrived < self._issued.expiry:
                return self._issued
            if time.monotonic() - self._failed_at >= PAUSE_SECONDS:
                try:
                    self._issued = await self._issue(ask)
                    return self._issued
                except NotIssued as problem:
                    self._failure, self._failed_at = problem.denial.cause, time.monotonic()
            raise NotIssued(self._failure)

    def reject(self, issued: IssuedCredential) -> None:
        if issued is self._issued and time.monotonic() - self._rejected_at >= PAUSE_SECONDS:
            self._issued, self._rejected_at = None, time.monotonic()

    async def _issue(self, ask: Ask) -> IssuedCredential:
        try:
            reply = await self._planner.ask(IssueCredential(scope=self._scope), Issued)
        except OSError as error:
            raise NotIssued(error.strerror or "the planner failed") from None
        issued = reply.credential
        if issued.token_request is None:
            return issued
        token, lifetime = await _bearer_token(issued.token_request, ask)
        return IssuedCredential(
            issued.headers | {"authorization": f"Bearer {token}"},
            [*issued.secrets, token],
            renewal_time(time.time(), lifetime),
        )


async def _bearer_token(wanted: TokenRequest, ask: Ask) -> tuple[str, int]:
    """The token, and its lifetime in seconds."""
    scheme, host, port, path = split_url(wanted.url)
    request = Request(scheme, host, port, "POST", path, "", [_FORM])
    try:
        async with asyncio.timeout(_TOKEN_SECONDS):
            response = await ask(request, urlencode(wanted.form).encode())
    except OSError as error:
        reason = error.strerror or "it did not answer"
        raise OSError(error.errno, f"there is no token from {host}: {reason}") from None
    if response.status >= 500 or response.status == 429:
        raise OSError(0, f"there is no token from {host}: it answered {response.status}")
    try:
        answer = json.loads(response.body)
        token = answer["access_token"]
        if response.status == 200 and re.fullmatch(r"[!-~]+", token):
            return token, int(answer.get("expires_in", _USUAL_LIFETIME_SECONDS))
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        pass
    raise NotIssued(f"{host} refused your login with status {response.status}; {wanted.remedy}")
