"""requirements.txt pins all that the service loads, and the tests run on those versions."""

import re
import tomllib
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.isolation import CHECKOUT

TEXT = (CHECKOUT / "requirements.txt").read_text()
ENTRIES = re.findall(r"^[^#\s].*", TEXT.replace("\\\n", ""), re.MULTILINE)


def applying(lines):
    parsed = map(Requirement, lines)
    return [each for each in parsed if not each.marker or each.marker.evaluate({"extra": ""})]


def pinned():
    pins = applying(entry.partition("--hash")[0] for entry in ENTRIES)
    return {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in pins}


def test_each_entry_is_an_exact_version_with_hashes_and_names_no_index():
    assert ENTRIES
    for entry in ENTRIES:
        assert re.fullmatch(r"[\w.-]+==[\w.]+( ;[^-]+)?( +--hash=sha256:[0-9a-f]{64})+", entry)
    assert "://" not in TEXT


def test_the_pins_are_the_runtime_dependencies_and_theirs():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    pins, needed, pending = pinned(), set(), applying(project["dependencies"])
    while pending:
        wanted = pending.pop()
        name = canonicalize_name(wanted.name)
        assert name in pins and pins[name] in wanted.specifier, f"{wanted}: run `make pins`"
        if name not in needed:
            needed.add(name)
            pending += applying(metadata.requires(name) or [])
    assert needed == pins.keys()


def test_the_pinned_versions_are_the_ones_under_test():
    assert {name: metadata.version(name) for name in pinned()} == pinned()
