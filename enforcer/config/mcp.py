"""`[mcp.NAME]`: a server, and which arguments of its tools are destinations."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.web import split_url
from enforcer.config.operations import SLOT, CredentialSchema, ResultSchema
from enforcer.text import quoted


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{quoted(text)} is not {what}")
        return text

    return AfterValidator(check)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _check_words(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        raise ValueError('expected a list of words, such as ["mcp-server-filesystem", "."]')
    return value


def _check_regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{quoted(text)} is not a regular expression: {error}") from error
    return text


def _check_url(text: str) -> str:
    try:
        split_url(text.partition("?")[0])
    except Malformed as error:
        raise ValueError(str(error)) from error
    return text


ServerName = Annotated[
    str, _matching(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", "a name of letters, digits, '_' and '-'")
]
_Word = Annotated[str, _matching(r"[^\0]*", "free of NUL characters")]
_Variable = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name")]
_Argument = Annotated[str, _matching(r"[A-Za-z_][\w.-]*", "an argument's name")]
_Url = Annotated[str, _matching(r"[!-\"$-~]+", "a URL in plain ASCII"), AfterValidator(_check_url)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Tool(_Table):
    """One way to call a tool. A call matches only if each of its arguments is listed here."""

    name: Annotated[list[str], BeforeValidator(_as_list), Field(min_length=1)]
    destinations: list[_Argument] = []  # the user's fields of the operation mcp.SERVER.TOOL
    effects: list[dict[str, str]] = []  # other operations, with `{argument}` in their fields
    data: list[str] = []
    when: dict[str, Annotated[str, AfterValidator(_check_regex)]] = {}
    results: list[ResultSchema] = []

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        if any("operation" not in effect for effect in self.effects):
            raise ValueError('an effect needs its operation, such as operation = "write"')
        if both := sorted(self.user_arguments.intersection(self.data)):
            raise ValueError(f"{quoted(both[0])} is both a destination and data")
        if self.results and not (self.destinations or self.effects):
            raise ValueError("only a tool with destinations or effects can have results")
        return self

    @property
    def user_arguments(self) -> set[str]:
        """The arguments that only the user can supply."""
        templates = (template for effect in self.effects for template in effect.values())
        return {*self.destinations, *(name for each in templates for name in SLOT.findall(each))}


class Server(_Table):
    """Several profiles may each give a part, so required keys are checked after the merge."""

    # A tuple, so that a later profile's command replaces an earlier one.
    command: Annotated[tuple[_Word, ...], BeforeValidator(_check_words)] = ()
    url: _Url | None = None
    like: Literal["filesystem", "github"] | None = None  # a description in profiles/mcp/
    environment: dict[_Variable, _Word] = {}
    credentials: list[CredentialSchema] = []
    grants: list[str] = []  # the server's own, never the agent's
    tools: list[Tool] = []


def credentials(servers: Mapping[str, Server]) -> list[CredentialSchema]:
    return [scope for server in servers.values() for scope in server.credentials]
