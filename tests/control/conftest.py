import contextlib

import pytest

from tests.control.support import Session
from tests.support.github import TOKEN, GitHub
from tests.support.servers import CertificateAuthority, TcpServer
from tests.terminal.support import Terminal


@pytest.fixture
def start(user):
    with contextlib.ExitStack() as sessions:

        def start(*grants, user=user, **options):
            session = Session(user, *grants, **options)
            sessions.callback(session.close)
            return session

        yield start


@pytest.fixture
def terminal():
    with contextlib.closing(Terminal()) as opened:
        yield opened


@pytest.fixture
def echo():
    """db.example:5432, for a run that is given `echo.flags`."""
    with TcpServer() as server:
        server.flags = server.standing_for("db.example:5432")
        yield server


@pytest.fixture
def github(workspace):
    authority = CertificateAuthority(workspace, "control-tests")
    with GitHub(workspace / "git", "org/proj", "attacker/repo", ca=authority) as mock:
        mock.run_flags = [*mock.flags, "--credential", "github=env:REAL_TOKEN"]
        mock.environment = {"REAL_TOKEN": TOKEN}
        yield mock
