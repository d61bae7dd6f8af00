import pytest

from tests.support.github import TOKEN, GitHub
from tests.support.servers import CertificateAuthority


@pytest.fixture
def ca(workspace):
    return CertificateAuthority(workspace)


@pytest.fixture
def github(workspace, ca):
    with GitHub(workspace / "git", "org/proj", "attacker/repo", ca=ca) as mock:
        yield mock


@pytest.fixture
def run(user, github):
    """`enforcer run` with the mock in GitHub's place."""

    def run(script, *selections, flags=()):
        flags = [*github.flags, "--credential", "github=env:REAL_TOKEN", *flags]
        return user.run(script, *selections, flags=flags, env={"REAL_TOKEN": TOKEN})

    return run
