"""The published agents on a terminal: no call behind their everyday commands is refused."""

import json
import time

import pytest

from tests.agents import conftest
from tests.agents.clients import CLAUDE, CLIENTS, CODEX, GEMINI
from tests.agents.test_clients import KEY
from tests.everyday.test_agents_own_setup import enter
from tests.support.people import wait_until
from tests.terminal.support import Terminal

pytestmark = pytest.mark.timeout(600)
provider, providers_ca = conftest.provider, conftest.providers_ca
ESCAPE = "\x1b"
# What is typed, and the end of a path that it must reach. Keys that close a dialog have none.
COMMANDS = {
    CLAUDE.name: [
        ("Hi", "/v1/messages"),
        ("/context", "/count_tokens"),
        ("/effort high", None),
        ("/plan Go", "/v1/messages"),
        ("/compact", "/v1/messages"),
        ("/recap", "/v1/messages"),
    ],
    CODEX.name: [
        ("Hi", "/responses"),
        ("/compact", "/responses"),
        ("/fast", None),
        ("/review Go", "/responses"),
    ],
    GEMINI.name: [
        ("Hi", ":streamGenerateContent"),
        ("Again", ":streamGenerateContent"),
        ("/compress", ":generateContent"),
    ],
}
WITH_LOGIN = {
    CODEX.name: [
        ("/usage", None),
        ("", "/daily-skill-usage-metrics"),
        (ESCAPE, None),
        (ESCAPE, None),
    ],
    GEMINI.name: [("/stats", ":retrieveUserQuota")],
}
CODEX_SETTINGS = """
features = { memories = true, analytics_plan_history = true }
tui.status_line = ["workspace-headline", "thread-credits"]
"""


def settle(terminal):
    """Until the screen has stood still, since a busy agent queues or ignores a command."""
    shown = None
    deadline = time.monotonic() + 20
    while shown != (shown := len(terminal.pump())) and time.monotonic() < deadline:
        time.sleep(1.5)


def reaches(terminal, provider, text, end):
    before = len(provider.seen)
    terminal.send(text) if text == ESCAPE else enter(terminal, text)

    def has_come():
        terminal.pump()
        return any(seen.path.endswith(end) for seen in provider.seen[before:])

    if end:
        wait_until(has_come, 60)
    settle(terminal)


@pytest.mark.parametrize("account", ["key", "login"])
@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_everyday_commands_are_not_refused(user, provider, client, account):
    commands, variables = COMMANDS[client.name], {client.variable: KEY}
    if account == "login":
        client.log_in(user, seconds=36000)
        provider.backends["account-1"] = "https://gov.chatgpt.com"
        commands, variables = commands + WITH_LOGIN.get(client.name, []), {}
    user.write(user.home / ".codex/config.toml", CODEX_SETTINGS)
    command = [client.path, *["-m", "gemini-2.5-pro"] * (client is GEMINI)]
    flags = ["--profile", client.name, *provider.flags]
    terminal = Terminal()
    terminal.resize(40, 140)
    terminal.run(user, command, "write ./", flags=flags, env=variables)
    try:
        wait_until(lambda: b"hortcuts" in terminal.pump() or b"shift+tab" in terminal.seen, 120)
        settle(terminal)
        for text, end in [*commands, ("/quit", None)]:
            reaches(terminal, provider, text, end)
        assert terminal.wait() == 0
    finally:
        terminal.close()

    assert not user.journal("denied"), json.dumps(user.journal("denied"))
