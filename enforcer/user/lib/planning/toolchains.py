"""Finds the installs that the user's programs need, without showing what lies around them.

The user's PATH and command are trusted. A link, a `#!` line or a `pyvenv.cfg` in the
project, or one that a run left, is not: it can bring in a Python install, which a venv needs, and
nothing else.
"""

import glob
import os
import shutil
import stat
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

import enforcer
from enforcer import shipped
from enforcer.config.files import Resolution, peek, resolve_existing, resolve_links
from enforcer.kernel.statx import lstatx
from enforcer.paths import is_within
from enforcer.protocol.view_paths import within_any
from enforcer.text import quoted
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, is_shared, is_too_wide
from enforcer.user.lib.planning.program_code import VENV_HOME, interpreter_of, links_in
from enforcer.user.lib.planning.provenance import planted_file, planted_link
from enforcer.user.lib.writelog import lookup

MAX_LINKED_PROGRAMS = 256  # in one directory
PROGRAM_DIRECTORIES = ("bin", "sbin", "shims", "condabin")
# One of these beside `bin` marks an install. Without one it is often a tool's settings and tokens.
INSTALL_MARKERS = (
    *("pyvenv.cfg", "conda-meta", "libexec", "codex-package.json"),
    *("versions", "installs", "pkg/tool", "tools/image"),  # pyenv, asdf and mise, Go, Volta
)
PYTHON_PARTS = ("bin", "lib", "lib64", "include", "ssl", "pyvenv.cfg")
SECRETS = ("credentials", "credentials.toml", "credentials.json", ".env", "etc/npmrc")


class Toolchains:
    def __init__(
        self,
        dirs: LaunchDirs,
        environment: Mapping[str, str],
        shown: Iterable[str],
        writable: Sequence[str],
    ) -> None:
        self.paths: set[str] = set()
        self.links: dict[str, str] = {}
        self.secrets: list[str] = []
        self.withheld: list[str] = []  # what the command needs, but only the project asks for
        self._dirs = dirs
        self._environment = environment
        self._shown = set(shown)
        self._untrusted = {*writable, *filter(None, [dirs.project])}
        self._exposed = {*self._untrusted, *dirs.other_bases}
        self._seen: set[str] = set()

    def add_all(self, command: str, others: Iterable[str]) -> None:
        for path in own_install():
            if (resolved := resolve_existing(path)) and not self._is_shared(resolved.real):
                self._show(resolved)
        search_path = self._environment["PATH"].split(":")
        for entry in dict.fromkeys(filter(os.path.isabs, search_path)):
            self._add_path_entry(entry)
        for name in (".venv", "venv"):
            self._add_program(f"{self._dirs.base}/{name}/bin/python", trusted=False)
        for other in others:
            self._add_program(other, trusted=True)
        self.withheld.clear()
        if program := self._which(command):
            self._add_program(program, trusted=True)

    def _add_path_entry(self, entry: str) -> None:
        resolved = resolve_existing(entry)
        if resolved is None or not os.path.isdir(resolved.real) or self._is_shared(resolved.real):
            return
        if self._has_untrusted_link(resolved) or within_any(resolved.real, self._untrusted):
            self._add_program(f"{entry}/python", trusted=False)
            return
        self._show(resolved)
        if not self._add_install(resolved.real) and not within_any(resolved.real, self._shown):
            # Such as ~/.local/bin, where pipx, uv and npm leave links to their installs.
            for link in _links_in(resolved.real)[:MAX_LINKED_PROGRAMS]:
                self._add_program(link, trusted=True)

    def _add_program(self, path: str, *, trusted: bool) -> None:
        resolved = resolve_existing(path)
        if (
            resolved is None
            or not os.path.isfile(resolved.real)
            or not os.access(resolved.real, os.X_OK)
        ):
            return
        trusted = trusted and not self._has_untrusted_link(resolved)
        inside = within_any(resolved.real, self._untrusted)
        if inside or self._is_shown(resolved.real):
            self.links.update(resolved.links)
        elif trusted:
            self._show(resolved)
            packages, found, _ = resolved.real.partition("/node_modules/")
            if found:
                self.paths.add(f"{packages}/node_modules")
            self._add_install(os.path.dirname(resolved.real))
        elif not _is_checkout(prefix := _prefix(resolved.real)) and self._add_python(prefix):
            self.links.update(resolved.links)
        else:
            self.withheld.append(resolved.real)
            return
        self._add_venv(_prefix(path), trusted=trusted)
        if resolved.real not in self._seen:
            self._seen.add(resolved.real)
            if interpreter := self._interpreter(resolved.real):
                self._add_program(
                    interpreter, trusted=trusted and self._is_trusted_file(resolved.real)
                )

    def _add_install(self, directory: str) -> bool:
        """Show what a directory of programs belongs to. True if that is a whole install."""
        prefix, name = os.path.split(directory)
        if name not in PROGRAM_DIRECTORIES:
            return False
        self._add_venv(prefix, trusted=True)
        if self._is_shown(prefix):
            return True
        if is_too_wide(prefix, self._dirs.home):
            return False
        cargo = _has_marker(prefix, f"{name}/rustup") or os.path.basename(prefix) == ".cargo"
        if cargo:
            rustup = resolve_existing(
                self._environment.get("RUSTUP_HOME") or f"{self._dirs.home}/.rustup"
            )
            self._show(None if rustup is None or self._has_untrusted_link(rustup) else rustup)
        marked = cargo or any(_has_marker(prefix, marker_name) for marker_name in INSTALL_MARKERS)
        # A checkout with `bin` and `lib` is a source tree, not an install.
        plain = _has_marker(prefix, "lib/.") and not _is_checkout(prefix)
        if self._is_shared(prefix) or not (marked or plain):
            self._show_parts(prefix, ["lib"])
            return False
        self.paths.add(prefix)
        self.secrets += filter(None, (_secret(f"{prefix}/{name}") for name in SECRETS))
        return True

    def _add_venv(self, prefix: str, *, trusted: bool) -> None:
        settings = f"{prefix}/pyvenv.cfg"
        if settings in self._seen or (resolved := resolve_existing(settings)) is None:
            return
        self._seen.add(settings)
        if self._has_untrusted_link(resolved) or not self._is_trusted_file(resolved.real):
            trusted = False
        if not self._is_shared(venv := os.path.dirname(resolved.real)):
            self._add_python(venv)
        self._add_program(f"{prefix}/bin/python", trusted=trusted)
        if base := VENV_HOME.search(peek(settings)):
            self._add_program(f"{base[1]}/python3", trusted=trusted)

    def _add_python(self, prefix: str) -> bool:
        if self._is_shown(prefix) or within_any(prefix, self._untrusted):
            return True
        patterns = ("pyvenv.cfg", "lib/python3*/os.py", "lib/pypy3*/os.py")
        if is_too_wide(prefix, self._dirs.home):
            return False
        found = (name for each in patterns for name in glob.glob(each, root_dir=prefix))
        if not any(_has_marker(prefix, marker_name) for marker_name in found):
            return False
        self._show_parts(prefix, PYTHON_PARTS)
        return True

    def _interpreter(self, program: str) -> str | None:
        word = interpreter_of(program)
        return self._which(word) if word else None

    def _which(self, command: str) -> str | None:
        cwd = self._dirs.cwd
        if "/" in command:
            return os.path.join(cwd, command)
        entries = [os.path.join(cwd, entry) for entry in self._environment["PATH"].split(":")]
        return shutil.which(command, path=":".join(entries))

    def _show(self, resolved: Resolution | None) -> None:
        if resolved and not self._is_shared(resolved.real):
            self.paths.add(resolved.real)
            self.links.update(resolved.links)

    def _show_parts(self, prefix: str, parts: Sequence[str]) -> None:
        paths = [f"{prefix}/{part}" for part in parts]
        for resolved in filter(None, map(resolve_existing, paths)):
            # A venv's `lib64` leads to its `lib`, whoever made it.
            is_own = resolved.real in paths or not planted_link(resolved, installs=True)
            if is_own and within_any(resolved.real, [prefix]):
                self._show(resolved)

    def _is_shown(self, path: str) -> bool:
        return within_any(path, self._shown) or within_any(path, self.paths)

    def _has_untrusted_link(self, resolved: Resolution) -> bool:
        exposed = any(within_any(link, self._exposed) for link in resolved.links)
        return exposed or planted_link(resolved, installs=True) is not None

    def _is_trusted_file(self, file: str) -> bool:
        return not within_any(file, self._exposed) and not lookup.current().changed(file)

    def _is_shared(self, directory: str) -> bool:
        return is_shared(directory, self._dirs.home)


def untrusted_path_notices(environment: Mapping[str, str], dirs: LaunchDirs) -> Iterator[str]:
    """A notice for each directory on PATH that is not shown because of a planted link."""
    for entry in dict.fromkeys(filter(os.path.isabs, environment["PATH"].split(":"))):
        resolved = resolve_existing(entry)
        if resolved is None or (dirs.project and is_within(resolved.real, dirs.project)):
            continue
        if untrusted := planted_link(resolved, installs=True):
            yield f"{quoted(entry)} is on PATH, but is not shown: {untrusted}"


@cache
def own_install() -> list[str]:
    """What enforcer's own commands need in order to work inside a run."""
    ours = [os.path.dirname(enforcer.__file__), shipped.directory("profiles")]
    return [sys.prefix, sys.base_prefix, sys.executable, *ours, *filter(None, [own_command()])]


@cache
def own_command() -> str | None:
    return shutil.which("enforcer", path=sysconfig.get_path("scripts")) or shutil.which("enforcer")


def _prefix(program: str) -> str:
    return os.path.dirname(os.path.dirname(program))


def _has_marker(prefix: str, marker_name: str) -> bool:
    """A run cannot turn the user's directory into an install, which would be shown whole."""
    if not os.path.exists(path := f"{prefix}/{marker_name}"):
        return False
    return not planted_file(resolve_links(path), installs=True) or lookup.current().born(prefix)


def _is_checkout(directory: str) -> bool:
    return bool(lstatx(marker := f"{directory}/.git")) or lookup.current().removed(marker)


def _secret(path: str) -> str | None:
    """The file to hide, or its directory if that cannot be entered."""
    try:
        return os.path.realpath(path) if stat.S_ISREG(os.stat(path).st_mode) else None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return None if os.path.islink(path) else os.path.dirname(path)


def _links_in(directory: str) -> list[str]:
    try:
        return links_in(directory)
    except OSError:
        return []  # then less is shown
