"""What `[agents.NAME]` puts into a run, seen with ordinary tools."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from tests.agents.clients import CODEX

KEY = "REAL-key-0123456789"
CALL = "curl -sS -o /dev/null --json {}"
GUIDE = Path(__file__).resolve().parents[2] / "docs/agents.md"


def own_profile(user, text, name="mine"):
    user.write(user.home / f".config/enforcer/profiles/{name}.toml", text)
    return ["--profile", name]


def test_the_guides_profile_sets_up_another_agent(user, provider):
    (text,) = re.findall(r"```toml\n(description = .*?)```", GUIDE.read_text(), re.DOTALL)
    script = f"""#!/bin/sh
        echo "$* $OPENAI_API_KEY"; cd ~/.scribe; cat RULES.md settings.json chats/log
        echo turn >> chats/log; echo '{{}}' > settings.json
        {CALL} https://api.openai.com/v1/chat/completions"""
    program = user.write(user.home / "bin/scribe", script, 0o755)
    user.write(user.home / ".scribe/RULES.md", "rules\n")
    saved = '\ufeff{\r\n // mine\r\n "theme": "café", "token": "t", "sandbox": true,\r\n}'
    user.write(user.home / ".scribe/settings.json", saved)
    flags = [*own_profile(user, text, "scribe"), *provider.flags]

    first, second = (
        user.run([program, "go"], flags=flags, env={"OPENAI_API_KEY": KEY}).stdout for _ in range(2)
    )

    start, rules, settings = first.split("\n", 2)
    assert (start, rules) == ("--no-update go enforcer-placeholder", "rules")
    assert json.loads(settings) == {"theme": "café", "sandbox": False}
    assert second == f"{first}turn\n"
    assert [seen.headers["authorization"] for seen in provider.seen] == [f"Bearer {KEY}"] * 2


def test_a_key_and_address_in_the_users_settings_are_used_but_not_shown(user, provider):
    variables = {"ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_BASE_URL": "https://API.openai.com/"}
    settings = {"env": {**variables, "NOTE": f"was {KEY}", "GH_TOKEN": "REAL-other"}}
    user.write(user.outside / "claude/settings.json", json.dumps(settings))
    user.write(user.outside / "claude/commands/go.md", "a command")
    servers = {"mcpServers": {"tracker": {"env": {"TOKEN": "REAL-tracker"}}}, "cut": "\ud83d"}
    user.write(user.outside / "claude/.claude.json", json.dumps(servers))
    script = f"""{CALL} $ANTHROPIC_BASE_URL/v1/messages; {CALL} https://api.anthropic.com/v1/messages
        env; cd $CLAUDE_CONFIG_DIR; cat settings.json .claude.json commands/go.md"""
    outside = {"CLAUDE_CONFIG_DIR": str(user.outside / "claude"), "ANTHROPIC_API_KEY": "REAL-spare"}

    result = user.run(script, flags=["--profile", "claude", *provider.flags], env=outside)

    (seen,) = provider.seen
    assert (seen.headers["host"], seen.headers["authorization"]) == (
        "api.openai.com",
        f"Bearer {KEY}",
    )
    assert "REAL" not in result.stdout
    assert result.stdout.endswith("a command")
    assert "'tracker' cannot start: it has neither a command nor a url" in result.stderr


def test_a_projects_instructions_show_no_file(user):
    user.write(user.home / ".claude/CLAUDE.md", "@~/notes/style.md @~/project/AGENTS.md")
    user.write("AGENTS.md", "@~/notes/diary.md @~/notes/key")
    for name in ("style.md", "diary.md", "key"):
        user.write(user.home / "notes" / name, name)

    result = user.run("cat ~/notes/*", flags=["--profile", "claude"])

    assert result.stdout == "style.md"
    assert re.findall(r"--grant 'read .*/(.*)'", result.stderr) == ["diary.md"]


def test_a_flag_outranks_a_login_and_a_grant_turns_search_on(user, provider):
    CODEX.log_in(user, seconds=3600)
    key = user.write(user.outside / "key", f"{KEY}\r\n")
    script = f"{CALL} https://api.openai.com/v1/responses; cat /etc/codex/managed_config.toml"
    flags = ["--profile", "codex", "--credential", f"openai=file:{key}", *provider.flags]

    plain, searching = (
        tomllib.loads(user.run(script, *grants, flags=flags).stdout)
        for grants in ([], ["model.tool web_search"])
    )

    assert [seen.headers["authorization"] for seen in provider.seen] == [f"Bearer {KEY}"] * 2
    assert (plain["web_search"], searching.get("web_search")) == ("disabled", None)


def test_a_tree_grant_does_not_reach_the_agents_own_directory(user):
    rules = user.write("state/AGENTS.md", "mine")
    script = "echo planted > state/AGENTS.md; echo work > other.md"
    outside = {"CODEX_HOME": str(rules.parent)}

    result = user.run(script, "write ./", flags=["--profile", "codex"], env=outside)

    assert (rules.read_text(), (user.project / "other.md").read_text()) == ("mine", "work\n")
    assert "no key or login for codex; set CODEX_API_KEY or OPENAI_API_KEY, or" in result.stderr
    assert "nothing may be written" not in result.stderr


def test_an_agent_that_is_started_without_its_profile_says_so(user):
    program = user.write("bin/claude", "#!/bin/sh\n", 0o755)

    without, complete = (
        user.run([program], flags=flags) for flags in ([], ["--profile", "claude"])
    )

    assert "add --profile claude" in without.stderr
    assert "add --profile" not in complete.stderr


def test_only_the_agents_own_needless_connection_is_refused_quietly(user, provider):
    flags = [*own_profile(user, 'agents.scribe.needless = ["API.openai.com:443"]'), *provider.flags]
    scribe = user.write("scribe", Path(shutil.which("curl")).read_bytes(), 0o755)
    script = f"{scribe} -sk https://api.openai.com/tip; curl -sk https://api.openai.com/work"

    result = user.run(script, "connect api.openai.com:443", flags=flags)

    assert [seen.path for seen in provider.seen] == ["/work"]
    assert "refused" not in result.stderr


def test_broken_settings_are_named_and_not_quoted(user):
    user.write(user.home / ".gemini/settings.json", '{"key": REAL-secret}')

    result = user.run("echo ran", flags=["--profile", "gemini"])

    assert (result.returncode, result.stdout) == (125, "")
    assert ".gemini/settings.json' is not a table of valid JSON" in result.stderr
    assert "REAL" not in result.stderr


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('files."../.bashrc".text = "x"', "not a file in the agent's directory or below /etc"),
        ('grants = ["openai.model {api}"]', "agents.scribe"),
        ('accounts.key = { credential = "opnai" }', "no operation uses a credential 'opnai'"),
    ],
)
def test_check_finds_mistakes(user, line, complaint):
    own_profile(user, f"[agents.scribe]\n{line}\n")

    result = user.enforcer("profile", "check", "mine")

    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr


@pytest.mark.both_modes
def test_no_key_or_login_is_shown_with_the_home(user):
    user.write(user.home / "notes.txt", "ordinary")
    user.write(user.home / ".claude/settings.json", json.dumps({"env": {"ANTHROPIC_API_KEY": KEY}}))
    for name in (".claude.json", ".claude/backups/old", ".gemini/.env", "elsewhere/auth.json"):
        user.write(user.home / name, '{"unused": "REAL-other"}')
    profile = own_profile(user, 'environment.pass = ["OPENAI_*"]')
    flags = ["--profile", "claude", "--profile", "codex", *profile]
    keys = {"CODEX_API_KEY": "REAL-chosen-0123", "OPENAI_API_KEY": "REAL-spare"}
    outside = {**keys, "CODEX_HOME": str(user.home / "elsewhere")}

    result = user.run("grep -rh . ~; env", "read ~/", flags=flags, env=outside)

    assert "ordinary" in result.stdout
    assert "REAL" not in result.stdout


@pytest.mark.parametrize("flags", [[], ["--profile", "claude"]])
def test_tokens_in_claudes_settings_are_not_shown_with_the_home(user, flags):
    user.write(user.home / ".claude/CLAUDE.md", "ordinary")
    user.write(user.home / ".claude/settings.json", '{"env": {"GH_TOKEN": "REAL-other"}}')

    result = user.run("grep -rh . ~", "read ~/", flags=flags)

    assert "ordinary" in result.stdout
    assert "REAL" not in result.stdout
