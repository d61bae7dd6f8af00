"""Agents' definitions of servers, and servers' OAuth metadata, with no run."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from enforcer.config import mcp_oauth
from enforcer.config.mcp_dialects import dialect_of
from enforcer.config.mcp_settings import define
from enforcer.errors import EnforcerError
from enforcer.user.lib.planning import mcp_import
from enforcer.user.lib.planning.agent_accounts import InstalledAgent
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.mcp_logins import OwnLogins
from enforcer.user.lib.planning.mcp_roster import Roster
from enforcer.user.lib.planning.profile_files import shipped

SECRET = "s3cr3t-0123/abc"
SERVER = "https://notes.example/mcp"


def defined(agent="claude", variables=None, **entry):
    return define(entry, dialect_of(agent), variables or {})


@pytest.mark.parametrize(
    "entry",
    [
        {"env": {"GITHUB_PAT": SECRET}},
        {"env": {"DATABASE_URL": "postgres://me:s3cr3t-0123%2Fabc@db/app"}},
        {"env": {"HEADERS": json.dumps({"Authorization": f"Bearer {SECRET}"})}},
        {"env": {"CONNECTION": f"Server=db;Password={SECRET};Pooling=true"}},
        {"args": ["--api-key", SECRET]},
        {"args": [f"--access-token={SECRET}"]},
        {"args": ["--header", f"X-Api-Key: {SECRET}"]},
        {"url": f"{SERVER}?team=web&apiKey={SECRET}"},
        {"url": SERVER, "headers": {"Authorization": f"Token {SECRET}"}},
    ],
)
def test_a_secret_is_found_where_people_put_one(entry):
    definition = defined(command="server", **entry)
    assert SECRET in definition.secrets and definition.may_hold_secret


@pytest.mark.parametrize(
    ("entry", "is_doubtful"),
    [
        ({"args": ["-y", "@scope/server-notes@1.2.3", "/home/me", "--port", 80]}, False),
        ({"env": {"LOG_LEVEL": "debug", "KEYS": "/usr/share/keys", "DEBUG": True}}, False),
        ({"args": ["postgres://postgres:postgres@localhost/app"]}, True),
        ({"env": {"BOARD": "0123456789abcdef0123456789abcdef"}}, True),
        ({"env": {"AUTH_MODE": "client_credentials"}}, True),
    ],
)
def test_an_ordinary_value_is_never_masked(entry, is_doubtful):
    definition = defined(command="server", **entry)
    assert (definition.secrets, definition.may_hold_secret) == ([], is_doubtful)


@pytest.mark.parametrize(
    ("agent", "expanded"),
    [
        ("claude", "$B $A other ${UNSET}"),
        ("gemini", "$B $B other "),
        ("codex", "${A} $A ${UNSET:-other} ${UNSET}"),
    ],
)
def test_variables_are_expanded_once_and_as_the_agent_does(agent, expanded):
    text = "${A} $A ${UNSET:-other} ${UNSET}"
    definition = defined(agent, {"A": "$B", "B": "b"}, command="server", env={"X": text})
    assert definition.server.environment == {"X": expanded}


def test_headers_come_from_codexs_variables_and_from_a_urls_login():
    named = {"bearer_token_env_var": "T", "env_http_headers": {"X-Org": "O", "X-No": "UNSET"}}
    definition = defined("codex", {"T": "t", "O": "o"}, url=SERVER, **named)
    assert definition.headers == {"authorization": "Bearer t", "x-org": "o"}
    assert definition.unset == ("UNSET",)
    definition = defined(url="https://me:pw@notes.example/é", headers={"Host": "other"})
    assert definition.server.url == "https://notes.example/%C3%A9"
    assert definition.headers == {"authorization": "Basic bWU6cHc="}


def test_a_bridge_to_a_remote_server_is_left_out():
    arguments = ["-y", "mcp-remote@latest", SERVER, "--header", "Authorization:${AUTH}"]
    definition = defined(command="npx", args=arguments, env={"AUTH": f"Bearer {SECRET}"})
    assert (definition.server.url, definition.server.command) == (SERVER, ())
    assert (definition.headers, definition.unset) == ({"authorization": f"Bearer {SECRET}"}, ())


def test_an_administrators_list_of_servers_is_not_passed_over(tmp_path, monkeypatch):
    policy = tmp_path / "managed.json"
    dialect = dialect_of("claude").model_copy(update={"policies": {str(policy): ["denied"]}})
    monkeypatch.setattr(mcp_import, "dialect_of", lambda _: dialect)
    (tmp_path / ".claude.json").write_text(json.dumps({"mcpServers": {"notes": {"url": SERVER}}}))
    dirs = LaunchDirs(str(tmp_path), str(tmp_path), None)
    (agent,) = (each.agents["claude"] for each in shipped() if "claude" in each.agents)
    installed = InstalledAgent("claude", agent, dirs, {})
    policy.write_text('{"other": []}')
    assert list(Roster({}, [installed], dirs).servers) == ["notes"]
    assert not Roster({}, [installed], dirs, has_ceiling=True).servers
    policy.write_text('{"denied": []}')
    roster = Roster({}, [installed], dirs)
    assert not roster.servers and str(policy) in roster.notices[0]


@pytest.mark.parametrize(
    "entry",
    [
        {"url": f"ftp://{SECRET}"},
        {"url": SERVER, "headers": {"X-Key": f"{SECRET}\r\nHost: other"}},
        {"url": SERVER, "type": "ws"},
        {"url": SERVER, "headersHelper": SECRET},
        {"command": "server", "args": [f"{SECRET}\0"]},
        {"command": "server", "env": {f"{SECRET}=": ""}},
        {"command": [SECRET]},
    ],
)
def test_a_bad_definition_is_refused_without_quoting_it(entry):
    with pytest.raises(EnforcerError) as refusal:
        defined(**entry)
    assert "s3cr3t" not in str(refusal.value)


def discover(resource=SERVER, issuer="https://login.example/team", claims=None, **challenge):
    documents = {
        "https://notes.example/.well-known/oauth-protected-resource": {
            "resource": resource,
            "authorization_servers": [issuer],
        },
        f"{issuer}/.well-known/openid-configuration": {"issuer": claims or issuer},
    }

    async def get(url):
        assert url.startswith(("https://notes.example/", "https://login.example/"))
        return (200, json.dumps(documents[url]).encode()) if url in documents else (404, b"")

    async def both():
        found = await mcp_oauth.find_resource(SERVER, challenge, get)
        return await mcp_oauth.find_issuer(found.issuer, SERVER, get)

    return asyncio.run(both())


@pytest.mark.parametrize(
    "change",
    [
        {"resource": "https://bank.example/mcp"},
        {"resource": "https://notes.example/m"},
        {"claims": "https://other.example"},
        {"issuer": "http://login.example"},
        {"issuer": "https://localhost"},
        {"issuer": "https://192.0.2.1"},
        {"resource_metadata": "https://127.0.0.1/"},
    ],
)
def test_a_servers_metadata_cannot_lead_a_token_astray(change):
    assert discover()["issuer"] == "https://login.example/team"
    with pytest.raises(mcp_oauth.OAuthError):
        discover(**change)


def test_logins_of_version_1_are_still_read(tmp_path):
    logins = OwnLogins.of(str(tmp_path))
    Path(logins.directory).mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("logins-v1.json"), logins.path)
    login = logins.find("any name", SERVER)
    assert (login.access, login.refresh, login.expiry) == ("access-1", "refresh-1", 1800000000)
    assert login.client.token_url == "https://login.example/token"
    assert logins.find("any name", "https://other.example/mcp") is None
