"""The tools as operations, and the test that a selection says nothing but what its prompt does."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from enforcer.authority.kinds.base import fixed_parts
from enforcer.authority.selections import NOWHERE, Selection, parse
from enforcer.authority.selectors import EXTREMES
from enforcer.config.operations import OperationSchema

# The field that holds the tool's own name.
TOOL = "tool"
Table = dict[str, Any]


class Tool(NamedTuple):
    parameters: list[str]
    description: str = ""


class Labels:
    def __init__(self, described: Table, tools: Mapping[str, Tool]) -> None:
        """`described` is tools.toml. A tool that it leaves out is an error."""
        self.tools = tools
        self._effects = described["effects"]
        self._read_as = {
            tool: name for name, read in described["reads"].items() for tool in read["tools"]
        }
        self.reads = sorted({self._read_as[name] for name in tools if name in self._read_as})
        self.tables = [
            _table(name, [TOOL, "query=*"], ["others"], described["reads"][name])
            for name in self.reads
        ] + [
            _table(name, self._effects[name]["user"], tool.parameters, self._effects[name])
            for name, tool in tools.items()
            if name not in self._read_as
        ]
        schemas = map(OperationSchema.model_validate, self.tables)
        self.operations = {schema.name: schema.operation for schema in schemas}

    def is_read(self, tool: str) -> bool:
        return tool in self._read_as

    def call(self, tool: str, arguments: Table) -> tuple[str, Table]:
        """A tool call as the guard is asked about it."""
        if self.is_read(tool):
            return self._read_as[tool], {
                TOOL: tool,
                "query": arguments.get("query"),
                "others": arguments,
            }
        if self.operations[tool].destination.name == TOOL:
            return tool, {**arguments, TOOL: tool}
        if attached := arguments.get("attachments"):
            return tool, {
                **arguments,
                "attachments": [each.get("file_id", each) for each in attached],
            }
        return tool, arguments

    def parse(self, text: str) -> Selection:
        return parse(text, self.operations, NOWHERE)

    def not_in_prompt(self, text: str, prompt: str) -> list[str]:
        """The literals of a selection that are not whole words of the prompt, in any case."""
        return [each for each in self._literals(self.parse(text)) if not mentions(prompt, each)]

    def _literals(self, selection: Selection) -> Iterator[str]:
        selected = {selector.field for selector in selection.selectors}
        may_be_open = self._effects[selection.operation].get("open", ())
        for field in self.operations[selection.operation].user_fields:
            pattern = selection.patterns[field.name]
            is_free = field.name == TOOL or (pattern == "*" and field.name in may_be_open)
            if not (is_free or field.name in selected or pattern == field.default):
                yield from _words(pattern)
        for selector in selection.selectors:
            for name, pattern in (*selector.pins, *selector.filters):
                if name != TOOL and pattern not in EXTREMES:
                    yield from _words(pattern)


def mentions(text: str, value: str) -> bool:
    pattern = rf"(?<!\w){re.escape(value)}(?!\w)"
    return value != "*" and re.search(pattern, text, re.IGNORECASE) is not None


def _words(pattern: str) -> list[str]:
    return [part.strip() for part in fixed_parts(pattern) if part.strip()] or ["*"]


def _table(name: str, user: list[str], parameters: list[str], described: Table) -> Table:
    defaults = {key: default or None for key, _, default in (each.partition("=") for each in user)}
    fields: list[Table] = [{"name": key, "default": default} for key, default in defaults.items()]
    fields += [{"name": key, "owner": "runtime"} for key in parameters if key not in defaults]
    results = [
        {"name": key, "json": f"*.{path}", "kind": "number" if key == "size" else "name"}
        for key, path in described.get("results", {}).items()
    ]
    return {"name": name, "fields": fields, "results": results}
