import contextlib

import pytest

from tests.support.github_mock.server import PublishedGitHub
from tests.support.github_published import gh_program
from tests.support.servers import CertificateAuthority, HttpServer


@pytest.fixture(scope="session")
def public_ca(session_workspace):
    return CertificateAuthority(session_workspace, "gateway-tests")


@pytest.fixture
def serve():
    """Closes the servers that it is given when the test ends."""
    with contextlib.ExitStack() as servers:
        yield servers.enter_context


@pytest.fixture
def api(serve, public_ca):
    """https://api.example, for a run that is given `api.flags`."""
    server = serve(HttpServer(tls=public_ca.context("api.example")))
    server.flags = [*server.standing_for("api.example:443"), "--upstream-ca", public_ca.path]
    return server


@pytest.fixture
def published_github(serve, workspace, public_ca):
    return serve(PublishedGitHub(workspace / "git", ca=public_ca))


@pytest.fixture(params=["current", "debian"])
def gh(request):
    """The path of each version of gh in turn."""
    return gh_program(request.param)
