"""Installed away from the checkout, from a wheel or a git URL, enforcer is whole."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.files.support import GIT
from tests.support.isolation import CHECKOUT
from tests.support.people import Daemon, User

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
DATA = ("profiles", "systemd")


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def files_in(directory):
    found = (path for path in directory.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(directory) for path in found if path.is_file()}


@pytest.fixture
def source(workspace):
    """A repository of what the build reads, as it is now and not as it was last committed."""
    copy = workspace / "source"
    shutil.copytree(
        CHECKOUT / "enforcer", copy / "enforcer", ignore=shutil.ignore_patterns("*.pyc")
    )
    for path in CHECKOUT.iterdir():
        # In a worktree `.git` is a file, and a copy of it would lead git to the real branch.
        if path.name != ".git" and path.is_file():
            shutil.copy(path, copy)
    for name in ("docs", *DATA):
        shutil.copytree(CHECKOUT / name, copy / name)
    call("sh", "-c", "git init -q && git add . && git commit -qm all", cwd=copy, env=GIT)
    return copy


def install(workspace, *requirement):
    venv = workspace / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    [packages] = venv.glob("lib/*/site-packages")
    # With no network, the dependencies are ours. Our own .pth files are not read through this.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    call(venv / "bin/python", *PIP[1:], "install", *OFFLINE, "--ignore-installed", *requirement)
    return venv, packages


@pytest.mark.needs_root
@pytest.mark.parametrize("form", ["wheel", "git"])
@pytest.mark.sampled
def test_an_installed_copy_runs_a_command(workspace, source, form):
    if form == "wheel":
        # By way of the source distribution, so that it is shown to be complete too.
        call(sys.executable, "-m", "hatchling", "build", "-t", "sdist", cwd=source)
        call(*PIP, "wheel", *OFFLINE, *(source / "dist").iterdir(), cwd=workspace)
        [requirement] = workspace.glob("*.whl")
    else:
        requirement = f"git+{source.as_uri()}"
    venv, packages = install(workspace, requirement)
    assert files_in(packages / "enforcer") >= files_in(source / "enforcer") - {Path(".checkout")}
    for name in DATA:
        assert files_in(packages / "enforcer" / name) == files_in(source / name)
    # Another package could put all this beside ours.
    shutil.copytree(source / "profiles", packages / "profiles")
    shutil.copy(source / "pyproject.toml", packages)
    (packages / "profiles/default.toml").write_text('grants = ["write ./"]')
    shutil.rmtree(source)

    root = User(0, workspace / "root", Daemon(workspace / "daemon"))
    root.environment["PATH"] = f"{venv}/bin:/usr/bin:/bin"
    script = """
        set -e; python -c 'import enforcer; print(enforcer.__file__)'
        enforcer profile list | grep -ow default | head -1
        enforcer run --grant 'write f' -- sh -c 'enforcer lease list >&2 && echo 1 >f; ! echo 2 >f'
        enforcer journal verify last >&2
    """
    result = root.bare(script)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == [f"{packages}/enforcer/__init__.py", "default"]
    assert (root.project / "f").read_text() == "1\n"

    shutil.rmtree(packages / "enforcer/profiles")
    assert "there is no profile 'default'" in root.bare("enforcer profile show default").stderr


@pytest.mark.slow
def test_an_editable_install_reads_the_checkouts_data(workspace, source):
    venv, packages = install(workspace, "--editable", source)
    script = f"from enforcer import shipped; print(*map(shipped.directory, {DATA}))"
    found = call(venv / "bin/python", "-I", "-c", script).split()
    assert found == [str(source / name) for name in DATA]
    assert not (packages / "enforcer").exists()
