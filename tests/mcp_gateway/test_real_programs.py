"""The Python SDK's client and server, and the reference filesystem server."""

import json
import os
import shutil
import socket
import sys
import threading

import pytest

from enforcer.config.mcp import Server
from enforcer.config.mcp_operations import with_shipped_tools
from tests.mcp_gateway.support import HERE, Client, declare
from tests.support.people import wait_until

FILESYSTEM = HERE.parent / "npm/node_modules/.bin/mcp-server-filesystem"


@pytest.fixture
def files(user):
    user.environment["PATH"] += ":" + os.path.dirname(shutil.which("node"))
    declare(user, f'[mcp.files]\ncommand = ["{FILESYSTEM}", "."]\nlike = "filesystem"')


def test_the_sdk_client_and_the_filesystem_server(user, files):
    user.write("old.txt", "one\n")
    user.write(".env", "SECRET=hidden")
    edit = {"path": "old.txt", "edits": [{"oldText": "one", "newText": "two"}]}
    current = [
        ["write_file", {"path": "new.txt", "content": "first"}],
        ["write_file", {"path": "new.txt", "content": "second"}],
        ["write_file", {"path": "other.txt", "content": "x"}],
    ]
    older = [
        ["edit_file", edit | {"dryRun": True}],
        ["edit_file", edit],
        ["read_text_file", {"path": "old.txt"}],
        ["read_text_file", {"path": ".env"}],
    ]
    script = user.write("client.py", (HERE / "sdk_client.py").read_text())
    sessions = json.dumps([["files", "auto", current], ["files", "legacy", older]])
    grants = ["write new.txt", "write old.txt"]
    done = user.run([sys.executable, script, sessions], *grants, flags=["--profile", "tools"])
    assert done.returncode == 0, done.stderr
    first, second = map(json.loads, done.stdout.splitlines())
    assert (first["version"], second["version"]) == ("2026-07-28", "2025-11-25")
    assert [failed for failed, _ in first["said"]] == [False, True, True]
    assert "--grant 'write other.txt'" in first["said"][2][1]
    assert second["said"][2] == [False, "two\n"] and "SECRET" not in second["said"][3][1]
    assert (user.project / "new.txt").read_text() == "first"
    assert {path.name for path in user.project.iterdir()} == {
        ".env",
        "client.py",
        "new.txt",
        "old.txt",
    }
    shipped = with_shipped_tools(Server(like="filesystem")).tools
    assert set(first["tools"]) == {name for tool in shipped for name in tool.name}


def test_the_filesystem_server_in_a_granted_tree(user, files):
    user.write("kept.txt", "kept")
    user.mkdir("out")
    with Client(user, "write out/", server="files") as client:
        client.allowed("create_directory", path="out/a/b")
        client.allowed("write_file", path="out/a/b/é *.txt", content="1")
        client.allowed("write_file", path="out/a/b/é *.txt", content="2")
        client.allowed("move_file", source="out/a/b/é *.txt", destination="out/a/c.txt")
        client.allowed("move_file", source="out/a", destination="out/z")
        client.refused("move_file", source="kept.txt", destination="out/kept.txt")
        client.refused("move_file", source="out/z/c.txt", destination="c.txt")
        client.refused("create_directory", path="elsewhere")
    found = {str(path.relative_to(user.project)) for path in user.project.rglob("*")}
    assert found == {"kept.txt", "out", "out/z", "out/z/b", "out/z/c.txt"}
    assert (user.project / "out/z/c.txt").read_text() == "2"


def test_the_sdk_server_over_http(user):
    import uvicorn
    from mcp.server.mcpserver import Context, MCPServer

    notes, sent = MCPServer("notes"), []

    @notes.tool()
    async def send(to: str, context: Context) -> str:
        await context.report_progress(1, 2)
        sent.append(to)
        return "sent"

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(notes.streamable_http_app(), log_level="error"))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        declare(user, f'[mcp.notes]\nurl = "http://127.0.0.1:{listener.getsockname()[1]}/mcp"')
        with Client(user, "mcp.call notes/send to=alice") as client:
            client.refused("send", to="mallory")
            call = {"name": "send", "arguments": {"to": "alice"}, "_meta": {"progressToken": 0}}
            assert client.ask("tools/call", **call)["result"]["content"][0]["text"] == "sent"
        server.should_exit = True
        thread.join()
    assert sent == ["alice"]
    assert client.notifications[0]["params"] == {"progressToken": 0, "progress": 1, "total": 2}


def test_a_move_cannot_fill_or_empty_a_protected_name(user, files):
    user.write("plain/tasks.json", "{}")
    user.write("app/.env", "SECRET=hidden")
    with Client(user, "write ./", server="files") as client:
        client.call("move_file", source="plain", destination=".vscode")
        client.call("move_file", source="app", destination="exposed")
        client.allowed("move_file", source="plain", destination="moved")
        client.allowed("create_directory", path=".config")
    assert {path.name for path in user.project.iterdir()} == {"app", "moved", ".config"}
