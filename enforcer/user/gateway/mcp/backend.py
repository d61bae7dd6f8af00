"""One declared server: started when first needed, and shared by all of the run's clients."""

import asyncio
import json
from collections.abc import Callable

from enforcer.authority.kinds.web import join_authority, split_url
from enforcer.authority.operations import Effect
from enforcer.authority.state import MAIN_HOLDER, SERVER_PREFIX
from enforcer.config.mcp_operations import USE
from enforcer.config.operations import CredentialSchema
from enforcer.protocol.gateway import CheckServerCode, Done, McpServer
from enforcer.protocol.http import Credential
from enforcer.text import quoted
from enforcer.user.gateway.context import Context
from enforcer.user.gateway.mcp.dialling import require_encryption
from enforcer.user.gateway.mcp.endpoint import Endpoint
from enforcer.user.gateway.mcp.http import Http, NotStreamable
from enforcer.user.gateway.mcp.login import Login
from enforcer.user.gateway.mcp.rpc import RpcError, ServerExited, ServerLost, Unavailable
from enforcer.user.gateway.mcp.session import Session
from enforcer.user.gateway.mcp.sse import Sse
from enforcer.user.gateway.mcp.stdio import Stdio
from enforcer.user.gateway.mcp.transport import Transport
from enforcer.user.gateway.monitor_client import Actor, MonitorClient

MAX_STARTS = 10
STARTING_SECONDS = 120
_MAX_REPORTS = 4


class Backend:
    def __init__(
        self, name: str, planned: McpServer, context: Context, on_change: Callable[[], None]
    ) -> None:
        # The sandbox that is lent each call's effects. A remote server has none.
        self.holder = SERVER_PREFIX + name if planned.start else None
        self._name = name
        self._planned = planned
        self._server = planned.server
        self._start = planned.start
        self._context = context
        self._on_change = on_change
        self._opening: asyncio.Task[Session] | None = None
        self._starts = 0
        self._login: Login | None = None
        self._reported: set[str] = set()

    async def session(self, monitor: MonitorClient) -> Session:
        """A client that gives up waiting does not stop the start."""
        opening = self._opening
        if opening is None or (opening.done() and not _is_up(opening)):
            opening = self._opening = asyncio.create_task(self._open(monitor))
        return await asyncio.shield(opening)

    def report(self, error: Unavailable, monitor: MonitorClient) -> None:
        """Agents show a server's failure only on request, so the run's summary has it too."""
        if error.cause not in self._reported and len(self._reported) < _MAX_REPORTS:
            self._reported.add(error.cause)
            hint = self._planned.if_it_exits if isinstance(error, ServerExited) else ""
            effect = Effect(USE.name, {"server": self._name})
            Actor(monitor, MAIN_HOLDER).failed(
                effect, f"this MCP server could not be used: {error.cause}{hint}"
            )

    async def _open(self, monitor: MonitorClient) -> Session:
        if self._planned.problem:
            raise RpcError(self._planned.problem)  # the launch has said so
        try:
            return await self._try(monitor, probe=True)
        except ServerLost:
            # Some older servers exit when their first request is not `initialize`.
            if not self._start:
                raise
            return await self._try(monitor, probe=False)
        except NotStreamable as error:
            try:
                return await self._try(monitor, probe=False, legacy=True)
            except NotStreamable:
                raise error from None

    async def _try(self, monitor: MonitorClient, *, probe: bool, legacy: bool = False) -> Session:
        session = Session(self._on_change)
        transport: Transport
        if url := self._server.url:
            endpoint = await self._endpoint(url, Actor(monitor, MAIN_HOLDER))
            transport = (Sse if legacy else Http)(endpoint, session.on_message)
        else:
            transport = await self._stdio(monitor, session)
        try:
            async with asyncio.timeout(STARTING_SECONDS):
                await session.open(transport, probe=probe)
        except TimeoutError:
            transport.close()
            raise Unavailable(f"it did not answer within {STARTING_SECONDS} s") from None
        except BaseException:
            transport.close()
            raise
        return session

    async def _endpoint(self, url: str, actor: Actor) -> Endpoint:
        planned, context = self._planned, self._context
        credentials = [await self._header(url, scope) for scope in self._server.credentials]
        headers = {name.encode(): value.encode() for name, value in planned.headers.items()}
        headers |= dict(each.header for each in credentials)
        spellings = [spelling for each in credentials for spelling in each.spellings]
        spellings += [spelling for each in planned.secrets for spelling in _spellings(each)]
        if planned.secrets or b"authorization" in headers:
            require_encryption(url, context)
        if planned.has_login and self._login is None:
            self._login = Login(self._name, url, context, actor)
        return Endpoint(url, context, actor, headers, spellings, self._login)

    async def _stdio(self, monitor: MonitorClient, session: Session) -> Transport:
        scopes = self._server.credentials
        assert self._start
        try:
            await self._context.planner.ask(CheckServerCode(server=self._name), Done)
        except OSError as error:
            raise Unavailable(str(error.strerror)) from error
        secrets = [(await self._secret(scope)).decode() for scope in scopes]
        variables = {
            name: secret
            for scope, secret in zip(scopes, secrets, strict=True)
            for name in scope.variables
        }
        self._starts += 1
        if self._starts > MAX_STARTS:
            raise Unavailable(
                f"it has been started {MAX_STARTS} times in this run, and keeps exiting"
            )
        spellings = [
            spelling for each in (*secrets, *self._planned.secrets) for spelling in _spellings(each)
        ]
        stdio = Stdio(self._name, monitor, spellings, session.on_message)
        await stdio.start(self._start, variables)
        return stdio

    async def _header(self, url: str, scope: CredentialSchema) -> Credential:
        _, host, port, _ = split_url(url.partition("?")[0])
        if scope.hosts and join_authority(host, port) not in scope.hosts:
            raise Unavailable(f"the credential {quoted(scope.name)} is not for {host}")
        require_encryption(url, self._context)
        secret, header = await self._secret(scope), scope.header.lower()
        usual = "Bearer " if header == "authorization" else ""
        prefix = usual if scope.prefix is None else scope.prefix
        return Credential((header.encode(), prefix.encode() + secret), _spellings(secret.decode()))

    async def _secret(self, scope: CredentialSchema) -> bytes:
        if (secret := await self._context.credentials.secret(scope.name)) is None:
            raise Unavailable(
                f"it needs the credential {quoted(scope.name)}; "
                f"the user can give it with --credential {scope.name}=env:VARIABLE"
            )
        return secret


def _is_up(opening: asyncio.Task[Session]) -> bool:
    failed = opening.cancelled() or opening.exception()
    return not failed and opening.result().transport.is_open


def _spellings(secret: str) -> list[bytes]:
    return [secret.encode(errors="replace"), json.dumps(secret)[1:-1].encode()]
