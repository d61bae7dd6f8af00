"""Real tools and agents: what the summary suggests lets the job finish, and needless refusals stay
out of it."""

import json
import sys

import pytest

from tests.agents.clients import CLAUDE, CLIENTS, CODEX
from tests.agents.conftest import provider, providers_ca  # noqa: F401
from tests.everyday.programs import installed
from tests.files.test_suggestions import REPOSITORY, flags_in
from tests.network.test_listen_hint import listen

SOURCES = {
    "package.json": json.dumps(
        {"name": "a", "scripts": {"test": "node -e 1"}, "dependencies": {"lib": "file:lib"}}
    ),
    "lib/package.json": json.dumps({"name": "lib", "version": "1.0.0"}),
    "pyproject.toml": '[project]\nname = "a"\nversion = "1"\n',
    "Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": "",
    "test_a.py": "def test_a():\n    pass\n",
    **{f"pkg/{name}.py": "x=1\n" for name in "abcd"},
}
MAKE_VENV = "python3 -m venv --without-pip .venv"
WHEEL = "/usr/share/python-wheels/setuptools-*.whl"


@pytest.fixture
def developer(user):
    programs = (installed("python-tools") / "bin", installed("rust") / "toolchain/bin")
    user.environment["PATH"] += "".join(f":{path}" for path in programs)
    for path, content in SOURCES.items():
        user.write(path, content)
    user.bare(REPOSITORY)
    return user


@pytest.mark.parametrize(
    ("earlier", "job", "check"),
    [
        (":", "npm install --offline", "test -e node_modules/lib -a -e package-lock.json"),
        (":", "cargo check --offline", "test -e Cargo.lock -a -e target/debug"),
        ("cargo check --offline", "cargo build --offline", "test -e target/debug/liba.rlib"),
        (":", "uv lock --offline", "test -s uv.lock"),
        (":", "ruff format --no-cache pkg", "ruff format --no-cache --check pkg"),
        (
            MAKE_VENV,
            f"pip --python .venv/bin/python install --no-index {WHEEL}",
            ".venv/bin/python -c 'import setuptools'",
        ),
        (":", "git merge -q other", "grep -q new f"),
    ],
    ids=["npm", "cargo", "cargo-again", "uv", "ruff", "pip", "git"],
)
def test_one_suggested_grant_lets_the_job_finish(developer, earlier, job, check):
    assert developer.bare(earlier).returncode == 0
    refused = developer.run(job)
    assert developer.bare(check).returncode != 0

    (grant,) = flags_in(refused.stderr)
    again = developer.run(job, grant)

    assert (again.returncode, flags_in(again.stderr)) == (0, []), refused.stderr + again.stderr
    assert developer.bare(check).returncode == 0


@pytest.mark.parametrize("is_used", [False, True], ids=["fresh", "used"])
def test_looking_and_testing_leave_no_refusal_in_the_summary(developer, is_used):
    jobs = f"{sys.executable} -m pytest; mypy pkg; npm test; pip list; git status; git diff"
    if is_used:
        assert developer.bare(f"set -e; {jobs}; touch f; echo y=1 >> pkg/a.py").returncode == 0

    result = developer.run(f"set -e; {jobs}")

    assert (result.returncode, "enforcer: refused" in result.stderr) == (0, False), result.stderr
    assert developer.journal("denied")


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_an_agent_hears_of_misses_and_of_nothing_else(client, developer, provider):  # noqa: F811
    shot = str(developer.home / "Screen Shot.png")
    readers = {
        CLAUDE.name: ("Read", {"file_path": shot}),
        CODEX.name: ("view_image", {"path": shot}),
    }
    provider.script = [
        client.shell("git status"),
        client.shell(f"setsid -w {listen(8400)}"),  # or Codex ends it with the call
        client.shell("test -d ~/lib"),
        readers.get(client.name, client.shell(f"file '{shot}' || cat '{shot}'")),
    ]

    result = client.run(developer, provider, env={client.variable: "REAL-key-0123456789"})

    assert (result.returncode, "enforcer: refused" in result.stderr) == (0, False), result.stderr
    assert "the sandbox" not in provider.told(0)
    assert "--grant 'listen 8400'" in provider.told(1)
    assert "--grant 'read ~/lib'" in provider.told(2)
    assert """--grant 'read "~/Screen Shot.png"'""" in provider.told(3)
