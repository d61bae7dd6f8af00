import pytest

from tests.support.servers import HttpServer, Reply


@pytest.fixture
def forge(public_ca):
    """Stands for three hosts. It wants a login, and quotes back the one that it gets."""

    def respond(seen):
        login = seen.headers.get("authorization")
        return (
            Reply(200, login.encode()) if login else Reply(401, b"", {"WWW-Authenticate": "Basic"})
        )

    hosts = ("github.com", "api.github.com", "git.example")
    with HttpServer(respond, tls=public_ca.context(*hosts)) as server:
        routes = server.standing_for(*(f"{host}:443" for host in hosts))
        server.flags = [*routes, "--upstream-ca", str(public_ca.path)]
        yield server
