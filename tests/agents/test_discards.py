"""What a run leaves in its scratch is gone, and the user is told of what they would miss."""

import pytest

from tests.agents.clients import CLAUDE


def discards(result):
    return [line for line in result.stderr.splitlines() if "discarded" in line]


def test_a_changed_setting_is_named_without_its_value(user):
    user.write(user.home / ".claude/settings.json", '{"model": "opus", "language": "Welsh"}')
    user.write(user.home / ".gitconfig", "[user]\nname = Me\n")
    script = f"""git config --global user.name SECRET; {CLAUDE.path} mcp add -s user mine -- SECRET
        cd ~/.claude; sed -i s/opus/SECRET/ settings.json
        mkdir commands; echo x > commands/new.md"""

    reach = f"read {CLAUDE.path}"
    changed = user.run(script, reach, flags=["--profile", "claude", "--quiet"])
    unchanged = user.run(
        f"""{CLAUDE.path} mcp list; cd ~/.claude; echo x > ~/.state; touch ~/.gitconfig
        echo '{{"language":"Welsh","model":"opus"}}' > settings.json""",
        reach,
        flags=["--profile", "claude"],
    )

    assert [line.partition(" change to ")[2] for line in discards(changed)] == [
        "'~/.claude/.claude.json': 'mcpServers.mine.type', 'mcpServers.mine.command'",
        "'~/.claude/commands/new.md'",
        "'~/.claude/settings.json': 'model'",
        "'~/.gitconfig'",
    ]
    assert (changed.returncode, "SECRET" in "".join(discards(changed))) == (0, False)
    assert discards(unchanged) == []


@pytest.mark.both_modes
def test_a_file_that_was_moved_into_scratch_is_reported_and_can_be_restored(user):
    for name in ("lost", "tree/file", "back", "deleted", "copied"):
        user.write(name, name)
    script = """mv lost /tmp/; mv tree ~/.old; mv ~/.old ~/.older; cp copied /tmp
        mv back /tmp; mv /tmp/back returned; mv deleted /tmp; rm /tmp/deleted"""

    result = user.run(script, "write ./", flags=["--quiet"])
    user.enforcer("undo", "--yes", "last", "lost")

    why = "which is discarded with the run"
    assert discards(result) == [
        f"enforcer: '~/project/lost' is gone: it was moved to '/tmp/lost', {why}",
        f"enforcer: '~/project/tree' is gone: it was moved to '~/.older', {why}",
    ]
    assert (user.project / "lost").read_text() == "lost"


def test_a_new_program_and_a_tools_first_settings_are_reported(user):
    script = """mkdir -p ~/.local/bin; ln -s /bin/true ~/.local/bin/lint
        echo fund=false > ~/.npmrc; echo x > ~/.local/state"""
    assert discards(user.run(script)) == [
        "enforcer: discarded the run's '~/.local/bin/lint'; install programs outside",
        "enforcer: discarded the run's change to '~/.npmrc'",
    ]
