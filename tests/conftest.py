import collections
import itertools
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.isolation import isolate, stop_passing_on_ignored_signals
from tests.support.people import Daemon, RootlessUser, User, wait_until

pytest_plugins = ["tests.support.needs_root"]

isolate()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A new uid for each test, so that `last` and the caches are that test's own.
_uids = itertools.count(200_000)


def pytest_addoption(parser):
    parser.addoption("--rootless", action="store_true", help="the users' runs have no service")
    parser.addoption("--sample", action="store_true", help="a third of each `sampled` test's cases")


def _keep(config, items, is_wanted):
    left_out = {item for item in items if not is_wanted(item)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_modifyitems(config, items):
    if config.getoption("sample"):
        cases = collections.defaultdict(itertools.count)
        _keep(
            config,
            items,
            lambda item: (
                not item.get_closest_marker("sampled") or next(cases[item.function]) % 3 == 0
            ),
        )
    if not config.getoption("rootless"):
        return
    # A test that has no `user` would only repeat itself.
    _keep(config, items, lambda item: "user" in item.fixturenames)
    for item in items:
        if marker := item.get_closest_marker("needs_service"):
            item.add_marker(pytest.mark.skip(*marker.args))


@pytest.fixture(scope="session", autouse=True)
def _default_signals():
    # Not on import, since xdist's workers must still inherit what `nohup` ignores.
    stop_passing_on_ignored_signals()


def _public_directory():
    directory = Path(tempfile.mkdtemp(prefix="enforcer-test-"))
    directory.chmod(0o755)
    yield directory
    # A rootless run whose client was killed may still be writing to its state there.
    wait_until(lambda: shutil.rmtree(directory, ignore_errors=True) or not directory.exists())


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


def _new_user(request, directory):
    if request.config.getoption("rootless"):
        return RootlessUser(next(_uids), directory)
    return User(next(_uids), directory, request.getfixturevalue("daemon"))


@pytest.fixture
def user(request, workspace):
    return _new_user(request, workspace / "first")


@pytest.fixture
def other_user(request, workspace):
    return _new_user(request, workspace / "second")


@pytest.fixture
def rootless_user(workspace):
    """Its runs are rootless, with or without --rootless."""
    return RootlessUser(next(_uids), workspace / "rootless")


@pytest.fixture
def root(workspace, daemon):
    return User(0, workspace / "root", daemon)


@pytest.fixture
def user_without_daemon(workspace):
    """Its daemon is its own, and is not started."""
    return User(next(_uids), workspace / "alone", Daemon(workspace / "daemon"))
