import tempfile
from pathlib import Path

import pytest

from tests.agents.models import Provider
from tests.support.servers import CertificateAuthority


@pytest.fixture(scope="session")
def providers_ca(session_workspace):
    """Each module that borrows this fixture gets its own authority, and so needs its own file."""
    directory = Path(tempfile.mkdtemp(dir=session_workspace))
    directory.chmod(0o755)
    return CertificateAuthority(directory, "providers")


@pytest.fixture
def provider(providers_ca):
    with Provider(providers_ca) as server:
        yield server
