"""Serves one sandbox: its DNS, its outgoing connections, and incoming ones for `listen`.

The gateway has no port inside. It gets a stream only from the broker, after answering a Dial.
"""

import asyncio
import errno
import itertools
import socket
from collections.abc import Callable

from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Malformed
from enforcer.ip_addresses import is_loopback
from enforcer.protocol import messages
from enforcer.protocol.addresses import MCP_ADDRESS
from enforcer.protocol.gateway import ConnectSocket, HasServer, IsOptional, YesOrNo
from enforcer.protocol.messages import Abandon, Dial, Dialled, Entered, Inward, Resolver, Stream
from enforcer.protocol.view_paths import within_any
from enforcer.protocol.wire import Channel
from enforcer.text import quoted
from enforcer.user.gateway.async_channel import AsyncChannel
from enforcer.user.gateway.context import Context
from enforcer.user.gateway.dialling import DestinationRefused
from enforcer.user.gateway.dns import SyntheticDns
from enforcer.user.gateway.http_connection import serve_http
from enforcer.user.gateway.monitor_client import Actor, Denied, MonitorClient, connecting
from enforcer.user.gateway.relay import relay
from enforcer.user.gateway.requests import Site
from enforcer.user.gateway.streams import MAX_STREAMS, Streams
from enforcer.user.gateway.tasks import Tasks, reset

# The dialling thread is held until we answer, even if its socket does not block.
_WAIT_SECONDS = 2
_UNSPECIFIED = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}
# glibc tries this before every look-up, and does without it.
_NAME_CACHES = ("/run/nscd/socket", "/var/run/nscd/socket")
_TOO_MANY = Denial(
    "too-many-connections", f"{MAX_STREAMS} connections are already open", "close some of them"
)


class PendingDial:
    """One Dial, from the question to the end of its stream."""

    def __init__(self, dial: Dial, broker: AsyncChannel) -> None:
        self.dial = dial
        self.inside: asyncio.Future[socket.socket] = asyncio.get_running_loop().create_future()
        self.answered = False
        self.task: asyncio.Task[None] | None = None
        self._broker = broker

    def answer(self, code: int) -> None:
        """Only the first answer counts."""
        if not self.answered:
            self.answered = True
            self._broker.send(Dialled(id=self.dial.id, errno=code))

    async def stream(self) -> socket.socket:
        self.answer(0)
        return await self.inside

    def finish(self) -> None:
        self.answer(errno.EACCES)
        self.inside.cancel()
        if not self.inside.cancelled():
            reset(self.inside.result())  # nothing, if it was closed in good order


class Sandbox:
    def __init__(
        self,
        holder: str,
        broker: Channel,
        monitor: MonitorClient,
        context: Context,
        publisher_of: Callable[[int], str | None],
    ) -> None:
        self.holder = holder
        self.streams = Streams()
        self._monitor = monitor
        self._context = context
        self._dialler = context.dialler
        self._planner = context.planner
        self._publisher_of = publisher_of
        self._names = SyntheticDns()
        self._servers = Tasks()
        self._calls: dict[int, PendingDial] = {}
        self._ids = itertools.count(1)
        self._entering: dict[int, asyncio.Future[socket.socket]] = {}
        self._broker = AsyncChannel(broker, messages.FROM_BROKER, self._receive)
        self.closed = self._broker.closed
        self.closed.add_done_callback(lambda _: self._servers.cancel())

    async def enter(self, port: int) -> socket.socket:
        """A connection to the sandbox's own server on this port. Raises OSError."""
        number = next(self._ids)
        self._entering[number] = asyncio.get_running_loop().create_future()
        self._broker.send(Inward(id=number, port=port))
        return await self._entering[number]

    async def drain(self) -> None:
        """The sandbox is gone. Returns once all that it sent is passed on, or is cut off."""
        for call in self._calls.values():
            if call.task and not call.answered:
                call.task.cancel()
        actor = Actor(self._monitor, self.holder)
        reason = "the other end did not take all that was sent before the run ended"
        await self.streams.drain(lambda effect: actor.failed(effect, reason, "cut-off"))
        self._broker.close()

    def _receive(self, message: Resolver | Dial | Stream | Abandon | Entered) -> None:
        match message:
            case Resolver():
                self._servers.start(self._names.serve_datagrams(self._broker.take_socket()))
                self._servers.start(self._names.serve_streams(self._broker.take_socket()))
            case Dial():
                new = self._calls[message.id] = PendingDial(message, self._broker)
                new.task = self.streams.start(self._take(new, len(self.streams)))
            case Stream():
                call = self._calls.get(message.id)
                _deliver(call.inside if call else None, self._broker.take_socket())
            case Abandon():
                if call := self._calls.get(message.id):
                    call.inside.cancel()
            case Entered():
                entering = self._entering.pop(message.id)
                if not message.errno:
                    _deliver(entering, self._broker.take_socket())
                elif not entering.done():
                    entering.set_exception(OSError(message.errno, "no server inside"))

    async def _take(self, call: PendingDial, others: int) -> None:
        actor = Actor(self._monitor, self.holder, call.dial.pid)
        try:
            host, port = self._destination(call.dial)
            if others >= MAX_STREAMS:
                actor.refused(connecting(_endpoint(host, port)), _TOO_MANY)
                call.answer(errno.ENOBUFS)
            elif (call.dial.address, port) == MCP_ADDRESS:
                if not self._context.mcp:
                    raise OSError(errno.ECONNREFUSED, "no profile declares an MCP server")
                await self._context.mcp(await call.stream(), actor)
            elif port and is_loopback(host) and self._publisher_of(port) == self.holder:
                call.answer(errno.ECONNREFUSED)  # it would only lead back inside
            elif await self._is_optional(_endpoint(host, port), call.dial.pid):
                call.answer(errno.ECONNREFUSED)
            elif site := await self._site(actor, host, port):
                await serve_http(await call.stream(), site, actor, self._context, self.streams)
            elif code := await self._absence_errno(host, port):
                call.answer(code)
            else:
                await self._relay(call, actor, host, port)
        except (Denied, Malformed):
            call.answer(errno.EACCES)
        except OSError as error:
            call.answer(error.errno or errno.ECONNREFUSED)
        finally:
            del self._calls[call.dial.id]
            call.finish()

    def _destination(self, dial: Dial) -> tuple[str, int]:
        if dial.address.startswith("/"):
            return dial.address, 0
        host = self._names.host_at(dial.address)
        if not dial.port:
            raise OSError(errno.ECONNREFUSED, "nothing listens on port 0")
        return _UNSPECIFIED.get(host, host), dial.port

    async def _site(self, actor: Actor, host: str, port: int) -> Site | None:
        """A finer grant wins over `connect`, or its limits and credential would mean nothing."""
        if not port:
            return None
        site = self._context.site(host, port, actor.live_grants)
        if site or actor.has_connect_grant(_endpoint(host, port)):
            return site
        ended = self._context.site(host, port, actor.grants)  # only to say that they have ended
        if ended or self._monitor.has_endpoint(self.holder, _endpoint(host, port)):
            return ended
        return await self._context.index_site(host, port, actor.pid)

    async def _is_optional(self, endpoint: str, pid: int) -> bool:
        """Whether an agent makes this connection for itself, and can do without it."""
        if endpoint not in self._context.optional_endpoints:
            return False
        return (await self._planner.ask(IsOptional(endpoint=endpoint, pid=pid), YesOrNo)).yes

    async def _has_server(self, at: str | int) -> bool:
        return (await self._planner.ask(HasServer(at=at), YesOrNo)).yes

    async def _connect_socket(self, path: str) -> socket.socket:
        if within_any(path, self._context.forbidden):
            cause = f"the socket {quoted(path)} is enforcer's own"
            raise DestinationRefused(Denial("forbidden", cause, "no grant can allow it"))
        [stream] = await self._planner.sockets(ConnectSocket(path=path))
        return stream

    async def _absence_errno(self, host: str, port: int) -> int:
        """The errno for a process that is only looking for a local server, and finds none."""
        granted = self._monitor.has_endpoint(self.holder, _endpoint(host, port))
        if not port:
            absent = not granted and (host in _NAME_CACHES or not await self._has_server(host))
            return errno.ENOENT if absent else 0
        if granted or not is_loopback(host):
            return 0
        absent = bool(self._publisher_of(port)) or not await self._has_server(port)
        return errno.ECONNREFUSED if absent else 0

    async def _relay(self, call: PendingDial, actor: Actor, host: str, port: int) -> None:
        effects = [connecting(_endpoint(host, port))]
        reserved = await actor.check("reserve", effects)
        early_answer = asyncio.get_running_loop().call_later(_WAIT_SECONDS, call.answer, 0)
        try:
            with actor.preparing(reserved):
                if port:
                    scheme = "https" if port == 443 else None
                    outside = await self._dialler.dial(host, port, scheme, actor.has_connect_grant)
                else:
                    outside = await self._connect_socket(host)
        except DestinationRefused as refused:
            actor.refused(effects[0], refused.denial)
            return
        finally:
            early_answer.cancel()
        with outside:
            permits = await actor.check("use", effects, reserved)
            with actor.acting(permits):
                inside = await call.stream()
                with self.streams.delivering(effects[0]):
                    await relay(inside, outside, self.streams.departed)


def _endpoint(host: str, port: int) -> str:
    return f"{host}:{port}" if port else host


def _deliver(waiting: asyncio.Future[socket.socket] | None, stream: socket.socket) -> None:
    if waiting is None or waiting.done():
        reset(stream)
    else:
        waiting.set_result(stream)
