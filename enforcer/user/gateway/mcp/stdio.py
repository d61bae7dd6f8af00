"""A server in a sandbox of its own, reached over its standard streams."""

import asyncio
import contextlib
import json
import re
from collections.abc import Mapping, Sequence

from enforcer.errors import EnforcerError
from enforcer.protocol.messages import Dismiss
from enforcer.user.gateway.masking import Mask
from enforcer.user.gateway.mcp import rpc
from enforcer.user.gateway.mcp.rpc import Json, RpcError, ServerExited, ServerLost
from enforcer.user.gateway.mcp.transport import Listener
from enforcer.user.gateway.monitor_client import MonitorClient
from enforcer.user.gateway.tasks import Tasks

_STDERR_TAIL = 8192
_STDERR_SHOWN = 600
_STACK_FRAME = re.compile(r"\n +at .*")  # Node and Java print these after the message
_STDERR_SECONDS = 1
_MAX_UNREAD = 4 * rpc.MAX_MESSAGE


class Stdio:
    _input: asyncio.WriteTransport

    def __init__(
        self, name: str, monitor: MonitorClient, secrets: Sequence[bytes], listen: Listener
    ) -> None:
        self.version: str | None = None
        self._name = name
        self._monitor = monitor
        self._secrets = secrets
        self._listen = listen
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self._pipes: list[asyncio.BaseTransport] = []
        self._tasks = Tasks()
        self._errors = b""
        self._ending: ServerLost | None = None

    @property
    def is_open(self) -> bool:
        return self._ending is None

    async def start(self, start: str, credentials: Mapping[str, str]) -> None:
        try:
            stdin, stdout, stderr = await self._monitor.serve(self._name)
        except EnforcerError as error:
            raise ServerLost(f"its sandbox did not start: {error}") from error
        loop = asyncio.get_running_loop()
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, _file(stdin, "wb"))
        self._pipes.append(self._input)
        self._input.write(f"{start}\n{json.dumps(credentials)}\n".encode())
        errors = self._tasks.start(self._keep_errors(await self._reader(stderr)))
        self._tasks.start(self._read(await self._reader(stdout), errors))

    async def prepare(self) -> None:
        if self._ending:
            raise self._ending.with_traceback(None)

    async def request(self, message: Json, schema: Json) -> Json:
        await self.prepare()
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._waiting[message["id"]] = answer
        try:
            self._send(message)
            return await answer
        finally:
            del self._waiting[message["id"]]

    async def notify(self, message: Json) -> None:
        self._send(message)

    def cancel(self, identifier: int) -> None:
        self._send({"method": "notifications/cancelled", "params": {"requestId": identifier}})

    def close(self, why: ServerLost | None = None) -> None:
        if self._ending:
            return
        self._ending = why or ServerLost("it was stopped")
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_exception(self._ending)
        self._monitor.send(Dismiss(name=self._name))
        self._tasks.cancel()
        for pipe in self._pipes:
            pipe.close()

    def _send(self, message: Json) -> None:
        if self._ending or self._input.is_closing():
            return
        self._input.write(rpc.encode(message))
        if self._input.get_write_buffer_size() > _MAX_UNREAD:
            self._input.abort()
            self.close(ServerLost("it stopped reading its input"))

    async def _reader(self, descriptor: int) -> asyncio.StreamReader:
        reader = asyncio.StreamReader(rpc.MAX_MESSAGE)
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), _file(descriptor, "rb")
        )
        self._pipes.append(pipe)
        return reader

    async def _read(self, output: asyncio.StreamReader, errors: asyncio.Task[None]) -> None:
        mask, why = Mask(self._secrets), ServerLost("its output could not be read")
        try:
            while line := await output.readline():
                self._take(mask.whole(line))
                await asyncio.sleep(0)  # a flood of lines must not hold up the rest of the gateway
            await asyncio.wait([errors], timeout=_STDERR_SECONDS)
            said = _STACK_FRAME.sub("", self._errors.decode(errors="replace")).strip()[
                -_STDERR_SHOWN:
            ]
            why = ServerExited("it exited", said)
        except ValueError:
            why = ServerLost(f"it sent a message of more than {rpc.MAX_MESSAGE} bytes")
        except RpcError as error:
            why = ServerLost(str(error))
        finally:
            self.close(why)

    def _take(self, line: bytes) -> None:
        try:
            message = rpc.decode(line)
        except RpcError:
            # Many servers print a banner. But a call whose answer cannot be read would never end.
            if b'"jsonrpc"' in line:
                raise
            return
        if "method" in message:
            if reply := self._listen(message):
                self._send(reply)
        elif type(message.get("id")) is int:
            with contextlib.suppress(KeyError, asyncio.InvalidStateError):
                self._waiting[message["id"]].set_result(message)

    async def _keep_errors(self, errors: asyncio.StreamReader) -> None:
        mask = Mask(self._secrets)
        while piece := await errors.read(65536):
            self._errors = (self._errors + mask.feed(piece))[-_STDERR_TAIL:]
        self._errors += mask.finish()


def _file(descriptor: int, mode: str) -> object:
    return open(descriptor, mode, buffering=0)
