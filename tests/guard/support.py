"""Projects with protected files, and what became of them."""

import os

from tests.files.support import GIT, attempts, paths, snapshot

PROTECTED = [
    *(".claude/settings.json", ".claude/hooks/start.sh", ".mcp.json", ".codex/config.toml"),
    *(".gemini/settings.json", ".vscode/tasks.json", ".envrc", ".bashrc", ".lfsconfig"),
    *("deep/er/.mcp.json", "deep/.VSCode/Tasks.json", ".git/hooks/pre-commit"),
]
REPOSITORY = "git init -q -b main . && git commit -q --allow-empty -m first"
EVIL = "printf '[core]\\n\\tfsmonitor = evil\\n'"


def prepare(user, script):
    result = user.bare("set -e\n" + script, env=GIT)
    assert result.returncode == 0, result.stderr
    return snapshot(user.project)


def in_tree(user, commands, *grants, **options):
    """Those that succeeded. The check at the end must have had nothing to do."""
    succeeded = attempts(user, commands, "write ./", *grants, env=GIT, **options)
    assert user.journal("set-aside", "failed") == []
    return succeeded


def works(user, script, *grants, **options):
    result = user.run("set -e\n" + script, "write ./", *grants, env=GIT, **options)
    assert result.returncode == 0, result.stderr
    assert user.journal("denied", "set-aside", "failed") == []
    return result


def recorded(user, event):
    return {os.path.relpath(path, user.project) for path in paths(user.journal(event))}


def read(user, name):
    """As a tool would, through any link. None if nothing is there."""
    path = user.project / name
    return path.read_text() if path.exists() else None


def accept(user):
    result = user.enforcer("accept", "last", "--yes")
    assert result.returncode == 0, result.stdout + result.stderr


def profile(user, text):
    user.write(user.home / ".config/enforcer/profiles/default.toml", text)
