import pytest

from tests.agents.models import Provider
from tests.support.servers import CertificateAuthority


@pytest.fixture(scope="session")
def providers_ca(session_workspace):
    return CertificateAuthority(session_workspace, "providers")


@pytest.fixture
def provider(providers_ca):
    with Provider(providers_ca) as server:
        yield server
