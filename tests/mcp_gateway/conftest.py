import pytest

from tests.mcp_gateway.support import Remote, declare_remote


@pytest.fixture
def remote(user):
    with Remote() as server:
        declare_remote(user, server)
        yield server
