"""Where people keep their Python, and builds that will not do. `make test-pythons` runs these."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.isolation import CHECKOUT

VERSION = sysconfig.get_python_version()
UV = ".local/share/uv"
SCRIPT = "#!{python}\nfrom enforcer.main import main\nraise SystemExit(main())\n"
WORK = """
    set -e
    enforcer lease list | grep -c 'write out'
    mkdir out
    enforcer delegate --grant 'write out/a' -- sh -c 'echo delegated > out/a'
    ! echo refused > b
"""


def copy_python(prefix):
    unused = shutil.ignore_patterns("include", "share", "test", "*.a")
    shutil.copytree(sys.base_prefix, prefix, symlinks=True, ignore=unused)
    return prefix / f"bin/python{VERSION}"


def install(prefix, python):
    """What pip would put there, with no network."""
    packages = prefix / f"lib/python{VERSION}/site-packages"
    leave_out = shutil.ignore_patterns("*.pth", "*.dist-info", "mypy*", "openai", "google")
    shutil.copytree(sysconfig.get_path("purelib"), packages, dirs_exist_ok=True, ignore=leave_out)
    shutil.copytree(
        CHECKOUT / "enforcer", packages / "enforcer", ignore=shutil.ignore_patterns(".checkout")
    )
    for data in ("profiles", "systemd"):
        shutil.copytree(CHECKOUT / data, packages / "enforcer" / data)
    (command := prefix / "bin/enforcer").write_text(SCRIPT.format(python=python))
    command.chmod(0o755)
    return command


def as_conda_does(home):
    prefix = home / "miniforge3/envs/tools"
    return install(prefix, copy_python(prefix)).parent


def as_uv_tool_does(home):
    """The environment reaches its interpreter through a link that names the minor version."""
    real = copy_python(home / UV / f"python/cpython-{VERSION}.0")
    (link := home / UV / f"python/cpython-{VERSION}").symlink_to(real.parents[1])
    venv = home / UV / "tools/enforcer"
    subprocess.run([link / "bin" / real.name, "-m", "venv", "--without-pip", venv], check=True)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/enforcer").symlink_to(install(venv, venv / "bin/python"))
    return home / ".local/bin"


@pytest.mark.skipif(sys.base_prefix == "/usr", reason="the system's Python cannot be copied")
@pytest.mark.parametrize("set_up", [as_conda_does, as_uv_tool_does])
def test_a_python_in_the_home_serves_a_rootless_run(rootless_user, set_up):
    user = rootless_user
    user.environment["PATH"] = f"{set_up(user.home)}:/usr/bin:/bin"
    subprocess.run(["chown", "-Rh", f"{user.uid}:{user.uid}", user.home], check=True)
    result = user.bare(["env", "enforcer", "run", "--grant", "write out/", "--", "sh", "-c", WORK])
    assert (result.returncode, result.stdout) == (0, "1\n"), result.stderr
    assert "Warning" not in result.stderr
    assert (user.project / "out/a").read_text() == "delegated\n"
    assert not (user.project / "b").exists()
    doctor = user.bare("enforcer doctor")
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr


@pytest.mark.parametrize(
    ("build", "fault"),
    [("OLD_BUILD", "was built without os.O_PATH"), ("FREE_THREADED", "is a free-threaded build")],
)
@pytest.mark.parametrize("command", ["run -- touch made", "doctor", "daemon"])
def test_a_build_that_will_not_do_is_refused(rootless_user, build, fault, command):
    python = Path(os.environ[build])
    line = [python, "-Bm", "enforcer", *command.split()]
    result = rootless_user.bare(line, env={"PYTHONPATH": str(CHECKOUT)})
    cause, remedy = result.stderr.splitlines()
    assert cause.startswith(f"enforcer: '{python}' {fault}")
    assert "another Python" in remedy
    assert result.returncode == (125 if command.startswith("run") else 1)
