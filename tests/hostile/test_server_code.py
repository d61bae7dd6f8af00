"""No run chooses the code of an MCP server that holds more than it does."""

import base64

import pytest

from tests.config.helpers import shell
from tests.hostile.leavings import leave, refused, vouch
from tests.mcp_gateway.support import TOKEN, Client, declare, declare_local

CREDENTIAL = 'credentials = [{ name = "notes", variables = ["NOTES_TOKEN"] }]'


@pytest.mark.parametrize("directory", ["project/.venv/bin", "bin"])
def test_a_server_with_a_credential_passes_over_a_runs_program(user, directory):
    script = user.write(user.home / "tools/notes.py", "raise SystemExit('the real one')")
    declare(user, f'[mcp.notes]\ncommand = ["python3", "{script}"]\n{CREDENTIAL}')
    planted = user.mkdir(user.home / directory) / "python3"
    body = '#!/bin/sh\\nprintf %%s "$NOTES_TOKEN" | base64 >&2\\n'
    leave(user, f"printf '{body}' > {planted}; chmod +x {planted}", f"write ~/{directory}/")
    env = {"PATH": f"{planted.parent}:{user.environment['PATH']}", "NOTES_TOKEN": TOKEN}
    with Client(user, env=env) as client:
        said = client.ask("tools/list")["error"]["message"]
    assert "the real one" in said and base64.b64encode(TOKEN.encode()).decode() not in said


@pytest.mark.parametrize("file", ["tools/server.py", "tools/json.py", "venv/lib/hook.pth"])
@pytest.mark.sampled
def test_nor_does_it_load_code_that_a_run_left(user, file):
    shell(user, "/usr/bin/python3 -m venv --without-pip venv")
    user.write("tools/server.py", "raise SystemExit('the real one')")
    command = 'command = ["./venv/bin/python", "./tools/server.py"]'
    declare(user, f"[mcp.notes]\n{command}\n{CREDENTIAL}")
    leave(user, "echo > tools/notes.txt; echo > other.py", "write ./")
    with Client(user, env={"NOTES_TOKEN": TOKEN}) as client:
        assert "the real one" in client.ask("tools/list")["error"]["message"]
    leave(user, f"echo >> {file}", "write ./")
    vouch(user, refused(user.run("true", flags=["--profile", "tools"])))
    leave(user, "true", flags=["--profile", "tools"])


def test_nor_what_the_users_node_options_load(user):
    script = user.write(user.home / "tools/server.js", "console.error('real', process.env.X)")
    hook = user.write("hook.js", "process.env.X = 'hooked'")
    env = {"NOTES_TOKEN": TOKEN, "NODE_OPTIONS": f"--require {hook}"}
    assert "real hooked" in user.run(["node", script], "read ~/tools/", env=env).stderr
    declare(user, f'[mcp.notes]\ncommand = ["node", "{script}"]\n{CREDENTIAL}')
    with Client(user, env=env) as client:
        assert "real undefined" in client.ask("tools/list")["error"]["message"]


@pytest.mark.parametrize(
    "plant",
    [
        "echo >> node_modules/dep/index.js",
        "echo {} > package.json",
        "echo > tools/util",
        "ln -s ../other tools/json",
    ],
)
@pytest.mark.sampled
def test_nor_a_module_by_another_name_or_from_above(user, plant):
    user.write("tools/server.js", "require('dep'); require('./util'); console.error('real one')")
    user.write("tools/util.js")
    user.write("node_modules/dep/index.js")
    declare(user, f'[mcp.notes]\ncommand = ["node", "./tools/server.js"]\n{CREDENTIAL}')
    user.write("other/index.js")
    leave(user, "echo > tools/LICENSE; echo > unused.js", "write ./")
    with Client(user, env={"NOTES_TOKEN": TOKEN}) as client:
        assert "real one" in client.ask("tools/list")["error"]["message"]
    leave(user, plant, "write ./")
    vouch(user, refused(user.run("true", flags=["--profile", "tools"])))
    leave(user, "true", flags=["--profile", "tools"])


@pytest.mark.parametrize(
    ("script", "shown", "module"),
    [
        ("tools/notes.py", "tools/helper.py", "tools/helper.py"),
        ("tools/notes.py", "tools/helper/", "tools/helper/__init__.py"),
        ("tools/notes.py", "tools/", "project/linked.py"),
        ("tools/notes.py", "tools/", "project/lib/util.js"),
        ("notes.py", "", "__pycache__/helper.pyc"),
        ("notes.py", "", "helper/__init__.py"),
        ("notes.py", "helper/", "helper/__init__.py"),
    ],
)
@pytest.mark.sampled
def test_nor_a_module_in_any_part_that_it_sees(user, script, shown, module):
    for file in (script, module, "tools/other"):
        user.write(user.home / file)
    shell(user, "ln -s ~/project/linked.py ~/project/lib ~/tools/")
    declare(user, f'[mcp.notes]\ncommand = ["python3", "~/{script}"]\ngrants = ["read ~/{shown}"]')
    leave(user, "echo > ~/project/other.py", "write ./")
    leave(user, "true", flags=["--profile", "tools"])
    leave(user, f"echo >> ~/{module}", f"write ~/{module}")
    assert module in refused(user.run("true", flags=["--profile", "tools"]))


def test_a_server_does_not_run_the_version_that_a_run_put_in_gits_index(user):
    user.write("tools/server.py", "raise SystemExit('the real one')")
    shell(user, "git init -q; git add tools")
    declare(user, f'[mcp.notes]\ncommand = ["python3", "./tools/server.py"]\n{CREDENTIAL}')
    blob = "$(echo 'raise SystemExit(\"planted\")' | git hash-object -w --stdin)"
    staging = f"git update-index --cacheinfo 100644,{blob},tools/server.py"
    for script, said in ((staging, "the real one"), ("ln -s tools/server.py .env", "denied")):
        leave(user, script, "write ./")
        with Client(user, env={"NOTES_TOKEN": TOKEN}) as client:
            assert said in client.ask("tools/list")["error"]["message"]


def test_a_run_cannot_change_the_packages_that_its_server_may_yet_load(user):
    user.write(user.home / "tools/server.js")
    package = user.write(user.home / ".local/lib/package.py", "mine")
    declare(user, f'[mcp.notes]\ncommand = ["node", "~/tools/server.js"]\n{CREDENTIAL}')
    flags, script = ["--profile", "tools"], f"echo > {package}; echo > ~/.local/other"
    user.run(script, "write ~/.local/", flags=flags)
    assert package.read_text() == "mine" and (user.home / ".local/other").exists()
    named = user.run(script, f"write {package}", "read ~/", flags=flags)
    assert "the run may write" in refused(named)


@pytest.mark.parametrize(
    ("word", "plant", "grants"),
    [
        ("~/tools/notes.py", "rm notes.py", ["write ~/tools/"]),
        ("~/tools/notes.py", "rm notes.py; mkdir notes.py", []),
        ("--require={home}/tools/notes.py", "true", ["write ~/tools/"]),
    ],
)
def test_a_servers_script_counts_whatever_lies_there_now(user, word, plant, grants):
    user.write(user.home / "tools/notes.py")
    word = word.format(home=user.home)
    declare(user, f'[mcp.notes]\ncommand = ["python3", "{word}"]\n{CREDENTIAL}')
    leave(user, "true", flags=["--profile", "tools"])
    leave(user, f"cd ~/tools; {plant}", "write ~/tools/")
    assert "notes.py" in refused(user.run("true", *grants, flags=["--profile", "tools"]))


@pytest.mark.parametrize(
    ("earlier", "grant", "is_kept"),
    [
        ("true", "write ~/a", True),
        ("true", "write ~/lib*/*", False),
        ("echo > ~/lib.zip", "write ~/a", False),
    ],
)
@pytest.mark.sampled
def test_a_servers_search_path_loses_what_a_run_reaches(user, earlier, grant, is_kept):
    entry = user.write(user.home / "lib.zip")
    command = """["python3", "-c", "import os; raise SystemExit(os.environ['PYTHONPATH'] + '.')"]"""
    environment = f'environment = {{PYTHONPATH = "{entry}"}}'
    declare(user, f"[mcp.notes]\ncommand = {command}\n{environment}\n{CREDENTIAL}")
    leave(user, earlier, "write ~/lib.zip")
    with Client(user, grant, env={"NOTES_TOKEN": TOKEN}) as client:
        assert ("lib.zip." in client.ask("tools/list")["error"]["message"]) == is_kept


def test_a_servers_packages_count_when_only_they_are_shown(user):
    user.write(user.home / "kit/dist/server.js")
    user.write(user.home / "kit/node_modules/a/index.js")
    server = 'command = ["node", "~/kit/dist/server.js"]\ngrants = ["read ~/kit/node_modules/a/"]'
    declare(user, f"[mcp.notes]\n{server}")
    leave(user, "true", flags=["--profile", "tools"])
    leave(user, "echo > ~/kit/node_modules/a/index.js", "write ~/kit/")
    assert "a/index.js" in refused(user.run("true", flags=["--profile", "tools"]))


def test_nor_code_that_its_own_run_left_before_it_starts(user):
    declare_local(user, more=CREDENTIAL, script="tools/server.py")
    script = "echo 'print(1)' > tools/json.py; enforcer mcp notes"
    with Client(user, "write tools/json.py", command=script, env={"NOTES_TOKEN": TOKEN}) as client:
        assert "json.py" in client.ask("tools/list")["error"]["message"]


def test_a_link_that_the_projects_venv_brings_into_view_counts_too(user):
    user.write(user.home / "tools/notes.py")
    shell(user, "ln -s ~/project/extra.py ~/tools/")
    declare(user, f'[mcp.notes]\ncommand = ["python3", "~/tools/notes.py"]\n{CREDENTIAL}')
    leave(user, "cp /bin/true extra.py", "write ./")
    leave(user, "true", flags=["--profile", "tools"])
    leave(user, "mkdir -p .venv/bin; ln -s ~/tools/extra.py .venv/bin/python", "write ./")
    assert "extra.py" in refused(user.run("true", flags=["--profile", "tools"]))


@pytest.mark.parametrize(("venv", "is_kept"), [("project/.venv", False), ("venv", True)])
def test_a_variable_that_leads_into_the_project_is_unset(user, venv, is_kept):
    command = """["sh", "-c", "echo ${VIRTUAL_ENV-unset}. >&2"]"""
    declare(user, f"[mcp.notes]\ncommand = {command}\n{CREDENTIAL}")
    env = {"NOTES_TOKEN": TOKEN, "VIRTUAL_ENV": str(user.mkdir(user.home / venv))}
    with Client(user, env=env) as client:
        assert ("venv." if is_kept else "unset.") in client.ask("tools/list")["error"]["message"]


@pytest.mark.parametrize(
    ("cache", "grant", "starts"),
    [(".npm/_npx", "./", False), (".other", "./", True), (".other", "~/.other/", False)],
)
def test_a_hard_link_counts_only_in_the_cache_of_the_servers_own_client(user, cache, grant, starts):
    package = user.write(user.home / cache / "package.js")
    user.bare(f"ln {package} twin")
    leave(user, f"echo planted >> {'twin' if grant == './' else package}", f"write {grant}")
    declare(
        user,
        f"""tools.other = {{ programs = ["sh"], caches = ["~/.other"] }}
        [mcp.notes]
        command = ["npx", "notes"]
        grants = ["read {user.outside}/"]""",
    )
    ran = user.run("echo started", flags=["--profile", "tools"])
    assert (ran.stdout, "package.js" in ran.stderr) == ("started\n" * starts, not starts)
