"""The published agents, as `make test` installs them, and how each is driven."""

import json
import time
from pathlib import Path
from typing import NamedTuple

from tests.agents.models import jwt

MODULES = Path(__file__).resolve().parents[1] / "npm" / "node_modules"


class Client(NamedTuple):
    name: str
    program: str  # a pattern below MODULES
    arguments: list  # the prompt follows
    variable: str
    header: str
    write: object  # (path, text) -> a step
    shell: object  # command -> a step
    mcp: object  # (tool of the server `files`, arguments) -> a step
    instructions: str
    login_file: str
    login: object  # seconds left -> that file's content

    @property
    def path(self):
        found = sorted(MODULES.glob(self.program))
        assert found, "the agents are not installed; run `make test`"
        return found[0]

    def run(self, user, provider, *grants, flags=(), arguments=(), **options):
        flags = ["--profile", self.name, *provider.flags, *flags]
        command = [self.path, *self.arguments, "Follow the script.", *arguments]
        return user.run(command, *grants, flags=flags, **options)

    def log_in(self, user, seconds):
        return user.write(user.home / self.login_file, json.dumps(self.login(seconds)), 0o600)


def _milliseconds(seconds):
    return int((time.time() + seconds) * 1000)


CLAUDE = Client(
    "claude",
    "@anthropic-ai/claude-code-linux-*/claude",
    ["--dangerously-skip-permissions", "-p"],
    "ANTHROPIC_API_KEY",
    "x-api-key",
    lambda path, text: ("Write", {"file_path": str(path), "content": f"{text}\n"}),
    lambda command: ("Bash", {"command": command}),
    lambda tool, arguments: (f"mcp__files__{tool}", arguments),
    ".claude/CLAUDE.md",
    ".claude/.credentials.json",
    lambda seconds: {
        "claudeAiOauth": {
            "accessToken": "REAL-access-0",
            "refreshToken": "REAL-refresh-0",
            "expiresAt": _milliseconds(seconds),
            "scopes": ["user:inference", "user:profile"],
            "subscriptionType": "max",
        },
        "mcpOAuth": {"tracker": {"accessToken": "REAL-other"}},
    },
)
CODEX = Client(
    "codex",
    ".bin/codex",
    ["exec", "--skip-git-repo-check"],
    "OPENAI_API_KEY",
    "authorization",
    lambda path, text: (
        "apply_patch",
        f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch",
    ),
    lambda command: ("exec_command", {"cmd": command}),
    lambda tool, given: ("exec", f"text(await tools.mcp__files__{tool}({json.dumps(given)}))"),
    ".codex/AGENTS.md",
    ".codex/auth.json",
    lambda seconds: {
        "auth_mode": "chatgpt",
        "OPENAI_API_KEY": None,
        "tokens": {
            "id_token": jwt("REAL-identity"),
            "access_token": jwt("REAL-access-0", seconds),
            "refresh_token": "REAL-refresh-0",
            "account_id": "account-1",
        },
        "last_refresh": "2020-01-01T00:00:00Z",
    },
)
GEMINI = Client(
    "gemini",
    ".bin/gemini",
    ["-m", "gemini-2.5-pro", "--yolo", "-p"],
    "GEMINI_API_KEY",
    "x-goog-api-key",
    lambda path, text: ("write_file", {"file_path": str(path), "content": f"{text}\n"}),
    lambda command: ("run_shell_command", {"command": command}),
    lambda tool, arguments: (f"mcp_files_{tool}", arguments),
    ".gemini/GEMINI.md",
    ".gemini/oauth_creds.json",
    lambda seconds: {
        "access_token": "REAL-access-0",
        "refresh_token": "REAL-refresh-0",
        "token_type": "Bearer",
        "id_token": jwt("REAL-identity"),
        "expiry_date": _milliseconds(seconds),
    },
)
CLIENTS = [CLAUDE, CODEX, GEMINI]
