"""The codes are a closed, documented list, and nothing depends on a refusal's wording."""

import re
from pathlib import Path
from typing import get_args

import pytest

from enforcer.authority.codes import Code
from enforcer.authority.denials import Denial
from enforcer.protocol.messages import FROM_MONITOR
from enforcer.service.monitor import listings
from tests.authority.support import PROJECT, Desk

MANUAL = Path(__file__).parents[2] / "docs/authority.md"


def test_the_manual_lists_exactly_the_codes_of_the_type():
    section = MANUAL.read_text().partition("## Denial codes")[2]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    assert sorted(re.findall("`(.*?)`", first_cells)) == sorted(get_args(get_args(Code)[0]))


def test_a_code_from_another_version_is_read_but_must_be_text():
    verdict = {"type": "verdict", "id": 1, "denial": ["from-the-future", "why", "how"]}
    assert FROM_MONITOR.validate_python(verdict).denial == Denial("from-the-future", "why", "how")
    with pytest.raises(ValueError, match="valid string"):
        FROM_MONITOR.validate_python({**verdict, "denial": [7, "why", "how"]})


@pytest.mark.parametrize(
    ("effect", "cause", "selection"),
    [
        (("write", f"{PROJECT}/a"), f"writing '{PROJECT}/a'", "write a"),
        (("connect", "a.example:22"), "connecting to 'a.example:22'", "connect a.example:22"),
        (("github.read", "org/x"), "github.read for the repository 'org/x'", "github.read org/x"),
    ],
)
def test_a_refusal_says_why_and_what_to_type(effect, cause, selection):
    desk = Desk()
    assert desk.do(*effect) == "not-granted"
    public = listings.denial(desk.last)
    assert list(public) == ["code", "cause", "remedy", "selection", "field"]
    assert public["cause"] == f"you have not allowed {cause}"
    assert public["remedy"] == f"allow it from outside the sandbox with --grant '{selection}'"
    desk.grant(selection)
    assert desk.do(*effect) == "allowed"
