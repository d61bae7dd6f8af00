"""`enforcer plan` and `enforcer mcp login` trust the system's roots, whatever Python's are."""

import sys

import pytest

from tests.distributions.layouts import LAYOUTS, laid_out
from tests.support.servers import CertificateAuthority, HttpServer, Reply

ASK = """
import sys
from enforcer.user.cli.compiler.chat_client import Endpoint
print(Endpoint(sys.argv[1], None).only_model())
"""


@pytest.mark.needs_root
def test_the_systems_roots_count_unless_a_variable_names_others(user_without_daemon, workspace):
    company, other = CertificateAuthority(workspace), CertificateAuthority(workspace, "other")
    listing = Reply(body={"data": [{"id": "listed"}]})
    with (
        HttpServer(lambda _: listing, tls=company.context("127.0.0.1")) as server,
        laid_out(LAYOUTS["fedora-44"], company.path.read_bytes(), workspace),
    ):
        line = [sys.executable, "-c", ASK, f"https://{server.endpoint}/v1"]
        assert user_without_daemon.bare(line).stdout == "listed\n"
        refused = user_without_daemon.bare(line, env={"SSL_CERT_FILE": str(other.path)})
    assert "CERTIFICATE_VERIFY_FAILED" in refused.stderr
    assert len(server.seen) == 1
