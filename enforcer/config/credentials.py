"""A profile's `[credentials]`: for each name, where its secret comes from."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

LOGIN, NONE = "login", "none"
SOURCE = re.compile(rf"{LOGIN}|{NONE}|(?:env|file):[^\0]+")


def _check_source(text: str) -> str:
    if not SOURCE.fullmatch(text):  # it may be the secret, so it is not quoted
        raise ValueError('write "login", "env:VARIABLE", "file:PATH" or "none", never the value')
    return text


def _check_table(source: object) -> object:
    if isinstance(source, dict):
        raise ValueError('put a host\'s name in quotes, as in "git.example" = "login"')
    return source


CredentialSource = Annotated[str, BeforeValidator(_check_table), AfterValidator(_check_source)]
