"""`network.private_domains`, with a company's server on the tests' own loopback device."""

import subprocess

import pytest
from pyroute2 import IPRoute

from enforcer.config.profile import parse
from enforcer.errors import EnforcerError
from tests.gateway.inside import codes, python, words
from tests.support.servers import HttpServer, Reply, TcpServer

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


def test_only_a_listed_domains_index_leads_to_a_private_address(user, serve, intranet, public_ca):
    hosts = "index.example", "index.corp.example"
    wiki = serve(HttpServer(tls=public_ca.context("wiki.corp.example"), address=ADDRESS, port=443))

    def respond(seen):
        return Reply(302, b"", {"Location": f"https://wiki.corp.example/{seen.headers['host']}"})

    index = serve(HttpServer(respond, public_ca.context(*hosts)))
    flags = ["--profile", user.write(user.outside / "corp.toml", PROFILE)]
    flags += [*index.standing_for("index.example:443", "index.corp.example:443")]
    grants = [f"go.download https://{host}/" for host in hosts]
    # The first request leaves a connection to the wiki open.
    urls = ["https://wiki.corp.example/open", *(f"https://{host}/latest" for host in hosts)]
    flags += ["--upstream-ca", public_ca.path]
    user.run(["curl", "-sL", *urls], *grants, f"http {urls[0]}", flags=flags)
    assert [seen.path for seen in wiki.seen] == ["/open", "/index.corp.example"]
    assert codes(user) == ["private-address"]


@pytest.mark.parametrize("domain", ["*", "", "10.0.0.1", "10.0.0.0/8", "https://corp.example"])
def test_an_entry_is_a_domain(domain):
    with pytest.raises(EnforcerError, match="is not a domain"):
        parse(PROFILE.replace("*.Corp.Example", domain).encode(), "corp.toml")
