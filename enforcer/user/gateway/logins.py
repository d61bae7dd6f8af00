"""Keeps a subscription login alive for a run that holds none of its tokens.

The agent asks for a refresh as it always does. The gateway makes that request with the real token,
saves the answer in the user's own file, and gives the agent stand-ins. A refresh token may be good
only once, so the file is the one place that knows it, for every run and for the agent outside.
"""

import asyncio
import contextlib
import datetime
import errno
import fcntl
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from urllib.parse import parse_qsl, urlencode

from enforcer.config import settings
from enforcer.config.agents import REFRESH as REFRESH
from enforcer.config.logins import PLACEHOLDER, LoginFile, stand_in
from enforcer.config.settings import Document
from enforcer.errors import EnforcerError
from enforcer.protocol.http import Request, Response
from enforcer.user.gateway.masking import Mask
from enforcer.user.gateway.requests import refusal
from enforcer.user.gateway.upstreams import Upstream
from enforcer.user.lib.writelog import lookup, store

MAX_BODY = 64 * 1024
# A run cannot make the tokens rotate earlier or more often than this.
EARLIEST_SECONDS = 15 * 60
PAUSE_SECONDS = 60
_PATIENCE_SECONDS = 60
_STALE_LOCK_SECONDS = 60
_USUAL_LIFETIME_SECONDS = 3600  # for a server that gives none
_JSON = (b"content-type", b"application/json")
_ACCEPT = (b"accept", b"application/json")
_FORM = (b"content-type", b"application/x-www-form-urlencoded")
_PASSED_HEADERS = (b"user-agent", b"originator")
# Not `scope`, with which a run could narrow the user's login.
_PASSED_FIELDS = ("client_id", "client_secret")

Dial = Callable[[Request], Awaitable[Upstream]]
Spend = Callable[[], Awaitable[None]]


class Keeper:
    def __init__(self, login: LoginFile) -> None:
        self.login = login
        self._document = settings.load(login.path)
        self._not_before = 0.0
        self._renewal: asyncio.Task[Response | None] | None = None

    def access_token(self) -> str:
        """Read each time, for another run or the agent outside may have refreshed it."""
        if not os.path.exists(self.login.path):
            return ""  # the user has logged out
        with contextlib.suppress(EnforcerError):  # caught in the middle of a save
            self._document = settings.load(self.login.path)
        return self.login.token(self._document, self.login.keys.access)

    def secrets(self) -> list[bytes]:
        keys = self.login.keys
        tokens = (self.login.token(self._document, key) for key in (keys.access, keys.refresh))
        return [token.encode(errors="replace") for token in tokens if token]

    async def refresh(self, request: Request, body: bytes, dial: Dial, spend: Spend) -> Response:
        """`spend` is awaited just before sending. Raises Unreadable, Guarded or OSError."""
        is_json = body.lstrip().startswith(b"{")
        try:
            asked = json.loads(body) if is_json else dict(parse_qsl(body.decode()))
        except (ValueError, RecursionError):
            asked = {}
        if asked.get("grant_type") != "refresh_token":
            cause = "a run can refresh a login, but cannot make a new one"
            raise refusal("login-in-run", cause, "the user can log in outside enforcer", 403)
        fields = {key: asked[key] for key in _PASSED_FIELDS if isinstance(asked.get(key), str)}
        headers = [header for header in request.headers if header[0] in _PASSED_HEADERS]
        request = request._replace(headers=[*headers, _ACCEPT, _JSON if is_json else _FORM])
        async with AsyncExitStack() as held:
            upstream = await self._prepare(request, dial, held)
            await spend()
            if upstream is None:
                return self._answer(asked.get("scope"))
            renewing = self._renew(request, fields, upstream, held.pop_all())
            self._renewal = asyncio.create_task(renewing)
        # Once the old token is sent, the new one must be saved even if the agent hangs up.
        return await asyncio.shield(self._renewal) or self._answer(asked.get("scope"))

    async def _prepare(self, request: Request, dial: Dial, held: AsyncExitStack) -> Upstream | None:
        """Takes the locks and, if a refresh is due, connects."""
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await held.enter_async_context(self._locked())
            try:
                self._document = settings.load(self.login.path)
            except EnforcerError as error:
                raise OSError(errno.EIO, str(error)) from None
            if not self._is_due():
                return None
            if not os.access(self.login.path, os.W_OK):
                raise OSError(errno.EACCES, "the login's file is read-only, so it is not refreshed")
            upstream = await dial(request)
            held.callback(upstream.peer.abort)
            return upstream

    def _is_due(self) -> bool:
        expiry = self.login.expiry(self._document)
        near = expiry is None or expiry - time.time() < EARLIEST_SECONDS
        return near and time.monotonic() >= self._not_before

    async def _renew(
        self, request: Request, fields: dict[str, str], upstream: Upstream, held: AsyncExitStack
    ) -> Response | None:
        """Returns the server's refusal, if any."""
        async with held, asyncio.timeout(_PATIENCE_SECONDS):
            token = self.login.token(self._document, self.login.keys.refresh)
            fields = {"grant_type": "refresh_token", "refresh_token": token, **fields}
            body = json.dumps(fields) if _JSON in request.headers else urlencode(fields)
            return self._take(await upstream.ask(request, body.encode(), None))

    def _take(self, response: Response) -> Response | None:
        if response.status >= 400:
            return Response(response.status, [_JSON], Mask(self.secrets()).whole(response.body))
        try:
            issued = json.loads(response.body)
        except (ValueError, RecursionError):
            issued = None
        if not isinstance(issued, dict) or not isinstance(issued.get("access_token"), str):
            raise OSError(errno.EPROTO, "its answer holds no token")
        self._save(issued)
        self._not_before = time.monotonic() + PAUSE_SECONDS
        return None

    def _save(self, issued: Document) -> None:
        keys, lifetime = self.login.keys, _USUAL_LIFETIME_SECONDS
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
            lifetime = int(issued["expires_in"])
        now = datetime.datetime.now(datetime.UTC)
        expires = int((now.timestamp() + lifetime) * 1000)
        with contextlib.suppress(EnforcerError):  # its other keys may have changed meanwhile
            self._document = settings.load(self.login.path)
        for key, value in (
            (keys.access, issued["access_token"]),
            (keys.refresh, issued.get("refresh_token")),
            (keys.identity, issued.get("id_token")),
            (keys.expires, expires),
            (keys.refreshed, now.strftime("%Y-%m-%dT%H:%M:%SZ")),
        ):
            if key and value:
                self._document = settings.overlay(self._document, settings.nested(key, value))
        is_users = False
        with contextlib.suppress(EnforcerError, OSError):
            is_users = not lookup.current().changed(self.login.path)
        # In place and in one write: a rename would drop the mask that hides it from runs.
        with open(self.login.path, "r+b") as file:
            content = json.dumps(self._document).encode()
            file.write(content.ljust(os.fstat(file.fileno()).st_size))
            file.flush()
            os.fsync(file.fileno())
        if is_users:  # or a later launch would put our change down to a run that could write there
            with contextlib.suppress(EnforcerError):
                store.vouch([self.login.path])

    def _answer(self, scope: object) -> Response:
        login, document = self.login, self._document
        answer: Document = {
            "token_type": "Bearer",
            "access_token": stand_in(login.token(document, login.keys.access)),
            "refresh_token": PLACEHOLDER,
        }
        if isinstance(scope, str):
            answer["scope"] = scope  # an agent does not keep a login that names none
        if identity := login.token(document, login.keys.identity):
            answer["id_token"] = stand_in(identity)
        if expiry := login.expiry(document):
            answer["expires_in"] = max(int(expiry - time.time()), 0)
        return Response(200, [_JSON], json.dumps(answer).encode())

    @contextlib.asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        """Against other runs by flock, and against the agent outside by its own lock."""
        directory = os.open(os.path.dirname(self.login.path), os.O_RDONLY | os.O_DIRECTORY)
        lock = self.login.lock
        with contextlib.ExitStack() as held:
            held.callback(os.close, directory)
            while not (_try_flock(directory) and (lock is None or _try_directory(lock))):
                await asyncio.sleep(0.05)
            if lock:
                held.callback(_remove, lock)
            yield


def _try_flock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _try_directory(path: str) -> bool:
    try:
        os.mkdir(path)
    except FileExistsError:
        with contextlib.suppress(FileNotFoundError):
            if time.time() - os.stat(path).st_mtime > _STALE_LOCK_SECONDS:
                _remove(path)
        return False
    return True


def _remove(lock: str) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(lock)
