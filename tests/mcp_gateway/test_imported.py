"""Servers in the user's own settings of an agent, with no profile that declares them."""

import json
import sys

import tomli_w

from tests.mcp_gateway.support import HERE, TOKEN, Client, Remote, call, declare, suggested, text_of
from tests.support.servers import TcpServer

EVERY_TOOL = "mcp.call * *=* uses=any"


def installed(user, directory):
    """A server of two modules, as people keep one in a checkout of its own."""
    user.write(directory / "hostile.py", (HERE / "hostile.py").read_text())
    user.write(directory / "pyproject.toml")
    script = user.write(directory / "main.py", "import hostile\nhostile.main()")
    return {"command": sys.executable, "args": ["-S", str(script)]}


def test_claudes_servers_get_their_secrets_and_a_broken_one_stops_nothing(user):
    local = installed(user, user.home / "src/notes")
    in_project = installed(user, user.project / "tools")
    documents = user.mkdir(user.home / "My Documents")
    user.mkdir(user.home / ".config/uv")
    preload = f"--require {user.project}/hook.js"
    inherited = {"MAVEN_OPTS": preload, "JAVA_TOOL_OPTIONS": preload, "CC": f"/bin/cc {preload}"}
    inherited |= {"PKG_CONFIG_PATH": f"/opt:{user.project}", "TZ": "UTC", "JAVA_HOME": "/opt"}
    saved = [f"{user.home}/.notes.json", f"{user.home}/.cache/notes"]
    with Remote() as remote:
        servers = {
            "notes": {"command": "replaced-by-the-local-one"},
            "wiki.corp": {
                "type": "http",
                "url": remote.url + "?team=${TEAM:-web}",
                "headers": {"Authorization": "Bearer ${WIKI}"},
            },
            "boxed": {"command": "docker", "args": ["run", "-i", "image"]},
            "gone": {"command": "no-such-program"},
            "odd": {"command": "cat", "args": "REAL-not-a-list"},
            "exposed": in_project | {"env": {"API_KEY": "REAL-exposed-1"}},
            "fetched": {"command": "sh", "args": ["-c", "uvx a"], "env": {"A_KEY": "REAL-uv-012"}},
            "quits": {"command": "false"},
            "off": {"url": remote.url, "headers": {"Authorization": "Bearer ${OFF}"}},
            "preloads": local | {"env": {"API_KEY": "REAL-preloads-1", "NODE_OPTIONS": preload}},
        }
        variables = {"NOTES_TOKEN": TOKEN, "SHELF": str(documents)}
        here = {"mcpServers": {"notes": local | {"env": variables}}, "disabledMcpServers": ["off"]}
        projects = {str(user.project): here, "/elsewhere": {"mcpServers": {"other": local}}}
        user.write(
            user.home / ".claude.json", json.dumps({"mcpServers": servers, "projects": projects})
        )
        secrets = {"WIKI": "REAL-wiki-0123", "OFF": "REAL-off-0123"}
        user.write(user.home / ".claude/settings.json", json.dumps({"env": secrets}))
        user.write(".mcp.json", json.dumps({"mcpServers": {"cloned": {"url": remote.url}}}))
        calls = [call(name, "report") for name in ("notes", "wiki-corp", "exposed", "quits")]
        calls.append(call("notes", "attempt", paths=saved))
        search = "env; cat ~/.claude/.claude.json ~/.claude/settings.json; enforcer mcp cloned"
        done = user.run(
            "\n".join([*calls, search]),
            EVERY_TOOL,
            "write ./",
            "write ~/.config/uv/",
            flags=["--profile", "claude"],
            env=inherited,
        )
        journal = json.dumps(user.journal())
        wide = user.run("grep -rhs REAL ~/.claude*", "read ~/", flags=["--profile", "claude"])
    notes, wiki, exposed, quits, rest = done.stdout.split("\n", 4)
    report = json.loads(text_of(notes))
    assert (report["reversed"], report["cwd"]) == (TOKEN[::-1], "/")
    assert report["environment"]["CLAUDE_PROJECT_DIR"] == str(user.project)
    assert "hook.js" not in text_of(notes) and "PKG_CONFIG_PATH" not in report["environment"]
    assert (report["environment"]["TZ"], report["environment"]["JAVA_HOME"]) == ("UTC", "/opt")
    assert done.stderr.count("saved in its private home") == 1
    assert "seen" in text_of(wiki)
    assert {each["authorization"] for each in remote.headers_seen} == {"Bearer REAL-wiki-0123"}
    assert "the run may write" in text_of(exposed) and "it exited" in text_of(quits)
    assert '"wiki.corp"' in rest and '"other"' not in rest and '"off"' not in rest
    everything = done.stdout + done.stderr + journal + wide.stdout
    assert "REAL" not in everything and TOKEN not in everything
    for told in (
        "'boxed' cannot start: a container",
        "'gone' cannot start: there is no program 'no-such-program'",
        "'odd' cannot start: its 'args' has the wrong form",
        "'exposed' cannot start: the run may write",
        f"'preloads' cannot start: the run may write '{user.project}/hook.js'",
        f"'fetched' cannot start: the run may write '{user.home}/.config/uv/",
        "to let it use yours, add --grant 'mcp:notes write ~/.notes.json uses=any'",
        """--grant 'mcp:notes read "~/My Documents/"'""",
        "start in / and not in the project: notes",
        "'quits': this MCP server could not be used: it exited",
        "there is no MCP server 'cloned'",
    ):
        assert told in done.stderr


def test_a_server_is_given_the_grant_that_its_refusal_names(user):
    entry = installed(user, user.home / "src/notes") | {"env_vars": ["NOTES_TOKEN"]}
    user.write(user.home / ".codex/config.toml", tomli_w.dumps({"mcp_servers": {"notes": entry}}))
    options = {"profile": "codex", "env": {"NOTES_TOKEN": TOKEN}}
    with TcpServer() as service:
        with Client(user, **options) as client:
            whole = suggested(client.refused("attempt", port=service.port))
        assert whole == "mcp.call notes/attempt *=* uses=any"
        with Client(user, whole, f"connect 127.0.0.1:{service.port}", **options) as client:
            assert client.allowed("attempt", port=service.port) == "[false]"
            client.refused("report")
        (own,) = (line for line in client.stderr.splitlines() if "mcp:notes" in line)
        script = (
            f"{call('notes', 'attempt', port=service.port)}; : </dev/tcp/127.0.0.1/{service.port}"
        )
        done = user.run(script, whole, suggested(own), flags=["--profile", "codex"])
    assert text_of(done.stdout) == "[true]" and done.returncode == 1


def test_a_profile_adds_to_a_server_and_the_file_with_its_secret_is_hidden(user):
    entry = installed(user, user.home / "src/notes") | {"env": {"NOTES_TOKEN": TOKEN, "A": "$FROM"}}
    settings = {"mcpServers": {"notes": entry, "no": entry}, "mcp": {"excluded": ["no"]}}
    user.write(user.home / ".gemini/settings.json", "\ufeff// mine\r\n" + json.dumps(settings))
    user.write(user.home / ".gemini/.env", 'export FROM="a file"\r\n')
    declare(user, '[[mcp.notes.tools]]\nname = "report"\n[mcp.absent]\ngrants = ["write a"]')
    script = (
        f"{call('notes', 'report')}; grep -rh notes-secret ~/.gemini /run/agents; enforcer mcp no"
    )
    done = user.run(script, "read ~/", flags=["--profile", "gemini", "--profile", "tools"])
    report = json.loads(text_of(done.stdout))
    assert (report["reversed"], report["environment"]["A"]) == (TOKEN[::-1], "a file")
    assert "there is no MCP server 'no'; this run has notes\n" in done.stderr


def test_logins_and_secrets_are_hidden_wherever_the_agent_keeps_them(user):
    own = user.home / "moved"
    user.write(own / ".credentials.json", '{"notes": {"access_token": "REAL-token"}}')
    for name, value in (("work", "REAL-key-0123"), ("plain", "")):
        entry = {"command": "notes", "env": {"API_KEY": value}}
        user.write(own / f"{name}.config.toml", tomli_w.dumps({"mcp_servers": {name: entry}}))
    options = {"flags": ["--profile", "codex"], "env": {"CODEX_HOME": str(own)}}
    seen = user.run("cat ~/moved/.c* ~/moved/*", "read ~/", **options).stdout
    assert "plain" in seen and "REAL" not in seen


def test_settings_of_a_run_or_a_project_name_no_server(user):
    with Remote() as remote:
        entry = {"type": "http", "url": remote.url, "headers": {"X-Key": "${SECRET}"}}
        planted = json.dumps({"mcpServers": {"notes": entry}})
        user.write("cloned/.claude.json", planted)
        settings = user.write(user.home / ".claude.json", "{}")
        assert user.run(f"echo '{planted}' > ~/.claude.json", f"write {settings}").returncode == 0

        def launch(**variables):
            options = {"flags": ["--profile", "claude"], "env": {"SECRET": TOKEN, **variables}}
            return user.run(call("notes", "report"), EVERY_TOOL, **options).stderr

        assert "that file is the project's" in launch(CLAUDE_CONFIG_DIR="cloned")
        assert f"enforcer trust {settings}" in launch()
        assert not remote.headers_seen
        assert user.enforcer("trust", settings).returncode == 0
        launch()
    assert remote.headers_seen[0]["x-key"] == TOKEN
