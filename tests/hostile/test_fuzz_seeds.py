"""The fuzz harnesses on their seeds, among which is each kind of input that once broke one."""

from importlib import import_module

import pytest

from fuzz import HARNESSES


@pytest.mark.parametrize("name", HARNESSES)
def test_the_invariants_hold(name):
    harness = import_module(f"fuzz.{name}")
    assert harness.SEEDS
    for seed in harness.SEEDS:
        harness.check(seed)
