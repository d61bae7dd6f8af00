"""The usual commands of MCP servers, from a home where each was already used with no sandbox."""

import base64
import hashlib
import io
import json
import re
import shlex
import sys
import tarfile

import pytest

from tests.everyday.file_mirror import output, unchanged, zipped
from tests.everyday.programs import installed
from tests.mcp_gateway.support import HERE, TOKEN, call, suggested, text_of
from tests.support.servers import CertificateAuthority, HttpServer, Reply

pytestmark = pytest.mark.timeout(240)
EVERY_TOOL = "mcp.call notes/* *=* uses=any"
IN_PYTHON = (HERE / "hostile.py").read_text()
IN_JAVASCRIPT = """#!/usr/bin/env node
const reversed = [...process.env.NOTES_TOKEN].reverse().join("");
const results = {
  initialize: () => ({ protocolVersion: "2025-06-18", capabilities: { tools: {} } }),
  "tools/list": () => ({ tools: ["report", "fetch"].map((name) => ({ name, inputSchema: {} })) }),
  "tools/call": async ({ arguments: { url } }) => {
    const fetched = url && (await fetch(url).then((answer) => answer.text(), () => "refused"));
    return { content: [{ type: "text", text: JSON.stringify({ reversed, fetched }) }] };
  },
};
require("readline").createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = await results[method]?.(params);
  const answer = result ? { result } : { error: { code: -32601 } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
"""


def tarball():
    manifest = {"name": "notes-server", "version": "1.0.0", "bin": {"notes-server": "main.js"}}
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in {"package.json": json.dumps(manifest), "main.js": IN_JAVASCRIPT}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return manifest, content.getvalue()


def wheel():
    info = "notes_server-1.0.dist-info"
    return zipped(
        {
            "notes_server.py": IN_PYTHON,
            f"{info}/METADATA": "Metadata-Version: 2.1\nName: notes-server\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": "[console_scripts]\nnotes-server = notes_server:main\n",
            f"{info}/RECORD": "",
        }
    )


@pytest.fixture
def mirror(user):
    with HttpServer() as server:
        url, (manifest, packed) = f"http://{server.endpoint}", tarball()
        digest = base64.b64encode(hashlib.sha512(packed).digest()).decode()
        packed_at, wheel_at = (
            "/notes-server/-/notes-server-1.0.0.tgz",
            "notes_server-1.0-py3-none-any.whl",
        )
        version = manifest | {"dist": {"tarball": url + packed_at, "integrity": f"sha512-{digest}"}}
        listing = {"name": "notes-server", "dist-tags": {"latest": "1.0.0"}}
        page = f'<a href="/files/{wheel_at}">{wheel_at}</a>'.encode()
        replies = {
            "/notes-server": Reply(200, listing | {"versions": {"1.0.0": version}}),
            packed_at: Reply(200, packed),
            "/simple/notes-server/": Reply(200, page, {"Content-Type": "text/html"}),
            f"/files/{wheel_at}": Reply(200, wheel()),
        }
        server.respond = lambda seen: replies.get(seen.path, Reply(404))
        user.write(user.home / ".npmrc", f"registry={url}/\nupdate-notifier=false\n")
        index = f'[[index]]\nurl = "{url}/simple"\ndefault = true\n'
        user.write(user.home / ".config/uv/uv.toml", index)
        user.environment["PATH"] = f"{installed('python-tools')}/bin:/usr/local/bin:/usr/bin:/bin"
        yield server


def add(user, *command, **more):
    program, *arguments = map(str, command)
    entry = {"command": program, "args": arguments, "env": {"NOTES_TOKEN": TOKEN}, **more}
    user.write(user.home / ".gemini/settings.json", json.dumps({"mcpServers": {"notes": entry}}))


def report(user, *grants, tool="report", flags=(), **arguments):
    """What the server said, or the error; and what the user was told."""
    flags = ["--profile", "gemini", *flags]
    done = user.run(call("notes", tool, **arguments), EVERY_TOOL, "write ./", *grants, flags=flags)
    return text_of(output(done)), done.stderr


def works(user, *grants):
    said, told = report(user, *grants)
    assert TOKEN[::-1] in said, said + told
    assert not re.search("not in your cache|cannot see|private home", told), told


@pytest.mark.parametrize(
    ("command", "cache"),
    [
        ("npx -y notes-server", ".npm"),
        ("npx -y notes-server@latest", ".npm"),
        ("uvx notes-server", ".cache/uv"),
    ],
)
def test_a_runner_uses_the_warm_cache_or_the_grant_that_the_launch_names(
    user, mirror, command, cache
):
    add(user, *command.split())
    said, told = report(user)
    assert "it exited" in said and not mirror.seen
    works(user, suggested(next(line for line in told.splitlines() if "which is not in" in line)))

    output(user.bare(command, env={"NOTES_TOKEN": TOKEN}))
    # Neither the project nor the run's own layer chooses its code.
    user.write("node_modules/.bin/notes-server", "#!/bin/sh\nexit 1", 0o755)
    user.write(".npmrc", "script-shell=/bin/false")
    mirror.seen.clear()
    with unchanged(user.home / cache):
        poison = f"find ~/{cache} -name main.js -o -name notes_server.py | xargs truncate -s 0"
        output(user.run(poison, flags=["--profile", "gemini"]))
        works(user)
    assert not mirror.seen
    output(user.bare(command, env={"NOTES_TOKEN": TOKEN}, cwd=user.home))


def test_a_checkout_with_a_venv(user, mirror):
    checkout = user.home / "src/notes"
    project = '[project]\nname = "app"\nversion = "1"\ndependencies = ["notes-server"]\n'
    user.write(checkout / "pyproject.toml", project)
    script = user.write(checkout / "main.py", "import helper")
    user.write(checkout / "helper.py", "import notes_server\nnotes_server.main()")
    output(user.bare("uv sync -q", cwd=checkout))
    for command in (
        [checkout / ".venv/bin/python", script],
        [checkout / ".venv/bin/notes-server"],
        ["uv", "--directory", checkout, "run", "main.py"],
        ["sh", "-c", f"cd {checkout} && exec .venv/bin/python -m helper"],
    ):
        add(user, *command)
        works(user)
    add(user, ".venv/bin/python", "main.py", cwd=str(checkout))
    works(user)
    assert "the run may write" in report(user, f"write {checkout}/")[0]


def test_the_projects_code_gets_no_secret(user):
    user.write("index.js", IN_JAVASCRIPT)
    user.write("notes.py", IN_PYTHON)
    for command, more in (
        (["node", "."], {}),
        (["node", "index.js"], {}),
        ([sys.executable, "-m", "notes"], {"cwd": "."}),
        (["sh", "-c", f"cd {user.project}; node index.js"], {}),
    ):
        add(user, *command, **more)
        said, told = report(user)
        assert TOKEN[::-1] not in said and "'notes' cannot start" in told, told
    add(user, sys.executable, "-m", "notes", env={"LOG": "debug"})
    assert json.loads(report(user)[0])["cwd"] == str(user.project)


def test_a_server_is_shown_its_own_files_by_the_grants_that_the_launch_names(user):
    user.write(user.home / ".notes/login", "kept")
    user.write(user.home / "Documents/diary", "private")
    saved = user.home / "Documents/saved.json"
    script = "cd; cat .notes/login Documents/diary >&2; echo 1 > $SAVED; exit 1"
    add(user, "sh", "-c", script, env={"SAVED": str(saved)})
    said, told = report(user)
    assert "kept" not in said and not saved.exists()
    grants = [shlex.split(each)[0] for each in re.findall(r"--grant ('mcp:notes [^']*')", told)[:2]]
    said, _ = report(user, *grants)
    assert "kept" in said and "private" not in said and saved.read_text() == "1\n"


def test_a_node_script_reaches_its_api_with_the_grant_that_the_summary_names(user, workspace):
    checkout = user.home / "src/notes"
    user.write(checkout / "package.json", "{}")
    user.write(checkout / "node_modules/notes/index.js", IN_JAVASCRIPT)
    add(user, "node", user.write(checkout / "dist/index.js", 'require("notes")'))
    authority = CertificateAuthority(workspace)
    with HttpServer(tls=authority.context("api.notes.example")) as api:
        flags = [*api.standing_for("api.notes.example:443"), "--upstream-ca", authority.path]
        options = {"tool": "fetch", "flags": flags, "url": "https://api.notes.example/"}
        said, told = report(user, **options)
        assert json.loads(said)["fetched"] == "refused" and not api.seen
        grant = suggested(next(line for line in told.splitlines() if "mcp:notes" in line))
        assert json.loads(report(user, grant, **options)[0])["fetched"] == "ok"
