"""Finds the code that a program loads, for programs that have more authority than a run."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES

from enforcer.config.files import peek, resolve_links
from enforcer.kernel.statx import lstatx
from enforcer.user.lib.planning.provenance import (
    Untrusted,
    in_removed_repository,
    planted_below,
    planted_file,
)
from enforcer.user.lib.writelog import lookup

VENV_HOME = re.compile(r"^home *= *(/[^\r\n]*)", re.MULTILINE)
_JAVASCRIPT = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
_NOT_WALKED = (".git", "node_modules", "site-packages")
# Where pyenv, asdf, mise and Volta keep what their shims start.
_VERSION_MANAGER_DIRECTORIES = ("versions", "installs", "plugins", "libexec", "tools/image")
NODE_HOMES = (".node_modules", ".node_libraries")  # where Node looks last
_INIT_ENDINGS = (".py", ".pyc", *EXTENSION_SUFFIXES)
MODULE_ENDINGS = (
    *(".py", ".pyc", ".pth", ".so", *_JAVASCRIPT, ".node", ".wasm", "/package.json"),
    *(".rb", ".pl", ".pm", ".php", ".lua", ".sh", ".jar", ".class"),
)


@dataclass
class ProgramCode:
    """The files and directories that a program may load. Methods raise OSError."""

    files: set[str] = field(default_factory=set)
    installs: set[str] = field(default_factory=set)  # directories in which every file is code
    # Installs that are searched only if a run could write there by name. A file that a run wrote
    # through a hard link is one of another client's packages, and these can be very large.
    unlinked: set[str] = field(default_factory=set)
    searched: set[str] = field(default_factory=set)  # directories on PATH
    # Paths at which only modules count -> whether all below count too, or only packages.
    beside: dict[str, bool] = field(default_factory=dict)

    def add_program(self, path: str, search_path: str) -> None:
        """Adds the program and its interpreter, with the install or venv of each."""
        if path in self.files:
            return
        self.add_file(path)
        real = resolve_links(path).real
        for directory in {os.path.dirname(path), os.path.dirname(real)}:
            prefix, name = os.path.split(directory)
            if name == "bin":
                self.installs.add(os.path.join(prefix, "lib"))
            if name == "shims" or os.path.basename(real) == "volta-shim":
                self.installs.update(
                    os.path.join(prefix, part) for part in _VERSION_MANAGER_DIRECTORIES
                )
            for venv in (directory, prefix):
                if lstatx(settings := f"{venv}/pyvenv.cfg"):
                    self.installs.add(venv)
                    if base := VENV_HOME.search(peek(settings)):
                        self.add_program(f"{base[1]}/python3", search_path)
        word = interpreter_of(real)
        if word and (found := shutil.which(word, path=search_path)):
            self.add_program(found, search_path)

    def add_file(self, path: str) -> None:
        self.files.add(path)
        packages, found, _ = resolve_links(path).real.partition("/node_modules/")
        if found:
            self.installs.add(f"{packages}/node_modules")

    def first_untrusted(self) -> Untrusted | None:
        """The first of these files that a run may have written."""
        return next(filter(None, self._check_all()), None)

    def _check_all(self) -> Iterator[Untrusted | None]:
        for directory in sorted(self.installs):
            if directory not in self.unlinked or lookup.current().reaches_by_name(directory):
                yield planted_below(directory)
        for file in sorted(self.files):
            yield planted_file(resolve_links(file), installs=True)
        for directory in sorted(self.searched):
            yield planted_program(directory)
        for path, deep in self.beside.items():
            yield from _planted_modules(path, deep)


def _planted_modules(top: str, deep: bool) -> Iterator[Untrusted | None]:
    """Checks the modules at or below `top`, following the user's own links."""
    pending, seen = [(top, deep)], set[str]()
    while pending:
        path, deep = pending.pop()
        if not os.path.isdir(path):
            yield planted_file(resolve_links(path), installs=True) if _may_be_loaded(path) else None
        elif (real := resolve_links(path).real) not in seen:
            seen.add(real)
            yield planted_below(path, deep=deep, counts=_may_be_loaded)
            pending += [(each, True) for each in (_links_below if deep else _importable)(real)]


def _links_below(top: str) -> Iterator[str]:
    for directory, below, files in os.walk(top, onerror=_raise):
        paths = (f"{directory}/{name}" for name in (*below, *files))
        yield from (p for p in paths if os.path.islink(p) and (is_module(p) or os.path.isdir(p)))
        below[:] = [name for name in below if name not in _NOT_WALKED]


def _importable(directory: str) -> Iterator[str]:
    """The packages and linked modules in it, which a check of its plain files would miss."""
    for path in (f"{directory}/{name}" for name in os.listdir(directory)):
        if is_package(path) or (is_module(path) and os.path.islink(path)):
            yield path


def _raise(error: OSError) -> None:
    raise error


def is_package(path: str) -> bool:
    """Whether it is a Python package, which would shadow an installed one, or `__pycache__`."""
    files = (f"{path}/__init__{ending}" for ending in _INIT_ENDINGS)
    return path.endswith("/__pycache__") or any(map(os.path.lexists, files))


def is_module(path: str) -> bool:
    return path.endswith(MODULE_ENDINGS)


def is_javascript(script: str) -> bool:
    return script.endswith(_JAVASCRIPT) or os.path.basename(interpreter_of(script) or "") == "node"


def _may_be_loaded(path: str) -> bool:
    """A link can stand for a package, and Node takes `util` before `util.js`."""
    if is_module(path) or "/node_modules/" in path:
        return True
    if (status := lstatx(path)) and stat.S_ISLNK(status.mode):
        return True
    return any(lstatx(path + ending) for ending in (".js", ".json"))


def planted_program(directory: str) -> Untrusted | None:
    """A program that a run left in this directory, or behind a link there. Raises OSError."""
    if untrusted := planted_below(directory, deep=False) or in_removed_repository(
        resolve_links(directory).real
    ):
        return untrusted
    status = lstatx(resolve_links(directory).real)
    if status is None or status.uid != os.getuid():
        return None  # The system's own links are many, and lead where only root can write.
    targets = (resolve_links(link) for link in links_in(directory))
    return next(filter(None, (planted_file(resolved, installs=True) for resolved in targets)), None)


def interpreter_of(program: str) -> str | None:
    """As the `#!` line has it: a path, or a name for `env` to look up."""
    line = peek(program, 256).partition("\n")[0]
    words = line[2:].split() if line.startswith("#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    return words[0] if words else None


def links_in(directory: str) -> list[str]:
    try:
        with os.scandir(directory) as entries:
            return sorted(entry.path for entry in entries if entry.is_symlink())
    except (FileNotFoundError, NotADirectoryError):
        return []
