"""The broker's connection to the gateway. Any thread may use it."""

import contextlib
import errno
import itertools
import os
import queue
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence

from enforcer.kernel.process import pidfd_send_signal
from enforcer.protocol import messages
from enforcer.protocol.addresses import RESOLVER
from enforcer.protocol.messages import Abandon, Dial, Dialled, Entered, Inward, Resolver, Stream
from enforcer.protocol.wire import Channel, ChannelClosed
from enforcer.user.broker.trapped_call import fail


class GatewayClient:
    def __init__(self, gateway: Channel, init: int) -> None:
        self._gateway = gateway
        self._init = init  # a pidfd
        self._sending = threading.Lock()
        self._ids = itertools.count(1)
        self._waiting: dict[int, queue.SimpleQueue[int]] = {}
        datagrams = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        with datagrams, socket.create_server((RESOLVER, 53)) as streams:
            datagrams.bind((RESOLVER, 53))
            self._send(Resolver(), [datagrams.fileno(), streams.fileno()])
        threading.Thread(target=self._listen, daemon=True).start()

    @contextlib.contextmanager
    def dialling(
        self, address: str, port: int, pid: int
    ) -> Iterator[Callable[[socket.socket], None]]:
        """Asks the gateway to connect.

        Raises its errno, or yields a function to send it the stream.
        """
        number = next(self._ids)
        reply = self._waiting[number] = queue.SimpleQueue()
        self._send(Dial(id=number, address=address, port=port, pid=pid))
        if code := reply.get():
            fail(code)
        try:
            yield lambda far_end: self._send(Stream(id=number), [far_end.fileno()])
        except OSError:
            self._send(Abandon(id=number))
            raise

    def _send(self, message: messages.Model, descriptors: Sequence[int] = ()) -> None:
        with self._sending:
            messages.send(self._gateway, message, descriptors)

    def _listen(self) -> None:
        try:
            with contextlib.suppress(ChannelClosed):
                while True:
                    message = messages.FROM_GATEWAY.validate_python(self._gateway.receive())
                    if isinstance(message, Dialled):
                        self._waiting.pop(message.id).put(message.errno)
                    else:
                        self._connect_inward(message)
        finally:
            with contextlib.suppress(ProcessLookupError):
                pidfd_send_signal(self._init, signal.SIGKILL)

    def _connect_inward(self, request: Inward) -> None:
        try:
            inside = _connect_inside(request.port)
        except OSError as error:
            self._send(Entered(id=request.id, errno=error.errno or errno.ETIMEDOUT))
            return
        with inside:
            os.set_blocking(inside.fileno(), True)
            self._send(Entered(id=request.id), [inside.fileno()])


def _connect_inside(port: int) -> socket.socket:
    try:
        return socket.create_connection(("127.0.0.1", port), timeout=1)
    except ConnectionRefusedError:
        return socket.create_connection(("::1", port), timeout=1)
