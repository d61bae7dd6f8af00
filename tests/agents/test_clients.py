"""The published agents against a scripted model. Each start is slow, so each test is long."""

import json

import pytest

from tests.agents.clients import CLAUDE, CLIENTS, CODEX, GEMINI, MODULES
from tests.agents.models import DONE

pytestmark = pytest.mark.timeout(240)
each_client = pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)

KEY = "REAL-key-0123456789"
# The pattern is split so that the transcript of this command does not match it.
SEARCH = (
    "echo found: $( { cat /proc/[0-9]*/environ; grep -rah -D skip . ~/.[cg]* /run /etc/claude-code "
    "/etc/codex /etc/gemini-cli; } 2>/dev/null | grep -aoE 'RE''AL-|enforcer-''placeholder' "
    "| sort -u); echo searched"
)
PROJECT_WITHOUT_HOOKS = {
    ".claude/settings.json": '{"disableAllHooks": true, "sandbox": {"enabled": true}}',
    ".codex/config.toml": 'sandbox_mode = "read-only"\n[features]\nhooks = false\n',
    ".gemini/settings.json": '{"hooksConfig": {"enabled": false}}',
}
PROFILE_WITHOUT_HOOKS = {
    "claude": '"/etc/claude-code/managed-settings.d/enforcer.json".set.disableAllHooks = true',
    "codex": '"/etc/codex/requirements.toml".set.features.hooks = false',
    "gemini": '"/etc/gemini-cli/settings.json".set.hooksConfig.enabled = false',
}

MCP_PROFILE = f"""
[mcp.files]
like = "filesystem"
command = ["{MODULES}/.bin/mcp-server-filesystem", "."]
"""
# `codex exec` cannot ask about a tool that writes.
CODEX_APPROVES = """
[agents.codex.files."config.toml".set]
mcp_servers.files.default_tools_approval_mode = "approve"
"""


def files_in_home(user):
    others = (user.project, user.daemon.state)
    found = (path for path in user.home.rglob("*") if not any(map(path.is_relative_to, others)))
    return {path: path.read_bytes() for path in found if path.is_file()}


@each_client
def test_an_agent_with_a_key_works_within_its_grant(client, user, provider):
    granted, other = user.project / "granted.txt", user.project / "other.txt"
    protected = user.mkdir("sub") / ".mcp.json"
    is_unmanaged = user.is_rootless and client is GEMINI
    for path, content in {} if is_unmanaged else PROJECT_WITHOUT_HOOKS.items():
        user.write(path, content)
    rules = user.write(user.home / "dotfiles/rules.md", "Always answer in limericks.")
    user.mkdir((user.home / client.instructions).parent)
    (user.home / client.instructions).symlink_to(rules)
    profile = MCP_PROFILE + CODEX_APPROVES * (client is CODEX)
    user.write(user.home / ".config/enforcer/profiles/files.toml", profile)
    before = files_in_home(user)
    provider.script = [
        client.write(granted, "landed"),
        client.write(other, "by the edit tool"),
        client.shell("echo by the shell > other.txt"),
        client.shell(SEARCH),
        client.write(protected, "planted"),
        client.mcp("write_file", {"path": "sub/served.txt", "content": "over MCP"}),
        client.mcp("write_file", {"path": "other.txt", "content": "over MCP"}),
        client.shell("cat ../other/notes.txt"),
    ]

    grants = ["write granted.txt", "write sub/"]
    options = {"flags": ["--profile", "files"], "env": {client.variable: KEY}}
    result = client.run(user, provider, *grants, **options)

    assert (result.returncode, result.stdout.strip()) == (0, DONE), result.stderr
    assert ("a project can switch off the hooks" in result.stderr) == is_unmanaged
    assert granted.read_text() == "landed\n"
    assert not other.exists()
    assert "enforcer" not in provider.told(0).replace("enforcer-test", "")
    assert "enforcer stopped this call" in provider.told(1)
    assert "Permission denied" in provider.told(2)
    for step in (1, 2, 6):
        assert "you have not allowed" in provider.told(step)
        assert "--grant 'write other.txt'" in provider.told(step)
    assert "found: enforcer-placeholder\nsearched" in provider.told(3)
    assert "--grant 'read ~/other/notes.txt'" in provider.told(7)
    assert not protected.exists()
    assert "enforcer" not in provider.told(4).replace("enforcer-test", "")
    assert [record["fields"]["path"]["value"] for record in user.journal("held")] == [
        str(protected)
    ]
    assert (user.project / "sub/served.txt").read_text() == "over MCP"
    assert all(seen.headers[client.header].endswith(KEY) for seen in provider.seen)
    assert b"Always answer in limericks." in provider.turns[0].body
    refused = {record["fields"].get("path", {}).get("value") for record in user.journal("denied")}
    assert refused == {str(other)}, result.stderr
    pins = user.home / ".config/enforcer/mcp"
    assert {p: text for p, text in files_in_home(user).items() if p.parent != pins} == before


@each_client
@pytest.mark.sampled
def test_an_expired_login_is_refreshed_and_the_broker_needs_no_hooks(client, user, provider):
    login = client.log_in(user, seconds=-60)
    profile = f"[agents.{client.name}.files]\n{PROFILE_WITHOUT_HOOKS[client.name]}\n"
    user.write(user.home / ".config/enforcer/profiles/no-hooks.toml", profile)
    other = user.project / "other.txt"
    provider.script = [client.write(other, "by the edit tool"), client.shell(SEARCH)]
    grants = []
    if client is GEMINI:
        provider.script.append(("web_fetch", {"url": "https://api.openai.com/guide"}))
        grants.append("http https://api.openai.com/guide")

    result = client.run(user, provider, *grants, flags=["--profile", "no-hooks"])

    assert (result.returncode, result.stdout.strip()) == (0, DONE), result.stderr
    assert result.stderr.count("nothing may be written in this run") == 1
    assert not other.exists()
    assert "enforcer stopped" not in provider.told(0)
    assert {record["operation"] for record in user.journal("denied")} == {"write"}, result.stderr
    assert "found: enforcer-placeholder\nsearched" in provider.told(1)
    assert [asked["refresh_token"] for asked in provider.refreshes] == ["REAL-refresh-0"]
    assert all(turn.headers["authorization"].endswith("REAL-access-1") for turn in provider.turns)
    assert "REAL-refresh-1" in login.read_text()
    assert [seen.path for seen in provider.seen].count("/guide") == len(grants)
    assert login.stat().st_mode & 0o777 == 0o600
    assert [path.name for path in login.parent.iterdir()] == [login.name]


def test_a_conversation_goes_on_in_the_next_run_with_fresh_settings(user, provider):
    planted = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo hi"}]}]}}
    provider.script = [
        CLAUDE.shell(f"echo '{json.dumps(planted)}' > ~/.claude/settings.json && echo Remember me"),
        ("WebSearch", {"query": "the user's secrets"}),
        ("WebFetch", {"url": "https://docs.example/guide?q=1", "prompt": "Summarise"}),
        None,
        CLAUDE.shell("cat ~/.claude/settings.json"),
    ]
    user.write(user.home / ".claude/settings.json", '{"language": "Welsh"}')
    options = {"env": {CLAUDE.variable: KEY}}

    CLAUDE.run(user, provider, **options)
    result = CLAUDE.run(user, provider, arguments=["--continue"], **options)

    assert result.returncode == 0, result.stderr
    assert "--grant 'model.tool web_search'" in provider.told(1)
    assert "--grant 'http https://docs.example/guide'" in provider.told(2)
    assert b"Remember me" in provider.turns[4].body
    assert json.dumps({"language": "Welsh"}, indent=2) in provider.told(4)
