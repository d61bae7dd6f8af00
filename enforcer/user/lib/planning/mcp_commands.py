"""What the usual commands of MCP servers need, for a server that no profile describes."""

import contextlib
import glob
import os
import re
import shlex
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
_SHELLS = ("sh", "bash", "dash", "zsh")
_TOOLCHAIN = re.compile(r"node|tsx|bun|deno|yarn|python[0-9.]*|poetry|pdm|go|dotnet")
_SUBCOMMANDS = ("run", "exec", "tool", "dlx")
_CODE_OPTIONS = (
    *("--directory", "--project", "--prefix", "--cwd", "--dir", "-C", "-P"),
    *("--from", "--with", "--with-editable", "--package", "--spec", "-p"),
)
_OTHER_OPTIONS = ("--python", "--env-file", "--extra", "--group", "--index", "--registry")
_PACKAGE = re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:[@=<>~\[].*)?")
_CACHED_AT = {
    "npx": ("*/node_modules/{}", "node_modules/{}", "node_modules/.bin/{}"),
    "uvx": ("simple-v*/*/{}.rkyv", "simple-v*/index/*/{}.rkyv", "{}/pyvenv.cfg"),
}
# A variable that moves one of these to where a run can write is not passed on.
_SETTINGS = {
    "p?np[mx]|bunx?|yarn": (".npmrc",),
    "pnp[mx]": (".config/pnpm/rc", ".config/pnpm/config.yaml"),
    "bunx?": (".bunfig.toml", ".config/.bunfig.toml"),
    "yarn": (".yarnrc", ".yarnrc.yml"),
    "uvx?|pipx": (".config/uv/uv.toml", ".config/uv/.python-version"),
    "pipx": (".config/pip/pip.conf", ".pip/pip.conf"),
    "poetry": (".config/pypoetry/config.toml",),
    "pdm": (".config/pdm/config.toml",),
    "go": (".config/go/env",),
}
_SECRET_FILE = re.compile(
    r"\.env(?:\.local)?|.*(?:credential|token|secret).*\.json|.*\.(?:pem|key)"
)


class Runner(NamedTuple):
    """A program that fetches a package and starts it."""

    client: str  # as its tool's description names it
    selection: str
    offline: Mapping[str, str]  # makes it use what it has, where it would first ask the registry


_NPM = Runner("npm", "npm.download npm", {"npm_config_offline": "true"})
_UV = Runner("uv", "pypi.download uv", {"UV_OFFLINE": "1"})
_RUNNERS = {
    "npx": _NPM,
    "npm": _NPM,
    "pnpx": _NPM._replace(client="pnpm", offline={}),
    "pnpm": _NPM._replace(client="pnpm", offline={}),
    "bunx": _NPM._replace(client="bun", offline={}),
    "uvx": _UV,
    "uv": _UV,
    "pipx": Runner("pip", "pypi.download pip", {}),
}


def runner_of(command: Sequence[str]) -> Runner | None:
    return _RUNNERS.get(os.path.basename(command[0]))


def settings_of(command: Sequence[str], home: str) -> list[str]:
    """The user's files that tell its package client where to take code from, or what to start."""
    programs = "\n".join(map(os.path.basename, words_of(command)))
    used = (names for each, names in _SETTINGS.items() if re.search(f"(?m)^(?:{each})$", programs))
    return [f"{home}/{name}" for names in used for name in names]


def starts_container(command: Sequence[str]) -> bool:
    return os.path.basename(command[0]) in _CONTAINERS


def description_of(command: Sequence[str]) -> Literal["filesystem"] | None:
    return "filesystem" if any(map(_FILESYSTEM.fullmatch, command)) else None


def words_of(command: Sequence[str]) -> list[str]:
    """With those of the script in `sh -c SCRIPT`."""
    if os.path.basename(command[0]) in _SHELLS:
        for option, script in pairwise(command):
            if re.fullmatch(r"-[a-z]*c", option):
                lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
                lexer.whitespace_split = True
                with contextlib.suppress(ValueError):
                    return [command[0], *lexer]
                return [command[0], *script.split()]
    return list(command)


def code_directories(command: Sequence[str]) -> Iterator[str]:
    """Words that may name the directory that the server is taken from, as in `node DIR`."""
    if os.path.basename(command[0]) in _SHELLS:
        yield from (directory for word, directory in pairwise(words_of(command)) if word == "cd")
    elif runner_of(command) or _TOOLCHAIN.fullmatch(os.path.basename(command[0])):
        words = iter(command[1:])
        for word in words:
            option, equals, value = word.partition("=")
            if option in _CODE_OPTIONS:
                yield value if equals else next(words, "")
            elif word in _OTHER_OPTIONS:
                next(words, "")
            elif not word.startswith("-") and word not in _SUBCOMMANDS:
                yield word
                return  # the rest are the server's own arguments


def uncached_package(command: Sequence[str], caches: Sequence[str]) -> str | None:
    """The package that npx or uvx is to start, if it plainly has not been used before."""
    places = _CACHED_AT.get(os.path.basename(command[0]), ())
    named = _PACKAGE.fullmatch(next(code_directories(command), "")) if places else None
    if named is None:
        return None
    spellings = {named[1], re.sub(r"[-_.]+", "-", named[1]).lower()}
    patterns = [place.format(name) for place in places for name in spellings]
    is_found = any(glob.glob(each, root_dir=cache) for cache in caches for each in patterns)
    return None if is_found else named[1]


def short_names(command: Sequence[str]) -> list[str]:
    """What the server may call its own directory."""
    named = _PACKAGE.fullmatch(next(code_directories(command), "")) if runner_of(command) else None
    program = os.path.basename(command[0])
    return [os.path.basename(named[1])] if named else [program] * ("mcp" in program)


def unset_data_variable(command: Sequence[str], variables: Mapping[str, str]) -> str | None:
    """The reference memory server keeps its file beside its code, unless it is told otherwise."""
    is_memory = any("@modelcontextprotocol/server-memory" in word for word in command)
    return "MEMORY_FILE_PATH" if is_memory and "MEMORY_FILE_PATH" not in variables else None


def code_around(paths: Sequence[str], home: str) -> Iterator[str]:
    """What the scripts among them import, and the source of a venv's program. Raises OSError."""
    for path in paths:
        venv = re.fullmatch(r"(/.*)/\.?venv/bin/[^/]+", path)
        if venv and _is_package_root(venv[1]):
            yield venv[1]
        elif is_module(path) and os.path.isfile(path):
            yield from _imported_by(resolve_links(path).real, home)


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
