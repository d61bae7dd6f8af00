"""Live grants reach an MCP server that is already running."""

from tests.mcp_gateway.support import Client, declare_local


def test_a_path_granted_later_is_mounted_in_a_running_server(user):
    declare_local(user)
    old = user.write(user.home / "notes/old.txt", "old")
    with Client(user) as client:
        client.refused("save", path=str(old))
        assert client.allowed("attempt", paths=[str(old)]) == "[false]"
        for selection in ("write ~/notes/", "write ~/fresh/"):
            assert user.enforcer("grant", "last", selection).returncode == 0
        assert client.allowed("attempt", paths=[str(old)]) == "[false]"
        assert old.read_text() == "old"
        for path in (old, user.home / "fresh/new.txt"):
            assert client.allowed("save", path=str(path)) == "[true]"
            assert path.read_text() == "from the server"
    assert len(user.journal("delegated")) == 1
