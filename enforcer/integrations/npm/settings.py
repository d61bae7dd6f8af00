"""Reads the registries out of each client's settings. What cannot be parsed names none."""

import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any, NamedTuple

SCOPE = r"@[\w.~-]+"


class Registries(NamedTuple):
    main: str | None = None
    scopes: Mapping[str, str] = {}  # by scope, with its `@`

    def over(self, weaker: "Registries") -> "Registries":
        return Registries(self.main or weaker.main, {**weaker.scopes, **self.scopes})


def in_npmrc(text: str) -> Registries:
    line = rf"""^[ \t]*"?(?:({SCOPE}):)?registry"?[ \t]*=[ \t]*["']?([^\s"';#]+)"""
    return _from_pairs(dict(re.findall(line, text, re.M)))


def in_yarnrc(text: str) -> Registries:
    """Yarn 1's file."""
    line = rf"""^"?(?:({SCOPE}):)?registry"?:?[ \t]+"?([^\s"]+)"""
    return _from_pairs(dict(re.findall(line, text, re.M)))


def in_yarnrc_yml(text: str) -> Registries:
    document = yaml_table(text) or {}
    tables = {f"@{name}": each for name, each in table(document.get("npmScopes")).items()}
    tables[""] = document
    return _from_pairs({key: table(each).get("npmRegistryServer") for key, each in tables.items()})


def in_pnpm_yaml(text: str) -> Registries:
    """`registries` maps either scopes to URLs, or URLs to their scopes."""
    document = yaml_table(text) or {}
    pairs = {"": document.get("registry")}
    for key, value in table(document.get("registries")).items():
        scopes, url = (value.get("scopes"), key) if isinstance(value, dict) else ([key], value)
        for scope in map(str, scopes if isinstance(scopes, list) else ()):
            pairs["" if scope in ("@", "default") else scope] = url
    return _from_pairs(pairs)


def in_bunfig(text: str) -> Registries:
    try:
        install = table(tomllib.loads(text).get("install"))
    except (tomllib.TOMLDecodeError, RecursionError):
        return Registries()
    pairs = {f"@{name.lstrip('@')}": each for name, each in table(install.get("scopes")).items()}
    pairs[""] = install.get("registry")
    return _from_pairs({key: table(each).get("url", each) for key, each in pairs.items()})


def yaml_table(text: str) -> dict[str, Any] | None:
    """None if the text is not one."""
    if not text.strip():
        return {}
    import yaml  # most users have no such file

    try:
        document = yaml.load(text, yaml.BaseLoader)  # every value stays text, as it does in Yarn
    except (yaml.YAMLError, ValueError, RecursionError):
        return None
    return table(document) if document is None or isinstance(document, dict) else None


def as_yaml(document: Mapping[str, Any]) -> str:
    """A line for each key, with its value in JSON, which is YAML too."""
    return "".join(
        f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in document.items()
    )


def table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def pnpm_directory(environment: Mapping[str, str]) -> str:
    base = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME')}/.config"
    return environment.get("PNPM_CONFIG_HOME") or f"{base}/pnpm"


def variable(environment: Mapping[str, str], name: str) -> str | None:
    """These clients take a variable's name in either case."""
    return next(
        (value for key, value in environment.items() if key.lower() == name and value), None
    )


def _from_pairs(pairs: Mapping[str, object]) -> Registries:
    urls = {key: url for key, url in pairs.items() if url and isinstance(url, str)}
    return Registries(urls.get(""), {key: urls[key] for key in urls if re.fullmatch(SCOPE, key)})
