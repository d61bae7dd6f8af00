"""The `needs_root` marker. `make test-quick` leaves such tests out; without root, they fail."""

import os

import pytest

# Each starts a daemon, or makes up a user.
_ROOT_FIXTURES = {
    "daemon",
    "governed",
    "other_user",
    "rootless_user",
    "user",
    "user_without_daemon",
}


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_root: implied by a daemon or a made-up user")
    config.addinivalue_line("markers", "slow: needs no root, but is left out of `make test-quick`")


def pytest_itemcollected(item):
    if _ROOT_FIXTURES.intersection(item.fixturenames):
        item.add_marker("needs_root")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if os.geteuid() != 0 and item.get_closest_marker("needs_root"):
        pytest.fail("this test needs root: run it with sudo", pytrace=False)
