import itertools
import os

import pytest

from tests.service.container import Container
from tests.support.people import Daemon, User

# Unlike any that another pytest worker uses, since some tests look for a user's processes.
_uids = itertools.count(1_000_000 + 500 * os.getpid())


class Governed(Daemon):
    def set_policy(self, content):
        self.policy.parent.mkdir(exist_ok=True)
        self.policy.parent.chmod(0o755)
        self.policy.unlink(missing_ok=True)
        self.policy.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture(scope="session")
def _governed(session_workspace):
    started = Governed(session_workspace / "governed").start()
    yield started
    started.stop()


@pytest.fixture
def governed(_governed):
    """A daemon whose policy a test may change. It starts out empty."""
    _governed.set_policy("")
    return _governed


@pytest.fixture
def subject(workspace, governed):
    return User(next(_uids), workspace / "subject", governed)


@pytest.fixture
def other_subject(workspace, governed):
    return User(next(_uids), workspace / "other", governed)


@pytest.fixture
def machine(workspace):
    container = Container(workspace)
    try:
        container.boot()
        container.install_wheel()
        yield container
    finally:
        container.stop()
