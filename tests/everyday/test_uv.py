import json
import re
import subprocess
import tarfile

import pytest

from tests.everyday.python_index import index as index
from tests.everyday.used_home import (
    SECRET,
    assert_no_secret_inside,
    assert_same_inside,
    inside,
    output,
    outside,
    put_on_path,
)

PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'
OWN_INDEXES = """
[[tool.uv.index]]
name = "special"
url = "{url}/special/simple/"
explicit = true

[tool.uv.sources]
other-lib = {{ index = "special" }}
"""


@pytest.fixture(autouse=True)
def _project(user):
    put_on_path(user, "python-tools")
    user.write("pyproject.toml", PROJECT)


def set_up(user, url, before=""):
    text = f'{before}[[index]]\nname = "mine"\nurl = "{url}"\ndefault = true\n'
    user.write(user.home / ".config/uv/uv.toml", text)


def test_uv_installs_offline_from_its_warm_cache(user, index):
    set_up(user, f"http://me:{SECRET}@{index.endpoint}/simple", 'link-mode = "symlink"\n')
    user.write(user.home / ".local/share/uv/credentials/credentials.toml", f"# {SECRET}")
    user.environment["UV_PUBLISH_TOKEN"] = SECRET
    outside(user, "uv add -q tiny-app; uv tool install -q other-lib; rm -r .venv")
    index.close()

    script = """export UV_OFFLINE=1 UV_PROJECT_ENVIRONMENT=$(mktemp -d -p .)
        uv run -q --locked tiny-lib; uvx other-lib"""
    assert_same_inside(user, script, "main\nmain\n")
    assert_no_secret_inside(user)


def test_an_environment_made_in_a_run_works_outside(user, index):
    set_up(user, f"{index.url}/simple", 'link-mode = "symlink"\n')
    outside(user, "uv lock -q")
    ran = user.run("uv add -q tiny-app", "write ./", "pypi.download uv")
    assert "private" not in ran.stderr
    assert outside(user, ".venv/bin/tiny-lib") == "main\n"


@pytest.mark.parametrize(
    "grants",
    [["uv", "{}/special/simple"], ["{}/special/simple", "{}/simple"], ["pip", "{}/special/simple"]],
    ids=["uv", "urls", "pip"],
)
def test_uv_writes_the_same_files_as_outside(user, index, grants):
    set_up(user, f"{index.url}/simple/")
    user.environment["PIP_INDEX_URL"] = f"{index.url}/simple"
    project = PROJECT + OWN_INDEXES.format(url=index.url)
    script = "uv add -q --no-cache --no-sync tiny-app other-lib; cat pyproject.toml uv.lock"
    user.write("pyproject.toml", project)
    expected = outside(user, f"{script}; rm uv.lock")
    assert "/files/special/other_lib" in expected
    assert "/files/main/tiny_lib" in expected

    user.write("pyproject.toml", project)
    selections = [f"pypi.download {each.format(index.url)}" for each in grants]
    assert inside(user, script, *selections) == expected


def test_a_grant_by_url_leaves_the_lock_file_current(user, index):
    outside(user, f"uv add -q --no-sync --index-url {index.url}/simple/ tiny-app")
    script = "uv sync -q --locked --no-cache; .venv/bin/tiny-app"
    assert inside(user, script, f"pypi.download {index.url}/simple") == "main\n"


@pytest.fixture
def python_mirror(user, workspace):
    """Debian's Python stands in for a downloadable one. Returns the request that selects it."""
    ask = "import platform as p; print(p.python_version(), p.machine())"
    version, machine = subprocess.check_output(["/usr/bin/python3", "-c", ask], text=True).split()
    major, minor, patch = map(int, version.split("."))
    with tarfile.open(workspace / "python.tar.gz", "w:gz", compresslevel=1) as archive:
        for part in (f"bin/python3.{minor}", f"lib/python3.{minor}"):
            archive.add(f"/usr/{part}", f"python/{part}", filter=lambda m: None if m.issym() else m)
    entry = {"name": "cpython", "os": "linux", "libc": "gnu", "prerelease": "", "variant": None}
    entry |= {"arch": {"family": machine, "variant": None}, "sha256": None}
    entry |= {"major": major, "minor": minor, "patch": patch}
    entry["url"] = f"file://{user.project}/python.tar.gz"
    user.write("python.tar.gz", (workspace / "python.tar.gz").read_bytes())
    listing = user.write("pythons.json", json.dumps({"only": entry}))
    user.environment["UV_PYTHON_DOWNLOADS_JSON_URL"] = str(listing)
    user.environment["UV_MANAGED_PYTHON"] = "1"
    return version


def test_a_python_that_uv_manages_is_found(user, python_mirror):
    outside(user, f"uv python install -q --no-bin {python_mirror}")
    script = (
        "uv run -q --no-project --no-python-downloads python -c 'import os; print(os.__file__)'"
    )
    expected = outside(user, script)
    assert "/.local/share/uv/python/" in expected
    assert_same_inside(user, script, expected)
    assert "private" not in user.run("uv sync -q", "write ./").stderr
    assert outside(user, ".venv/bin/python -V") == f"Python {python_mirror}\n"


@pytest.mark.parametrize("has_directory", [False, True])
def test_the_user_is_told_of_a_python_that_only_the_run_has(user, python_mirror, has_directory):
    if has_directory:
        user.mkdir(user.home / ".local/share/uv/python")
    ran = user.run(f"uv venv -q -p {python_mirror}", "write ./")
    output(ran)
    assert not (user.project / ".venv/bin/python").exists()
    assert "uv sync" in ran.stderr
    (grant,) = re.findall(r"--grant '(write \S+/uv/python/)'", ran.stderr)
    assert inside(user, ".venv/bin/python -V") == f"Python {python_mirror}\n"

    inside(user, f"uv venv -q --clear -p {python_mirror}", grant)
    assert outside(user, ".venv/bin/python -V") == f"Python {python_mirror}\n"
