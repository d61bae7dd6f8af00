"""Answers the gateway, which reads hostile bytes and so is not trusted here.

A request can reach only what the launch or a grant has named: a login, a server, a socket, a port.
"""

import contextlib
import errno
import socket
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from enforcer.errors import EnforcerError
from enforcer.protocol import messages
from enforcer.protocol.gateway import (
    REQUESTS,
    Addresses,
    CheckServerCode,
    ConnectSocket,
    Done,
    Error,
    FindIndexes,
    HasServer,
    Indexes,
    IsOptional,
    IssueCredential,
    Issued,
    Listen,
    LockLogin,
    LookUpHost,
    Pinned,
    ReadCredential,
    ReadLogin,
    ReadPin,
    Reply,
    Request,
    ResolvePath,
    SaveLogin,
    Sockets,
    UnlockLogin,
    WritePin,
    YesOrNo,
)
from enforcer.protocol.wire import Channel, ChannelClosed
from enforcer.user.planner import host_network
from enforcer.user.planner.host_network import HostNetwork
from enforcer.user.planner.issuers import Issuer
from enforcer.user.planner.live_credentials import LiveCredentials
from enforcer.user.planner.logins import LoginStore
from enforcer.user.planner.mcp import McpServers
from enforcer.user.planner.own_indexes import OwnIndexFinder

_THREADS = 16


class GatewayApi:
    def __init__(
        self,
        channel: Channel,
        network: HostNetwork,
        logins: Mapping[str, LoginStore],
        issuers: Mapping[str, Issuer],
        servers: McpServers | None,
        indexes: OwnIndexFinder,
        added: LiveCredentials | None = None,
    ) -> None:
        self._channel = channel
        self._network = network
        self._logins = logins
        self._issuers = issuers
        self._servers = servers
        self._indexes = indexes
        self._added = added
        self._sending = threading.Lock()
        # Apart, so that a slow resolver or file system holds up only its own kind of request.
        self._name_threads = ThreadPoolExecutor(_THREADS)
        self._file_threads = ThreadPoolExecutor(_THREADS)
        self._index_threads = ThreadPoolExecutor(_THREADS)
        self._login_thread = ThreadPoolExecutor(1)  # an unlock must not overtake its lock

    def serve(self) -> None:
        """Raises ChannelClosed or ValidationError, when the conversation is over."""
        while True:
            request = REQUESTS.validate_python(self._channel.receive())
            match request:
                case Listen() | ReadCredential():  # these cannot block
                    self._answer(request)
                case LookUpHost():
                    self._name_threads.submit(self._answer, request)
                case FindIndexes():
                    self._index_threads.submit(self._answer, request)
                case ReadLogin() | LockLogin() | SaveLogin() | UnlockLogin():
                    self._login_thread.submit(self._answer, request)
                case _:
                    self._file_threads.submit(self._answer, request)

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)

    def finish_logins(self) -> None:
        """Let a save that has begun complete, and leave no lock behind."""
        for login in self._logins.values():
            self._login_thread.submit(login.unlock).result()

    def _answer(self, request: Request) -> None:
        sockets: Sequence[socket.socket] = ()
        try:
            result = self._perform(request)
            if isinstance(result, list):
                sockets, result = result, Sockets(count=len(result))
        except OSError as error:
            result = Error(errno=error.errno or errno.EIO, message=error.strerror or str(error))
        except EnforcerError as error:
            result = Error(errno=errno.EIO, message=str(error))
        except Exception as error:  # its text could quote a secret
            result = Error(errno=errno.EINVAL, message=f"the planner met {type(error).__name__}")
        reply = result.model_copy(update={"id": request.id})
        with self._sending, contextlib.suppress(ChannelClosed):
            messages.send(self._channel, reply, [each.fileno() for each in sockets])
        for each in sockets:
            each.close()

    def _perform(self, request: Request) -> Reply | list[socket.socket]:
        match request:
            case LookUpHost():
                return Addresses(addresses=host_network.look_up(request.name))
            case ConnectSocket():
                return [self._network.connect(request.path)]
            case Listen():
                return self._network.listen(request.port)
            case HasServer():
                return YesOrNo(yes=host_network.has_server(request.at))
            case IsOptional():
                return YesOrNo(yes=self._network.is_optional(request.endpoint, request.pid))
            case FindIndexes():
                return Indexes(own=self._indexes.of_process(request.pid))
            case ReadCredential() if self._added:
                return self._added.read(request.number)
            case ReadLogin():
                return self._login(request.scope).read()
            case IssueCredential():
                return Issued(credential=self._issuers[request.scope].issue())
            case LockLogin():
                return self._login(request.scope).lock()
            case SaveLogin():
                return self._login(request.scope).save(request)
            case UnlockLogin():
                self._login(request.scope).unlock()
            case CheckServerCode():
                self._mcp().check_code(request.server)
            case ReadPin():
                return Pinned(listing=self._mcp().pin(request.server).read())
            case WritePin(accepted=True):
                self._mcp().pin(request.server).accept(request.listing)
            case WritePin():
                self._mcp().pin(request.server).offer(request.listing)
            case ResolvePath():
                return self._mcp().resolve(request.text, writes=request.writes)
            case _:
                raise NotImplementedError
        return Done()

    def _login(self, scope: str) -> LoginStore:
        if scope not in self._logins:
            raise PermissionError(errno.EACCES, "this run has no such login")
        return self._logins[scope]

    def _mcp(self) -> McpServers:
        if self._servers is None:
            raise PermissionError(errno.EACCES, "no profile declares an MCP server")
        return self._servers
