"""Loads the common allowlist.toml and a provider's own. The common one explains the format."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from importlib import resources
from typing import Any, NamedTuple

from enforcer.integrations.common.integration import ModelApi

_DATA = tomllib.loads((resources.files(__package__) / "allowlist.toml").read_text("utf-8"))
_WORD = re.compile(r"([\w.]+)(?::(\w+)|!(\w+))?")


class Field(NamedTuple):
    shape: str
    tool: str  # the `model.tool` that this field needs, if any
    is_plain: bool  # text here is only text, whatever the shape


class Shape(NamedTuple):
    fields: Mapping[str, Field]  # by folded key
    types: Mapping[str, str]  # value of `type` -> next shape; if empty, `type` is an ordinary field
    is_open: bool


class Endpoint(NamedTuple):
    shape: str = "request"
    tool: str = ""  # the `model.tool` that any request to it needs


class Allowlist(NamedTuple):
    shapes: Mapping[str, Shape]
    endpoints: Mapping[str, Endpoint]  # by the end of the path
    tools_are_keys: bool

    def endpoint(self, path: str) -> Endpoint:
        found = (each for end, each in self.endpoints.items() if path.endswith(end))
        return next(found, Endpoint())


def fold(key: str) -> str:
    """Some servers ignore case and underscores in a key."""
    return key.replace("_", "").casefold()


def _words(lines: Iterable[str]) -> list[str]:
    return " ".join(lines).split()


def _shape(name: str, *layers: dict[str, Any]) -> Shape:
    options = {key: value for layer in layers for key, value in layer.items()}
    fields, types = {}, {}
    for layer in layers:
        for key, shape, tool in _WORD.findall(" ".join(layer.get("fields", ()))):
            usual = "hosted" if tool else options.get("below", name)
            fields[fold(key)] = Field(shape or usual, tool, is_plain=not shape)
        for kind, shape, _ in _WORD.findall(" ".join(layer.get("types", ()))):
            types[kind] = shape or name
    return Shape(fields, types, options.get("open", False))


def load(api: ModelApi) -> Allowlist:
    common, own = _DATA["common"], tomllib.loads(api.allowlist.read_text("utf-8"))
    endpoints = {end: Endpoint(**table) for end, table in own.pop("endpoints", {}).items()}
    shapes = {
        name: _shape(name, common["everywhere"], common.get(name, {}), own.get(name, {}))
        for name in {*common, *own}
    }
    return Allowlist(shapes, endpoints, api.tools_are_keys)


BETAS = frozenset(_words(_DATA["betas"]["known"]))
HARMLESS_TOOLS = frozenset(_words(_DATA["tools"]["harmless"]))
HARMLESS_PLUGINS = frozenset(_words(_DATA["tools"]["plugins"]))
TOOL_KEYS = frozenset(map(fold, _words(_DATA["tools"]["keys"])))
CHOICES = frozenset(_words(_DATA["tools"]["choices"]))
SYNONYMS: Mapping[str, str] = _DATA["tools"]["synonyms"]
TOOLS_OF_MODELS = {tool: re.compile(pattern) for tool, pattern in _DATA["tools"]["models"].items()}
