"""Wildcard hosts and port ranges, against plain sets of what each word stands for."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enforcer.authority import delegation
from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import spell
from tests.authority.support import OPERATIONS, ORIGIN, Desk, selection

BELOW_B = {"x.b.a.example", "y.b.a.example"}
BELOW_A = {"b.a.example", *BELOW_B}
PUBLIC = {"a.example", "xa.example", "intranet", "93.184.216.34", "[2606:4700::1]", *BELOW_A}
CLOSED = {
    *("localhost", "app.localhost", "127.0.0.1", "127.0.0.2", "[::1]", "0.0.0.0", "[::]"),
    *("10.0.0.1", "100.64.0.1", "169.254.169.254", "[fe80::1]", "[fd00::1]", "[64:ff9b::a00:1]"),
}
HOSTS = {host: {host} for host in sorted(PUBLIC | CLOSED)}
HOSTS |= {"*": PUBLIC, "*.a.example": BELOW_A, "*.b.a.example": BELOW_B}
PORTS = {
    "80": {80},
    "443": {443},
    "80-443": {80, 81, 443},
    "81-444": {81, 443, 444},
    "*": {1, 79, 80, 81, 443, 444, 65535},
}
HOST = st.sampled_from(sorted(HOSTS)) | st.sampled_from(["*", "*.a.example", "localhost"])
PORT = st.sampled_from(sorted(PORTS))
ORIGINS = st.sampled_from(["https://{}/", "http://{}/", "https://{}:80/"])


def endpoints(host, ports):
    aliases = {"127.0.0.1", "[::1]"} if host == "localhost" else set()
    return {f"{each}:{port}" for each in HOSTS[host] | aliases for port in PORTS[ports]}


def can_delegate(desk, text):
    handed = delegation.delegate(desk.state, "main", "d1", [selection(text)], 0)
    return not isinstance(handed, Denial)


@settings(max_examples=60)
@given(HOST, PORT, HOST, PORT)
def test_an_endpoint_allows_and_hands_on_exactly_its_own(host, ports, other, other_ports):
    desk, own = Desk(f"connect {host}:{ports} uses=any"), endpoints(host, ports)
    tried = {f"{each}:443" for each in PUBLIC | CLOSED} | endpoints(other, "*") | {"/a:443"}
    assert {each for each in tried if desk.do("connect", each) == "allowed"} == own & tried
    wanted = f"connect {other}:{other_ports}"
    assert can_delegate(desk, wanted) == (endpoints(other, other_ports) <= own)


@settings(max_examples=60)
@given(HOST, ORIGINS, HOST, ORIGINS)
def test_a_site_allows_and_hands_on_exactly_its_own(host, form, other, other_form):
    desk = Desk(f"http {form.format(host)} uses=any")
    for each in PUBLIC | CLOSED:
        # A path that looks like another site is only a path.
        verdict = desk.do("http", other_form.format(each) + "b.a.example/", method="GET")
        assert (verdict == "allowed") == (form == other_form and each in HOSTS[host])
    is_within = form == other_form and HOSTS[other] <= HOSTS[host]
    assert can_delegate(desk, f"http {other_form.format(other)}") == is_within


@settings(max_examples=25)
@given(PORT, PORT)
def test_a_range_to_listen_on_allows_and_hands_on_exactly_its_own(ports, other):
    desk = Desk(f"listen {ports}")
    assert {port for port in PORTS["*"] if desk.do("listen", str(port)) == "allowed"} == PORTS[
        ports
    ]
    assert can_delegate(desk, f"listen {other}") == (PORTS[other] <= PORTS[ports])


@settings(max_examples=150)
@given(
    st.sampled_from(["connect ", "listen ", "http https://"]),
    st.lists(st.sampled_from([*"**::-/.[]09", "443", "a.example", "65535"]), max_size=6),
)
def test_any_such_text_is_refused_or_survives_its_own_spelling(start, parts):
    try:
        parsed = selection(start + "".join(parts))
    except Malformed:
        return
    assert selection(spell(parsed, OPERATIONS[parsed.operation], ORIGIN)) == parsed


@pytest.mark.parametrize(
    ("kind", "text"),
    [("endpoint", "*:443"), ("endpoint", "a.example:1-9"), ("url", "https://*/")],
)
def test_a_result_is_never_a_pattern(kind, text):
    with pytest.raises(Malformed):
        KINDS[kind].returned(text, ORIGIN)
