"""The kinds of value that several of a profile's tables hold."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

from enforcer.text import quoted


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def check_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text


def _check_variable_pattern(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.*-]+", text):
        raise ValueError(f"{quoted(text)} is not a variable's name, such as 'TZ' or 'LC_*'")
    return text


def _check_variable(text: str) -> str:
    if "*" in _check_variable_pattern(text):
        raise ValueError("a variable that is set cannot have '*' in its name")
    if text in ("HOME", "PWD"):
        raise ValueError(f"{text} comes from the launch and cannot be set")
    return text


Text = Annotated[str, AfterValidator(check_text)]
Variable = Annotated[str, AfterValidator(_check_variable)]
VariablePattern = Annotated[str, AfterValidator(_check_variable_pattern)]
