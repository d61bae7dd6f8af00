from ipaddress import ip_address

import pytest
from dnslib import QTYPE, RCODE, DNSLabel, DNSQuestion, DNSRecord
from hypothesis import given
from hypothesis import strategies as st

from enforcer.user.gateway.dns import SyntheticDns
from tests.gateway.inside import python, words


def ask(names, name, kind="A"):
    query = DNSRecord(q=DNSQuestion(name, getattr(QTYPE, kind)))
    reply = DNSRecord.parse(names.answer(query.pack()))
    assert reply.header.id == query.header.id
    return RCODE[reply.header.rcode], [str(record.rdata) for record in reply.rr]


def test_an_address_leads_back_to_its_name_however_that_was_spelled():
    names = SyntheticDns()
    _, [address] = ask(names, "DB.Example.")
    assert ask(names, "db.example") == ("NOERROR", [address])
    assert ask(names, "other.example")[1] != [address]
    assert names.host_at(address) == names.host_at(f"::ffff:{address}") == "db.example"
    assert names.host_at("2001:DB8:0::1") == "[2001:db8::1]"


@pytest.mark.parametrize("kind", ["AAAA", "TXT", "MX", "HTTPS", "SRV"])
def test_other_kinds_of_record_are_empty(kind):
    assert ask(SyntheticDns(), "db.example", kind) == ("NOERROR", [])


@pytest.mark.parametrize("name", ["localhost", "app.localhost"])
def test_localhost_is_the_loopback(name):
    assert ask(SyntheticDns(), name)[1] + ask(SyntheticDns(), name, "AAAA")[1] == [
        "127.0.0.1",
        "::1",
    ]


@pytest.mark.parametrize(
    "labels",
    [
        [b"a.b", b"example"],
        [b"*", b"example"],
        ["é".encode()],
        [b"10", b"0", b"0", b"1"],
        [b"::1"],
        [],
    ],
)
def test_what_is_no_host_name_gets_no_address(labels):
    assert ask(SyntheticDns(), DNSLabel(labels)) == ("NXDOMAIN", [])


def test_a_full_table_keeps_its_names_and_takes_no_more():
    names = SyntheticDns(limit=1)
    first = ask(names, "one.example")
    assert ask(names, "two.example") == ("SERVFAIL", [])
    assert ask(names, "one.example") == first


@given(st.integers(0, 40), st.binary(max_size=40))
def test_a_damaged_question_gets_a_reply_or_none(keep, junk):
    packet = bytes(DNSRecord.question("db.example").pack())[:keep] + junk
    reply = SyntheticDns().answer(packet)
    assert reply is None or reply[:2] == packet[:2]


def test_udp_and_tcp_agree_inside_a_run(user):
    script = python("print(socket.gethostbyname('db.example'))")
    result = user.run(["bash", "-c", '"$@"; RES_OPTIONS=use-vc "$@"', "-", *script])
    by_udp, by_tcp = words(result)
    assert by_udp == by_tcp
    assert by_udp.startswith("29.197.")
    assert ip_address(by_udp).is_global  # or a program's own guard would refuse every host
