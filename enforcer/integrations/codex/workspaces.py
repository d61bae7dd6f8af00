"""Follows a ChatGPT workspace to the backend that serves it.

Codex asks chatgpt.com for its accounts, and then sends model requests to the origin that the answer
gives for its own. The gateway reads the same answer, and judges a request to that origin as one to
chatgpt.com. The account is the one in the real token, and the question goes out with the gateway's
headers, so a run has no say in the origin.
"""

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.web import join_authority, join_url, split_url
from enforcer.authority.operations import Effect
from enforcer.authority.selections import as_flag
from enforcer.integrations.common import refusals
from enforcer.integrations.common.reader import GrantIndex, HttpCall
from enforcer.integrations.common.routing import ClaimsOf, Read, Routing
from enforcer.protocol.http import Headers, Reading, Response, Rewrite, Unreadable

_HOME = "chatgpt.com"
_API_PATH = "/backend-api/codex/"
_ACCOUNTS_URL = f"https://{_HOME}/backend-api/wham/accounts/check"
_MODEL = "openai.model"
_SCOPE = "openai"
_HOME_API = Effect(_MODEL, {"api": f"https://{_HOME}{_API_PATH}"})
_PROVIDERS_HOST = re.compile(r"([a-z0-9-]+\.)*(chatgpt|openai)\.com")
_CLAIMS = "https://api.openai.com/auth"
_PASSED_HEADERS = (b"user-agent", b"originator", b"x-openai-internal-codex-residency")


class _Account(NamedTuple):
    id: str
    is_fedramp: bool


class _Backend(NamedTuple):
    account: _Account
    host: str
    port: int


class WorkspaceRouting(Routing):
    def __init__(self, claims_of: ClaimsOf) -> None:
        super().__init__(claims_of)
        self._backend: _Backend | None = None

    def describes(self, host: str, port: int, granted: GrantIndex) -> bool:
        backend = self._backend
        is_backend = backend is not None and (backend.host, backend.port) == (host, port)
        return is_backend and bool(granted.covering(_HOME_API))

    async def read(self, call: HttpCall, read: Read) -> Reading:
        if self._is_routed(call) and (reading := await self._as_home(call, read)):
            return reading
        reading = await read(call)
        if (call.request.method, call.url, reading.credential) != ("GET", _ACCOUNTS_URL, _SCOPE):
            return reading
        if (account := await self._account()) is None:
            return reading
        learn = Rewrite([200], partial(self._learn, account))
        return reading._replace(headers=_own_headers(call, account), rewrite=learn)

    def _is_routed(self, call: HttpCall) -> bool:
        """Not if the user has granted the backend itself."""
        request = call.request
        return (
            self.describes(request.host, request.port, call.granted)
            and call.url.startswith(_api_at(call))
            and not call.granted.covering(Effect(_MODEL, {"api": _api_at(call)}))
        )

    async def _as_home(self, call: HttpCall, read: Read) -> Reading | None:
        request, backend = call.request, self._backend
        # The user may have logged in to another account since.
        if backend is None or backend.account != await self._account():
            return None
        reading = await read(call._replace(request=request._replace(host=_HOME, port=443)))
        if reading.effects != [_HOME_API]:
            return None
        if request.port != 443 or not _PROVIDERS_HOST.fullmatch(request.host):
            raise _outside_providers_domains(call)
        effect = Effect(_MODEL, {**_HOME_API.fields, "backend": request.host})
        return reading._replace(effects=[effect], upstream=request._replace(named_by=_HOME))

    async def _account(self) -> _Account | None:
        claims = (await self.claims_of(_SCOPE)).get(_CLAIMS)
        if not isinstance(claims, dict):
            return None
        name = claims.get("chatgpt_account_id")
        if not (isinstance(name, str) and re.fullmatch(r"[!-~]+", name)):
            return None
        return _Account(name, claims.get("chatgpt_account_is_fedramp") is True)

    def _learn(self, account: _Account, answer: Response) -> Response:
        self._backend = _backend_in(answer.body, account)
        return answer._replace(headers=[(b"content-type", b"application/json")])


def _own_headers(call: HttpCall, account: _Account) -> Headers:
    headers = [header for header in call.request.headers if header[0] in _PASSED_HEADERS]
    headers += [(b"accept", b"*/*"), (b"chatgpt-account-id", account.id.encode())]
    return headers + [(b"x-openai-fedramp", b"true")] * account.is_fedramp


def _backend_in(answer: bytes, account: _Account) -> _Backend | None:
    """None, unless the answer lists the account once, with an HTTPS origin."""
    try:
        (entry,) = (each for each in _entries(json.loads(answer)) if _id_of(each) == account.id)
        scheme, host, port, path = split_url(entry["workspace_backend_origin"])
    except (Malformed, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return _Backend(account, host, port) if (scheme, path) == ("https", "/") else None


def _entries(document: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Codex takes a list, or a table of wrapped entries."""
    accounts = document["accounts"]
    if isinstance(accounts, list):
        return accounts
    return [each["account"] for each in accounts.values()]


def _id_of(entry: Mapping[str, Any]) -> object:
    return entry.get("id", entry.get("account_id"))


def _api_at(call: HttpCall) -> str:
    return join_url("https", call.request.host, call.request.port, _API_PATH)


def _outside_providers_domains(call: HttpCall) -> Unreadable:
    site = join_authority(call.request.host, call.request.port)
    denial = Denial(
        "not-granted",
        f"{_HOME} routes this workspace to {site}, which is not known to be OpenAI's",
        f"to send the login there, the user can add {as_flag(f'{_MODEL} {_api_at(call)}')}",
    )
    # Not 403, which Codex takes for a bad login.
    return Unreadable(denial, refusals.as_json(denial)._replace(status=400))
