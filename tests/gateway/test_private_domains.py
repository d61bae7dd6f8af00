"""`network.private_domains`, with a company's server on the tests' own loopback device."""

import subprocess

import pytest
from pyroute2 import IPRoute

from enforcer.config.profile import parse
from enforcer.errors import EnforcerError
from tests.gateway.inside import codes, python, words
from tests.support.servers import TcpServer

ADDRESS = "10.11.12.13"
PROFILE = '[network]\nprivate_domains = ["*.Corp.Example"]\n'


@pytest.fixture
def intranet(workspace, serve):
    hosts = workspace / "hosts"
    hosts.write_text(f"{ADDRESS} wiki.corp.example other.example\n")
    with IPRoute() as network:
        own = {"index": network.link_lookup(ifname="lo")[0], "address": ADDRESS, "prefixlen": 32}
        network.addr("add", **own)
        subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)
        yield serve(TcpServer(address=ADDRESS))
        subprocess.run(["umount", "--lazy", "/etc/hosts"], check=True)
        network.addr("del", **own)


def test_only_a_listed_domain_leads_to_a_private_address(user, intranet):
    profile = user.write(user.outside / "corp.toml", PROFILE)
    hosts = "wiki.corp.example", "other.example", ADDRESS
    script = python(f"for host in {hosts}: attempt(host, {intranet.port})")
    result = user.run(script, "connect *:*", flags=["--profile", profile])
    assert words(result) == ["echoed", "EACCES", "EACCES"]
    assert intranet.connections == 1
    assert codes(user) == ["private-address", "not-granted"]


@pytest.mark.parametrize("domain", ["*", "", "10.0.0.1", "10.0.0.0/8", "https://corp.example"])
def test_an_entry_is_a_domain(domain):
    with pytest.raises(EnforcerError, match="is not a domain"):
        parse(PROFILE.replace("*.Corp.Example", domain).encode(), "corp.toml")
