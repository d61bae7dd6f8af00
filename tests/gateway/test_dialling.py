"""The address guard, against a made-up resolver and dialler. Nothing here opens a socket."""

import asyncio
import errno

import pytest

from enforcer.errors import EnforcerError
from enforcer.user.gateway.dialling import DestinationRefused, Dialler
from enforcer.user.gateway.proxy import Proxies
from enforcer.user.planner.routes import parse_routes

PUBLIC = "93.184.216.34"


def dial(host, answers, *, routes=(), given=(), dialled=None, down=()):
    dialled = [] if dialled is None else dialled

    async def resolve(name):
        return answers

    async def connect(address, port):
        dialled.append(f"{address}:{port}")
        if address in down:
            raise OSError(errno.ECONNREFUSED, "refused")
        return dialled[-1]

    dialler = Dialler(parse_routes(routes), Proxies({}), resolve, connect)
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


@pytest.mark.parametrize(
    "flag", ["", "a.example:1", "a.example=b.example", "a.example:1=/tmp/s", "a:1=*.b.example:2"]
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
