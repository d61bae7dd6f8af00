"""What `enforcer install` takes for code that another user could change."""

import os
import tempfile
from pathlib import Path

import pytest

from enforcer.privileged.install.ownership import weak_spot

pytestmark = pytest.mark.needs_root


@pytest.fixture
def safe():
    with tempfile.TemporaryDirectory(prefix="enforcer-test-", dir="/run") as name:
        for path in ("venv/lib/deep", "elsewhere", "open"):
            Path(name, path).mkdir(parents=True)
        Path(name, "venv/lib/deep/module.py").touch()
        Path(name, "open").chmod(0o1777)
        yield Path(name)


def test_roots_own_tree_passes_with_its_links_and_missing_parts(safe):
    (safe / "venv/lib64").symlink_to("lib")
    (safe / "venv/lib/up").symlink_to("..")
    (safe / "venv/more").symlink_to("../elsewhere")
    assert weak_spot([str(safe / "venv"), str(safe / "missing.zip")]) is None


@pytest.mark.parametrize("place", ["venv/lib/deep/module.py", "venv/lib", "elsewhere", "."])
def test_one_foreign_or_writable_place_is_enough(safe, place):
    (safe / "venv/more").symlink_to("../elsewhere")
    os.chown(safe / place, 1234, -1)
    assert weak_spot([str(safe / "venv")]) == f"'{safe / place}' belongs to uid 1234"
    os.chown(safe / place, 0, -1)
    (safe / place).chmod(0o775)
    assert weak_spot([str(safe / "venv")]).startswith(f"'{safe / place}' is writable")


def test_a_way_through_an_open_directory_is_weak(safe):
    (safe / "open/link").symlink_to(safe / "venv")
    for place in ("open/link", "open/missing.zip"):
        assert weak_spot([str(safe / place)]).startswith(f"'{safe / 'open'}' is writable")
