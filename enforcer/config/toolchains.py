"""Finds the installs that the user's programs need, without showing what lies around them.

The user's PATH and command are the user's word. A link, a `#!` line or a `pyvenv.cfg` in the
project is not: it can bring in a Python install, which a venv needs, and nothing else.
"""

import glob
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import enforcer
from enforcer.config.files import Route, find, peek
from enforcer.config.places import Places, too_wide, within_any

MAX_LINKED_PROGRAMS = 256  # in one directory
PROGRAM_DIRECTORIES = ("bin", "sbin", "shims", "condabin")
# One of these beside `bin` marks an install. Without one it is often a tool's settings and tokens.
INSTALL_MARKS = (
    *("pyvenv.cfg", "conda-meta", "libexec", "codex-package.json"),
    *("versions", "installs", "pkg/tool", "tools/image"),  # pyenv, asdf and mise, Go, Volta
)
PYTHON_PARTS = ("bin", "lib", "lib64", "include", "ssl", "pyvenv.cfg")
SECRETS = ("credentials", "credentials.toml", "credentials.json", ".env", "etc/npmrc")
SHARED_IN_HOME = (".local", ".local/share", ".local/state", ".config", ".cache")
_VENV_HOME = re.compile(r"^home *= *(/[^\r\n]*)", re.MULTILINE)


class Toolchains:
    def __init__(
        self,
        places: Places,
        environment: Mapping[str, str],
        shown: Iterable[str],
        writable: Sequence[str],
    ) -> None:
        self.paths: set[str] = set()
        self.links: dict[str, str] = {}
        self.secrets: list[str] = []
        self.withheld: list[str] = []  # what the command needs, but only the project asks for
        self._places = places
        self._environment = environment
        self._shown = set(shown)
        self._untrusted = {*writable, *filter(None, [places.project])}
        self._seen: set[str] = set()

    def add_all(self, command: str) -> None:
        for path in own_install():
            if (route := find(path)) and not self._is_shared(route.real):
                self._show(route)
        search_path = self._environment["PATH"].split(":")
        for entry in dict.fromkeys(filter(os.path.isabs, search_path)):
            self._add_path_entry(entry)
        for name in (".venv", "venv"):
            self._add_program(f"{self._places.base}/{name}/bin/python", trusted=False)
        self.withheld.clear()
        if program := self._which(command):
            self._add_program(program, trusted=True)

    def _add_path_entry(self, entry: str) -> None:
        route = find(entry)
        if route is None or not os.path.isdir(route.real) or self._is_shared(route.real):
            return
        if self._is_steered(route) or within_any(route.real, self._untrusted):
            self._add_program(f"{entry}/python", trusted=False)
            return
        self._show(route)
        if not self._add_install(route.real) and not within_any(route.real, self._shown):
            # Such as ~/.local/bin, where pipx, uv and npm leave links to their installs.
            for link in _links_in(route.real)[:MAX_LINKED_PROGRAMS]:
                self._add_program(link, trusted=True)

    def _add_program(self, path: str, *, trusted: bool) -> None:
        route = find(path)
        if route is None or not os.path.isfile(route.real) or not os.access(route.real, os.X_OK):
            return
        trusted = trusted and not self._is_steered(route)
        inside = within_any(route.real, self._untrusted)
        if inside or self._is_shown(route.real):
            self.links.update(route.links)
        elif trusted:
            self._show(route)
            packages, found, _ = route.real.partition("/node_modules/")
            if found:
                self.paths.add(f"{packages}/node_modules")
            self._add_install(os.path.dirname(route.real))
        elif self._add_python(_prefix(route.real)):
            self.links.update(route.links)
        else:
            self.withheld.append(route.real)
            return
        self._add_venv(_prefix(path), trusted=trusted)
        if route.real not in self._seen:
            self._seen.add(route.real)
            if interpreter := self._interpreter(route.real):
                self._add_program(interpreter, trusted=trusted and not inside)

    def _add_install(self, directory: str) -> bool:
        """Show what a directory of programs belongs to. True if that is a whole install."""
        prefix, name = os.path.split(directory)
        if name not in PROGRAM_DIRECTORIES:
            return False
        self._add_venv(prefix, trusted=True)
        if self._is_shown(prefix):
            return True
        if too_wide(prefix, self._places.home):
            return False
        cargo = os.path.lexists(f"{directory}/rustup") or os.path.basename(prefix) == ".cargo"
        if cargo:
            self._show(find(self._environment.get("RUSTUP_HOME") or f"{self._places.home}/.rustup"))
        marked = cargo or any(os.path.exists(f"{prefix}/{mark}") for mark in INSTALL_MARKS)
        # A checkout with `bin` and `lib` is somebody's work, not an install.
        plain = os.path.isdir(f"{prefix}/lib") and not os.path.lexists(f"{prefix}/.git")
        if self._is_shared(prefix) or not (marked or plain):
            self._show_parts(prefix, ["lib"])
            return False
        self.paths.add(prefix)
        secrets = (f"{prefix}/{name}" for name in SECRETS)
        self.secrets += map(os.path.realpath, filter(os.path.isfile, secrets))
        return True

    def _add_venv(self, prefix: str, *, trusted: bool) -> None:
        settings = f"{prefix}/pyvenv.cfg"
        if settings in self._seen or (route := find(settings)) is None:
            return
        self._seen.add(settings)
        if self._is_steered(route) or within_any(route.real, self._untrusted):
            trusted = False
        if not self._is_shared(venv := os.path.dirname(route.real)):
            self._add_python(venv)
        self._add_program(f"{prefix}/bin/python", trusted=trusted)
        if base := _VENV_HOME.search(peek(settings)):
            self._add_program(f"{base[1]}/python3", trusted=trusted)

    def _add_python(self, prefix: str) -> bool:
        if self._is_shown(prefix) or within_any(prefix, self._untrusted):
            return True
        landmarks = ("pyvenv.cfg", "lib/python3*/os.py", "lib/pypy3*/os.py")
        if too_wide(prefix, self._places.home):
            return False
        if not any(glob.glob(landmark, root_dir=prefix) for landmark in landmarks):
            return False
        self._show_parts(prefix, PYTHON_PARTS)
        return True

    def _interpreter(self, program: str) -> str | None:
        line = peek(program, 256).partition("\n")[0]
        words = line[2:].split() if line.startswith("#!") else []
        if words and os.path.basename(words[0]) == "env":
            words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
        return self._which(words[0]) if words else None

    def _which(self, command: str) -> str | None:
        cwd = self._places.cwd
        if "/" in command:
            return os.path.join(cwd, command)
        entries = [os.path.join(cwd, entry) for entry in self._environment["PATH"].split(":")]
        return shutil.which(command, path=":".join(entries))

    def _show(self, route: Route | None) -> None:
        if route and not self._is_shared(route.real):
            self.paths.add(route.real)
            self.links.update(route.links)

    def _show_parts(self, prefix: str, parts: Sequence[str]) -> None:
        for part in parts:
            if (route := find(f"{prefix}/{part}")) and within_any(route.real, [prefix]):
                self._show(route)

    def _is_shown(self, path: str) -> bool:
        return within_any(path, self._shown) or within_any(path, self.paths)

    def _is_steered(self, route: Route) -> bool:
        return any(within_any(link, self._untrusted) for link in route.links)

    def _is_shared(self, directory: str) -> bool:
        home = self._places.home
        return too_wide(directory, home) or directory.removeprefix(f"{home}/") in SHARED_IN_HOME


@cache
def own_install() -> list[str]:
    """What `enforcer lease` needs in order to start inside a run."""
    package = os.path.dirname(enforcer.__file__)
    return [sys.prefix, sys.base_prefix, sys.executable, package, *filter(None, [own_command()])]


@cache
def own_command() -> str | None:
    return shutil.which("enforcer", path=sysconfig.get_path("scripts")) or shutil.which("enforcer")


def _prefix(program: str) -> str:
    return os.path.dirname(os.path.dirname(program))


def _links_in(directory: str) -> list[str]:
    try:
        with os.scandir(directory) as entries:
            return sorted(entry.path for entry in entries if entry.is_symlink())
    except OSError:
        return []
