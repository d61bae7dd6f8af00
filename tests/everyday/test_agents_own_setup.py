"""The published agents in a home where they were already used with no sandbox."""

import json
import os
import re
import time
from pathlib import Path

import pytest

from tests.agents.clients import CLAUDE, CLIENTS, CODEX, GEMINI
from tests.agents.models import Provider
from tests.agents.test_agent_setup import KEY, own_profile
from tests.support.people import wait_until
from tests.support.servers import CertificateAuthority, HttpServer, Reply
from tests.terminal.support import Terminal

pytestmark = pytest.mark.timeout(600)
each_client = pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
GUIDE = Path(__file__).resolve().parents[2] / "docs/ide.md"


class Agent:
    """Each start returns its result and the first request that the model got."""

    def __init__(self, client, user, provider, plain):
        self.client, self.user, self.provider = client, user, provider
        self._url = f"http://{plain.endpoint}"
        key = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        quiet = {"privacy": {"usageStatisticsEnabled": False}}
        user.write(user.home / ".gemini/settings.json", json.dumps(key | quiet))

    def bare(self, *arguments, script=(), **options):
        variables = {
            **dict.fromkeys((self.client.variable, "CODEX_API_KEY"), KEY),
            **dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), self._url),
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        if self.client is CODEX:
            off = ("features.enable_request_compression=false", "features.plugins=false")
            settings = (f'openai_base_url="{self._url}/v1"', *off)
            arguments = (*(word for each in settings for word in ("-c", each)), *arguments)
        self.provider.turns, self.provider.script = [], list(script)
        return self._first(self.user.bare([self.client.path, *arguments], env=variables, **options))

    def inside(self, *arguments, script=(), grants=(), flags=()):
        self.provider.turns, self.provider.script = [], list(script)
        command, options = [self.client.path, *arguments], self._options(flags)
        return self._first(self.user.run(command, "write ./", *grants, **options))

    def on_terminal(self, *grants, flags=(), **variables):
        self.provider.turns, self.provider.script = [], []
        terminal, options = Terminal(), self._options(flags, **variables)
        terminal.resize(40, 140)
        model = ["-m", "gemini-2.5-pro"] * (self.client is GEMINI)
        return terminal.run(self.user, [self.client.path, *model], "write ./", *grants, **options)

    def saying(self, prompt):
        return [*self.client.arguments, prompt]

    def resuming(self, prompt, name=None):
        if self.client is CODEX:
            return [*CODEX.arguments, "resume", name or "--last", prompt]
        latest = "--continue" if self.client is CLAUDE else "--resume"
        return [*self.saying(prompt), *(["--resume", name] if name else [latest])]

    def _options(self, flags, **variables):
        flags = ["--profile", self.client.name, *self.provider.flags, *flags]
        return {"flags": flags, "env": {self.client.variable: KEY, **variables}}

    def _first(self, result):
        assert result.returncode == 0, result.stderr
        return result, "".join(turn.body.decode() for turn in self.provider.turns[:1])


@pytest.fixture
def agent(client, user, workspace):
    with Provider(CertificateAuthority(workspace)) as provider:

        def answer(seen):
            provider.seen.append(seen)  # it numbers its messages by these
            return provider.respond(seen)

        with HttpServer(answer) as plain:
            yield Agent(client, user, provider, plain)


def marks(request):
    return set(re.findall(r"MARK-(\w+)", request))


def conversations_of(user):
    return {path: path.read_bytes() for path in user.home.glob(".[cg]*/**/*.jsonl")}


def enter(terminal, text):
    """Agents take a line that comes all at once for a paste."""
    time.sleep(1)
    terminal.pump()
    terminal.type(text)
    time.sleep(0.5)
    terminal.pump()
    terminal.send("\r")


@each_client
def test_a_conversation_comes_in_goes_on_and_goes_out(client, user, agent):
    agent.bare(*agent.saying("MARK-first"), script=[client.shell("echo MARK-$((1))")])
    agent.bare(*agent.saying("MARK-foreign"), cwd=user.mkdir(user.home / "other/project"))
    before = conversations_of(user)
    search = "echo MARK-$((2)) | tee made; grep -rl MARK-'f'oreign ~/.[cg]* > found"

    result, request = agent.inside(*agent.resuming("MARK-second"), script=[client.shell(search)])

    assert marks(request) == {"first", "1", "second"}
    assert (user.project / "made").read_text() == "MARK-2\n"
    assert (user.project / "found").read_text() == ""
    assert "discarded" not in result.stderr
    assert conversations_of(user) == before

    _, request = agent.inside(*agent.resuming("MARK-third"), flags=own_profile(user, ""))
    assert marks(request) == {"first", "1", "second", "2", "third"}

    name = user.enforcer("history", "export", "last").stdout.split()[-1]
    assert before.items() < conversations_of(user).items()
    result, request = agent.bare(*agent.resuming("MARK-out", name))
    assert marks(request) == {"first", "1", "second", "2", "third", "out"}
    assert "danger-full-access" not in result.stderr

    _, request = agent.inside(*agent.resuming("MARK-back"), script=[client.shell("echo > again")])
    assert marks(request) == {"first", "1", "second", "2", "third", "out", "back"}
    assert (user.project / "again").exists()


@pytest.mark.parametrize("client", [CLAUDE], ids=["claude"])
def test_a_long_path_with_accents_has_the_folder_that_claude_gives_it(user, agent):
    user.project = user.mkdir(user.home / ("café 😀 " * 12) / ("x" * 120))
    agent.bare(*agent.saying("MARK-first"))
    agent.inside(*agent.resuming("MARK-second"))

    name = user.enforcer("history", "export", "last").stdout.split()[-1]

    assert len(list(user.home.glob(".claude/projects/*"))) == 1
    assert marks(agent.bare(*agent.resuming("MARK-out", name))[1]) == {"first", "second", "out"}


def described(name):
    return f"---\nname: {name}\ndescription: MARK-{name}\n---\nDo it."


def hooks(*commands):
    each = [{"hooks": [{"type": "command", "command": command}]} for command in commands]
    return json.dumps({"hooks": {"UserPromptSubmit": each}})


def lived_in(client, project):
    folder = re.sub("[^a-zA-Z0-9]", "-", str(project))
    market = {"name": "m", "owner": {"name": "me"}, "plugins": [{"name": "p", "source": "./p"}]}
    return {
        "claude": {
            ".claude/CLAUDE.md": "MARK-instructions @~/notes/style.md",
            "notes/style.md": "MARK-import",
            ".claude/rules/one.md": "MARK-rule",
            ".claude/skills/skill/SKILL.md": described("skill"),
            ".claude/agents/subagent.md": described("subagent"),
            ".claude/commands/command.md": described("command"),
            f".claude/projects/{folder}/memory/MEMORY.md": "MARK-memory",
            ".claude/settings.json": hooks("~/tools/hook", "node $HOME/.claude/hook.js"),
            ".claude/hook.js": "console.log('MARK-script')",
            "tools/hook": "#!/bin/sh\necho MARK-hook",
            "market/.claude-plugin/marketplace.json": json.dumps(market),
            "market/p/.claude-plugin/plugin.json": '{"name": "p"}',
            "market/p/skills/plugin/SKILL.md": described("plugin"),
        },
        "codex": {
            ".codex/AGENTS.md": "MARK-instructions",
            ".codex/agents/a.toml": 'name="a"\ndescription="MARK-sub"\ndeveloper_instructions="x"',
            ".codex/mine.config.toml": 'developer_instructions = "MARK-variant"',
        },
        "gemini": {
            ".gemini/GEMINI.md": "MARK-instructions",
            ".gemini/skills/skill/SKILL.md": described("skill"),
            ".gemini/agents/subagent.md": described("subagent"),
            ".gemini/extensions/e/gemini-extension.json": '{"name": "e", "version": "1.0.0"}',
            ".gemini/extensions/e/GEMINI.md": "MARK-extension",
            ".gemini/extensions/e/.env": "TOKEN=REAL-extension",
            ".gemini/tmp/project-1/.project_root": str(project),
            ".gemini/tmp/project-1/memory/MEMORY.md": "MARK-memory",
        },
    }[client.name]


@each_client
def test_the_users_set_up_comes_along_or_the_launch_names_the_grant(client, user, agent):
    files = lived_in(client, user.project)
    for path, text in files.items():
        user.write(user.home / path, text, 0o755)
    if client is CLAUDE:
        agent.bare("plugin", "marketplace", "add", user.home / "market")
        agent.bare("plugin", "install", "p@m")
    arguments = [*agent.saying("Hello"), *["--profile", "mine"] * (client is CODEX)]
    expected = marks(" ".join(files.values()))

    assert marks(agent.bare(*arguments)[1]) == expected
    result, request = agent.inside(*arguments, script=[client.shell("grep -r RE''AL ~/.[cg]* >x")])
    grants = re.findall(r"cannot see; to show it, add --grant '(.*)'", result.stderr)

    assert (user.project / "x").read_text() == ""
    assert "discarded" not in result.stderr
    assert len(grants) == len(expected - marks(request)) == 2 * (client is CLAUDE)
    if grants:
        assert marks(agent.inside(*arguments, grants=grants)[1]) == expected


@each_client
def test_an_interactive_start_discards_nothing(client, user, agent):
    user.write(user.home / ".claude.json", '{"theme": "dark", "editorMode": "normal"}')
    user.write(user.home / ".claude/status.js", "console.log('MARK-status')")
    status = {"statusLine": {"type": "command", "command": "node ~/.claude/status.js"}}
    user.write(user.home / ".claude/settings.json", json.dumps(status))
    agent.bare(*agent.saying("Hello"))
    terminal = agent.on_terminal()
    terminal.expect(rb"shortcuts|shift\+tab")
    time.sleep(3)

    enter(terminal, "Hi")
    terminal.expect(rb"done\.")
    enter(terminal, "/quit")

    assert terminal.wait() == 0
    assert b"was held outside" in terminal.seen
    assert b"discarded" not in terminal.seen
    assert (b"MARK-status" in terminal.seen) == (client is CLAUDE)
    terminal.close()


@pytest.mark.parametrize("client", [CLAUDE], ids=["claude"])
def test_the_guides_grant_reaches_an_editor_and_a_new_model_is_reported(user, agent):
    (profile,) = re.findall(r"```toml\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    with HttpServer(lambda seen: Reply(400)) as editor:
        lock = {"pid": os.getpid(), "workspaceFolders": [str(user.project)], "authToken": "token"}
        lock |= {"ideName": "Editor", "transport": "ws"}
        path = user.write(user.home / f".claude/ide/{editor.port}.lock", json.dumps(lock))
        options = {"flags": own_profile(user, profile), "CLAUDE_CODE_SSE_PORT": str(editor.port)}

        terminal = agent.on_terminal(**options)
        terminal.expect(rb"shortcuts|shift\+tab")
        time.sleep(3)
        enter(terminal, "/model sonnet")
        terminal.expect(rb"sessions")
        enter(terminal, "/quit")
        terminal.wait()
        terminal.close()
        assert b"discarded the run's change to '~/.claude/settings.json': 'model'" in terminal.seen
        assert editor.connections == 0

        terminal = agent.on_terminal(f"connect localhost:{editor.port} uses=any", **options)
        wait_until(lambda: terminal.pump() and editor.started)
        terminal.process.terminate()
        terminal.wait()
        terminal.close()

    assert editor.started[0].headers["x-claude-code-ide-authorization"] == "token"
    assert path.exists()
