"""A sandbox's DNS. The input is one packet.

Nothing is raised, and an address that is given out stands for exactly the name that was asked.
"""

from dnslib import QTYPE, DNSRecord

from enforcer.user.gateway.dns import SyntheticDns

SEEDS = [
    bytes(DNSRecord.question(name, kind).pack())
    for name, kind in (("Example.org", "A"), ("xn--bcher-kva.example", "A"), ("localhost", "AAAA"))
]
SEEDS += [SEEDS[0][:12] + b"\x40" + b"a" * 64 + b"\0\0\1\0\1"]
# With a CAA record whose tag is not UTF-8.
SEEDS += [SEEDS[0][:11] + b"\1" + SEEDS[0][12:] + b"\0\1\1\0\1\0\0\0\0\0\3\0\1\x9c"]
WORDS = [b"\xc0\x0c", b"\x09localhost", b"\x011", b"\x00\x00\x29", b"\x00\x01\x00\x01", b"\x01."]


def check(data: bytes) -> None:
    names = SyntheticDns()
    if (packet := names.answer(data)) is None:
        return
    assert packet[:2] == data[:2]
    for record in DNSRecord.parse(packet).rr:
        labels = [label.decode("ascii").lower() for label in record.rname.label]
        host = names.host_at(str(record.rdata))
        if labels[-1] == "localhost":
            assert host == ("127.0.0.1" if record.rtype == QTYPE.A else "[::1]")
        else:
            assert host.split(".") == labels
