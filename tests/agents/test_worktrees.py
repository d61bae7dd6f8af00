"""Claude Code's own worktrees, in a repository that tracks settings."""

import pytest

from tests.agents.clients import CLAUDE
from tests.agents.models import DONE
from tests.files.support import GIT

pytestmark = pytest.mark.timeout(240)

TRACKED = {
    ".claude/settings.json": '{"permissions": {"allow": ["Bash(ls)"]}}\n',
    ".agents/skills/review/SKILL.md": "Review the change.\n",
    ".mcp.json": '{"mcpServers": {}}\n',
    ".vscode/settings.json": "{}\n",
    ".env": "MODE=development\n",
}


def test_claude_makes_a_worktree_and_commits_in_it(user, provider):
    for path, content in TRACKED.items():
        user.write(path, content)
    build = "ln -s ../.agents/skills .claude/skills && git init -qb main && git add -A"
    assert user.bare(f"{build} && git commit -qm first", env=GIT).returncode == 0
    tree = user.project / ".claude/worktrees/fix"
    provider.script = [
        CLAUDE.write(tree / "fix.txt", "fixed"),
        CLAUDE.shell("git add -A && git commit -qm fix && pwd"),
    ]

    options = {"arguments": ["--worktree", "fix"], "env": {**GIT, CLAUDE.variable: "made-up"}}
    result = CLAUDE.run(user, provider, "write ./", **options)

    assert (result.returncode, result.stdout.strip()) == (0, DONE), result.stderr
    assert str(tree) in provider.told(1)
    assert user.journal("denied", "held", "set-aside", "failed") == [], result.stderr
    assert {path: (tree / path).read_text() for path in TRACKED} == TRACKED
    shown = user.bare("git status -s && git diff --name-status main HEAD", cwd=tree)
    assert shown.stdout == "A\tfix.txt\n", shown.stderr
    assert not (user.project / "fix.txt").exists()
