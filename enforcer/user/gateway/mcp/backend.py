"""One declared server: started when first needed, and shared by all of the run's clients."""

import asyncio
import json
from collections.abc import Callable

from enforcer.authority.kinds.web import join_authority, split_url
from enforcer.authority.state import MAIN_HOLDER, SERVER_PREFIX
from enforcer.config.mcp import Server
from enforcer.config.operations import CredentialSchema
from enforcer.protocol.gateway import CheckServerCode, Done
from enforcer.protocol.http import Credential
from enforcer.text import quoted
from enforcer.user.gateway.context import Context
from enforcer.user.gateway.mcp.http import Http
from enforcer.user.gateway.mcp.rpc import RpcError, ServerLost
from enforcer.user.gateway.mcp.session import Session
from enforcer.user.gateway.mcp.stdio import Stdio
from enforcer.user.gateway.mcp.transport import Transport
from enforcer.user.gateway.monitor_client import Actor, MonitorClient

MAX_STARTS = 10
STARTING_SECONDS = 120


class Backend:
    def __init__(
        self,
        name: str,
        server: Server,
        start: str | None,
        context: Context,
        on_change: Callable[[], None],
    ) -> None:
        # The sandbox that is lent each call's effects. A remote server has none.
        self.holder = SERVER_PREFIX + name if start else None
        self._name = name
        self._server = server
        self._start = start
        self._context = context
        self._on_change = on_change
        self._opening: asyncio.Task[Session] | None = None
        self._starts = 0

    async def session(self, monitor: MonitorClient) -> Session:
        """A client that gives up waiting does not stop the start."""
        opening = self._opening
        if opening is None or (opening.done() and not _is_up(opening)):
            opening = self._opening = asyncio.create_task(self._open(monitor))
        return await asyncio.shield(opening)

    async def _open(self, monitor: MonitorClient) -> Session:
        try:
            return await self._try(monitor, probe=True)
        except ServerLost:
            # Some older servers exit when their first request is not `initialize`.
            if not self._start:
                raise
            return await self._try(monitor, probe=False)

    async def _try(self, monitor: MonitorClient, *, probe: bool) -> Session:
        session = Session(self._on_change)
        transport = await self._transport(monitor, session)
        try:
            async with asyncio.timeout(STARTING_SECONDS):
                await session.open(transport, probe=probe)
        except TimeoutError:
            transport.close()
            raise RpcError(f"it did not answer within {STARTING_SECONDS} s") from None
        except BaseException:
            transport.close()
            raise
        return session

    async def _transport(self, monitor: MonitorClient, session: Session) -> Transport:
        scopes = self._server.credentials
        if url := self._server.url:
            headers = [await self._header(url, scope) for scope in scopes]
            has_connect_grant = Actor(monitor, MAIN_HOLDER).has_connect_grant
            return Http(url, self._context, headers, has_connect_grant, session.on_message)
        assert self._start
        try:
            await self._context.planner.ask(CheckServerCode(server=self._name), Done)
        except OSError as error:
            raise RpcError(str(error.strerror)) from error
        secrets = [(await self._secret(scope)).decode() for scope in scopes]
        variables = {
            name: secret
            for scope, secret in zip(scopes, secrets, strict=True)
            for name in scope.variables
        }
        self._starts += 1
        if self._starts > MAX_STARTS:
            raise RpcError(f"it has been started {MAX_STARTS} times in this run, and keeps exiting")
        spellings = [spelling for secret in secrets for spelling in _spellings(secret)]
        stdio = Stdio(self._name, monitor, spellings, session.on_message)
        await stdio.start(self._start, variables)
        return stdio

    async def _header(self, url: str, scope: CredentialSchema) -> Credential:
        scheme, host, port, _ = split_url(url.partition("?")[0])
        if scope.hosts and join_authority(host, port) not in scope.hosts:
            raise RpcError(f"the credential {quoted(scope.name)} is not for {host}")
        if scheme == "http" and not self._context.dialler.is_direct(host, port):
            raise RpcError(
                "a credential is not sent over plain HTTP; give the server an https:// url"
            )
        secret, header = await self._secret(scope), scope.header.lower()
        usual = "Bearer " if header == "authorization" else ""
        prefix = usual if scope.prefix is None else scope.prefix
        return Credential((header.encode(), prefix.encode() + secret), _spellings(secret.decode()))

    async def _secret(self, scope: CredentialSchema) -> bytes:
        if (secret := await self._context.credentials.secret(scope.name)) is None:
            raise RpcError(
                f"it needs the credential {quoted(scope.name)}; "
                f"the user can give it with --credential {scope.name}=env:VARIABLE"
            )
        return secret


def _is_up(opening: asyncio.Task[Session]) -> bool:
    failed = opening.cancelled() or opening.exception()
    return not failed and opening.result().transport.is_open


def _spellings(secret: str) -> list[bytes]:
    return [secret.encode(), json.dumps(secret)[1:-1].encode()]
