import sys
from pathlib import Path

import pytest

import enforcer
from enforcer import shipped
from tests.config.helpers import link, sees, shell


def program(me, path, content="\x7fELF"):
    return me.write(me.home / path, content, 0o755)


def path_of(*directories):
    return {"PATH": ":".join([*map(str, directories), "/usr/bin", "/bin"])}


@pytest.fixture
def python(me):
    """Laid out as uv installs it."""
    interpreter = program(me, ".local/share/uv/python/cpython-3.12.1/bin/python3")
    me.write(interpreter.parents[1] / "lib/python3.12/os.py")
    return interpreter


def test_our_own_command_is_there(me, plan):
    made = plan(env=path_of())
    assert sees(made, Path(enforcer.__file__).resolve())
    assert sees(made, Path(sys.prefix).resolve())
    assert sees(made, Path(shipped.directory("profiles"), "default.toml"))
    assert shell(me, "enforcer --version", env=made.environment).startswith("enforcer ")


@pytest.mark.parametrize(
    ("entry", "needed"),
    [
        (".pyenv/shims", ".pyenv/versions/3.12/bin/python"),
        (".nvm/versions/node/v22/bin", ".nvm/versions/node/v22/lib/node_modules/npm/index.js"),
        ("miniforge/condabin", "miniforge/conda-meta/history"),
        (".local/share/mise/shims", ".local/share/mise/installs/node/bin/node"),
        ("sdk/go/bin", "sdk/go/pkg/tool/compile"),
        (".cargo/bin", ".rustup/toolchains/stable/bin/rustc"),
        (".local/bin", ".local/lib/python3.11/site-packages/black.py"),
    ],
)
def test_a_path_entry_brings_its_install(me, plan, entry, needed):
    directory, needed = me.mkdir(me.home / entry), me.write(me.home / needed)
    # Their descriptions would show some of these by themselves.
    off = [me.write(me.outside / "p.toml", "tools.pip.enabled = false\ntools.mise.enabled = false")]
    assert not sees(plan(profiles=off), needed)
    made = plan(env=path_of(directory), profiles=off)
    assert sees(made, directory)
    assert sees(made, needed)


@pytest.mark.parametrize(
    ("entry", "beside", "secret"),
    [
        ("bin", "lib/x", "diary.txt"),
        (".local/bin", ".local/libexec/x", ".local/share/app/token"),
        (".fly/bin", ".fly/state.yml", ".fly/config.yml"),
        ("work/shop/bin", "work/shop/.git/HEAD work/shop/lib/x", "work/shop/config/master.key"),
        (".cargo/bin", ".cargo/registry/x", ".cargo/credentials.toml"),
        ("rust/.cargo/bin", "rust/.cargo/registry/x", "rust/.cargo/credentials.toml"),
        ("node/bin", "node/lib/x", "node/etc/npmrc"),
    ],
)
def test_but_not_the_secrets_around_it(me, plan, entry, beside, secret):
    for name in (*beside.split(), secret):
        me.write(me.home / name)
    made = plan(env=path_of(me.mkdir(me.home / entry)))
    assert sees(made, me.home / entry)
    assert not sees(made, me.home / secret)


def test_a_linked_tool_brings_its_venv_and_that_its_python(me, plan, python):
    venv = me.home / ".local/share/uv/tools/lint"
    me.write(venv / "pyvenv.cfg", f"home = {python.parent}\n")
    link(me, venv / "bin/python", python)
    link(me, me.home / ".local/bin/lint", program(me, venv / "bin/lint", f"#!{venv}/bin/python\n"))
    made = plan(env=path_of(me.home / ".local/bin"))
    assert sees(made, venv / "pyvenv.cfg")
    assert sees(made, python.parents[1] / "lib")
    assert not sees(made, me.home / ".local/share/uv/credentials")


@pytest.mark.parametrize(
    ("program", "beside"),
    [
        (".local/share/claude/versions/2.1.0", []),
        (".codex/packages/standalone/releases/1/bin/codex", ["../codex-package.json", "helper"]),
    ],
)
def test_an_agents_own_installer_brings_its_program_and_no_login(me, plan, program, beside):
    program = me.write(me.home / program, "", 0o755)
    needed = [me.write((program.parent / name).resolve()) for name in beside]
    private = [me.write(me.home / name) for name in (".codex/auth.json", ".local/share/other")]
    link(me, me.home / ".local/bin/agent", program)
    planned = plan(command="agent", env={"PATH": f"{me.home}/.local/bin:/usr/bin"})
    assert all(sees(planned, path) for path in (program, *needed))
    assert not any(sees(planned, path) for path in private)


def test_the_command_brings_its_packages_and_its_interpreter(me, plan):
    runtime = program(me, "runtimes/node")
    script = program(me, "tools/node_modules/agent/cli.js", f"#!{runtime} --flag\r\n")
    command = link(me, me.outside / "agent", script)
    made = plan(command=command)
    assert made.view.links[str(command)] == str(script)
    assert sees(made, me.home / "tools/node_modules/dependency")
    assert sees(made, runtime)
    assert not sees(made, me.home / "tools/notes.txt")


@pytest.mark.parametrize("copied", [False, True])
def test_the_projects_venv_brings_its_python(me, plan, python, copied):
    me.write(".venv/pyvenv.cfg", f"home = {python.parent}\r\n")
    if copied:
        program(me, me.project / ".venv/bin/python")
    else:
        link(me, ".venv/bin/python", python)
    made = plan()
    assert sees(made, python)
    assert sees(made, python.parents[1] / "lib/python3.12")


@pytest.mark.parametrize("tree", ["project", "granted"])
@pytest.mark.parametrize("way", ["entry", "program", "command", "#!", "env", "venv", "home"])
def test_what_an_agent_can_write_shows_nothing_else(me, plan, tree, way):
    private = program(me, "private/bin/python3")
    me.write(me.home / "private/lib/key")
    me.write(me.home / "private/libexec/x")
    top = me.project if tree == "project" else me.outside
    entry, command = top / "env/bin", top / "run"
    if way == "entry":
        link(me, entry, private.parent)
    elif way in ("program", "venv"):
        link(me, entry / ("tool" if way == "program" else "python"), private)
    elif way == "command":
        link(me, command, private)
    elif way in ("#!", "env"):
        program(me, command, f"#!{'/usr/bin/env ' * (way == 'env')}{private}\n")
    else:
        link(me, entry / "python", "/usr/bin/python3")
        me.write(top / "env/pyvenv.cfg", f"home = {private.parent}\n")
    made = plan(f"write {top}/", command=command, env=path_of(entry))
    assert not [path for path in made.view.visible if "private" in Path(path).parts]
    assert not sees(made, private)
    if way in ("command", "#!", "env"):
        assert "--grant 'read ~/private/bin/python3'" in made.notices[0]
    assert sees(plan(env=path_of(private.parent)), me.home / "private/lib/key")
