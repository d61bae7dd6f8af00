"""Guesses which further files direnv and mise load when the user enters a directory.

Neither asks again when one of those changes. A dotenv file counts as code, since it can set
PROMPT_COMMAND or PATH.
"""

import contextlib
import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from typing import NamedTuple

from enforcer.user.lib.guard import git_commands

MAX_BYTES = 256 * 1024
_MAX_FILES = 200

_ENVRC = re.compile(r"(.*)/\.envrc(\.(local|private|override))?", re.DOTALL)
_MISE = re.compile(
    r"""(.*?)(/\.config)?/(\.?(mise|rtx)(\.[^/]+)?|\.?mise/(config(\.[^/]+)?|conf\.d/[^/]+))\.toml""",
    re.DOTALL,
)
# Each is held only for a user who has the tool.
_SIGNS = {"direnv": ".envrc.local", "mise": "mise.toml"}

_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_LOADING = re.compile(
    r"(?m)(?:^|[;&|(){!]|\b(?:if|elif|then|else|while|until|do)\b)[ \t]*"
    r"(dotenv|source_env|source_up|source|\.|use[ _]+\w+)(?:_if_exists)?(?![^\s;&|)])([^\n;&|)]*)"
)
_HOME = re.compile(r"\$HOME\b|\$\{HOME\}|\{\{\s*env\.HOME\s*\}\}")
_HERE = re.compile(r"\$PWD\b|\$\{PWD\}|\$\(pwd\)|\{\{\s*(config_root|cwd)\s*\}\}")
_UNKNOWN = re.compile(r"\$\{[^}]{0,200}\}|\$\([^)]{0,200}\)|\$\w+|\{\{.{0,200}?\}\}|\?")
_UNKNOWN_START = re.compile(r"""(?<![^\s"'])\*(?=["']?/)""")
_EXECUTED = re.compile(r"""exec\(\s*command\s*=\s*(["'`])(.{1,1000}?)\1""")
_USED = {
    "flake": ("flake.nix", "flake.lock"),
    "nix": ("shell.nix", "default.nix"),
    "devenv": ("devenv.nix", "devenv.local.nix", "devenv.yaml", "devenv.lock"),
    "devbox": ("devbox.json", "devbox.lock"),
    "guix": ("guix.scm", "manifest.scm"),
    "flox": (".flox/env/manifest.toml", ".flox/env/manifest.lock"),
}


class Loader(NamedTuple):
    tool: str
    directory: str  # where its relative paths start
    sign: str  # a name that is held if the user has the tool


class Loaded(NamedTuple):
    path: str  # `*` stands for any text
    is_sourced: bool = False  # a shell runs it, so it may load more
    default: str = ""  # the file that is meant if the path is a directory
    is_above: bool = False  # it is looked for in each directory above


def loader_of(path: str) -> Loader | None:
    for tool, pattern in (("direnv", _ENVRC), ("mise", _MISE)):
        if (".envrc" in path or path.endswith(".toml")) and (found := pattern.fullmatch(path)):
            return Loader(tool, found[1], _SIGNS[tool])
    return None


def in_settings(tool: str, content: bytes) -> list[Loaded]:
    return in_script(content) if tool == "direnv" else [*_in_mise(_text(content))][:_MAX_FILES]


def in_script(content: bytes) -> list[Loaded]:
    return [*_in_shell(_text(content))][:_MAX_FILES]


def _text(content: bytes) -> str:
    return os.fsdecode(content[:MAX_BYTES]).removeprefix("\ufeff").replace("\0", "")


def _in_shell(script: str) -> Iterator[Loaded]:
    script = _expanded(_COMMENT.sub("", script.replace("\\\n", " ")))
    for command, rest in _LOADING.findall(script):
        words: list[str] = []
        with contextlib.suppress(ValueError):
            words = shlex.split(rest)
        first = words[0] if words else ""
        if command == "dotenv":
            yield Loaded(first or ".env", default=".env")
        elif command == "source_up":
            # An .envrc is held by its name.
            yield from (Loaded(word, is_sourced=True, is_above=True) for word in words[:1])
        elif command.startswith("use"):
            kind = command[3:].strip(" _")
            place = first.partition("#")[0].removeprefix("path:")
            place = place if kind == "flake" and place.startswith((".", "/", "~")) else "."
            yield from (Loaded(f"{place}/{name}") for name in _USED.get(kind, ()))
            yield from (Loaded(word) for word in words if word.endswith((".nix", ".scm")))
        elif first:
            yield Loaded(first, is_sourced=True, default=".envrc")


def _in_mise(text: str) -> Iterator[Loaded]:
    try:
        settings: object = tomllib.loads(text)
    except (ValueError, RecursionError):
        settings = {}
    for keys, value in _strings(settings):
        commands = [command for _, command in _EXECUTED.findall(value)]
        if keys[0] in ("env", "vars") and keys[1:2] in (("_",), ("mise",)):
            if keys[2:3] in (("file",), ("source",)):
                yield Loaded(_expanded(value), is_sourced=keys[2] == "source")
        elif keys in (("env_file",), ("dotenv",), ("settings", "env_file")):
            yield Loaded(_expanded(value))
        elif keys[0] == "hooks":
            commands.append(value)
        for command in commands:
            yield from _in_shell(command)
            yield from map(Loaded, git_commands.in_command(_HERE.sub(".", command)))


def _strings(top: object) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each with the keys that lead to it."""
    pending: list[tuple[tuple[str, ...], object]] = [((), top)]
    while pending:
        keys, value = pending.pop()
        if isinstance(value, dict):
            pending += [((*keys, key), each) for key, each in value.items()]
        elif isinstance(value, list):
            pending += [(keys, each) for each in value]
        elif isinstance(value, str):
            yield keys, value.replace("\0", "")


def _expanded(text: str) -> str:
    """An expansion that starts a path usually gives the directory itself."""
    text = _UNKNOWN.sub("*", _HERE.sub(".", _HOME.sub("~", text)))
    return _UNKNOWN_START.sub(".", text)
