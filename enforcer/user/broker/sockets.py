"""connect and bind. A connect is never resumed: the broker performs it on the caller's socket.

That socket is joined to a server of the sandbox's own, or to the gateway, or to nothing.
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

import structlog

from enforcer.kernel import files as kernel
from enforcer.kernel import landlock, process
from enforcer.kernel.files import AT_FDCWD, reopening_path
from enforcer.kernel.seccomp import Listener
from enforcer.protocol.addresses import OWN_IPV4, OWN_IPV6
from enforcer.user.broker.caller import Answer, Call, Elsewhere, Resume, as_int, fail
from enforcer.user.broker.calls import Handler
from enforcer.user.broker.dirent_ops import Names
from enforcer.user.broker.gateway_client import Uplink
from enforcer.user.broker.layout import Zone
from enforcer.user.broker.parts import Parts
from enforcer.user.broker.turn import Turn

MAX_WAITING = 256
_SOCKADDR_MAX = 128
_TCP_CLOSE = 7
_UNIX = struct.pack("H", socket.AF_UNIX)
_OWN_ADDRESSES = {ipaddress.ip_address(OWN_IPV4), ipaddress.ip_address(OWN_IPV6)}


class Sockets:
    def __init__(
        self, parts: Parts, names: Names, turn: Turn, listener: Listener, uplink: Uplink
    ) -> None:
        self._parts = parts
        self._turn = turn
        self._names = names
        self._listener = listener
        self._uplink = uplink
        self._pool = ThreadPoolExecutor(MAX_WAITING)
        self._joining = threading.Lock()

    def table(self) -> dict[str, Handler]:
        return {"connect": self._connect, "bind": self._bind}

    def _bind(self, call: Call, number: int, pointer: int, length: int, *_: int) -> Answer:
        text = _socket_path(_address(call, pointer, length))
        if text is None:
            return Resume
        place = self._parts.resolver.path(call, AT_FDCWD, text, follow=False)
        if self._parts.layout.zone(place.path) is Zone.SCRATCH:
            return Resume
        if place.status:
            fail(errno.EADDRINUSE)
        self._turn.take(call, place)
        theirs = call.keep(_borrow(call, number))

        spelling = text if self._parts.layout.zone(place.path) is Zone.HOST else ""

        def bind(directory: int, name: str) -> None:
            os.umask(mask := os.umask(0))
            job = partial(_bind_in, directory, theirs, place.path, spelling)
            self._parts.binder.submit(_in_a_new_thread, job, mask).result()

        return self._names.make_endpoint(call, place, bind)

    def _connect(self, call: Call, number: int, pointer: int, length: int, *_: int) -> Answer:
        address = _address(call, pointer, length)
        with contextlib.ExitStack() as held:
            borrowed = _borrow(call, number)
            if not stat.S_ISSOCK(os.fstat(borrowed).st_mode):
                os.close(borrowed)
                fail(errno.ENOTSOCK)
            theirs = held.enter_context(socket.socket(fileno=borrowed))
            if theirs.family == socket.AF_UNIX:
                work = self._plan_unix(call, theirs, address, held)
            else:
                work = self._plan_internet(call.pid, theirs, address)
            self._pool.submit(self._answer, call.id, work, held.pop_all())
        return Elsewhere

    def _answer(self, call: int, work: Callable[[], None], held: contextlib.ExitStack) -> None:
        code = 0
        try:
            with held:
                work()
        except OSError as error:
            code = error.errno or errno.EACCES
        except Exception:
            structlog.get_logger().exception("connect failed")
            code = errno.EACCES
        self._listener.fail(call, code)

    def _plan_unix(
        self, call: Call, theirs: socket.socket, address: bytes, held: contextlib.ExitStack
    ) -> Callable[[], None]:
        text = _socket_path(address)
        if text is None:  # abstract names belong to the network namespace
            return lambda: kernel.connect(theirs.fileno(), address)
        place = self._parts.resolver.path(call, AT_FDCWD, text, follow=True)
        if place.status and not stat.S_ISSOCK(place.status.st_mode):
            fail(errno.ECONNREFUSED)
        if place.status and self._parts.is_private(place.status):
            node = os.dup(place.node)
            held.callback(os.close, node)
            return lambda: kernel.connect(theirs.fileno(), _UNIX + reopening_path(node).encode())
        # glibc asks nscd before every look-up. That is no attempt to get out.
        if not _is_host_socket(place.path) or place.path.endswith("/run/nscd/socket"):
            fail(errno.ENOENT)
        path, pid = os.path.realpath(place.path), call.pid
        return lambda: self._through_gateway(theirs, pid, path, 0, None)

    def _plan_internet(self, pid: int, theirs: socket.socket, address: bytes) -> Callable[[], None]:
        def directly() -> None:
            kernel.connect(theirs.fileno(), address)

        # Nothing leaves the namespace by itself, so all but a new TCP stream is left as it is.
        endpoint = _endpoint(theirs, address)
        if endpoint is None or theirs.type != socket.SOCK_STREAM or not _is_idle(theirs):
            return directly
        host, port = endpoint
        parsed = ipaddress.ip_address(host)
        plain = getattr(parsed, "ipv4_mapped", None) or parsed
        if plain in _OWN_ADDRESSES:
            return directly
        if not (plain.is_loopback or plain.is_unspecified):
            return lambda: self._through_gateway(theirs, pid, str(plain), port, (host, port))
        loopback = str(plain) if plain.is_loopback else "127.0.0.1" if plain.version == 4 else "::1"

        def inside_first() -> None:
            if not _reaches_own_server(theirs, address):
                self._through_gateway(theirs, pid, loopback, port, (host, 0))

        return inside_first

    def _through_gateway(
        self, theirs: socket.socket, pid: int, where: str, port: int, guise: tuple[str, int] | None
    ) -> None:
        with self._uplink.dialling(where, port, pid) as deliver, self._joining:
            with _throwaway_listener(theirs, guise) as server:
                in_progress = _join(theirs, server)
                far_end, _ = server.accept()
            with far_end:
                deliver(far_end)
        if in_progress:
            fail(errno.EINPROGRESS)


def _in_a_new_thread(job: Callable[[], None], umask: int) -> None:
    """Landlock binds a thread for good."""
    os.umask(umask)
    with ThreadPoolExecutor(1) as throwaway:
        throwaway.submit(job).result()


def _bind_in(directory: int, theirs: int, path: str, spelling: str) -> None:
    """bind has no dirfd, and follows links. The bare name is safe, but servers tell clients what
    getsockname says, so the caller's spelling is kept where Landlock can fence it in."""
    name = os.path.basename(path)
    tail = "/" + "/".join(step for step in spelling.split("/") if step not in ("", "."))
    os.fchdir(directory)
    try:
        if path == tail or (path.endswith(tail) and not spelling.startswith("/")):
            with contextlib.suppress(OSError):
                landlock.make_sockets_only_below(directory)
                os.chdir(path.removesuffix(tail) or "/")
                name = spelling
        kernel.bind(theirs, _UNIX + os.fsencode(name))
    finally:
        os.chdir("/")


def _address(call: Call, pointer: int, length: int) -> bytes:
    if not 0 <= as_int(length) <= _SOCKADDR_MAX:
        fail(errno.EINVAL)
    return call.memory(pointer, as_int(length))


def _socket_path(address: bytes) -> str | None:
    name = address[2:].partition(b"\0")[0]
    return os.fsdecode(name) if address.startswith(_UNIX) and name else None


def _is_host_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except OSError:
        return False


def _borrow(call: Call, number: int) -> int:
    try:
        pidfd = os.pidfd_open(call.tid, process.PIDFD_THREAD)
    except OSError:
        pidfd = os.pidfd_open(call.pid)  # before Linux 6.9
    try:
        call.require_waiting()
        return process.pidfd_getfd(pidfd, as_int(number))
    finally:
        os.close(pidfd)


def _endpoint(theirs: socket.socket, address: bytes) -> tuple[str, int] | None:
    if len(address) < 16 or struct.unpack_from("H", address)[0] != theirs.family:
        return None
    port = int.from_bytes(address[2:4], "big")
    if theirs.family == socket.AF_INET:
        return socket.inet_ntop(socket.AF_INET, address[4:8]), port
    if theirs.family == socket.AF_INET6 and len(address) >= 24:
        return socket.inet_ntop(socket.AF_INET6, address[8:24]), port
    return None


def _is_idle(theirs: socket.socket) -> bool:
    return theirs.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _TCP_CLOSE


def _reaches_own_server(theirs: socket.socket, address: bytes) -> bool:
    try:
        try:
            kernel.connect(theirs.fileno(), address)
        except BlockingIOError:
            # On loopback a refusal is immediate. Collecting it frees the socket for another try.
            waiting = select.poll()
            waiting.register(theirs, select.POLLOUT)
            if not any(events & select.POLLERR for _, events in waiting.poll(100)):
                raise
            kernel.connect(theirs.fileno(), address)
    except ConnectionRefusedError:
        return False
    return True


def _throwaway_listener(theirs: socket.socket, guise: tuple[str, int] | None) -> socket.socket:
    """At the very address that was dialled, if that is free, so that getpeername tells no tale."""
    server = socket.socket(theirs.family, theirs.type)
    server.settimeout(5)
    if guise is None:
        server.bind("")
    else:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            server.bind(guise)
        except OSError:
            server.bind((guise[0], 0))
    server.listen()
    return server


def _join(theirs: socket.socket, server: socket.socket) -> bool:
    """True if the caller's socket does not block, and so expects EINPROGRESS."""
    try:
        theirs.connect(server.getsockname())
    except BlockingIOError as error:
        if error.errno != errno.EINPROGRESS:
            raise
        return True
    return False
