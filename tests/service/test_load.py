"""The trials of bench/load.py at a tiny size. Each asserts its own promises."""

import pytest

from bench import load


@pytest.mark.parametrize(
    ("trial", "size", "claim"),
    [
        (load.at_once, 4, "4 runs at once"),
        (load.in_a_row, 3, "no descriptor, mount or process leaked"),
        (load.kills, len(load.VICTIMS), "effects have a record"),
        (load.flood, 1000, "the one different refusal has its own"),
    ],
)
@pytest.mark.sampled
def test_under_load(subject, trial, size, claim):
    assert claim in trial(subject, size)
