"""The schema of a profile, with its parsing, merging and error messages."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Iterable
from functools import reduce
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from enforcer.config.agents import Agent, AgentName
from enforcer.config.credentials import CredentialSource
from enforcer.config.limits import Limits
from enforcer.config.mcp import Server, ServerName
from enforcer.config.network import NetworkSection
from enforcer.config.operations import OperationSchema
from enforcer.config.tools import Tool
from enforcer.config.values import Section as Section
from enforcer.config.values import Text, Variable, VariablePattern, check_text
from enforcer.config.workflow import WorkflowSection
from enforcer.errors import EnforcerError
from enforcer.text import printable, quoted

MAX_PROBLEMS_SHOWN = 10
MAX_KEY_PARTS = 32
# tomllib's memory grows with the square of a dotted key's length.
DEEP_KEY = re.compile(
    r"""^[ \t\[]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+)"""
    + f"{{{MAX_KEY_PARTS}}}",
    re.MULTILINE,
)
_CAUSES = {
    "missing": "this key is required",
    "list_type": 'expected a list, such as ["a", "b"]',
    "string_type": "expected text in quotes",
    "dict_type": "expected a table",
    "model_type": "expected a table",
}


def _check_path(text: str) -> str:
    if not check_text(text) or text != text.strip():
        raise ValueError(f"{quoted(text)} is empty, or starts or ends with a space")
    if "**" in text:
        raise ValueError("'**' is not supported here; '*' stands for part of one name")
    if text.startswith("$") or (text.startswith("~") and not text.startswith("~/")):
        raise ValueError(f"only '~/' is expanded; spell out {quoted(text)}, or put './' first")
    if not text.strip("/"):
        raise ValueError("the root directory cannot be named; name a directory below it")
    return text


def _check_hide_pattern(text: str) -> str:
    if any("**" in name and name != "**" for name in text.split("/")):
        raise ValueError("'**' stands for whole directories, as in '**/*.pem'")
    _check_path(text.replace("**", "*"))
    return text


def _check_relative(text: str) -> str:
    names = _check_path(text).removesuffix("/").split("/")
    if text.startswith("~/") or {"", ".", ".."}.intersection(names):
        raise ValueError(f"{quoted(text)} is not a name such as 'Makefile' or 'ci/deploy.sh'")
    return "/".join(names)


def _check_name(text: str) -> str:
    if "/" in _check_relative(text):
        raise ValueError(f"{quoted(text)} is not a single name")
    return _check_relative(text)


def _check_in_home(text: str) -> str:
    names = _check_path(text).removesuffix("/").split("/")
    if names[0] != "~" or len(names) == 1 or "*" in text or {"", ".", ".."}.intersection(names):
        raise ValueError(f"{quoted(text)} is not one directory in the home, such as '~/.cache'")
    return "/".join(names)


PathPattern = Annotated[str, AfterValidator(_check_path)]


class ViewSection(Section):
    readable: list[PathPattern] = []
    programs: list[PathPattern] = []  # like `readable`, each with its interpreter and install
    caches: list[PathPattern] = []
    hide: list[Annotated[str, AfterValidator(_check_hide_pattern)]] = []
    persistent: list[Annotated[str, AfterValidator(_check_in_home)]] = Field(
        default=[], max_length=64
    )
    home_names: list[Annotated[str, AfterValidator(_check_name)]] = []
    protected: list[Annotated[str, AfterValidator(_check_relative)]] = []
    held: list[Annotated[str, AfterValidator(_check_relative)]] = []


class EnvironmentSection(Section):
    passed: list[VariablePattern] = Field(default=[], alias="pass")
    set: dict[Variable, Text] = {}
    unneeded: list[VariablePattern] = []  # the launch does not say that the run lacks these


class Profile(Section):
    description: str = ""
    grants: list[str] = []
    credentials: dict[str, CredentialSource] = {}
    view: ViewSection = ViewSection()
    environment: EnvironmentSection = EnvironmentSection()
    network: NetworkSection = NetworkSection()
    operations: list[OperationSchema] = []
    workflow: WorkflowSection = WorkflowSection()
    limits: Limits = Limits()
    mcp: dict[ServerName, Server] = {}
    agents: dict[AgentName, Agent] = {}
    tools: dict[ServerName, Tool] = {}


_Document = TypeVar("_Document", bound=BaseModel)


def parse(content: bytes, file: str) -> Profile:
    return parse_as(Profile, content, file)


def parse_as(model: type[_Document], content: bytes, file: str) -> _Document:
    """Each line of an error names the file, the key and the cause."""
    try:
        text = content.decode("utf-8-sig")
        if DEEP_KEY.search(text):
            raise EnforcerError(f"{printable(file)}: a key has more than {MAX_KEY_PARTS} parts")
        return model.model_validate(tomllib.loads(text))
    except ValidationError as error:
        problems = [_explain(model, problem) for problem in error.errors()[:MAX_PROBLEMS_SHOWN]]
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        problems = [f"line {line} is not UTF-8; save the file as UTF-8"]
    except ValueError as error:
        problems = [f"not valid TOML: {error}{_stray_character(text, str(error))}"]
    except RecursionError:
        problems = ["its values are nested too deeply"]
    raise EnforcerError("\n".join(printable(f"{file}: {problem}") for problem in problems))


def merge(profiles: Iterable[_Document]) -> _Document:
    """Lists are concatenated, tables merge key by key, and otherwise the later value wins."""
    merged: _Document = reduce(_merge, profiles)
    return merged


def _merge(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, BaseModel) and type(later) is type(earlier):
        given = later.model_fields_set
        return earlier.model_copy(
            update={key: _merge(getattr(earlier, key), getattr(later, key)) for key in given}
        )
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _merge(earlier.get(key), value) for key, value in later.items()}
    if isinstance(earlier, list) and isinstance(later, list):
        return earlier + later
    return later


def _stray_character(text: str, message: str) -> str:
    """Names a look-alike character at the error, such as a curly quote pasted from a web page."""
    place = re.search(r"line (\d+), column (\d+)", message)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if found == "\r":
        return "; save the file with LF or CRLF line ends"
    return "" if found.isascii() else f"; retype the {unicodedata.name(found, ascii(found))} there"


def _explain(model: type[BaseModel], problem: Any) -> str:
    steps = [step for step in problem["loc"] if step != "[key]"]
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    cause = _CAUSES.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        cause = "unknown key" + _hint(model, steps)
    return f"{key.removeprefix('.')}: {cause}"


def _hint(model: type[BaseModel], steps: list[Any]) -> str:
    keys = _keys(model)
    for step in steps[:-1]:
        keys = _keys(keys[step]) if step in keys else keys
    if close := difflib.get_close_matches(steps[-1].lower(), keys, n=1):
        return f"; did you mean {quoted(close[0])}?"
    if len(steps) > 1 and steps[-1] in model.model_fields:
        return "; it belongs at the top of the file, above the first [table]"
    return f"; the keys here are {', '.join(keys)}"


def _keys(annotation: Any) -> dict[str, Any]:
    """The keys of the table that a type describes or holds, each with its own type."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {f.alias or name: f.annotation for name, f in annotation.model_fields.items()}
    return {key: kind for inner in get_args(annotation) for key, kind in _keys(inner).items()}
