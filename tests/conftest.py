import itertools
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.isolation import isolate, stop_passing_on_ignored_signals
from tests.support.people import Daemon, User

isolate()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A new uid for each test, so that `last` and the caches are that test's own.
_uids = itertools.count(200_000)


@pytest.fixture(scope="session", autouse=True)
def _default_signals():
    # Not on import, since xdist's workers must still inherit what `nohup` ignores.
    stop_passing_on_ignored_signals()


def _public_directory():
    directory = Path(tempfile.mkdtemp(prefix="enforcer-test-"))
    directory.chmod(0o755)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def workspace():
    """Like tmp_path, but every user can enter it."""
    yield from _public_directory()


@pytest.fixture(scope="session")
def session_workspace():
    yield from _public_directory()


@pytest.fixture(scope="session")
def daemon(session_workspace):
    started = Daemon(session_workspace / "daemon").start()
    yield started
    started.stop()


@pytest.fixture
def user(workspace, daemon):
    return User(next(_uids), workspace / "first", daemon)


@pytest.fixture
def other_user(workspace, daemon):
    return User(next(_uids), workspace / "second", daemon)


@pytest.fixture
def root(workspace, daemon):
    return User(0, workspace / "root", daemon)


@pytest.fixture
def user_without_daemon(workspace):
    """Its daemon is its own, and is not started."""
    return User(next(_uids), workspace / "alone", Daemon(workspace / "daemon"))
