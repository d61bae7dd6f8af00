"""Remote servers that want an OAuth login, served by the SDK."""

import json
import os
import subprocess
import urllib.request

import pytest

from tests.mcp_gateway.sdk_server import SdkServer
from tests.mcp_gateway.support import Client, declare
from tests.support.people import ENFORCER

SEND = "mcp.call notes/send *=* uses=any"


@pytest.fixture
def notes():
    with SdkServer() as server:
        yield server


def log_in(user, option="--no-browser"):
    """Plays the browser. Returns the exit status and what was said."""
    command = [ENFORCER, "mcp", "login", "notes", option]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **user.options(**pipes)) as process:
        said = ""
        for line in process.stderr:
            said += line
            if line.startswith("http://"):
                urllib.request.urlopen(line).close()
    return process.returncode, said


def test_a_login_made_outside_counts_at_once_and_is_kept_fresh(user, notes):
    declare(user, f'[mcp.notes]\nurl = "{notes.url}"')
    script = "enforcer mcp notes; grep -rh REAL-mcp ~; enforcer mcp login notes"
    with Client(user, SEND, "read ~/", command=script) as client:
        assert "run: enforcer mcp login notes" in client.call("send", to="a")["error"]["message"]
        notes.issuer.redirect_with = {"iss": "https://other.example"}
        assert "came back from another issuer" in log_in(user)[1]
        notes.issuer.redirect_with = {}
        assert log_in(user)[0] == 0
        assert client.allowed("send", to="b").startswith("sent with ***")
        notes.issuer.access.clear()
        assert client.allowed("send", to="c").startswith("sent with ***")
        assert len(notes.issuer.refreshes) == 1
        notes.issuer.access.clear()
        notes.issuer.refresh.clear()
        assert "no longer good" in client.call("send", to="d")["error"]["message"]
        assert user.enforcer("mcp", "logout", "notes").returncode == 0
        assert "it needs a login" in client.call("send", to="e")["error"]["message"]
    assert notes.sent == ["b", "c"]
    assert "REAL" not in client.rest + client.stderr + json.dumps(user.journal())
    assert "a login is made outside the sandbox" in client.stderr


def test_a_login_opens_no_browser_that_a_run_left(user, notes):
    declare(user, f'[mcp.notes]\nurl = "{notes.url}"')
    opened = user.outside / "opened"
    os.mkfifo(opened)
    opened.chmod(0o666)
    own = user.write(user.home / "bin/xdg-open", f'#!/bin/sh\necho "own $PATH" >{opened}', 0o755)
    plant = f"mkdir bin; printf '#!/bin/sh\\necho planted >{opened}' >bin/xdg-open; chmod +x bin/*"
    assert user.run(plant, "write ./").returncode == 0
    user.environment["PATH"] = f"{user.project}/bin:{own.parent}:/usr/bin"
    assert log_in(user, "--profile=tools")[0] == 0
    assert opened.read_text() == f"own {own.parent}:/usr/bin\n"


def test_two_runs_refresh_an_agents_login_once_and_in_its_own_file(user, notes):
    tokens = notes.logged_in("REAL client+secret", "client_secret_basic")
    entry = {
        "serverName": "notes",
        "serverUrl": notes.url,
        "accessToken": tokens.access_token,
        "refreshToken": tokens.refresh_token,
        "expiresAt": 1000,
        "clientId": "agent",
        "issuer": notes.origin,
    }
    other = entry | {
        "serverUrl": notes.url + "/other",
        "accessToken": "REAL-other",
        "expiresAt": 9e12,
    }
    document = {
        "mcpOAuth": {"notes|1": entry, "notes|2": other},
        "mcpOAuthClientConfig": {"notes|1": {"clientSecret": "REAL client+secret"}},
    }
    file = user.write(user.home / ".claude/.credentials.json", json.dumps(document), 0o600)
    servers = {"mcpServers": {"notes": {"type": "http", "url": notes.url}}}
    user.write(user.home / ".claude.json", json.dumps(servers))
    with Client(user, SEND, profile="claude") as one, Client(user, SEND, profile="claude") as two:
        for client in (one, two):
            client.send("tools/call", name="send", arguments={"to": "a"})
        assert all("sent with ***" in json.dumps(client.answer()) for client in (one, two))
    assert notes.issuer.refreshes == [tokens.refresh_token]
    saved = json.loads(file.read_text())["mcpOAuth"]
    assert saved["notes|1"]["refreshToken"] in notes.issuer.refresh and saved["notes|2"] == other
    assert [path.name for path in file.parent.iterdir()] == [file.name]


def test_the_transport_of_2024(user):
    with SdkServer(oauth=False, sse=True) as notes:
        declare(user, f'[mcp.notes]\nurl = "{notes.url}"')
        with Client(user, "mcp.call notes/send to=alice") as client:
            client.refused("send", to="mallory")
            assert client.allowed("send", to="alice") == "sent"
    assert notes.sent == ["alice"]
