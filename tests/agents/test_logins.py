"""A login's tokens stay outside, and the user's own copy stays good."""

import json
import time

import pytest

from tests.agents.clients import CLAUDE
from tests.support.people import wait_until

ASKED = {"grant_type": "refresh_token", "refresh_token": "x", "client_id": "c", "scope": "narrow"}
TOKEN_URL = "https://platform.claude.com/v1/oauth/token"
REFRESH = f"curl -sS --json '{json.dumps(ASKED)}' {TOKEN_URL}; echo"
CALL = "curl -sS -o /dev/null --json {} https://api.anthropic.com/v1/messages"


def flags(provider):
    return ["--profile", "claude", *provider.flags]


def tokens_sent(provider):
    return [seen.headers["authorization"] for seen in provider.seen if seen.path == "/v1/messages"]


def test_runs_that_refresh_at_once_spend_the_token_once(user, provider):
    login = CLAUDE.log_in(user, seconds=-60)
    lock = user.mkdir(login.parent / ".oauth_refresh.lock")  # as the agent outside holds it
    script = f"echo ready; {REFRESH}; {REFRESH}; {CALL}; cat ~/.claude/.credentials.json"
    runs = [user.start(script, flags=flags(provider)) for _ in range(2)]
    assert [run.stdout.readline() for run in runs] == ["ready\n"] * 2
    wait_until(lambda: "login.refresh" in json.dumps(user.journal("issued")))
    assert not provider.refreshes
    lock.rmdir()
    outputs = "".join(run.communicate()[0] for run in runs)

    real = {"grant_type": "refresh_token", "refresh_token": "REAL-refresh-0", "client_id": "c"}
    assert provider.refreshes == [real]
    assert tokens_sent(provider) == ["Bearer REAL-access-1"] * 2
    assert outputs.count('"access_token": "enforcer-placeholder"') == 4
    assert "REAL" not in outputs
    saved = json.loads(login.read_text())
    assert saved["claudeAiOauth"]["refreshToken"] == provider.refresh_token == "REAL-refresh-1"
    assert saved["claudeAiOauth"]["expiresAt"] > time.time() * 1000
    assert saved["mcpOAuth"] == {"tracker": {"accessToken": "REAL-other"}}


def test_a_run_follows_the_agent_outside_and_cannot_force_a_rotation(user, provider):
    login = CLAUDE.log_in(user, seconds=3600)
    new_login = f"curl -sS -d grant_type=authorization_code {TOKEN_URL}"
    script = f"{CALL}; echo ready; read; {REFRESH}; {CALL}; {new_login}"
    run = user.start(script, flags=flags(provider))
    assert run.stdout.readline() == "ready\n"
    renewed = user.write(login.with_name("new"), login.read_text().replace("access-0", "access-9"))
    renewed.rename(login)
    output, _ = run.communicate("\n")

    assert tokens_sent(provider) == ["Bearer REAL-access-0", "Bearer REAL-access-9"]
    assert not provider.refreshes
    assert "log in outside enforcer" in output


def test_our_own_refresh_is_not_put_down_to_the_run(user, provider):
    CLAUDE.log_in(user, seconds=-60)
    assert user.run(REFRESH, "write ~/", flags=flags(provider)).returncode == 0
    assert user.run(CALL, flags=flags(provider)).returncode == 0
    assert tokens_sent(provider) == ["Bearer REAL-access-1"]


def test_a_refused_refresh_changes_nothing_and_shows_no_token(user, provider):
    login = CLAUDE.log_in(user, seconds=-60)
    before, provider.refresh_token = login.read_text(), "another"

    output = user.run(REFRESH, flags=flags(provider)).stdout

    assert json.loads(output) == {"error": "invalid_grant", "token": "*" * len("REAL-refresh-0")}
    assert login.read_text() == before


@pytest.mark.parametrize("is_revoked", [True, False])
def test_a_refresh_that_waits_for_the_agents_lock_ends_with_its_grant(user, provider, is_revoked):
    login = CLAUDE.log_in(user, seconds=-60)
    lock = user.mkdir(login.parent / ".oauth_refresh.lock")
    with user.start(f"echo ready; {REFRESH}; read", flags=flags(provider)) as run:
        run.stdout.readline()
        wait_until(lambda: "login.refresh" in json.dumps(user.journal("issued")))
        if is_revoked:
            assert user.enforcer("revoke", "last").returncode == 0
        lock.rmdir()
        assert ("access_token" in run.stdout.readline()) != is_revoked
        run.communicate("\n")
    assert bool(provider.refreshes) != is_revoked


def test_a_login_that_could_not_be_saved_is_not_refreshed(user, provider):
    CLAUDE.log_in(user, seconds=-60).chmod(0o400)

    assert "read-only" in user.run(REFRESH, flags=flags(provider)).stdout
    assert not provider.refreshes


def test_the_login_stays_hidden_when_the_home_is_shown(user, provider):
    CLAUDE.log_in(user, seconds=-60)
    user.write(user.home / ".claude/CLAUDE.md", "My rules")
    script = f"{REFRESH}; cat ~/.claude/.cred*; cd $CLAUDE_CONFIG_DIR; cat .cred* CLAUDE.md"

    output = user.run(script, "read ~/", flags=flags(provider)).stdout

    assert len(provider.refreshes) == 1
    assert "REAL" not in output
    assert '"accessToken": "enforcer-placeholder"' in output
    assert output.endswith("My rules")
