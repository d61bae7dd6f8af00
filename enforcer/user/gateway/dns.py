"""A sandbox's DNS. It forwards nothing, so a question carries nothing out.

Every name gets a made-up address, which tells the gateway the name when a process dials it.
"""

import asyncio
import contextlib
import socket

from dnslib import AAAA, CLASS, OPCODE, QTYPE, RCODE, RR, A, DNSError, DNSHeader, DNSRecord
from dnslib.dns import DNSQuestion
from dnslib.label import DNSBuffer, DNSLabelError

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.endpoint import canonical_host
from enforcer.protocol.addresses import SYNTHETIC
from enforcer.user.gateway.tasks import Tasks, accept, readable

MAX_NAMES = SYNTHETIC.num_addresses - 2
MAX_QUESTION = 1232
_MAX_CLIENTS = 32
_CLIENT_SECONDS = 10
_TTL = 3600


class SyntheticDns:
    def __init__(self, limit: int = MAX_NAMES) -> None:
        self._limit = limit
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def host_at(self, address: str) -> str:
        """The name that was given this address, or else the address. Raises Malformed."""
        host = canonical_host(address)
        return self._names.get(host, host)

    def answer(self, packet: bytes) -> bytes | None:
        # Records after the question stay unread: their many parsers fail in many ways.
        buffer = DNSBuffer(packet)
        try:
            header, question = DNSHeader.parse(buffer), DNSQuestion.parse(buffer)
        except (DNSError, DNSLabelError, RecursionError):
            return None
        if header.qr:
            return None
        reply = DNSRecord(DNSHeader(id=header.id, qr=1, aa=1, ra=1, rd=header.rd))
        if header.opcode != OPCODE.QUERY or header.q != 1:
            reply.header.rcode = RCODE.NOTIMP
        else:
            reply.add_question(question)
            reply.header.rcode = self._resolve(reply)
        try:
            return bytes(reply.pack())
        except (DNSError, DNSLabelError, ValueError):
            return None

    def _resolve(self, reply: DNSRecord) -> int:
        question = reply.q
        name = _host_name(question.qname.label)
        if name is None or question.qclass != CLASS.IN:
            return int(RCODE.NXDOMAIN)
        local = name == "localhost" or name.endswith(".localhost")
        if question.qtype == QTYPE.A:
            address = "127.0.0.1" if local else self._address_of(name)
            if address is None:
                return int(RCODE.SERVFAIL)
            reply.add_answer(RR(question.qname, QTYPE.A, ttl=_TTL, rdata=A(address)))
        elif question.qtype == QTYPE.AAAA and local:
            reply.add_answer(RR(question.qname, QTYPE.AAAA, ttl=_TTL, rdata=AAAA("::1")))
        return int(RCODE.NOERROR)

    def _address_of(self, name: str) -> str | None:
        # An address is never given again: a process may still remember its first meaning.
        if name not in self._addresses and len(self._addresses) < self._limit:
            address = str(SYNTHETIC[len(self._addresses) + 1])
            self._addresses[name] = address
            self._names[address] = name
        return self._addresses.get(name)

    async def serve_datagrams(self, server: socket.socket) -> None:
        with server:
            while True:
                await readable(server.fileno())
                with contextlib.suppress(OSError):
                    packet, client = server.recvfrom(MAX_QUESTION)
                    if reply := self.answer(packet):
                        server.sendto(reply, client)

    async def serve_streams(self, server: socket.socket) -> None:
        clients = Tasks()
        try:
            while True:
                client = await accept(server)
                if len(clients) < _MAX_CLIENTS:
                    clients.start(self._serve_stream(client))
                else:
                    client.close()
                await asyncio.sleep(0)
        finally:
            clients.cancel()
            server.close()

    async def _serve_stream(self, client: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            while True:
                async with asyncio.timeout(_CLIENT_SECONDS):
                    size = int.from_bytes(await reader.readexactly(2))
                    reply = size <= MAX_QUESTION and self.answer(await reader.readexactly(size))
                    if not reply:
                        return
                    writer.write(len(reply).to_bytes(2) + reply)
                    await writer.drain()


def _host_name(labels: tuple[bytes, ...]) -> str | None:
    if any(b"." in label or b":" in label for label in labels):
        return None
    try:
        name = canonical_host(b".".join(labels).decode("ascii"))
    except (Malformed, UnicodeError):
        return None
    return None if name.rpartition(".")[2].isdigit() else name
