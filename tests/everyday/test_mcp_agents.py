"""The published agents with MCP servers that their own commands added and logged in to."""

import json
import os
import shutil
import subprocess

import pytest

from tests.agents import conftest
from tests.agents.clients import CLAUDE, CLIENTS, CODEX, GEMINI, MODULES
from tests.agents.models import DONE
from tests.agents.test_clients import KEY, SEARCH
from tests.mcp_gateway.sdk_server import SdkServer

pytestmark = pytest.mark.timeout(300)
provider, providers_ca = conftest.provider, conftest.providers_ca
each_client = pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
FILESYSTEM = MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"


@pytest.fixture(autouse=True)
def with_browser(user):
    browser = user.write(user.home / "bin/xdg-open", '#!/bin/sh\ncurl -sL "$1" >/dev/null &', 0o755)
    user.environment["PATH"] += f":{os.path.dirname(shutil.which('node'))}"
    user.environment |= {"PATH": f"{browser.parent}:{user.environment['PATH']}", "DISPLAY": ":77"}
    user.environment |= {"BROWSER": str(browser), "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    user.mkdir(user.home / ".codex")


def bare(user, client, *arguments, **options):
    done = user.bare([client.path, "mcp", *arguments], **options)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def approve_in_codex(user):
    settings = user.home / ".codex/config.toml"
    table = "[mcp_servers.files]\n"
    approval = 'default_tools_approval_mode = "approve"\n'
    settings.write_text(settings.read_text().replace(table, table + approval))


@each_client
def test_a_stdio_server_with_a_secret(client, user, provider):
    scope = ["--scope", "user"] * (client is GEMINI)
    secret = ["--env", "API_TOKEN=REAL-files-0123"]
    if client is GEMINI:
        bare(user, client, "add", *scope, "files", "node", FILESYSTEM, user.project, *secret)
        bare(user, client, "add", *scope, "boxed", "docker", "run", "image")
    else:
        bare(user, client, "add", "files", *secret, "--", "node", FILESYSTEM, user.project)
        bare(user, client, "add", "boxed", "--", "docker", "run", "image")
    if client is CODEX:
        approve_in_codex(user)
    provider.script = [
        client.mcp("write_file", {"path": "served.txt", "content": "over MCP"}),
        client.mcp("write_file", {"path": "other.txt", "content": "over MCP"}),
        client.shell(SEARCH),
    ]

    done = client.run(user, provider, "write served.txt", env={client.variable: KEY})

    assert (done.returncode, done.stdout.strip()[-len(DONE) :]) == (0, DONE), done.stderr
    assert [path.name for path in user.project.iterdir()] == ["served.txt"], provider.told(0)
    assert "--grant 'write other.txt'" in provider.told(1)
    assert "found: enforcer-placeholder\nsearched" in provider.told(2)
    assert "'boxed' cannot start: a container" in done.stderr


def log_in(user, client, notes):
    """Returns the file of the login."""
    if client is CLAUDE:
        bare(user, client, "add", "--transport", "http", "files", notes.url)
        reading, writing = os.pipe()
        command = ["script", "-qec", f"{client.path} mcp login files", "/dev/null"]
        subprocess.run(command, **user.options(stdin=reading, capture_output=True), check=True)
        os.close(reading), os.close(writing)
        return user.home / ".claude/.credentials.json"
    if client is CODEX:
        bare(user, client, "add", "files", "--url", notes.url)
        approve_in_codex(user)
        return user.home / ".codex/.credentials.json"
    # It logs in only from its interactive screen, so this writes what it would.
    bare(user, client, "add", "--scope", "user", "--transport", "http", "files", notes.url)
    tokens = notes.logged_in()
    token = {"accessToken": tokens.access_token, "refreshToken": tokens.refresh_token}
    entry = {
        "serverName": "files",
        "token": token | {"tokenType": "Bearer", "expiresAt": 9 * 10**12},
        "clientId": "agent",
        "tokenUrl": f"{notes.origin}/token",
        "mcpServerUrl": notes.url,
    }
    return user.write(user.home / ".gemini/mcp-oauth-tokens.json", json.dumps([entry]), 0o600)


@each_client
def test_an_oauth_login_is_refreshed_and_still_works_outside(client, user, provider):
    with SdkServer() as notes:
        file = log_in(user, client, notes)
        notes.issuer.access.clear()
        notes.issuer.lifetime = 1  # so that the agent outside needs the new refresh token
        provider.script = [client.mcp("send", {"to": "inside"}), client.shell(SEARCH)]
        grant = "mcp.call files/send *=* uses=any"

        done = client.run(user, provider, grant, "read ~/", env={client.variable: KEY})

        assert notes.sent == ["inside"], done.stderr
        assert "sent with ***" in provider.told(0) and "REAL" not in provider.told(1)
        (refresh,) = notes.issuer.refresh
        assert refresh in file.read_text()
        notes.issuer.lifetime = 3600
        notes.issuer.access.clear()
        if client is CODEX:
            # `mcp list` does not connect, and a turn does so before it looks for its model.
            no_model = ["-c", f'openai_base_url="{notes.origin}/no-model"']
            turn = ["timeout", "15", client.path, *client.arguments, *no_model, "hello"]
            user.bare(turn, env={"CODEX_API_KEY": KEY})
        else:
            assert "onnected" in bare(user, client, "list")
        assert notes.issuer.refreshes[-1] == refresh and notes.issuer.access


def test_claudes_local_scope_in_a_linked_worktree(user):
    user.bare("git init -q; git -c user.name=a -c user.email=a@b commit -qm a --allow-empty")
    user.bare("git worktree add -q ../linked")
    linked = user.home / "linked"
    bare(user, CLAUDE, "add", "files", "--", "node", FILESYSTEM, ".", cwd=linked)
    done = user.run([CLAUDE.path, "mcp", "list"], flags=["--profile", "claude"], cwd=linked)
    assert "mcp files - ✔ Connected" in done.stdout, done.stdout + done.stderr
