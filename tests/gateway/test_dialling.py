"""The address guard, against a made-up resolver and dialler. Nothing here opens a socket."""

import asyncio
import contextlib
import errno

import pytest

from enforcer.errors import EnforcerError
from enforcer.user.gateway.dialling import DestinationRefused, Dialler
from enforcer.user.gateway.proxy import Proxies
from enforcer.user.planner.routes import parse_routes
from tests.authority.support import Desk

PUBLIC = "93.184.216.34"


def dial(host, answers, *, routes=(), given=(), dialled=None, down=(), grants=(), domains=()):
    dialled = [] if dialled is None else dialled

    async def resolve(name):
        return answers

    async def connect(address, port):
        dialled.append(f"{address}:{port}")
        if address in down:
            raise OSError(errno.ECONNREFUSED, "refused")
        return dialled[-1]

    dialler = Dialler(parse_routes(routes), Proxies({}), resolve, connect, domains)
    for grant in Desk(*grants).state.grants.values():
        dialler.guard.note(grant)
    return asyncio.run(dialler.dial(host, 443, None, given.__contains__))


@pytest.mark.parametrize(
    "address",
    [
        *["127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1"],
        *["169.254.169.254", "100.100.100.200", "192.0.0.192", "168.63.129.16", "198.19.0.1"],
        *["224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1%eth0", "fd00:ec2::254", "fec0::1"],
        *["ff02::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::1"],
    ],
)
def test_a_name_does_not_lead_to_a_private_address(address):
    dialled = []
    with pytest.raises(DestinationRefused) as refused:
        dial("db.example", [address], dialled=dialled)
    assert dialled == []
    assert refused.value.denial.code == "private-address"
    assert "--connect-to 'db.example:443=" in refused.value.denial.remedy


@pytest.mark.parametrize("address", [PUBLIC, "2606:4700::1111", "64:ff9b::5db8:d822"])
def test_the_public_address_that_was_checked_is_the_one_dialled(address):
    assert dial("db.example", [address]).rpartition(":")[0].strip("[]") == address


def test_private_answers_among_public_ones_are_passed_over():
    dialled = []
    with pytest.raises(ConnectionRefusedError):
        dial("db.example", ["10.0.0.1", PUBLIC, "127.0.0.1"], dialled=dialled, down=[PUBLIC])
    assert dialled == [f"{PUBLIC}:443"]


def test_the_other_family_is_tried_second():
    answers = ["2606:4700::1", "2606:4700::2", PUBLIC]
    assert dial("db.example", answers, down=["[2606:4700::1]"]) == f"{PUBLIC}:443"


def test_a_private_address_that_the_user_named_is_dialled():
    assert dial("10.0.0.1", []) == "10.0.0.1:443"
    assert dial("localhost", [PUBLIC]) == "127.0.0.1:443"
    assert dial("db.example", ["10.0.0.1"], given=["10.0.0.1:443"]) == "10.0.0.1:443"
    assert dial("db.example", [PUBLIC], routes=["DB.example:443=10.0.0.2:81"]) == "10.0.0.2:81"
    with pytest.raises(DestinationRefused):
        dial("db.example", ["10.0.0.1"], given=["10.0.0.1:80"], routes=["db.example:80=[::1]:1"])


@pytest.mark.parametrize("opened", ["connect *:443", "connect *:*", "http https://*/"])
def test_a_name_of_the_runs_choice_does_not_borrow_a_granted_address(opened):
    grants, given = [opened, "http https://wiki.example/a"], ["10.0.0.1:443"]
    assert dial("wiki.example", ["10.0.0.1"], given=given, grants=grants) == "10.0.0.1:443"
    assert dial("any.example", [PUBLIC], given=given, grants=grants) == f"{PUBLIC}:443"
    with pytest.raises(DestinationRefused):
        dial("any.example", ["10.0.0.1"], given=given, grants=grants)


@pytest.mark.parametrize(
    ("host", "address", "is_dialled"),
    [
        *[("corp.example", each, True) for each in ("10.0.0.1", "100.64.0.1", "fd12::1", PUBLIC)],
        ("a.b.corp.example", "192.168.0.1", True),
        ("notcorp.example", "10.0.0.1", False),
        ("corp.example.test", "10.0.0.1", False),
        *[
            ("a.corp.example", each, False)
            for each in (
                *("127.0.0.1", "::1", "0.0.0.0", "169.254.169.254", "fe80::1", "168.63.129.16"),
                *("100.100.100.200", "fd00:ec2::254", "fd20:ce::254", "::ffff:127.0.0.1"),
            )
        ],
    ],
)
def test_a_private_domain_leads_to_private_addresses_only(host, address, is_dialled):
    dialled = []
    with contextlib.suppress(DestinationRefused):
        dial(host, [address], dialled=dialled, domains=["corp.example"])
    assert bool(dialled) == is_dialled


@pytest.mark.parametrize(
    ("host", "answers", "is_dialled"),
    [
        ("any.example", [PUBLIC], True),
        ("any.example", [], True),
        ("any.example", [PUBLIC, "10.0.0.1"], False),
        ("wiki.example", ["10.0.0.1"], True),
        ("a.corp.example", ["10.0.0.1"], True),
    ],
)
def test_an_open_network_keeps_a_proxy_from_names_known_to_be_private(host, answers, is_dialled):
    dialled = []

    async def resolve(name):
        if not answers:
            raise OSError(errno.EHOSTUNREACH, "cannot resolve")
        return answers

    async def connect(address, port):
        dialled.append(address)

    proxies = Proxies({"http_proxy": "192.0.2.1:3128"})
    dialler = Dialler({}, proxies, resolve, connect, ["corp.example"])
    for grant in Desk("http http://*/", "http http://wiki.example/").state.grants.values():
        dialler.guard.note(grant)
    with contextlib.suppress(DestinationRefused):
        asyncio.run(dialler.dial(host, 80, "http", lambda endpoint: False))
    assert dialled == ["192.0.2.1"] * is_dialled


@pytest.mark.parametrize(
    "flag",
    [
        "",
        "a.example:1",
        "a.example=b.example",
        "a.example:1=/tmp/s",
        "a:1=*.b.example:2",
        "a:1-2=b:1",
        "a:1=b:1-2",
    ],
)
def test_a_malformed_route_is_refused(flag):
    with pytest.raises(EnforcerError, match="--connect-to"):
        parse_routes([flag])


@pytest.mark.parametrize(
    ("exempt", "host", "proxied"),
    [
        ("", "api.example", True),
        ("*", "api.example", False),
        ("other.test, .Example", "api.example", False),
        ("i.example", "api.example", True),
        ("api.example:443", "api.example", False),
        ("api.example:80", "api.example", True),
        ("10.0.0.0/8", "10.2.3.4", False),
        ("", "localhost", False),
    ],
)
def test_no_proxy_exempts_hosts(exempt, host, proxied):
    proxies = Proxies({"HTTPS_PROXY": "proxy.example:3128", "NO_PROXY": exempt})
    assert bool(proxies.choose("https", host, 443)) == proxied


def test_an_unusable_proxy_is_not_bypassed_and_keeps_its_password():
    proxies = Proxies({"https_proxy": "socks5://me:hunter2@proxy.example:1080"})
    with pytest.raises(OSError, match="https_proxy is not http://") as failure:
        proxies.choose("https", "api.example", 443)
    assert "hunter2" not in str(failure.value)
