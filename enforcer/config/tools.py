"""A profile's `[tools.NAME]`: what a run needs of one tool's set-up. See docs/tools.md."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from enforcer.config.values import Section, Text, Variable, VariablePattern
from enforcer.text import quoted

VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)


def _check_place(text: str) -> str:
    if not (text.startswith(("/", "~/", "../")) or VARIABLE.match(text)) or text != text.strip():
        raise ValueError(f"{quoted(text)} does not start with '/', '~/', '../' or a $VARIABLE")
    return text


def _check_regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{quoted(text)} is not a regular expression: {error}") from None
    return text


def _check_capture(text: str) -> str:
    if re.compile(text).groups != 1:
        raise ValueError(f"{quoted(text)} needs exactly one (group), for the path")
    return text


def _check_assignment(text: str) -> str:
    if re.compile(text).groups != 2:
        raise ValueError(f"{quoted(text)} needs exactly two (groups), for a name and a value")
    return text


def _check_program(text: str) -> str:
    if not text or "/" in text:
        raise ValueError(f"{quoted(text)} is not a program's name, such as 'cargo'")
    return text


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_table(value: Any) -> Any:
    return value if isinstance(value, dict | Section) else {"file": value}


def _as_source(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


Path = Annotated[Text, AfterValidator(_check_place)]
Regex = Annotated[str, AfterValidator(_check_regex)]
Program = Annotated[Text, AfterValidator(_check_program)]


class Source(Section):
    """A path, a program on PATH, or a settings file in which `pattern` finds a path."""

    path: Path | None = None
    program: Program | None = None
    file: Path | None = None
    pattern: Annotated[Regex, AfterValidator(_check_capture)] | None = None
    append: Text = ""  # to what was found


def _check_source(source: Source) -> Source:
    kinds = list(filter(None, (source.path, source.program, source.file)))
    if len(kinds) != 1 or bool(source.file) != bool(source.pattern):
        raise ValueError("expected a path, or a table with `program`, or with `file` and `pattern`")
    return source


# Alternatives, of which the first that has a value counts.
Place = Annotated[
    list[Annotated[Source, BeforeValidator(_as_source), AfterValidator(_check_source)]],
    BeforeValidator(_as_list),
]


class Settings(Section):
    file: Place = []
    files: list[Place] = []  # further ones, in the same format
    keep: list[Regex] = []
    redact: list[Regex] = []


class Reference(Section):
    """Files or links in a project, in whose text `pattern` finds paths into the tool's cache."""

    files: Text
    pattern: Annotated[Regex, AfterValidator(_check_capture)]
    repair: Text  # the command that fetches what is missing


class Exports(Section):
    when: Variable  # is set while the tool is active in the user's shell
    files: list[Text]
    pattern: Annotated[Regex, AfterValidator(_check_assignment)]


class Leak(Section):
    """If `pattern` finds a login in one of `files`, the tool has copied it `into` these."""

    files: list[Place]
    pattern: Regex
    into: list[Place]


class Tool(Section):
    enabled: bool = True
    programs: list[Program] = []
    markers: list[Text] = []
    caches: list[Place] = Field(default=[], max_length=16)
    environments: list[Place] = Field(default=[], max_length=16)
    private: list[Place] = Field(default=[], max_length=16)
    readable: list[Place] = []
    settings: list[Annotated[Settings, BeforeValidator(_as_table)]] = []
    secrets: list[Place] = []
    references: list[Reference] = []
    leaks: list[Leak] = []
    held: list[Text] = []
    exports: list[Exports] = []
    passed: list[VariablePattern] = Field(default=[], alias="pass")
    redact: list[Regex] = []  # from the variables that are passed
    set: dict[Variable, Text] = {}
