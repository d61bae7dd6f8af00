"""What the usual commands of MCP servers need, for a server that no profile describes."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from enforcer.config.files import resolve_links
from enforcer.paths import lineage
from enforcer.user.lib.planning.launch_dirs import is_too_wide
from enforcer.user.lib.planning.program_code import is_javascript, is_module, is_package
from enforcer.user.lib.planning.provenance import planted_file

_CONTAINERS = ("docker", "podman", "nerdctl", "docker-compose")
_FILESYSTEM = re.compile(
    r"(?:.*/)?@modelcontextprotocol/server-filesystem(?:[@/].*)?|(?:.*/)?mcp-server-filesystem"
)
_PACKAGE_FILES = ("package.json", "pyproject.toml", "setup.py", "requirements.txt")
_DIRECTORY_OPTIONS = ("--directory", "--project", "--prefix")
_SECRET_FILE = re.compile(
    r"\.env(?:\.local)?|.*(?:credential|token|secret).*\.json|.*\.(?:pem|key)"
)


class Runner(NamedTuple):
    """A program that fetches a package and starts it."""

    selection: str
    offline: Mapping[str, str]  # makes it use what it has, where it would first ask the registry


_NPM = Runner("npm.download npm", {"npm_config_offline": "true"})
_UV = Runner("pypi.download uv", {"UV_OFFLINE": "1"})
_RUNNERS = {
    "npx": _NPM,
    "npm": _NPM,
    "pnpx": _NPM._replace(offline={}),
    "pnpm": _NPM._replace(offline={}),
    "bunx": _NPM._replace(offline={}),
    "uvx": _UV,
    "uv": _UV,
    "pipx": Runner("pypi.download pip", {}),
}


def runner_of(command: Sequence[str]) -> Runner | None:
    return _RUNNERS.get(os.path.basename(command[0]))


def starts_container(command: Sequence[str]) -> bool:
    return os.path.basename(command[0]) in _CONTAINERS


def description_of(command: Sequence[str]) -> Literal["filesystem"] | None:
    return "filesystem" if any(map(_FILESYSTEM.fullmatch, command)) else None


def working_directories(command: Sequence[str], cwd: str) -> list[str]:
    """Those from which a runner is told to take the server, as in `uv --directory DIR run`."""
    if not runner_of(command):
        return []
    pairs = [*pairwise(command), *(word.partition("=")[::2] for word in command)]
    named = (value for option, value in pairs if option in _DIRECTORY_OPTIONS and value)
    return [os.path.normpath(os.path.join(cwd, each)) for each in named]


def code_around(command: Sequence[str], home: str) -> Iterator[str]:
    """What the scripts in a command import, and the source of a venv's program. Raises OSError."""
    venv = re.fullmatch(r"(/.*)/\.?venv/bin/[^/]+", command[0])
    if venv and not is_too_wide(venv[1], home) and _is_package_root(venv[1]):
        yield venv[1]
    for word in command:
        if os.path.isabs(word) and is_module(word) and os.path.isfile(word):
            yield from _imported_by(resolve_links(word).real, home)


def holds_secret_file(directory: str) -> bool:
    names = os.listdir(directory) if os.path.isdir(directory) else []
    return any(map(_SECRET_FILE.fullmatch, names))


def _imported_by(script: str, home: str) -> Iterator[str]:
    packages, found, _ = script.partition("/node_modules/")
    if found:
        yield f"{packages}/node_modules"
        return
    directory = os.path.dirname(script)
    above = [each for each in lineage(directory) if not is_too_wide(each, home)]
    if is_javascript(script):
        yield from filter(os.path.isdir, (f"{each}/node_modules" for each in above))
    if root := next(filter(_is_package_root, above), None):
        yield root
    elif above:
        # It may lie among the user's documents.
        beside = (f"{directory}/{name}" for name in sorted(os.listdir(directory)))
        yield from (path for path in beside if is_module(path) or is_package(path))


def _is_package_root(directory: str) -> bool:
    """A run must not be able to have a directory shown by leaving a file in it."""
    files = filter(os.path.isfile, (f"{directory}/{name}" for name in _PACKAGE_FILES))
    return any(not planted_file(resolve_links(file)) for file in files)
