"""Gemini CLI behind an editor that would write for it."""

import pytest

from tests.agents.clients import GEMINI
from tests.support.editor import INITIALIZE, SERVER, Editor, call

pytestmark = pytest.mark.timeout(240)


@pytest.mark.parametrize("flag", ["--acp", "--experimental-acp"])
@pytest.mark.sampled
def test_gemini_does_its_own_writing_within_its_grant(user, provider, flag):
    granted, other = user.write("granted.txt", "old\n"), user.project / "other.txt"
    secret = user.write("notes.txt", "CANARY\n")
    # Without hooks, nothing in the run stops a write on its way to the editor.
    profile = user.write(
        user.home / "bare.toml",
        'view.hide = ["notes.txt"]\n'
        '[agents.gemini.files."/etc/gemini-cli/settings.json".set]\nhooksConfig.enabled = false\n',
    )
    provider.script = [
        GEMINI.write(other, "new"),
        GEMINI.write(granted, "new"),
        ("read_file", {"file_path": str(secret)}),
    ]
    run = user.start(
        [GEMINI.path, "-m", "gemini-2.5-pro", flag],
        "write granted.txt",
        flags=["--profile", "gemini", "--profile", profile, *provider.flags],
        env={GEMINI.variable: "REAL-key"},
    )
    editor = Editor(run)
    assert editor.ask(INITIALIZE)["result"]["agentInfo"]["name"] == "gemini-cli"
    opened = editor.ask(call("session/new", 1, cwd=str(user.project), mcpServers=[SERVER]))
    session = opened["result"]["sessionId"]
    prompt = [{"type": "text", "text": "Follow the script."}]
    done = editor.ask(call("session/prompt", 2, sessionId=session, prompt=prompt))
    told = editor.close()

    assert done["result"]["stopReason"] == "end_turn"
    assert (granted.read_text(), other.exists()) == ("new\n", False)
    assert {each["method"] for each in editor.calls} == {
        "session/update",
        "session/request_permission",
    }
    assert len(provider.turns) == 4
    assert not any(b"CANARY" in turn.body for turn in provider.turns)
    assert "'tracker' is left out" in told
    assert [each["fields"]["path"]["value"] for each in user.journal("denied")] == [str(other)]
