import pytest


@pytest.fixture
def github(published_github):
    published_github.host_git("org/proj")
    return published_github
