"""Serves connect and bind. The broker performs each connect itself, on the caller's socket.

That socket is connected to a server inside the sandbox, or to the gateway, or to nothing.
"""

import contextlib
import errno
import ipaddress
import os
import select
import socket
import stat
import struct
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from enforcer import logs
from enforcer.kernel import file_calls, landlock, ptrace
from enforcer.kernel.files import AT_FDCWD, reopening_path
from enforcer.kernel.process import pidfd_open
from enforcer.kernel.seccomp import Listener
from enforcer.protocol.addresses import OWN_IPV4, OWN_IPV6
from enforcer.protocol.messages import Bound
from enforcer.user.broker.change_lock import ChangeLock
from enforcer.user.broker.context import Context
from enforcer.user.broker.dirent_ops import DirentOps
from enforcer.user.broker.file_syscalls import Handler
from enforcer.user.broker.gateway_client import GatewayClient
from enforcer.user.broker.layout import Zone
from enforcer.user.broker.trapped_call import Answer, Call, Continue, Offloaded, as_int, fail

MAX_WAITING = 256
_SOCKADDR_MAX = 128
_TCP_CLOSE = 7
_UNIX = struct.pack("H", socket.AF_UNIX)
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_EPHEMERAL_PORTS = range(32768, 61000)  # as a new network namespace has them
_OWN_ADDRESSES = {ipaddress.ip_address(OWN_IPV4), ipaddress.ip_address(OWN_IPV6)}


class SocketSyscalls:
    def __init__(
        self,
        context: Context,
        dirent_ops: DirentOps,
        lock: ChangeLock,
        listener: Listener,
        gateway: GatewayClient,
    ) -> None:
        self._context = context
        self._lock = lock
        self._dirent_ops = dirent_ops
        self._listener = listener
        self._gateway = gateway
        self._pool = ThreadPoolExecutor(MAX_WAITING)
        self._connect_lock = threading.Lock()
        self._has_taken_free_port = False

    def table(self) -> dict[str, Handler]:
        return {"connect": self._connect, "bind": self._bind}

    def _bind(self, call: Call, number: int, pointer: int, length: int, *_: int) -> Answer:
        address = _address(call, pointer, length)
        text = _socket_path(address)
        if text is None:
            self._report_port(address)
            return Continue
        resolved = self._context.resolver.path(call, AT_FDCWD, text, follow=False)
        if self._context.layout.zone(resolved.path) is Zone.SCRATCH:
            return Continue
        if resolved.status:
            fail(errno.EADDRINUSE)
        self._lock.acquire(call, resolved)
        caller_socket = call.close_later(_copy_caller_fd(call, number))

        spelling = text if self._context.layout.zone(resolved.path) is Zone.HOST else ""

        def bind(directory: int, name: str) -> None:
            os.umask(mask := os.umask(0))
            job = partial(_bind_in, directory, caller_socket, resolved.path, spelling)
            self._context.binder.submit(_in_a_new_thread, job, mask).result()

        return self._dirent_ops.make_endpoint(call, resolved, bind)

    def _report_port(self, address: bytes) -> None:
        """For a hint about `listen`. Tests take any free port, and may bind it again by number."""
        if len(address) < 16 or struct.unpack_from("H", address)[0] not in _INTERNET:
            return
        if not (port := int.from_bytes(address[2:4], "big")):
            self._has_taken_free_port = True
        elif not (self._has_taken_free_port and port in _EPHEMERAL_PORTS):
            self._context.monitor.send(Bound(port=port))

    def _connect(self, call: Call, number: int, pointer: int, length: int, *_: int) -> Answer:
        address = _address(call, pointer, length)
        with contextlib.ExitStack() as stack:
            borrowed = _copy_caller_fd(call, number)
            if not stat.S_ISSOCK(os.fstat(borrowed).st_mode):
                os.close(borrowed)
                fail(errno.ENOTSOCK)
            caller_socket = stack.enter_context(socket.socket(fileno=borrowed))
            if caller_socket.family == socket.AF_UNIX:
                work = self._plan_unix(call, caller_socket, address, stack)
            else:
                work = self._plan_internet(call.pid, caller_socket, address)
            self._pool.submit(self._answer, call.id, work, stack.pop_all())
        return Offloaded

    def _answer(self, call: int, work: Callable[[], None], stack: contextlib.ExitStack) -> None:
        code = 0
        try:
            with stack:
                work()
        except OSError as error:
            code = error.errno or errno.EACCES
        except Exception:
            logs.exception("connect failed")
            code = errno.EACCES
        self._listener.fail(call, code)

    def _plan_unix(
        self, call: Call, caller_socket: socket.socket, address: bytes, stack: contextlib.ExitStack
    ) -> Callable[[], None]:
        text = _socket_path(address)
        if text is None:  # abstract names belong to the network namespace
            return lambda: file_calls.connect(caller_socket.fileno(), address)
        resolved = self._context.resolver.path(call, AT_FDCWD, text, follow=True)
        if resolved.status and not stat.S_ISSOCK(resolved.status.st_mode):
            fail(errno.ECONNREFUSED)
        if resolved.status and self._context.is_private(resolved.status):
            node = os.dup(resolved.node)
            stack.callback(os.close, node)
            return lambda: file_calls.connect(
                caller_socket.fileno(), _UNIX + reopening_path(node).encode()
            )
        # glibc asks nscd before every look-up. That is no attempt to get out.
        if not _is_host_socket(resolved.path) or resolved.path.endswith("/run/nscd/socket"):
            fail(errno.ENOENT)
        path, pid = os.path.realpath(resolved.path), call.pid
        return lambda: self._through_gateway(caller_socket, pid, path, 0, None)

    def _plan_internet(
        self, pid: int, caller_socket: socket.socket, address: bytes
    ) -> Callable[[], None]:
        def directly() -> None:
            file_calls.connect(caller_socket.fileno(), address)

        # Nothing leaves the namespace by itself, so all but a new TCP stream is left as it is.
        endpoint = _endpoint(caller_socket, address)
        if (
            endpoint is None
            or caller_socket.type != socket.SOCK_STREAM
            or not _is_unconnected(caller_socket)
        ):
            return directly
        host, port = endpoint
        parsed = ipaddress.ip_address(host)
        plain = getattr(parsed, "ipv4_mapped", None) or parsed
        if plain in _OWN_ADDRESSES:
            return directly
        if not (plain.is_loopback or plain.is_unspecified):
            return lambda: self._through_gateway(caller_socket, pid, str(plain), port, (host, port))
        loopback = str(plain) if plain.is_loopback else "127.0.0.1" if plain.version == 4 else "::1"

        def inside_first() -> None:
            if not _reaches_own_server(caller_socket, address):
                self._through_gateway(caller_socket, pid, loopback, port, (host, 0))

        return inside_first

    def _through_gateway(
        self,
        caller_socket: socket.socket,
        pid: int,
        where: str,
        port: int,
        listen_at: tuple[str, int] | None,
    ) -> None:
        with self._gateway.dialling(where, port, pid) as deliver, self._connect_lock:
            with _temporary_listener(caller_socket, listen_at) as server:
                in_progress = _connect_to_listener(caller_socket, server)
                far_end, _ = server.accept()
            with far_end:
                deliver(far_end)
        if in_progress:
            fail(errno.EINPROGRESS)


def _in_a_new_thread(job: Callable[[], None], umask: int) -> None:
    """A Landlock restriction lasts for the thread's life, so each job gets its own."""
    os.umask(umask)
    with ThreadPoolExecutor(1) as throwaway:
        throwaway.submit(job).result()


def _bind_in(directory: int, caller_socket: int, path: str, spelling: str) -> None:
    """Binds a Unix socket in this directory. bind takes no dirfd, and follows links.

    The bare name is safe, but servers tell clients what getsockname says, so the caller's spelling
    is kept where Landlock can confine it to the directory.
    """
    name = os.path.basename(path)
    tail = "/" + "/".join(step for step in spelling.split("/") if step not in ("", "."))
    os.fchdir(directory)
    try:
        if path == tail or (path.endswith(tail) and not spelling.startswith("/")):
            with contextlib.suppress(OSError):
                landlock.make_sockets_only_below(directory)
                os.chdir(path.removesuffix(tail) or "/")
                name = spelling
        file_calls.bind(caller_socket, _UNIX + os.fsencode(name))
    finally:
        os.chdir("/")


def _address(call: Call, pointer: int, length: int) -> bytes:
    if not 0 <= as_int(length) <= _SOCKADDR_MAX:
        fail(errno.EINVAL)
    return call.read_memory(pointer, as_int(length))


def _socket_path(address: bytes) -> str | None:
    name = address[2:].partition(b"\0")[0]
    return os.fsdecode(name) if address.startswith(_UNIX) and name else None


def _is_host_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except OSError:
        return False


def _copy_caller_fd(call: Call, number: int) -> int:
    try:
        pidfd = pidfd_open(call.tid, ptrace.PIDFD_THREAD)
    except OSError:
        pidfd = pidfd_open(call.pid)  # before Linux 6.9
    try:
        call.require_waiting()
        return ptrace.pidfd_getfd(pidfd, as_int(number))
    finally:
        os.close(pidfd)


def _endpoint(caller_socket: socket.socket, address: bytes) -> tuple[str, int] | None:
    if len(address) < 16 or struct.unpack_from("H", address)[0] != caller_socket.family:
        return None
    port = int.from_bytes(address[2:4], "big")
    if caller_socket.family == socket.AF_INET:
        return socket.inet_ntop(socket.AF_INET, address[4:8]), port
    if caller_socket.family == socket.AF_INET6 and len(address) >= 24:
        return socket.inet_ntop(socket.AF_INET6, address[8:24]), port
    return None


def _is_unconnected(caller_socket: socket.socket) -> bool:
    return caller_socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _TCP_CLOSE


def _reaches_own_server(caller_socket: socket.socket, address: bytes) -> bool:
    try:
        try:
            file_calls.connect(caller_socket.fileno(), address)
        except BlockingIOError:
            # On loopback a refusal is immediate. Collecting it frees the socket for another try.
            waiting = select.poll()
            waiting.register(caller_socket, select.POLLOUT)
            if not any(events & select.POLLERR for _, events in waiting.poll(100)):
                raise
            file_calls.connect(caller_socket.fileno(), address)
    except ConnectionRefusedError:
        return False
    return True


def _temporary_listener(
    caller_socket: socket.socket, listen_at: tuple[str, int] | None
) -> socket.socket:
    """Listens at the dialled address if that is free, so that getpeername returns it."""
    server = socket.socket(caller_socket.family, caller_socket.type)
    server.settimeout(5)
    if listen_at is None:
        server.bind("")
    else:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            server.bind(listen_at)
        except OSError:
            server.bind((listen_at[0], 0))
    server.listen()
    return server


def _connect_to_listener(caller_socket: socket.socket, server: socket.socket) -> bool:
    """True if the caller's socket does not block, and so expects EINPROGRESS."""
    try:
        caller_socket.connect(server.getsockname())
    except BlockingIOError as error:
        if error.errno != errno.EINPROGRESS:
            raise
        return True
    return False
