"""The outside world, for tests: servers on the loopback that remember all that reached them."""

import contextlib
import datetime
import ipaddress
import json
import os
import socket
import ssl
import threading
from typing import NamedTuple

import h11
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_SIGNS_CERTIFICATES = x509.KeyUsage(*[False] * 5, True, True, False, False)


class CertificateAuthority:
    """A stand-in for the public CAs. Give `path` to `--upstream-ca`."""

    def __init__(self, directory, name="test-ca"):
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self.path = directory / f"{name}.pem"
        self.path.write_bytes(
            self._sign(self._name, self._key, x509.BasicConstraints(True, None), days=2)
        )

    def context(self, *hosts, days=2):
        """A server's TLS settings. With negative `days`, its certificate has expired."""
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test server")])
        names = x509.SubjectAlternativeName([_general_name(host) for host in hosts])
        private = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        chain = self._directory / f"server-{x509.random_serial_number()}.pem"
        chain.write_bytes(private + self._sign(subject, key, names, days))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(chain)
        chain.unlink()
        return context

    def _sign(self, subject, key, extension, days):
        now = datetime.datetime.now(datetime.UTC)
        is_authority = key is self._key
        builder = (
            x509.CertificateBuilder(self._name, subject, key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(days=30))
            .not_valid_after(now + datetime.timedelta(days=days))
            .add_extension(extension, critical=is_authority)
            # Clients on Python 3.13 and later demand these two, and an authority's key usage.
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False
            )
        )
        if is_authority:
            builder = builder.add_extension(_SIGNS_CERTIFICATES, critical=True)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _general_name(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def echo(stream):
    while data := stream.recv(65536):
        stream.sendall(data)


class TcpServer:
    """Calls `serve(socket)` in a thread for each connection. A path makes it a Unix server."""

    def __init__(self, serve=echo, address="127.0.0.1", port=0, tls=None):
        self.connections = 0
        self._serve = serve
        self._tls = tls
        self._open = set()
        if isinstance(address, os.PathLike):
            self._listener = socket.create_server(str(address), family=socket.AF_UNIX)
            address.chmod(0o777)
        else:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            self._listener = socket.create_server((address, port), family=family, backlog=512)
            self.port = self._listener.getsockname()[1]
            self.endpoint = (
                f"[{address}]:{self.port}" if ":" in address else f"{address}:{self.port}"
            )
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def standing_for(self, *endpoints):
        """Flags for `enforcer run` that redirect each HOST:PORT to this server."""
        return [word for name in endpoints for word in ("--connect-to", f"{name}={self.endpoint}")]

    def hang_up(self):
        for stream in list(self._open):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(stream, socket.SHUT_RDWR)

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        self.hang_up()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                stream, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._handle, args=(stream,), daemon=True).start()

    def _handle(self, stream):
        with contextlib.suppress(OSError, h11.ProtocolError):
            if stream.family != socket.AF_UNIX:
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                stream = self._tls.wrap_socket(stream, server_side=True)
            self._open.add(stream)
            self._serve(stream)
        self._open.discard(stream)
        stream.close()


class Seen(NamedTuple):
    method: str
    target: str
    headers: dict  # names in lower case; repeated ones are joined with ", "
    body: bytes

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return self.target.partition("?")[2]

    def json(self):
        return json.loads(self.body)


class Reply(NamedTuple):
    status: int = 200
    body: object = b"ok"  # bytes; a dict or list, sent as JSON; or an iterator, sent in chunks
    headers: dict | None = None
    then: object = None  # after a 101 or a CONNECT: called with the socket


class HttpServer(TcpServer):
    """`respond(seen)` gives a Reply. `started` has each head that came, `seen` whole requests."""

    def __init__(self, respond=lambda seen: Reply(), tls=None, **where):
        self.respond = respond
        self.started = []
        self.seen = []
        super().__init__(self._converse, tls=tls, **where)

    def _converse(self, stream):
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=1 << 20)
        while seen := self._request(stream, http):
            self.seen.append(seen)
            reply = self.respond(seen)
            _send(stream, http, seen, reply)
            if reply.then:
                reply.then(stream)
            if http.our_state is not h11.DONE:
                return
            http.start_next_cycle()

    def _request(self, stream, http):
        body = bytearray()
        while True:
            event = http.next_event()
            if event is h11.NEED_DATA:
                http.receive_data(stream.recv(1 << 18))
            elif isinstance(event, h11.Request):
                headers = {}
                for name, value in event.headers:
                    headers.setdefault(name.decode(), []).append(value.decode("latin-1"))
                joined = {name: ", ".join(values) for name, values in headers.items()}
                head = Seen(event.method.decode(), event.target.decode(), joined, b"")
                self.started.append(head)
            elif isinstance(event, h11.Data):
                body += event.data
            elif isinstance(event, h11.EndOfMessage):
                return head._replace(body=bytes(body))
            else:
                return None


def _send(stream, http, seen, reply):
    headers, body = dict(reply.headers or {}), reply.body
    if reply.then:
        kind = h11.InformationalResponse if reply.status == 101 else h11.Response
        stream.sendall(http.send(kind(status_code=reply.status, headers=list(headers.items()))))
        return
    if isinstance(body, dict | list):
        headers, body = {"Content-Type": "application/json", **headers}, json.dumps(body).encode()
    if isinstance(body, bytes):
        headers["Content-Length"], body = str(len(body)), [body]
    head = h11.Response(status_code=reply.status, headers=list(headers.items()))
    stream.sendall(http.send(head))
    if seen.method != "HEAD" and reply.status not in (204, 304):
        for piece in body:
            stream.sendall(http.send(h11.Data(data=piece)))
    stream.sendall(http.send(h11.EndOfMessage()))
